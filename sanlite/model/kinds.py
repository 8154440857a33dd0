"""What sets each kind and size of landmark model apart. Shared code looks it up here, and never asks which.

A part is named as "module:name" and imported on first use, since many need PyTorch, ONNX or TensorRT.
"""

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple


class Kind(NamedTuple):
    network: str  # its PyTorch module, made from model.json's `architecture`
    open_cpu: str  # gives a Backend
    open_gpu: str
    engines: str  # lists the TensorRT engines that `sanlite build` makes
    needs_graphs: str  # says whether `sanlite export` must first add graphs to a copy of the bundle
    onnx_files: str  # yields the files that `sanlite export` writes
    prefers_gpu: bool  # whether device="auto" tries one
    has_heatmaps: bool  # and so a `decode` table in its model.json


KINDS = {
    "san": Kind(
        network="nets.load:build_san",
        open_cpu="backends.select:open_cpu",
        open_gpu="backends.select:open_gpu",
        engines="backends.tensorrt.specs:engine_specs",
        needs_graphs="export.folder:needs_graphs",
        onnx_files="export.folder:onnx_files",
        prefers_gpu=True,
        has_heatmaps=True,
    ),
    "agents": Kind(
        network="agents.nets:AgentNets",
        open_cpu="agents.runtimes:open_cpu",
        open_gpu="agents.runtimes:open_gpu",
        engines="agents.tensorrt:engine_specs",
        needs_graphs="agents.graphs:needs_graphs",
        onnx_files="agents.graphs:onnx_files",
        prefers_gpu=False,  # it would wait for the host at every hop
        has_heatmaps=False,
    ),
}


def load(part: str) -> Any:
    return pkgutil.resolve_name(f"sanlite.{part}")


class Size(NamedTuple):
    network: str
    pixel_middle: float  # the level that the network takes as 0, and the distance from there to 1
    large: bool  # a face takes about 10 MB on a GPU, so batches are kept small


def size_of(architecture: Mapping[str, Any]) -> Size:
    if architecture.get("size") == "paper":
        return Size("nets.paper:PaperSAN", 127.5, large=True)
    return Size("nets.san:SAN", 128, large="transformer" in architecture.get("trunk", ()))
