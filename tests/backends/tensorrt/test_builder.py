"""Real TensorRT-RTX, which builds engines with no GPU. It cannot load them; test_gpu.py does."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from sanlite import Detector, graphs
from sanlite.agents.tensorrt import engine_specs
from sanlite.backends.tensorrt import library as libraries
from sanlite.backends.tensorrt.builder import Profile, build_engine
from sanlite.backends.tensorrt.library import why_no_tensorrt
from sanlite.backends.tensorrt.specs import EngineSpec
from sanlite.bundle import open_bundle, shipped
from sanlite.cli.main import main
from sanlite.errors import BackendError
from tests.backends.tensorrt.real import build_widest, open_rtx
from tests.conftest import has_gpu

PRECISIONS = pytest.mark.parametrize("precision", graphs.PRECISIONS)
no_gpu = pytest.mark.skipif(has_gpu(), reason="shows what happens without a GPU")


@pytest.fixture
def rtx():
    return open_rtx()


@PRECISIONS
@pytest.mark.parametrize("name", [name for name in shipped() if open_bundle(name).kind != "agents"])
def test_every_shipped_network_builds(rtx, name, precision):
    build_widest(rtx, EngineSpec(open_bundle(name), precision))


@PRECISIONS
def test_every_network_of_the_agents_builds(rtx, precision):
    for spec in engine_specs(open_bundle("agents"), precision, "kernel"):
        assert build_engine(rtx, spec.graph(), spec.profiles(), None)


@no_gpu
def test_the_command_writes_plain_engines_and_a_folder_that_still_predicts(rtx, tmp_path, portrait, tiny):
    out = tmp_path / "built"
    result = CliRunner().invoke(main, ["build", "san-tiny", "--decode", "graph", "--out", str(out)])
    assert result.exit_code == 0, result.output
    for role in ("landmarks", "finder"):
        assert (out / f"{role}.engine").read_bytes()[1:4] == b"trt"  # TensorRT's own mark, with no wrapper
        record = json.loads((out / f"{role}.json").read_text())
        assert (record["tensorrt"], record["gpu"], record["precision"]) == (rtx.name, None, "fp16")
    assert np.array_equal(Detector(out, threads=1).predict(portrait).points, tiny.predict(portrait).points)


def test_a_graph_that_is_refused_gives_the_parsers_cause(rtx):
    for_the_cpu = graphs.variant(open_bundle("finder"), "int8")
    with pytest.raises(BackendError, match=r"cannot read the ONNX graph: \w+") as caught:
        build_engine(rtx, for_the_cpu, [Profile((1, 1, 1), (32, 32, 32))], None)
    assert "\n" not in str(caught.value)


@no_gpu
def test_without_a_gpu_the_cause_comes_through(rtx, tmp_path):
    with pytest.raises(BackendError, match=r"for this card: .*CUDA driver.*use standard TensorRT"):
        EngineSpec(open_bundle("finder"), "fp16").build(rtx, "this card")
    with pytest.raises(BackendError, match="nvidia-smi"):
        Detector("san-tiny", "tensorrt", cache_dir=tmp_path)


def test_the_gpu_benchmark_leaves_rtx_out_on_a_card_that_it_lacks(rtx):
    assert why_no_tensorrt(SimpleNamespace(name="RTX 4090", capability=(8, 9))) is None
    assert "H100 (SM90)" in why_no_tensorrt(SimpleNamespace(name="H100", capability=(9, 0)))


def test_without_tensorrt_the_cure_is_given(monkeypatch):
    for module in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BackendError, match=r"pip install 'sanlite\[tensorrt\]'"):
        libraries.open_library.__wrapped__()
