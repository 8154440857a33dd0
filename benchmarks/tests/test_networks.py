"""The comparison with other runtimes is of the same work. ncnn and OpenVINO are optional."""

from importlib.util import find_spec

import numpy as np
import pytest

if missing := [name for name in ("ncnn", "openvino", "sanlite.backends.native._core") if not find_spec(name)]:
    pytest.skip(f"needs {' and '.join(missing)}", allow_module_level=True)

from benchmarks.networks.__main__ import check_outputs, measure, on_portrait
from benchmarks.networks.ncnn_runtime import Ncnn
from benchmarks.networks.runtimes import Native
from benchmarks.profile import multiply_adds
from sanlite.model.bundle import open_bundle


@pytest.mark.slow
def test_every_runtime_is_timed_on_all_of_the_networks_multiply_adds():
    whole, layers = measure(["finder"], turns=1)
    assert {row["runtime"] for row in whole} == {"sanlite", "ONNX Runtime", "ncnn", "OpenVINO"}
    assert all(row[f"{runtime['runtime']} GMAC/s"] > 0 for row in layers for runtime in whole)
    expected = multiply_adds(open_bundle("finder"))
    assert sum(row["layers"] * row["MMACs each"] for row in layers) == pytest.approx(expected)


@pytest.mark.parametrize("model", ["finder", "san-tiny", "san"])
def test_ncnn_gives_our_outputs_and_is_refused_with_a_wrong_layer(model):
    network = on_portrait(model)
    ours = Native(network)
    check_outputs(Ncnn(network, "int8"), ours)
    weights, first = network.stored.weights, network.layers.first_weight
    weights[first[2] : first[3]] = np.flip(weights[first[2] : first[3]])
    with pytest.raises(SystemExit, match="does not give our outputs"):
        check_outputs(Ncnn(network, "int8"), ours)
