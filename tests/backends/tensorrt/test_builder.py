"""Real TensorRT-RTX, which builds engines with no GPU. It cannot load them; test_gpu.py does."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

from sanlite import Detector
from sanlite.agents.tensorrt import engine_specs
from sanlite.backends.tensorrt import builder
from sanlite.backends.tensorrt import library as libraries
from sanlite.backends.tensorrt.builder import Profile, build_engine
from sanlite.backends.tensorrt.library import why_no_tensorrt
from sanlite.backends.tensorrt.specs import EngineSpec
from sanlite.cli.main import main
from sanlite.errors import BackendError
from sanlite.export import graphs
from sanlite.export.graphs.edit import Graph, describe
from sanlite.export.graphs.workarounds import products_as_convolutions
from sanlite.model.bundle import open_bundle, shipped
from tests.backends.tensorrt.real import build_widest, open_rtx
from tests.conftest import has_gpu

PRECISIONS = pytest.mark.parametrize("precision", graphs.PRECISIONS)
no_gpu = pytest.mark.skipif(has_gpu(), reason="shows what happens without a GPU")


@pytest.fixture
def rtx():
    return open_rtx()


@pytest.mark.slow
@PRECISIONS
@pytest.mark.parametrize("name", [name for name in shipped() if open_bundle(name).kind != "agents"])
def test_every_shipped_network_builds(rtx, name, precision):
    build_widest(rtx, EngineSpec(open_bundle(name), precision))


@pytest.mark.slow
@PRECISIONS
def test_every_network_of_the_agents_builds(rtx, precision):
    for spec in engine_specs(open_bundle("agents"), precision, "kernel"):
        assert build_engine(rtx, spec.graph(), spec.profiles(), None)


@pytest.fixture
def turing(rtx, monkeypatch):
    """Builds as on an RTX 2080, by naming its target in place of the current GPU's."""

    def configure(library, config, gpu):
        config.num_compute_capabilities = 1
        assert config.set_compute_capability(rtx.api.ComputeCapability.SM75, 0)

    monkeypatch.setattr(builder, "_configure_rtx", configure)
    return lambda graph, profiles: build_engine(rtx, graph, profiles[:1], "RTX 2080 (SM 7.5)")


@pytest.mark.slow
def test_the_graphs_decode_and_the_agents_build_for_turing(turing):
    agents = [engine_specs(open_bundle("agents"), precision, "kernel")[:4] for precision in ("fp32", "int8")]
    for spec in (EngineSpec(open_bundle("san-tiny"), "fp16", "graph"), *agents[0], *agents[1]):
        assert turing(spec.graph(), spec.profiles())


def test_a_product_that_turing_lacks_is_named(turing):
    graph = Graph([describe("x", np.float32, ["N", 64, 64])], [describe("y", np.float32, ["N", 64, 64])])
    graph.add("MatMul", ["x", "x"], output="y")
    with pytest.raises(BackendError, match=r"cannot do on Turing. Try precision='fp16'") as caught:
        turing(graph.serialise(), [Profile((1, 1, 1))])
    assert "data-centre" not in str(caught.value)


def test_convolutions_give_what_the_products_did():
    random = np.random.default_rng(0)
    graph = Graph([describe("x", np.float32, ["N", 5, 7])], [describe("y", np.float32, ["M", 2])])
    right, left, first, bias, last = (
        graph.floats(random.normal(size=shape)) for shape in ((7, 3), (4, 5), (9, 6), (9,), (9, 2))
    )
    rows = graph.reshape(graph.add("MatMul", [left, graph.add("MatMul", ["x", right])]), [-1, 6])
    graph.add("Gemm", [graph.add("Gemm", [rows, first, bias], {"transB": 1}), last], output="y")
    rewritten, inputs = products_as_convolutions(graph), {"x": random.random((3, 5, 7), np.float32)}
    assert not {"MatMul", "Gemm"} & {node.op_type for node in rewritten.nodes}
    before, after = (
        onnxruntime.InferenceSession(g.serialise()).run(None, inputs) for g in (graph, rewritten)
    )
    np.testing.assert_allclose(after, before, atol=1e-4)


def test_each_int8_weight_feeds_one_quantiser():
    graph = Graph.read(EngineSpec(open_bundle("san"), "int8").graph())
    read = [node.input[0] for node in graph.nodes if node.op_type == "QuantizeLinear"]
    assert len(set(read) & set(graph.constants)) > 15 and len(set(read)) == len(read)


@pytest.mark.slow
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
    with pytest.raises(BackendError, match=r"for this card: .*CUDA driver"):
        EngineSpec(open_bundle("finder"), "fp16").build(rtx, "this card")
    with pytest.raises(BackendError, match="nvidia-smi"):
        Detector("san-tiny", "tensorrt", cache_dir=tmp_path)


def test_the_gpu_benchmark_leaves_rtx_out_on_a_card_that_it_lacks(rtx):
    assert why_no_tensorrt(SimpleNamespace(name="RTX 4090", capability=(8, 9))) is None
    assert "H100 (SM90)" in why_no_tensorrt(SimpleNamespace(name="H100", capability=(9, 0)))


def test_without_tensorrt_the_cure_is_given(monkeypatch):
    for module in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BackendError, match=r"pip install .*tensorrt>=.*pip install .*tensorrt-rtx"):
        libraries.open_library.__wrapped__()
