"""Real TensorRT-RTX builds the parts that `sanlite export --target tensorrt` writes, with no GPU."""

import pytest

from sanlite.backends.tensorrt import builder
from sanlite.backends.tensorrt.builder import Profile, build_engine
from sanlite.export.engine import PipelineEngineSpec
from sanlite.export.graphs import PRECISIONS
from sanlite.export.graphs.derive import derive
from sanlite.model.bundle import open_bundle
from tests.backends.tensorrt.real import open_rtx

# The aggregator holds both generators, and the detector differs from a whole model only in its float input.
PARTS = [*(("aggregator", name) for name in PRECISIONS), ("generator_a", "fp16"), ("detector", "int8")]


@pytest.mark.parametrize(("part", "precision"), PARTS)
def test_each_part_builds(toy, part, precision):
    graph = derive(toy, precision, "points", "tensorrt", part).serialise()
    assert build_engine(open_rtx(), graph, [Profile(batch=(1, 1, 4))], None)


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("targets", [["SM75"], ["SM80", "SM86", "SM89", "SM120", "SM121"]], ids=" ".join)
def test_the_whole_pipeline_builds_for_every_card(monkeypatch, precision, targets):
    rtx, configure_rtx = open_rtx(), builder._configure_rtx

    def configure(library, config, gpu):
        configure_rtx(library, config, None)
        config.num_compute_capabilities = len(targets)
        for index, target in enumerate(targets):
            assert config.set_compute_capability(getattr(library.api.ComputeCapability, target), index)

    monkeypatch.setattr(builder, "_configure_rtx", configure)
    spec = PipelineEngineSpec(
        open_bundle("san-tiny"), precision, finder=open_bundle("finder"), frame=(1280, 720)
    )
    plan = spec.build(rtx, "RTX 2080 (SM 7.5)" if targets == ["SM75"] else None)
    assert len(plan) > len(spec.bundle.read("model.onnx")) / 2
