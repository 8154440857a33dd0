import json
import shutil

import pytest

from sanlite.errors import BundleError
from sanlite.model.bundle import MODELS, open_bundle, shipped


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(MODELS / "san-tiny", tmp_path / "copy")


def test_shipped_bundles_are_whole_have_cards_and_fit_the_budget():
    assert shipped() == ["agents", "finder", "finder-open", "san", "san-open", "san-tiny"]
    for bundle in map(open_bundle, shipped()):
        assert all(bundle.read(name) for name in bundle.meta["files"])
        terms = "apache license 2.0" if bundle.name.endswith("-open") else "non-commercial research"
        assert terms in (bundle.folder / "README.md").read_text().lower()
    assert sum(path.stat().st_size for path in MODELS.rglob("*") if path.is_file()) < 44e6


def test_a_copy_with_other_files_beside_it_is_the_same_model(folder):
    (folder / "notes.txt").write_text("mine")
    assert open_bundle(folder).digest == open_bundle("san-tiny").digest != open_bundle("san").digest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "version 2 is newer"),
        ({"files": []}, "files is missing or of the wrong type"),
        ({"decode": {}}, r"decode\.factor is missing"),
        ({"input_size": 0}, "input_size is 0 and must be from 1"),
        ({"crop": {"rule": "square", "scale": 0}}, r"crop\.scale is 0 and must be above 0"),
        ({"crop": {"rule": "square", "scale": float("nan")}}, r"crop\.scale is nan"),
        ({"crop": {"rule": "stretch", "margin": -0.5}}, r"crop\.margin is -0\.5"),
        ({"decode": {"factor": 16, "score": "softmax"}}, "must be sigmoid or clip"),
        ({"decode": {"factor": 16, "score": "sigmoid", "temperature": 0}}, r"decode\.temperature is 0"),
        (
            {"rejection": {"weight": 0.3, "threshold": 50}},
            r"rejection\.threshold is 50 and must be from 0 to 1",
        ),
        (
            {"kind": "finder", "candidate_threshold": 1},
            "candidate_threshold is 1 and must be above 0 and below 1",
        ),
    ],
)
def test_a_bad_record_is_named(folder, change, message):
    (folder / "model.json").write_text(json.dumps(open_bundle(folder).meta | change))
    with pytest.raises(BundleError, match=rf"model\.json: .*{message}"):
        open_bundle(folder)


@pytest.mark.parametrize(
    "change",
    [
        {"crop": {"rule": "stretch", "margin": 0}},
        {"crop": {"rule": "square", "scale": 9.9, "margin": 0.2}},
        {"decode": {"factor": 1, "score": "clip"}},
        {"rejection": None},
        {"rejection": {"weight": 1, "threshold": 0}},
        {"landmarks": {"count": 1}, "input_size": 8},
        {"kind": "generators", "crop": None},
    ],
)
def test_whatever_training_can_write_opens(folder, change):
    meta = open_bundle(folder).meta | change
    (folder / "model.json").write_text(json.dumps(meta))
    assert open_bundle(folder).meta == meta


def test_the_typed_records_say_what_the_file_does():
    tiny, finder = open_bundle("san-tiny"), open_bundle("finder")
    assert (
        tiny.landmarks.crop == (128, tiny.meta["crop"]["scale"], True) and tiny.landmarks.scheme.count == 68
    )
    assert tiny.landmarks.decode._asdict() == tiny.meta["decode"]
    assert tiny.landmarks.rejection._asdict() == tiny.meta["rejection"]
    assert finder.finder.landmark_scale == finder.meta["landmark_box"]["scale"]
    with pytest.raises(BundleError, match="'san', which is no face finder"):
        _ = tiny.finder


def test_a_cut_or_missing_file_is_named(folder):
    (folder / "model.onnx").write_bytes((folder / "model.onnx").read_bytes()[:-1])
    (folder / "ranges.json").unlink()
    with pytest.raises(BundleError, match=r"model\.onnx: damaged"):
        open_bundle(folder).read("model.onnx")
    with pytest.raises(BundleError, match=r"ranges\.json: No such file"):
        open_bundle(folder).read("ranges.json")


def test_an_unknown_name_lists_the_shipped_ones():
    with pytest.raises(BundleError, match="san-tiny"):
        open_bundle("san-tinny")
