"""What a fine-tune keeps of its start, and a scheme of the recipe's own."""

import dataclasses
import json
import pickle
import shutil

import numpy as np
import pytest
import torch

import sanlite
from sanlite import Detector, Faces, Tracker
from sanlite.errors import BundleError, InputError
from sanlite.evaluation.evaluate import evaluate
from sanlite.formats import read_annotations
from sanlite.formats.pts import read_pts, write_pts
from sanlite.model.bundle import open_bundle
from sanlite.schemes import read_scheme
from sanlite.train.landmarks import LandmarkTask
from sanlite.train.loop import train
from sanlite.train.recipe import load_recipe

pytestmark = pytest.mark.slow
CPU = torch.device("cpu")
# Twenty-three of the 68, which a custom scheme numbers in this order: nose tip, eyes, mouth corners, lips.
KEPT = [30, *range(36, 48), 48, 54, *range(60, 68)]
SCHEME = {
    "eyes": [1, 10],
    "mirror": [[1, 10], [2, 9], [3, 8], [4, 7], [5, 12], [6, 11], [13, 14], [15, 19], [16, 18], [20, 22]],
    "regions": {
        "nose_tip": [0],
        "right_eye": list(range(1, 7)),
        "left_eye": list(range(7, 13)),
        "outer_lips": [13, 14],
        "inner_lips": list(range(15, 23)),
    },
}


def recipe(*settings, scheme=None):
    own = [f"options.scheme.{key}={value}" for key, value in (scheme or {}).items() if key != "regions"]
    own += [
        f"options.scheme.regions.{key}={value}" for key, value in (scheme or {}).get("regions", {}).items()
    ]
    short = ["sources={a=['faces']}", "batch=4", "phase=[{steps=1,rate=1e-6}]", "export=false"]
    return load_recipe("fine-tune", [*short, f"model.landmarks={len(KEPT)}", *own, *settings])


@pytest.fixture(scope="module")
def own_data(toy_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    shutil.copytree(toy_data / "faces", folder / "faces")
    for path in (folder / "faces").glob("*.pts"):
        write_pts(path, read_pts(path)[KEPT])
    return folder


@pytest.fixture(scope="module")
def tuned(own_data):
    settings = ["export=true", "options.freeze_norms=true"]
    train(recipe(*settings, scheme=SCHEME), own_data, own_data / "tuned", "cpu")
    return own_data / "tuned"


def test_it_keeps_its_starts_rejection_without_scenes(tuned):
    assert open_bundle(tuned).landmarks.rejection == open_bundle("san-tiny").landmarks.rejection is not None


def test_a_face_head_that_has_drifted_is_pulled_back_or_left_out(own_data, tmp_path, caplog):
    task = LandmarkTask(recipe("options.freeze_norms=true"), own_data, tmp_path, CPU)
    task.begin(task.recipe.phases[0])
    with torch.no_grad():
        task.net.face.bias += 30  # it takes everything for a face
    task.loss().backward()
    assert task.net.face.bias.grad > 0.4
    task.eval().write(tmp_path)
    assert open_bundle(tmp_path).landmarks.rejection is None and "Rejection is left out" in caplog.text


def test_its_own_scheme_mirrors_faces_and_passes_to_the_next_fine_tune(own_data, tuned, tmp_path):
    for each in (recipe(scheme=SCHEME), recipe(f"start={tuned}")):
        task = LandmarkTask(each, own_data, tmp_path, CPU)
        task.begin(each.phases[0])
        as_is, mirrored = task.examples.points[0]
        assert task.augment.flip == 0.5 and torch.equal(mirrored[[0, 1, 22]], as_is[[0, 10, 20]])
    unmirrored = LandmarkTask(recipe(scheme={"eyes": [1, 10]}), own_data, tmp_path, CPU)
    unmirrored.begin(each.phases[0])
    assert unmirrored.augment.flip == 0


def test_results_carry_the_scheme(tuned, own_data, portrait):
    scheme = open_bundle(tuned).landmarks.scheme
    with Detector(tuned) as detector:
        faces = detector.predict(portrait)
        results = [faces, faces[0], pickle.loads(pickle.dumps(faces)), Tracker(detector).update(portrait)]
        results.append(detector.predict(np.zeros_like(portrait)))
        assert all(each.scheme == scheme for each in results) and scheme.eyes == (1, 10)
        assert detector.predict(portrait, landmarks=[0, 1]).scheme.regions == {}
        (face,) = read_annotations(own_data / "faces/face0.pts")
        points = detector.predict(face.image, [[*face.points.min(0), *face.points.max(0)]]).points[0]
        error = np.linalg.norm(points - face.points, axis=1).mean() / np.linalg.norm(
            face.points[1] - face.points[10]
        )
        assert evaluate(detector, [face]).errors[0] == pytest.approx(100 * error, rel=1e-4)


def test_measures_and_pictures_read_it_as_they_read_the_68(tiny, portrait):
    whole = dataclasses.replace(tiny.predict(portrait), pupils=None, pupil_scores=None)
    plain = Faces(whole.points[:, KEPT], whole.scores[:, KEPT], whole.boxes, whole.confidence)
    own = plain.in_scheme(read_scheme({"scheme": "custom", "count": len(KEPT), **SCHEME}))
    # An own scheme has no head pose to correct by.
    assert np.array_equal(sanlite.eye_openness(own), sanlite.eye_openness(whole, frontal=False))
    assert np.array_equal(sanlite.align(portrait, own), sanlite.align(portrait, whole))
    assert np.array_equal(sanlite.regions(own)["left_eye"], sanlite.regions(whole)["left_eye"])
    assert sanlite.mouth_openness(own) == pytest.approx(sanlite.mouth_openness(whole), rel=0.3)
    (x0, y0), (x1, y1) = (
        (whole.points[0, 36:42].min(0) - 1).astype(int),
        (whole.points[0, 36:42].max(0) + 2).astype(int),
    )
    eye = [sanlite.draw(portrait, faces)[y0:y1, x0:x1] for faces in (own, whole, plain)]
    assert np.array_equal(eye[0], eye[1]) and not np.array_equal(eye[0], eye[2])
    bare = plain.in_scheme(read_scheme({"scheme": "custom", "count": len(KEPT), "regions": {"ear": [0]}}))
    assert sanlite.draw(portrait, bare).shape == portrait.shape
    with pytest.raises(InputError, match="has no region right_eye"):
        sanlite.eye_openness(bare)


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ({"eye": [1, 2]}, "unknown setting 'eye'"),
        ({"eyes": [1, 1]}, "eyes must list two different points"),
        ({"mirror": [1, 2]}, "each pair of mirror"),
        ({"mirror": [[1, 2], [2, 3]]}, "only one pair"),
        ({"regions": {"jaw": [0, 23]}}, "regions.jaw must list different points from 0 to 22"),
    ],
)
def test_a_mistake_in_a_scheme_is_named(own_data, tmp_path, scheme, message):
    with pytest.raises(InputError, match=message):
        LandmarkTask(recipe(scheme=scheme), own_data, tmp_path, CPU)


def test_a_damaged_scheme_in_a_bundle_is_named(tuned, tmp_path):
    meta = json.loads((tuned / "model.json").read_text())
    meta["landmarks"]["eyes"] = [1, 99]
    (tmp_path / "model.json").write_text(json.dumps(meta))
    with pytest.raises(BundleError, match="damaged, in landmarks eyes must"):
        open_bundle(tmp_path)
