"""Readouts and mean faces, fitted to made-up heads."""

import shutil

import cv2
import numpy as np
import pytest

from sanlite import Detector, points_3d
from sanlite.analysis.mean_face import FIXED, mean_face
from sanlite.analysis.readout import LAYERS, Readout
from sanlite.model.bundle import open_bundle
from sanlite.schemes import IBUG68, WFLW98, WFLW_TO_68
from tests.analysis.heads import head, rotation, with_pupils

pytest.importorskip("torch")
from sanlite.train.mean_face import fit_mean_face
from sanlite.train.readout import (
    CORNERS,
    EYES_DEGREES,
    EYES_REST,
    LIDS,
    add_readout,
    fit_readout,
    make_targets,
)

NAMES = np.array(["cheekPuff", "eyeBlinkLeft", "eyeBlinkRight", "jawOpen", "mouthPucker"])
MIRROR = [*IBUG68.mirror, 69, 68]


def person(yaw=0.0, pitch=0.0, roll=0.0, jaw=0.0, blink=0.0, eyes=(0, 0)):
    """(70, 3). `eyes` is how far they are turned in the head."""
    shape = with_pupils(head(0.4 * jaw))
    across, down = np.divide(eyes, EYES_DEGREES) + EYES_REST
    shape[LIDS, 1] = shape[CORNERS, 1].mean() + down + 0.04 * (1 - blink) * np.array([-1, -1, 1, 1] * 2)
    shape[68:, 0] += across
    return shape @ rotation(yaw, pitch, roll).T * 80 + 100


@pytest.fixture(scope="module")
def readout():
    """Its labels never puff, pucker at random, and wink as the head turns."""
    random = np.random.default_rng(0)
    angles, (jaw, blink, pucker) = (
        random.uniform(-1, 1, (2000, 5)) * (40, 20, 20, 25, 15),
        random.random((3, 2000)),
    )
    points = np.array([person(*a[:3], j, b, a[3:]) for a, j, b in zip(angles, jaw, blink, strict=True)])
    wink = angles[:, 0] / 200
    values = np.column_stack([0 * jaw, 0.2 + 0.6 * blink + wink, 0.2 + 0.6 * blink - wink, jaw, pucker])
    labels = {"points": points, "expressions": 255 * values, "names": NAMES}
    arrays, _ = fit_readout(np.float32(points[..., :2]), IBUG68, labels, epochs=40)
    layers = ([arrays[f"{kind}{n}"] for n in range(LAYERS)] for kind in ("weights", "bias"))
    return Readout(arrays["template"], *layers, tuple(arrays["names"]))


def read(readout, points):
    return readout(np.ascontiguousarray(points[None, :, :2], np.float32))


@pytest.mark.slow
def test_it_learns_depth_gaze_and_the_expressions_that_can_be_read(readout):
    points = person(25, -10, 0, jaw=0.8, blink=0.5, eyes=(-25, 10))
    gaze, depth, expressions = read(readout, points)
    assert readout.names == ("eyeBlinkLeft", "eyeBlinkRight", "jawOpen")
    assert expressions[0] == pytest.approx([0.5, 0.5, 0.8], abs=0.07)  # the turn is no wink
    assert gaze[0] == pytest.approx((0, 0), abs=4)
    assert read(readout, person(10, roll=90, eyes=(15, 0))).gaze[0] == pytest.approx((0, -25), abs=4)
    assert np.abs(depth[0] - points[:68, 2] + points[:68, 2].mean()).mean() < 2 and abs(depth.mean()) < 1e-3


@pytest.mark.slow
def test_it_reads_a_wink_though_no_label_has_one(readout):
    points = person(blink=0)
    points[42:48] = person(blink=1)[42:48]
    left, right, _ = read(readout, points).expressions[0]
    assert left - right > 0.35


@pytest.mark.slow
def test_mirrored_points_give_mirrored_answers(readout):
    points = person(25, -10, 30, eyes=(10, 5)) + np.random.default_rng(0).normal(0, 1, (70, 3))
    plain, mirrored = read(readout, points), read(readout, points[MIRROR] * (-1, 1, 1))
    assert mirrored.gaze == pytest.approx(plain.gaze * (-1, 1), abs=0.01)
    assert mirrored.depth == pytest.approx(plain.depth[:, IBUG68.mirror], abs=0.01)
    assert mirrored.expressions == pytest.approx(plain.expressions[:, (1, 0, 2)], abs=1e-3)


@pytest.mark.slow
def test_a_bundle_gains_one_and_test_faces_are_never_read(tmp_path, portrait):
    folder = shutil.copytree(open_bundle("san-tiny").folder, tmp_path / "model")
    cv2.imwrite(str(tmp_path / "face.png"), portrait[20:220, 125:325])
    points = np.array([person(yaw) for yaw in range(-10, 11)])
    images, values = ["face.png"] * 20 + ["test/absent.png"], np.zeros((21, len(NAMES)), np.uint8)
    np.savez(tmp_path / "labels.npz", image=images, points=points, expressions=values, expression_names=NAMES)
    assert add_readout(folder, tmp_path / "labels.npz", epochs=1) == {}
    with Detector(folder) as detector:
        assert np.isfinite(points_3d(detector.predict(portrait))).all()


@pytest.mark.slow
def test_each_of_98_points_gets_the_depth_of_the_nearest_label():
    points = np.array([person(yaw) for yaw in range(-30, 30)])
    own = np.float32(points[:, [np.abs(np.subtract(WFLW_TO_68, index)).argmin() for index in range(98)]])
    labels = {"points": points, "expressions": np.zeros((60, len(NAMES))), "names": NAMES}
    depth = make_targets(own[..., :2], np.ones((60, 1)), labels)[:, 2:100]
    assert depth[:, 54] - depth[:, 60] == pytest.approx(points[:, 30, 2] - points[:, 36, 2], abs=1e-3)
    assert fit_readout(own[..., :2].copy(), WFLW98, labels, 1)[0]["bias2"].shape == (100,)


def test_the_mean_face_of_turned_heads_is_theirs_and_its_jaw_varies():
    turns = [(yaw, pitch, 9) for yaw in (-30, 0, 40) for pitch in (-10, 10)]
    heads = [80 * head(jaw) @ rotation(*turn).T for turn in turns for jaw in (-0.1, 0.1)]
    shape, covariance = fit_mean_face(np.array(heads))
    assert shape == pytest.approx(mean_face()[0], abs=0.01)
    assert covariance.diagonal()[FIXED.index(8)] > 100 * covariance.diagonal()[FIXED.index(30)]
