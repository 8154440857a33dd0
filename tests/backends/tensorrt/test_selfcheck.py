"""Engines prove themselves on the portrait. Here they are stand-ins, whose outputs a test may spoil."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

from sanlite import BackendError, Detector
from sanlite.assets import PORTRAIT, PORTRAIT_EYES
from sanlite.backends.tensorrt import cache, selfcheck
from sanlite.cli import doctor as cli
from sanlite.cli.main import main
from sanlite.evaluation import doctor
from sanlite.evaluation.metrics import face_sizes
from tests.backends.tensorrt.test_folder import build, contents, without_a_gpu
from tests.backends.tensorrt.test_runner import assert_all_freed, opened

pytestmark = pytest.mark.slow


def spoiling(output, change):
    return lambda name, array: change(array) if name == output else array


SHIFTED = spoiling("heatmaps", lambda maps: np.roll(maps, 1, axis=3))


def test_an_engine_with_shifted_points_is_refused_with_the_size_of_its_error(
    standin, tmp_path, tiny, portrait
):
    world = standin()
    world.spoil = spoiling("points", lambda points: points + np.array([3, 0]))
    result = build(tmp_path / "built", "--decode", "graph", "--precision", "fp16")
    assert result.exit_code == 1 and "Try precision='fp32'" in result.output and not list(tmp_path.iterdir())
    crop, eyes = tiny.bundle.landmarks.crop, face_sizes(tiny.predict(portrait).points)[0]
    shift = 3 * 97 * crop.scale / crop.size  # in the portrait's pixels, for the larger of the two crops
    size = float(re.search(r"the points are (\S+)% of eye distance", result.output)[1])
    assert size == pytest.approx(100 * shift / PORTRAIT_EYES, abs=0.2) and abs(eyes - PORTRAIT_EYES) < 3
    assert_all_freed(world)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (SHIFTED, "the points are"),
        (
            spoiling("heatmaps", lambda maps: maps[::-1]),
            "the points are",
        ),  # right for one face, wrong for many
        (spoiling("face_logit", lambda logit: -logit), "the confidences are"),
        (spoiling("face_logit", lambda logit: logit * np.nan), "are not numbers"),
        (spoiling("maps", lambda maps: np.roll(maps, 2, axis=2)), "the boxes are"),
        (spoiling("maps", lambda maps: maps * np.nan), "the boxes are"),
    ],
)
def test_any_wrong_output_is_refused_and_recorded(standin, tmp_path, spoil, fault):
    standin().spoil = spoil
    with pytest.raises(BackendError, match=f"failed the self-check: .*{fault}"):
        opened(tmp_path)
    (record,) = tmp_path.glob("*.check.json")
    assert json.loads(record.read_text(), parse_constant=pytest.fail)["passed"] is False


def test_a_refused_engine_stays_refused_and_auto_and_the_doctor_say_why(
    standin, tmp_path, monkeypatch, caplog
):
    standin().spoil = SHIFTED
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("sanlite.backends.select.find_spec", lambda name: None)  # so not torch
    outcome = doctor.attempt("san-tiny", PORTRAIT, "tensorrt", "cuda", "fp32")
    assert outcome.state == "FAILED" and "self-check" in outcome.detail
    caplog.clear()
    assert Detector("san-tiny", precision="fp32").backend.device == "cpu"
    assert "tensorrt: the fp32 engines" in caplog.messages[-1]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_build_on_a_gpu_records_its_check_and_is_not_checked_again(standin, tmp_path, precision):
    world, out = standin(), tmp_path / "built"
    assert build(out, "--precision", precision).exit_code == 0
    record, runs = json.loads((out / "check.json").read_text()), world.runs
    assert record["passed"] and record["limits"]["points"] < 2 and runs > 0
    assert record["landmarks.engine"] == cache.read_record(out / "landmarks.engine")["sha256"]
    with Detector(out, cache_dir=tmp_path / "cache") as detector:
        assert detector.backend.self_check == record and world.runs == runs


def test_a_folder_with_no_check_gets_one_on_each_gpu_and_is_left_alone(standin, tmp_path, monkeypatch):
    """As one that was built with no GPU, or before there were checks."""
    world, out = standin(rtx=True), tmp_path / "built"
    without_a_gpu(monkeypatch)
    assert build(out).exit_code == 0 and not world.runs
    before = contents(out)

    def is_checked(folder=tmp_path / "cache"):
        runs = world.runs
        with Detector(out, "tensorrt", cache_dir=folder) as detector:
            assert detector.backend.self_check["passed"]
        return world.runs > runs

    assert is_checked() and not is_checked()
    (record,) = (tmp_path / "cache").glob("*.check.json")
    record.write_text('{"passed": tr')
    assert is_checked()
    monkeypatch.setattr("sanlite.install.driver_cuda", lambda: (13, 9))
    assert is_checked()
    assert is_checked(out / "model.json" / "unwritable")
    standin(rtx=True, gpu="another")
    world.spoil = SHIFTED
    with pytest.raises(BackendError, match=r"on another .* failed the self-check"):
        is_checked()
    assert contents(out) == before and len(world.builds) == 2


def test_the_whole_pipelines_engine_is_checked_by_its_build_and_by_the_doctor(standin, tmp_path, monkeypatch):
    world, out = standin(), tmp_path / "built"
    assert build(out, "--frame", "160x128", "--max-faces", "1", "--precision", "fp16").exit_code == 0
    assert cache.read_record(out / "pipeline.engine")["check"]["passed"]
    monkeypatch.setattr(
        cli, "attempt_apart", lambda *given, run=None: run(*given) if run else doctor.Outcome("ok", "")
    )
    for spoil, finding in [
        (world.spoil, "ok +0.[0-9]+% of eye distance"),
        (spoiling("count", np.zeros_like), "FAILED .*the confidences are"),
        (spoiling("points", lambda points: points + np.array([1, 0])), r"FAILED .*the points are 3\.\d%"),
    ]:
        world.spoil = spoil
        result = CliRunner().invoke(main, ["doctor", "--model", str(out)])
        assert re.search(f"pipeline.engine +{finding}", result.stdout), result.output
        assert result.exit_code == finding.startswith("FAILED")
    result = build(tmp_path / "other", "--frame", "160x128", "--max-faces", "1")
    assert "pipeline.engine in fp32 failed" in result.output and not (tmp_path / "other").exists()
    del result  # its traceback holds the frames that ran the engine
    assert_all_freed(world)


def test_writers_that_race_leave_a_whole_record(tmp_path):
    path, record = tmp_path / "a.check.json", {"passed": True, "padding": "x" * 100_000}

    def write_and_read(_):
        cache.write_record(path, record)
        return cache.read_record(path)

    with ThreadPoolExecutor(4) as pool:
        assert all(read == record for read in pool.map(write_and_read, range(20)))


def test_a_model_that_is_unsure_on_the_portrait_gets_a_wider_limit(portrait):
    def model(shift, jumpy):
        def run(image):
            value = shift + (2 if jumpy and image is not portrait else 0)
            return {**dict.fromkeys(selfcheck.LIMITS, np.zeros((1, 1))), "points": np.array([[[value, 0]]])}

        return run

    def passes(shift, jumpy):
        return selfcheck.compare(model(shift, jumpy), model(0, jumpy), portrait)["passed"]

    assert [passes(0.5, False), passes(3, False), passes(3, True), passes(5, True)] == [
        True,
        False,
        True,
        False,
    ]
