"""The agents' graphs: one file for each network, from which the other precisions are made."""

import json
from collections.abc import Iterator

from sanlite.agents.layout import Layout
from sanlite.errors import BundleError, InputError, require
from sanlite.export.graphs import RANGES
from sanlite.model.bundle import Bundle


def check_agent_graphs(bundle: Bundle) -> None:
    if not bundle.has(RANGES):
        raise BundleError(f"{bundle.folder}: has no ONNX files; `sanlite calibrate` makes a copy that has")


def agent_graph(bundle: Bundle, name: str, precision: str, target: str = "onnxruntime") -> bytes:
    """The network `name` as an ONNX file. All but ONNX Runtime's fp32 need the onnx package."""
    check_agent_graphs(bundle)
    stored = bundle.read(f"{name}.onnx")
    if (precision, target) == ("fp32", "onnxruntime"):
        return stored
    require("onnx", "onnx")
    from sanlite.export.graphs.derive import convert
    from sanlite.export.graphs.edit import Graph
    from sanlite.export.graphs.fold import fold

    ranges = json.loads(bundle.read(RANGES))[name] if precision == "int8" else {}
    return convert(fold(Graph.read(stored)), bundle, ranges, precision, "points", target).serialise()


def network_names(bundle: Bundle) -> list[str]:
    return Layout(bundle.architecture).names()


def needs_graphs(bundle: Bundle, calibrating: bool) -> bool:
    if calibrating:
        raise InputError("agents are calibrated on labelled faces, by `sanlite calibrate`")
    return False


def onnx_files(bundle: Bundle, precision: str, output: str, target: str) -> Iterator[tuple[str, bytes]]:
    if output == "heatmaps":
        raise InputError("agents have no heatmaps; leave --output out")
    for name in network_names(bundle):
        yield name, agent_graph(bundle, name, precision, target)
