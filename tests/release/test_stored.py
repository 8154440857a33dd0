"""What a release wrote still opens. record.py made the files, and no change may edit them."""

import json
import os
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from sanlite import Detector, Faces
from sanlite.cli.main import main
from sanlite.formats import read_annotations
from sanlite.model.bundle import FIRST_FINDER, open_bundle
from tests.release.record import JOB, OUTPUTS, PHOTO_TIME, STOPPED_RUN

RELEASE = Path(__file__).parent / "0.1.0"
BUNDLE = json.loads((RELEASE / "bundle.json").read_text())
MODELS = json.loads((RELEASE / "surface.json").read_text())["models"]
FLOAT_PIXELS = 0.15 if cv2.__version__.startswith("4.") else 0.05  # OpenCV 4 samples at 1/32 of a pixel


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """The working directory is a copy of the release's files."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "copy"))
    for photo in Path("photos").glob("*.jpg"):
        os.utime(photo, (PHOTO_TIME, PHOTO_TIME))


def run(*arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    return result.output


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.slow
def test_a_pickled_detector_keeps_its_settings(portrait):
    pair = np.hstack([portrait, portrait])[::-1, ::-1]  # upside down
    with pickle.loads((RELEASE / "detector.pickle").read_bytes()) as detector:
        assert repr(detector) == "Detector('san-tiny', backend='onnxruntime', device='cpu', precision='fp32')"
        faces = detector.predict(pair)
    settings = {"min_face": 24, "max_faces": 1, "any_rotation": True, "min_confidence": 0.6}
    with Detector("san-tiny", backend="onnxruntime", precision="fp32", threads=1, **settings) as detector:
        assert len(faces) == 1 and np.array_equal(faces.points, detector.predict(pair).points)


def test_pickled_faces_keep_their_values():
    faces = pickle.loads((RELEASE / "faces.pickle").read_bytes())
    assert type(faces) is Faces and faces[0].ids.tolist() == [7]
    np.testing.assert_allclose(faces.points[0], BUNDLE["points"], atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "pixels"),
    [
        ({"backend": "onnxruntime", "precision": "fp32"}, FLOAT_PIXELS),
        ({"backend": "torch"}, FLOAT_PIXELS),
        ({"backend": "onnxruntime", "precision": "int8"}, 0.6),
        ({}, 0.6),
    ],
)
def test_a_bundle_gives_the_same_points(settings, pixels):
    with Detector(RELEASE / "bundle", device="cpu", **settings) as detector:
        points = detector.predict(RELEASE / "photos/0.jpg", [BUNDLE["box"]]).points[0]
    assert np.linalg.norm(points - BUNDLE["points"], axis=1).mean() < pixels


def test_a_model_keeps_its_digest_while_it_keeps_its_weights():
    """Journals, built folders and cached engines know a model, and the finder, by its digest."""
    assert open_bundle(RELEASE / "bundle").digest == BUNDLE["digest"]
    assert open_bundle(FIRST_FINDER).digest == MODELS["finder"]["digest"]
    for name, released in MODELS.items():
        bundle = open_bundle(name)
        if bundle.meta["files"]["weights.safetensors"] == released["weights"]:
            assert bundle.digest == released["digest"], name


@pytest.mark.parametrize("name", [*OUTPUTS, "labels-pts"])
def test_a_result_file_is_read_whole(name):
    faces = read_annotations(RELEASE / name, RELEASE / "photos" if name == "labels-pts" else None)
    written = lines(RELEASE / "labels.jsonl")
    assert [face.image for face in faces] == [RELEASE / line["image"] for line in written]
    rounding = 0.51 if name == "labels.xml" else 0.011  # dlib's are whole pixels
    points = [line["faces"][0]["points"] for line in written]
    np.testing.assert_allclose([face.points for face in faces], points, atol=rounding)


def test_a_stopped_job_resumes(copy):
    assert "Labelled 6 images (4 from an earlier run)" in run(*JOB, "--out", "stopped.jsonl")
    resumed, whole = lines("stopped.jsonl"), lines("labels.jsonl")
    assert resumed[:4] == whole[:4]
    assert [(line["image"], len(line["faces"])) for line in resumed] == [(line["image"], 1) for line in whole]


@pytest.mark.parametrize(("model", "other"), [("san", "san-tiny"), ("san-tiny", "san")])
def test_a_stopped_job_of_a_shipped_model_resumes_with_its_present_weights(copy, model, other):
    with closing(sqlite3.connect("stopped.jsonl.journal")) as journal, journal:
        change = "UPDATE settings SET json = replace(json, ?, ?)"
        journal.execute(change, [BUNDLE["digest"], MODELS[model]["digest"]])
    words = [*JOB, "--out", "stopped.jsonl", "--model"]
    assert "with another --model" in CliRunner().invoke(main, [*words, other]).output
    assert "Labelled 6 images (4 from an earlier run)" in run(*words, model)
    resumed, whole = ([line["faces"] for line in lines(name)] for name in ("stopped.jsonl", "labels.jsonl"))
    assert resumed[:4] == whole[:4]


def test_a_stopped_job_gives_nothing_to_another_folder(copy):
    shutil.copytree("photos", "other")
    words = [word.replace("photos", "other") for word in JOB]
    assert "Labelled 6 images: " in run(*words, "--out", "stopped.jsonl")


def test_a_stopped_training_run_resumes(copy):
    log = Path("stopped-run/training/log.jsonl")
    (before,) = lines(log)
    run(*STOPPED_RUN)
    first, last = lines(log)  # a run from the start would log step 4 again
    assert first == before and (first["step"], last["step"]) == (4, 8)
    assert open_bundle("stopped-run").meta["training"]["steps"] == [8]
