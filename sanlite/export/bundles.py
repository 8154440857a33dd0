"""Adding the ONNX files to a bundle that holds only weights."""

import json
from pathlib import Path

import numpy as np

from sanlite.errors import require
from sanlite.files import StrPath, write_file
from sanlite.model.bundle import (
    AGGREGATE_GRAPH,
    FLOAT_GRAPH,
    INT8_GRAPH,
    LAYERS,
    RANGES,
    open_bundle,
    write_meta,
)


def add_graphs(folder: StrPath, calibration: np.ndarray | None) -> None:
    """Add the ONNX files, int8 ranges and native layers to a bundle of weights, and renew its checksums.

    `calibration` holds typical inputs as uint8 BGR (N, H, W, 3): a few hundred crops, or frames for a finder.
    Without it the bundle has no int8.
    """
    for module in ("torch", "onnx", "safetensors"):
        require(module, "export")
    from sanlite.export.calibrate import measure_ranges
    from sanlite.export.graphs import parts
    from sanlite.export.graphs.derive import convert, prepare
    from sanlite.export.graphs.native import to_layers
    from sanlite.export.networks import float_graph

    bundle = open_bundle(Path(folder))
    model = None if bundle.is_finder else bundle.landmarks
    graph = float_graph(bundle)
    files = {FLOAT_GRAPH: graph.serialise()}
    every_part = parts.cut(graph, bundle, "fused")  # so that one calibration serves them all
    if model and model.has_generators:
        aggregator = parts.cut(graph, bundle, "aggregator")
        every_part.outputs += aggregator.outputs
        parts.add_picture(aggregator, model)
        files[AGGREGATE_GRAPH] = aggregator.serialise()
    if calibration is not None:
        ranges = measure_ranges(prepare(every_part), {graph.inputs[0].name: calibration})
        files[RANGES] = json.dumps(ranges).encode()
        fused = prepare(parts.cut(graph, bundle, "fused"))
        files[INT8_GRAPH] = convert(fused, bundle, ranges, "int8", "points", "onnxruntime").serialise()
        if layers := to_layers(fused, ranges):
            files[LAYERS] = layers.serialise()
    for name in {AGGREGATE_GRAPH, INT8_GRAPH, LAYERS, RANGES} - files.keys():  # made from earlier weights
        (bundle.folder / name).unlink(missing_ok=True)
    for name, content in files.items():
        write_file(bundle.folder / name, content)
    write_meta(bundle.folder, bundle.meta)
