"""The Detector's contract, with the shipped weights on the portrait."""

import io
import json
import shutil
import weakref

import cv2
import numpy as np
import pytest
from PIL import Image

from sanlite import BundleError, Detector, InputError, SanliteError
from sanlite.evaluation.metrics import nme
from sanlite.geometry import tight_boxes

MODELS = ["san", "san-tiny", "agents"]
BOX = [179, 84, 270, 175]
# Read off the picture (model-labelled): nose tip, outer eye corners, mouth corners and chin.
KNOWN = {30: (224, 127), 36: (195, 101), 45: (256, 104), 48: (203, 141), 54: (245, 143), 8: (222, 175)}


def assert_same(faces, expected):
    for name in ("points", "scores", "boxes", "confidence"):
        np.testing.assert_allclose(getattr(faces, name), getattr(expected, name), atol=1e-3)


def count_crops(detector, monkeypatch):
    batches, locate = [], detector.backend.locate

    def counted(frames, affines, landmarks=None):
        batches.append(len(affines))
        return locate(frames, affines, landmarks)

    monkeypatch.setattr(detector.backend, "locate", counted)
    return batches


@pytest.fixture(scope="module")
def three(portrait):
    least_sure = cv2.GaussianBlur(portrait[20:320, 120:330], (0, 0), 3)
    return np.hstack([portrait[:300, 120:330], portrait[:300, 330:120:-1], least_sure])


@pytest.mark.parametrize("model", MODELS)
def test_every_model_puts_its_points_on_the_face(model, portrait):
    with Detector(model, device="cpu") as detector:
        detector.warmup()
        for boxes in (None, [BOX]):
            faces = detector.predict(portrait, boxes)
            assert faces.points.shape == (1, 68, 2) and faces.ids is None
            errors = np.linalg.norm(faces.points[0, list(KNOWN)] - list(KNOWN.values()), axis=1)
            assert errors.max() < (10 if model == "agents" else 5)
            for array in (faces.points, faces.scores, faces.boxes, faces.confidence):
                assert array.dtype == np.float32 and array.flags.owndata
            assert 0 <= faces.scores.min() <= faces.scores.max() <= 1 and 0.5 < faces.confidence[0] <= 1

            some = detector.predict(portrait, boxes, landmarks=np.array([45, 36, 45, 3]))
            np.testing.assert_allclose(some.points, faces.points[:, [45, 36, 45, 3]], atol=1e-3)
            np.testing.assert_allclose(some.scores, faces.scores[:, [45, 36, 45, 3]], atol=1e-3)
        assert detector.predict(portrait, [], landmarks=[36, 45]).points.shape == (0, 2, 2)


def test_the_default_is_san_and_says_what_it_took():
    expected = "Detector('san', backend='{}', device='cpu', precision='int8')"
    assert repr(Detector(device="cpu")) in map(expected.format, ("native", "onnxruntime"))


def test_every_kind_of_source_gives_the_same_face(tiny, portrait, portrait_path):
    expected = tiny.predict(portrait)
    exif, on_its_side = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(portrait)[..., ::-1]).save(on_its_side, "PNG", exif=exif)
    for source in (portrait_path, portrait_path.read_bytes(), Image.open(on_its_side), portrait / 255):
        assert_same(tiny.predict(source), expected)
    with portrait_path.open("rb") as file:
        assert_same(tiny.predict(file), expected)
    assert_same(tiny.predict(portrait[..., ::-1], channels="rgb"), expected)


def test_gray_and_rgb_passed_as_bgr_give_nearly_the_same_points(tiny, portrait):
    for image in (portrait[..., ::-1], cv2.cvtColor(portrait, cv2.COLOR_BGR2GRAY)):
        assert nme(tiny.predict(image).points, tiny.predict(portrait).points).item() < 2.5


@pytest.mark.parametrize("shape", [(1, 1), (9, 3000), (3000, 9), (480, 640)])
@pytest.mark.parametrize("settings", [{}, {"min_face": 8, "any_rotation": True}])
def test_no_face_gives_empty_faces(shape, settings):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    faces = Detector("san-tiny", device="cpu", **settings).predict(image)
    assert faces.points.shape == (0, 68, 2) and faces.scores.shape == (0, 68) and faces.boxes.shape == (0, 4)


def test_no_boxes_and_no_images(tiny, portrait):
    assert len(tiny.predict(portrait, [])) == len(tiny.predict(portrait, np.empty((0, 4)))) == 0
    assert tiny.predict_batch([]) == []


def test_a_batch_is_as_one_call_each(tiny, portrait, three, monkeypatch):
    images = [three, portrait[300:, :200], portrait, portrait[:1, :1], portrait]
    boxes = [None, None, None, None, [[150, 60, 280, 190], BOX]]
    singles = [tiny.predict(image, given) for image, given in zip(images, boxes, strict=True)]
    assert [len(faces) for faces in singles] == [3, 0, 1, 0, 2]
    for held in (10**9, 200_000):
        monkeypatch.setattr("sanlite.detector._HELD_PIXELS", held)
        for faces, single in zip(tiny.predict_batch(iter(images), boxes), singles, strict=True):
            assert_same(faces, single)
    assert_same(tiny.predict_batch(np.stack([portrait, portrait]))[1], singles[2])


def test_a_batch_must_be_a_list(tiny, portrait, portrait_path):
    for images in (portrait, portrait[..., 0], portrait_path, str(portrait_path), None):
        with pytest.raises(InputError, match="expected a list of images"):
            tiny.predict_batch(images)
    with pytest.raises(InputError, match="1 entries for 2 images"):
        tiny.predict_batch([portrait, portrait], [[BOX]])


def test_faces_come_most_confident_first(tiny, three):
    faces = tiny.predict(three)
    assert (np.diff(faces.confidence) <= 0).all()
    assert_same(Detector("san-tiny", device="cpu", max_faces=2).predict(three), faces[:2])
    between = float(faces.confidence[1:].mean())
    assert_same(Detector("san-tiny", device="cpu", min_confidence=between).predict(three), faces[:2])


def test_each_box_gives_one_face_in_its_order(portrait):
    boxes = np.float32([[20, 400, 100, 480], BOX, BOX])
    faces = Detector("san-tiny", device="cpu", max_faces=1).predict(portrait, boxes)
    assert (faces.boxes == boxes).all() and not np.shares_memory(faces.boxes, boxes)
    assert faces.confidence[0] < 0.5 < faces.confidence[1]
    assert_same(faces[1], faces[2])


def test_one_box_needs_no_list_round_it(tiny, portrait):
    assert_same(tiny.predict(portrait, BOX), tiny.predict(portrait, [BOX]))


def test_only_a_poor_crop_costs_another_pass(tiny, portrait, monkeypatch):
    points = tiny.predict(portrait).points
    good = tight_boxes(points)[0]
    batches = count_crops(tiny, monkeypatch)
    faces = tiny.predict(portrait, [good, good + np.array([-4, -4, 22, 22]), good + np.array([16, 16, 2, 2])])
    assert batches[:2] == [3, 2] and len(batches) <= 3
    assert nme(faces.points, points.repeat(3, 0)).max() < 2
    batches.clear()
    tiny.predict(portrait, [good])
    assert batches == [1]


@pytest.mark.parametrize(
    ("box", "fault"),
    [
        ([270, 84, 179, 175], r"\[270, 84, 179, 175\], is inverted"),
        ([179, 84, 91, 91], "is inverted"),
        ([179, 84, 179, 175], "is empty"),
        ([0.35, 0.16, 0.53, 0.34], "is empty"),
        ([179, np.nan, 270, 175], "holds NaN"),
        ([179, 84, np.inf, 175], "holds NaN or infinity"),
        ([-1e300, 0, 1e300, 9], "larger than any image"),
        ([600, 84, 700, 175], "wholly outside the 512x512 image"),
        ([10, -90, 90, -10], "wholly outside"),
    ],
)
def test_a_bad_box_is_named(tiny, portrait, box, fault):
    with pytest.raises(InputError, match=f"box 1, .*{fault}.*x0, y0, x1, y1"):
        tiny.predict(portrait, [BOX, box])


@pytest.mark.parametrize("boxes", [[[*BOX, 0.9]], [*BOX, 0.9], np.float32([[*BOX, 0.9, 0]])])
def test_a_score_and_a_class_may_follow_a_box(tiny, portrait, boxes):
    faces, plain = tiny.predict(portrait, boxes), tiny.predict(portrait, [BOX])
    assert np.array_equal(faces.points, plain.points) and np.array_equal(faces.boxes, plain.boxes)
    assert len(tiny.predict(portrait, np.empty((0, 5)))) == 0


@pytest.mark.parametrize("boxes", [[BOX * 2], [BOX, BOX[:3]], [[BOX]], "face", 3, [object()]])
def test_boxes_of_another_shape_are_refused(tiny, portrait, boxes):
    with pytest.raises(InputError, match="x0, y0, x1, y1"):
        tiny.predict(portrait, boxes)


@pytest.mark.parametrize("landmarks", [[], [68], [-1], [1.5], 36, "eyes", [True, False]])
def test_bad_landmark_numbers_are_refused(tiny, portrait, landmarks):
    with pytest.raises(InputError, match="whole numbers from 0 to 67"):
        tiny.predict(portrait, landmarks=landmarks)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("threads", value) for value in (0, 1.5, "2", 10**6)],
        *[("min_face", value) for value in (0, 0.1, np.nan, np.inf, "20")],
        ("max_faces", 0),
        ("min_confidence", 50),
        ("backend", "onnx"),
        ("device", "gpu"),
        ("device", "cuda:-1"),
        ("precision", "int4"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(InputError, match=f"{name} is .*expected"):
        Detector("san-tiny", **{name: value})


def test_a_closed_detector_says_so(portrait):
    with Detector("san-tiny", device="cpu") as detector:
        faces = detector.predict(portrait)
    detector.close()
    assert len(faces) == 1
    for boxes in (None, [BOX]):
        with pytest.raises(SanliteError, match="closed"):
            detector.predict(portrait, boxes)


def test_closing_frees_the_shape_model_and_a_running_call_still_uses_it(portrait, monkeypatch):
    detector, affines = Detector("san-tiny", device="cpu"), np.array([[[1, 0, 160], [0, 1, 70]]], np.float32)
    expected, locate = detector.pipeline.locate([portrait], affines).points, detector.backend.locate
    shape = weakref.ref(detector.pipeline.shape)

    def locate_then_close(*arguments):
        located = locate(*arguments)
        detector.close()  # as another thread might
        return located

    monkeypatch.setattr(detector.backend, "locate", locate_then_close)
    np.testing.assert_array_equal(detector.pipeline.locate([portrait], affines).points, expected)
    assert shape() is None


def test_a_model_that_is_none(tmp_path):
    for model, message in (
        ("sna", "sna: neither.*san-tiny"),
        (tmp_path, "model.json"),
        ("finder", "no landm"),
    ):
        with pytest.raises(BundleError, match=message):
            Detector(model)


def edit_meta(**changes):
    return lambda path: path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("model.int8.onnx", lambda path: path.write_bytes(path.read_bytes()[:-9]), "checksum"),
        ("model.int8.onnx", lambda path: path.unlink(), "No such file"),
        ("model.json", lambda path: path.write_bytes(path.read_bytes()[:99]), "not JSON"),
        ("model.json", edit_meta(format_version=99), "99 is newer"),
        ("model.json", edit_meta(input_size=None), "input_size"),
        ("model.json", edit_meta(input_size=256), "input_size"),
        ("model.json", edit_meta(crop={"rule": "square"}), "crop"),
        ("model.json", edit_meta(crop={"rule": "round", "scale": 1}), "crop"),
        ("model.json", edit_meta(rejection={"weight": "half"}), "rejection"),
    ],
)
def test_a_damaged_bundle_names_the_file_and_the_cause(tiny, tmp_path, file, damage, cause):
    folder = shutil.copytree(tiny.bundle.folder, tmp_path / "copy")
    damage(folder / file)
    with pytest.raises(BundleError, match=f"copy/{file}.*{cause}"):
        Detector(folder, "onnxruntime", "cpu")
