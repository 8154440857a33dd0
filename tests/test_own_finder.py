"""A finder of the user's own reaches every place that runs, copies or sends a Detector."""

import json
import pickle
import shutil

import pytest
from click.testing import CliRunner

from sanlite import BundleError, Detector, Tracker
from sanlite.cli.main import main
from sanlite.evaluation import doctor
from sanlite.model.bundle import WEIGHTS, open_bundle, write_meta


@pytest.mark.parametrize("model", ["san-tiny", "agents"])
def test_a_detector_uses_it_and_so_does_its_pickle(model, blind_finder, portrait, monkeypatch):
    monkeypatch.chdir(blind_finder.parent)
    detector = Detector(model, device="cpu", finder="./finder")
    monkeypatch.chdir("/")
    for each in (detector, pickle.loads(pickle.dumps(detector))):
        assert len(each.predict(portrait)) == len(Tracker(each).update(portrait)) == 0
        assert len(each.predict(portrait, [179, 84, 270, 175])) == 1


def test_a_folder_that_is_no_usable_finder_is_named(tmp_path):
    with pytest.raises(BundleError, match="kind 'san', which is no face finder"):
        Detector("san-tiny", finder="san")
    with pytest.raises(BundleError, match="nowhere: neither a folder"):
        Detector("san-tiny", finder="nowhere")
    shutil.copy(open_bundle("finder").folder / WEIGHTS, tmp_path)
    write_meta(tmp_path, open_bundle("finder").meta)
    with pytest.raises(BundleError, match="this finder has no fp32 graph; train it with export = true"):
        Detector("san-tiny", device="cpu", finder=tmp_path)


@pytest.mark.parametrize(
    ("command", "sign"),
    [
        ("demo", "found no face"),
        ("predict PHOTO", '"faces":[]'),
        ("track PHOTO", '"faces":[]'),
        ("bench --seconds 0", "no face found"),
        ("doctor", "does not find the portrait's face"),
    ],
)
def test_a_command_uses_it(command, sign, blind_finder, portrait_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sanlite.cli.doctor.attempt_apart", doctor.attempt)
    words = [str(portrait_path) if word == "PHOTO" else word for word in command.split()]
    result = CliRunner().invoke(main, [*words, "--model", "san-tiny", "--finder", str(blind_finder)])
    assert sign in result.output


def test_export_writes_it(blind_finder, tmp_path):
    pytest.importorskip("onnx")
    words = ["export", "san-tiny", "--precision", "fp32", "--out", tmp_path, "--finder", blind_finder]
    assert CliRunner().invoke(main, list(map(str, words))).exit_code == 0
    assert json.loads((tmp_path / "export.json").read_text())["finder"]["candidate_threshold"] > 0.99
