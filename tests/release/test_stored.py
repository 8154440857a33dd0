"""What a release wrote still opens. record.py made the files, and no change may edit them."""

import json
import os
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import sanlite
from sanlite import Detector, Faces
from sanlite.backends.tensorrt import cache
from sanlite.backends.tensorrt.specs import EngineSpec
from sanlite.cli.main import main
from sanlite.formats import read_annotations
from sanlite.model.bundle import FIRST_FINDER, OWN_FINDER, open_bundle, open_finder
from tests.release.record import JOB, OUTPUTS, PHOTO_TIME, RELEASES, STOPPED_RUN

FLOAT_PIXELS = 0.15 if cv2.__version__.startswith("4.") else 0.05  # OpenCV 4 samples at 1/32 of a pixel


@pytest.fixture(params=sorted(RELEASES.glob("[0-9]*")), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def recorded(release):
    """The digest of the release's small bundle, and the points that it gave in a box."""
    return json.loads((release / "bundle.json").read_text())


def models(release):
    return json.loads((release / "models.json").read_text())


@pytest.fixture
def copy(release, tmp_path, monkeypatch):
    """The working directory is a copy of the release's files."""
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "copy"))
    for photo in Path("photos").glob("*.jpg"):
        os.utime(photo, (PHOTO_TIME, PHOTO_TIME))


def run(*arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    return result.output


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.slow
def test_a_pickled_detector_keeps_its_settings(release, portrait):
    pair = np.hstack([portrait, portrait])[::-1, ::-1]  # upside down
    with pickle.loads((release / "detector.pickle").read_bytes()) as detector:
        assert repr(detector) == "Detector('san-tiny', backend='onnxruntime', device='cpu', precision='fp32')"
        faces = detector.predict(pair)
    settings = {"min_face": 24, "max_faces": 1, "any_rotation": True, "min_confidence": 0.6}
    with Detector("san-tiny", backend="onnxruntime", precision="fp32", threads=1, **settings) as detector:
        assert len(faces) == 1 and np.array_equal(faces.points, detector.predict(pair).points)


def test_pickled_faces_keep_their_values(release, recorded):
    faces = pickle.loads((release / "faces.pickle").read_bytes())
    assert type(faces) is Faces and faces[0].ids.tolist() == [7]
    np.testing.assert_allclose(faces.points[0], recorded["points"], atol=1e-3)
    assert faces.pupils is None and np.isfinite(sanlite.head_pose(faces)).all()
    assert sanlite.to_dicts(faces)[0]["id"] == 7


def test_other_pickled_values_keep_their_classes():
    faces, readings, annotation, error = pickle.loads((RELEASES / "0.2.0/values.pickle").read_bytes())
    assert faces[0].scheme.name == "custom" and sanlite.regions(faces)["left_eye"].shape == (1, 6, 2)
    assert type(readings) is sanlite.Readings and all(field.shape == (1,) for field in readings)
    written = read_annotations(RELEASES / "0.2.0/photos")[0]
    assert type(annotation) is type(written) and np.array_equal(annotation.points, written.points)
    assert type(error) is sanlite.InputError and str(error) == "a message"


@pytest.mark.parametrize(
    ("settings", "pixels"),
    [
        ({"backend": "onnxruntime", "precision": "fp32"}, FLOAT_PIXELS),
        ({"backend": "torch"}, FLOAT_PIXELS),
        ({"backend": "onnxruntime", "precision": "int8"}, 0.6),
        ({}, 0.6),
    ],
)
def test_a_bundle_gives_the_same_points(release, recorded, settings, pixels):
    with Detector(release / "bundle", device="cpu", **settings) as detector:
        points = detector.predict(release / "photos/0.jpg", [recorded["box"]]).points[0]
    assert np.linalg.norm(points - recorded["points"], axis=1).mean() < pixels


def test_a_model_keeps_its_digest_while_it_keeps_its_weights(release, recorded):
    """Journals, built folders and cached engines know a model, and the finder, by its digest."""
    assert open_bundle(release / "bundle").digest == recorded["digest"]
    for name, released in models(release).items():
        bundle = open_bundle(name)
        if bundle.files["weights.safetensors"] == released["weights"]:
            assert bundle.digest == released["digest"], name


def test_a_folder_built_by_0_1_0_gets_that_releases_finder(tmp_path, portrait):
    """It holds the finder's engine but not its bundle, so the package keeps that."""
    built = shutil.copytree(open_bundle("san-tiny").folder, tmp_path / "built")
    (built / "finder.engine").touch()
    finder = open_finder(None, open_bundle(built))
    assert finder.folder == FIRST_FINDER and finder.digest == models(RELEASES / "0.1.0")["finder"]["digest"]
    assert all(finder.read(name) for name in finder.files)
    with Detector(built, device="cpu") as detector:
        assert len(detector.predict(portrait)) == 1


def test_a_folder_built_by_0_2_0_needs_no_shipped_model_and_its_engines_still_fit(tmp_path, monkeypatch):
    built = RELEASES / "0.2.0/built"
    monkeypatch.setattr("sanlite.model.bundle.MODELS", tmp_path)
    bundle = open_bundle(built)
    finder = open_finder(None, bundle)
    assert finder.folder == built / OWN_FINDER
    for spec in (EngineSpec(bundle, "fp16"), EngineSpec(finder, "fp16")):
        engine = built / f"{spec.role}.engine"
        record = cache.read_record(engine)
        key = spec.key(SimpleNamespace(name=record["tensorrt"]), None)
        assert cache.read_engine(engine, key) == f"the {spec.role} engine".encode()
        assert spec.describe().items() <= record.items()
    recorded = json.loads((built.parent / "bundle.json").read_text())
    with Detector(built, "onnxruntime", "cpu", "fp32") as detector:
        points = detector.predict(built.parent / "photos/0.jpg", [recorded["box"]]).points[0]
    assert np.linalg.norm(points - recorded["points"], axis=1).mean() < FLOAT_PIXELS


@pytest.mark.parametrize("name", [*OUTPUTS, "labels-pts"])
def test_a_result_file_is_read_whole(release, name):
    faces = read_annotations(release / name, release / "photos" if name == "labels-pts" else None)
    written = lines(release / "labels.jsonl")
    assert [face.image for face in faces] == [release / line["image"] for line in written]
    rounding = 0.51 if name == "labels.xml" else 0.011  # dlib's are whole pixels
    points = [line["faces"][0]["points"] for line in written]
    np.testing.assert_allclose([face.points for face in faces], points, atol=rounding)


def test_a_stopped_job_resumes_or_starts_again_if_the_finder_has_new_weights(copy, release):
    upgraded = models(release)["finder"]["digest"] != open_bundle("finder").digest
    assert ("Labelled 6 images: " if upgraded else "(4 from an earlier run)") in run(
        *JOB, "--out", "stopped.jsonl"
    )
    resumed, whole = lines("stopped.jsonl"), lines("labels.jsonl")
    assert (resumed[:4] != whole[:4]) == upgraded
    assert [(line["image"], len(line["faces"])) for line in resumed] == [(line["image"], 1) for line in whole]


@pytest.mark.parametrize(("model", "other"), [("san", "san-tiny"), ("san-tiny", "san")])
def test_a_stopped_job_of_a_shipped_model_starts_again_if_that_has_new_weights(
    copy, release, recorded, model, other
):
    with closing(sqlite3.connect("stopped.jsonl.journal")) as journal, journal:
        change = "UPDATE settings SET json = replace(json, ?, ?)"
        journal.execute(change, [recorded["digest"], models(release)[model]["digest"]])
    words = [*JOB, "--out", "stopped.jsonl", "--model"]
    assert "with another --model" in CliRunner().invoke(main, [*words, other]).output
    upgraded = models(release)[model]["digest"] != open_bundle(model).digest
    assert ("Labelled 6 images: " if upgraded else "(4 from an earlier run)") in run(*words, model)
    resumed, whole = ([line["faces"] for line in lines(name)] for name in ("stopped.jsonl", "labels.jsonl"))
    assert (resumed[:4] != whole[:4]) == upgraded


def test_a_stopped_job_gives_nothing_to_another_folder(copy):
    for photo in Path(shutil.copytree("photos", "other")).glob("*.jpg"):  # of the same name, size and time
        photo.write_bytes(photo.read_bytes().replace(b"JFIF\0\1\1", b"JFIF\0\1\2"))
        os.utime(photo, (PHOTO_TIME, PHOTO_TIME))
    words = [word.replace("photos", "other") for word in JOB]
    assert "Labelled 6 images: " in run(*words, "--out", "stopped.jsonl")


def test_a_stopped_training_run_resumes(copy):
    log = Path("stopped-run/training/log.jsonl")
    (before,) = lines(log)
    run(*STOPPED_RUN)
    first, last = lines(log)  # a run from the start would log step 4 again
    assert first == before and (first["step"], last["step"]) == (4, 8)
    assert open_bundle("stopped-run").meta["training"]["recipe"]["phases"][0]["steps"] == 8
