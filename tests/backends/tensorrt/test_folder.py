"""`sanlite build` and opening what it wrote, against the stand-in engine and GPU."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from sanlite import Detector
from sanlite.backends.tensorrt import cache
from sanlite.cli.main import main
from sanlite.errors import BackendError
from sanlite.evaluation.metrics import nme
from sanlite.export.engine import check_built
from sanlite.export.graphs.edit import Graph, shape_of
from sanlite.files import atomic_folder
from sanlite.model.bundle import FIRST_FINDER, OWN_FINDER, open_bundle, open_finder
from tests.export.bundles import with_pupils_and_readout


def build(out, *options, model="san-tiny"):
    return CliRunner().invoke(main, ["build", str(model), "--out", str(out), "--precision", "fp32", *options])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("decode", "output"), [("kernel", "heatmaps"), ("graph", "points")])
@pytest.mark.slow
def test_a_detector_opens_the_folder_as_it_was_built(standin, tmp_path, portrait, decode, output):
    world, out = standin(), tmp_path / "built"
    wanted = Detector("san-tiny", device="cpu", precision="fp32", threads=1).predict(portrait)
    result = build(out, "--decode", decode)
    assert result.exit_code == 0 and str(out / "finder.engine") in result.stdout
    with Detector(out, cache_dir=tmp_path / "cache") as detector:
        assert "backend='tensorrt', device='cuda:0', precision='fp32'" in repr(detector)
        assert nme(detector.predict(portrait).points, wanted.points)[0] < 1
        engines = {tuple(sorted(engine._tensors)) for engine in world.live if hasattr(engine, "_tensors")}
    roles = ["landmarks", *["heatmaps"] * (decode == "graph"), "finder"]  # the Detector needs the pupils too
    assert len(world.builds) == len(roles)

    records = [json.loads((out / f"{role}.json").read_text()) for role in roles]
    assert output in records[0]["outputs"]
    assert records[0]["profiles"][0]["max"][0] == {"kernel": 256, "graph": 16}[decode]
    assert engines == {tuple(sorted([record["input"], *record["outputs"]])) for record in records[-2:]}
    for record, config in zip(records, world.builds, strict=True):
        built = [list(map(list, profile[record["input"]])) for profile in config._profiles]
        assert [list(profile.values()) for profile in record["profiles"]] == built


@pytest.mark.slow
def test_a_build_refuses_a_second_and_spares_files_that_came_meanwhile(standin, tmp_path, monkeypatch):
    def write_engine(*given, write=cache.write_engine):
        out.mkdir(exist_ok=True)
        (out / "notes").write_text("mine")
        write(*given)

    world, out = standin(), tmp_path / "built"
    with atomic_folder(out):
        assert "another job is writing it" in build(out).output and not world.builds
    monkeypatch.setattr(cache, "write_engine", write_engine)
    assert "something other than a build" in build(out).output
    assert contents(out) == {"notes": b"mine"} and not list(tmp_path.glob(".*"))


@pytest.mark.slow
def test_a_frame_adds_the_whole_pipeline_as_one_engine(standin, tmp_path):
    world, out = standin(), tmp_path / "built"
    result = build(out, "--frame", "320x240", "--max-faces", "2")
    assert result.exit_code == 0 and result.stdout.splitlines()[-1] == str(out / "follow.engine")
    record = json.loads((out / "pipeline.json").read_text())
    assert (record["shape"], record["max_faces"], len(world.builds)) == ([240, 320, 3], 2, 4)
    assert json.loads((out / "follow.json").read_text())["previous"] == [2, 68, 2]
    assert "needs --frame" in build(out, "--max-faces", "2").output
    assert "cannot be one graph" in build(out, "--frame", "320x240", model="agents").output
    assert build(out).exit_code == 0 and not [*out.glob("pipeline.*"), *out.glob("follow.*")]


@pytest.mark.slow
def test_programs_get_no_pupils_unasked_and_the_detector_still_does(standin, tmp_path, portrait):
    world, out, bundle = standin(), tmp_path / "built", with_pupils_and_readout(tmp_path / "model")
    options = [
        "--decode",
        "graph",
        "--frame",
        "160x128",
        "--max-faces",
        "1",
        "--channels",
        "nv12",
        "--with",
        "depth",
    ]
    assert build(out, *options, model=bundle.folder).exit_code == 0
    graph = Graph.read((out / "landmarks.engine").read_bytes().partition(b"\n")[2])
    assert shape_of(graph.outputs[0]) == ["batch", bundle.landmarks.scheme.count, 2]
    record = cache.read_record(out / "follow.engine")
    assert record["shape"] == [192, 160] and record["outputs"][4:] == ["count", "depth"]
    built = open_bundle(out)
    assert record["check"]["passed"] and check_built(built, open_finder(None, built), 0)
    wanted = Detector(bundle.folder, device="cpu", precision="fp32", threads=1).predict(portrait)
    with Detector(out, cache_dir=tmp_path / "cache") as detector:
        assert detector.backend.name == "tensorrt" and len(world.builds) == 5
        # The two samplers round differently, which can move a peak by one step of the decode.
        np.testing.assert_allclose(detector.predict(portrait).pupils, wanted.pupils, atol=0.5)


@pytest.mark.slow
def test_a_folder_keeps_the_finder_that_it_was_built_with(standin, tmp_path, portrait, blind_finder):
    world, out = standin(), tmp_path / "built"
    for _ in range(2):  # and may be built again
        assert build(out, "--finder", str(blind_finder)).exit_code == 0
    with Detector(out, cache_dir=tmp_path / "cache") as detector:
        assert detector.backend.name == "tensorrt" and len(detector.predict(portrait)) == 0
    assert len(world.builds) == 4


@pytest.mark.slow
def test_a_folder_of_the_first_release_keeps_that_releases_finder(standin, tmp_path, portrait):
    world, out = standin(), tmp_path / "built"
    assert build(out, "--finder", str(FIRST_FINDER)).exit_code == 0
    shutil.rmtree(out / OWN_FINDER)  # it wrote neither
    (out / cache.CHECK).unlink()
    with Detector(out, cache_dir=tmp_path / "cache") as detector:
        assert detector.backend.name == "tensorrt" and len(detector.predict(portrait)) == 1
    assert len(world.builds) == 2


@pytest.mark.slow
def test_a_folder_from_another_machine_is_named_and_left_alone(standin, tmp_path, caplog, monkeypatch):
    world, out = standin(), tmp_path / "built"
    build(out)
    before = contents(out)
    standin(version="10.13.3")
    monkeypatch.setattr("sanlite.backends.select.find_spec", lambda name: None)
    with Detector(out, cache_dir=tmp_path / "cache") as detector:
        assert detector.backend.name != "tensorrt" and len(world.builds) == 2
    assert "built with tensorrt TensorRT 10.3.0, not TensorRT 10.13.3" in caplog.messages[-1]
    assert caplog.text.count("built with tensorrt") == 1
    Detector(out, "tensorrt", cache_dir=tmp_path / "cache").close()
    assert len(world.builds) == 4 and contents(out) == before


def test_an_engine_that_its_own_gpu_refuses_is_not_written(standin, tmp_path):
    standin(rtx=True).failing.add("deserialize_cuda_engine")
    result = build(tmp_path / "built")
    assert result.exit_code == 1 and "use standard TensorRT" in result.output
    assert not list(tmp_path.iterdir())


def without_a_gpu(monkeypatch):
    def refuse(index):
        raise BackendError("no driver")

    monkeypatch.setattr("sanlite.backends.tensorrt.folder.open_device", refuse)


def test_only_rtx_builds_without_a_gpu_and_its_engines_travel(standin, tmp_path, monkeypatch):
    out = tmp_path / "built"
    standin()
    without_a_gpu(monkeypatch)
    assert "no driver" in build(out).output
    world = standin(rtx=True)
    without_a_gpu(monkeypatch)
    assert "no driver" in build(out, "--device", "cuda:1").output
    assert build(out).exit_code == 0 and [config._target for config in world.builds] == [None, None]
    with Detector(out, cache_dir=tmp_path / "cache") as detector:
        assert detector.backend.name == "tensorrt" and len(world.builds) == 2


@pytest.mark.slow
def test_only_an_earlier_build_is_replaced_and_only_by_a_whole_one(standin, tmp_path):
    world, out = standin(), tmp_path / "built"
    build(out)
    before = contents(out)
    world.failing.add("parse")
    result = build(out, "--precision", "fp16")
    assert result.exit_code == 1 and "cannot read the ONNX graph: no such operator" in result.output
    assert contents(out) == before and list(tmp_path.iterdir()) == [out]

    world.failing.clear()
    assert build(out, "--precision", "fp16", model=out).exit_code == 0
    assert cache.read_record(out / "landmarks.engine")["precision"] == "fp16"

    (out / "notes.txt").write_text("mine")
    for target in (out, out / "notes.txt", tmp_path):
        assert build(target).exit_code == 1
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("finder", (), "gives no landmarks"),
        ("sna", (), "sna"),
        ("san-tiny", ("--device", "cpu"), "cuda:N"),
        ("agents", ("--decode", "graph"), "no heatmaps"),
    ],
)
def test_bad_arguments_give_one_line(tmp_path, model, options, cause):
    result = build(tmp_path / "built", *options, model=model)
    assert result.exit_code == 1 and cause in result.output and result.output.count("\n") == 1
