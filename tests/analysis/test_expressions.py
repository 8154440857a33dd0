"""What is hidden, and what a bundle must hold. tests/train/test_readout.py tests what a readout learns."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

from sanlite import BundleError, Detector, Faces, InputError, draw, expressions, gaze, points_3d
from sanlite.analysis import readout
from sanlite.analysis.events import Events
from sanlite.model.bundle import READOUT, open_bundle, write_meta
from tests.analysis.heads import NAMES, constant_readout, posed, read_face


def hidden(faces):
    unseen = {name for name, values in expressions(faces).items() if np.isnan(values[0])}
    return unseen | ({"gaze"} if np.isnan(gaze(faces)).all() else set())


def test_shapes_and_units():
    face = read_face(posed(), gaze=(10, 5))
    assert gaze(face) == pytest.approx(np.array([[10, 5]]), abs=1e-3) and not hidden(face)
    assert np.array_equal(points_3d(face)[..., :2], face.points)
    assert points_3d(read_face(3 * posed()))[..., 2] == pytest.approx(3 * points_3d(face)[..., 2], rel=1e-4)
    none = face[:0]
    assert gaze(none).shape == (0, 2) and points_3d(none).shape == (0, 68, 3)
    assert [values.shape for values in expressions(none).values()] == [(0,)] * len(NAMES)


def test_gaze_turns_with_the_picture():
    """Turned clockwise, a look to the right goes down."""
    assert gaze(read_face(posed(roll=90), gaze=(20, 0)))[0] == pytest.approx((0, -20), abs=0.01)


@pytest.mark.parametrize(
    "points, unseen",
    [
        (slice(42, 48), {"eyeBlinkLeft", "eyeLookUpLeft"}),
        (slice(36, 48), {"eyeBlinkLeft", "eyeBlinkRight", "eyeLookUpLeft", "gaze"}),
        (slice(48, 68), {"jawOpen", "mouthSmileLeft", "mouthSmileRight"}),
        (slice(22, 27), {"browDownLeft"}),
        (slice(17, 27), {"browDownLeft", "browInnerUp"}),
        (slice(0, 68), {*NAMES, "gaze"}),
    ],
)
def test_a_covered_part_has_no_expressions(points, unseen):
    face = read_face(posed())
    assert not hidden(face)
    face.scores[0, points] = 0.2  # in place, so that a remembered answer would be wrong
    assert hidden(face) == unseen


def test_shut_eyes_blink_but_do_not_look():
    points = posed()
    points[[37, 38, 43, 44]] = points[[41, 40, 47, 46]]
    assert hidden(read_face(points)) == {"eyeLookUpLeft", "gaze"}
    face = read_face(posed())
    assert not hidden(face)
    face.pupil_scores[:] = 0.1
    assert hidden(face) == {"eyeLookUpLeft", "gaze"}


def test_the_far_side_of_a_profile_is_hidden():
    assert hidden(read_face(posed(60))) == {"eyeBlinkLeft", "eyeLookUpLeft", "browDownLeft"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_points_that_are_no_face_tell_nothing(value):
    face = read_face(np.full((68, 2), value))
    assert hidden(face) == {*NAMES, "gaze"} and np.isnan(points_3d(face)[..., 2]).all()
    assert draw(np.zeros((9, 9, 3), np.uint8), face, readings=True).shape == (9, 9, 3)


def test_answers_are_the_callers_own():
    face = read_face(posed())
    gaze(face)[:] = expressions(face)["jawOpen"][:] = 99
    assert gaze(face).max() < 1 and expressions(face)["jawOpen"] < 1


@pytest.mark.parametrize("yaw, pitch", [(30, 0), (-30, 0), (0, 30)])
def test_a_ray_is_drawn_where_the_eyes_look(yaw, pitch):
    face, black = read_face(2 * posed() - 200, gaze=(yaw, pitch)), np.zeros((500, 600, 3), np.uint8)
    rows, columns = np.nonzero((draw(black, face) != draw(black, replace(face, readout=None))).any(axis=2))
    towards = (columns.mean(), rows.mean()) - face.pupils[0].mean(axis=0)
    assert towards / np.linalg.norm(towards) == pytest.approx((yaw / 30, -pitch / 30), abs=0.3)


@pytest.mark.parametrize("smile, kinds", [(0.1, {"eyes_shut", "yawn"}), (0.9, set())])
def test_laughter_is_neither_sleep_nor_a_yawn(smile, kinds):
    points, events = posed(jaw_drop=0.45), Events()
    points[[37, 38, 43, 44]] = points[[41, 40, 47, 46]]
    for step in range(10):
        events.update(read_face(points, level=smile), step / 4)
    assert {event.kind for event in events.finish()} == kinds


@pytest.mark.parametrize(
    "head, look, kinds", [(0, (40, 0), ["look_away"]), (40, (0, 0), []), (0, (0, -40), [])]
)
def test_a_look_away_goes_by_the_eyes_and_to_the_side(head, look, kinds):
    events = Events()
    for step in range(10):
        events.update(read_face(posed(head), look) if step > 2 else read_face(posed()), step / 4)
    assert [event.kind for event in events.finish()] == kinds


@pytest.mark.parametrize("model", ["san", "san-tiny", "san-open"])
def test_the_portrait_smiles_at_the_camera_also_in_a_mirror(model, portrait):
    with Detector(model) as detector:
        plain, mirrored = (detector.predict(portrait[:, ::step])[0] for step in (1, -1))
    read, other, depth = expressions(plain), expressions(mirrored), points_3d(plain)[0, :, 2]
    assert read["mouthSmileLeft"] > 0.6 > read["eyeBlinkLeft"]
    assert depth.argmin() in (29, 30) and depth[[0, 16]].min() > depth[[36, 45]].max()
    assert np.abs(gaze(plain)).max() < 15
    assert gaze(mirrored) * (-1, 1) == pytest.approx(gaze(plain), abs=7)
    for name in (name for name in read if name.endswith("Left")):
        assert other[name.replace("Left", "Right")] == pytest.approx(read[name], abs=0.25), name


def test_what_is_missing_is_named():
    for function in (gaze, points_3d, expressions):
        with pytest.raises(InputError, match="need a readout"):
            function(Faces.empty(68))
        with pytest.raises(InputError, match="pass Faces"):
            function(posed())
    with pytest.raises(InputError, match="gaze needs pupils"):
        gaze(replace(read_face(posed()), pupils=None, pupil_scores=None))
    with pytest.raises(InputError, match="reads 70 points, and these faces have 68"):
        expressions(replace(read_face(posed()), pupils=None, pupil_scores=None))


@pytest.fixture
def write_readout(tmp_path):
    """Gives the folder of a copy of `san-tiny` with a constant readout, or with these arrays in it."""
    bundle = open_bundle("san-tiny")

    def write(**changed):
        folder = shutil.copytree(bundle.folder, tmp_path / "model")
        made = constant_readout(bundle.landmarks.outputs)
        arrays = {f"weights{n}": weights for n, weights in enumerate(made.weights)}
        arrays |= {f"bias{n}": bias for n, bias in enumerate(made.biases)}
        np.savez(folder / READOUT, **arrays | {"template": made.template, "names": made.names} | changed)
        write_meta(folder, bundle.meta)
        return folder

    return write


def test_faces_pickle_small_and_find_their_readout_again(write_readout, portrait, monkeypatch):
    folder = write_readout()
    with Detector(folder) as detector:
        faces = detector.predict(portrait)
        assert detector.predict(portrait, landmarks=[1, 2]).readout is None
    pickled, depth = pickle.dumps(faces), points_3d(faces)
    assert len(pickled) < 2500
    monkeypatch.setattr(readout, "_READ", {})  # as in another process
    assert np.array_equal(points_3d(pickle.loads(pickled)[0]), depth[:1])
    shutil.rmtree(folder)
    assert np.array_equal(points_3d(faces), depth)


@pytest.mark.parametrize(
    "changed",
    [
        {"template": np.ones(5, np.complex64)},
        {"names": ["one"]},
        {"bias1": np.float32([np.nan])},
        {"bias0": "a"},
        {"names": ["=1"] * len(NAMES)},
    ],
)
def test_a_damaged_readout_is_named(write_readout, changed):
    with pytest.raises(BundleError, match=r"readout\.npz: damaged"):
        Detector(write_readout(**changed))
