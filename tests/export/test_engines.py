"""Real TensorRT-RTX builds the parts that `sanlite export --target tensorrt` writes, with no GPU."""

import pytest

from sanlite.backends.tensorrt import builder
from sanlite.backends.tensorrt.builder import Profile, build_engine
from sanlite.export.engine import whole_engines
from sanlite.export.graphs import PRECISIONS
from sanlite.export.graphs.derive import derive
from sanlite.model.bundle import open_bundle
from tests.backends.tensorrt.real import open_rtx
from tests.export.bundles import EXTRAS

# The aggregator holds both generators, and the detector differs from a whole model only in its float input.
PARTS = [*(("aggregator", name) for name in PRECISIONS), ("generator_a", "fp16"), ("detector", "int8")]


@pytest.mark.parametrize(("part", "precision"), PARTS)
def test_each_part_builds(toy, part, precision):
    graph = derive(toy, precision, "points", "tensorrt", part).serialise()
    assert build_engine(open_rtx(), graph, [Profile(batch=(1, 1, 4))], None)


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("targets", [["SM75"], ["SM80", "SM86", "SM89", "SM120", "SM121"]], ids=" ".join)
def test_the_whole_pipeline_builds_for_every_card(monkeypatch, with_readout, precision, targets):
    rtx, configure_rtx = open_rtx(), builder._configure_rtx

    def configure(library, config, gpu):
        configure_rtx(library, config, None)
        config.num_compute_capabilities = len(targets)
        for index, target in enumerate(targets):
            assert config.set_compute_capability(getattr(library.api.ComputeCapability, target), index)

    monkeypatch.setattr(builder, "_configure_rtx", configure)
    options = {"channels": "nv12", "extras": EXTRAS} if precision == "fp16" else {}
    bundle = with_readout if options else open_bundle("san-tiny")
    specs = whole_engines(bundle, open_bundle("finder"), precision, frame=(1280, 720), **options)
    for spec in specs if options else specs[:1]:  # follow.engine has the same network, and building is slow
        plan = spec.build(rtx, "RTX 2080 (SM 7.5)" if targets == ["SM75"] else None)
        assert len(plan) > len(spec.bundle.read("model.onnx")) / 2
