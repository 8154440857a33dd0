"""What each choice in the CPU's int8 graphs buys: the graph as shipped, then with one choice undone.

Times are on one core, with the graphs taking turns. NME is on the validation faces of 300-W's training sets.
"""

import json
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import quantization

from benchmarks.common import parser, save, table
from benchmarks.parity import given_crops, run, split_faces
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.bundle import Bundle, open_bundle, shipped
from sanlite.export.calibrate import measure_ranges
from sanlite.graphs import FLOAT_GRAPH, RANGES, bicubic, parts, variant
from sanlite.graphs.cpu_int8 import Tuning, to_int8
from sanlite.graphs.decode import add_decode, add_outputs, grid, heatmap_shape
from sanlite.graphs.derive import prepare
from sanlite.graphs.edit import Graph
from sanlite.graphs.fold import fold
from sanlite.graphs.quick_decode import add_quick_decode

FINDER_VIEW = (1, 256, 320, 3)


def add_large_map_decode(graph: Graph, meta: dict[str, Any]) -> None:
    """The whole large map, by two matrix products. ONNX Runtime's cubic Resize is far slower still."""
    _, _, height, width = heatmap_shape(graph)
    factor = meta["decode"]["factor"]
    down, across = (
        bicubic.sampling(bicubic.position(np.arange(n * factor), factor), n) for n in (height, width)
    )
    large = graph.add(
        "MatMul", [graph.add("MatMul", [graph.floats(down), "heatmaps"]), graph.floats(across.T)]
    )
    flat = graph.reshape(large, [-1, height * width * factor**2])
    pixel = graph.add("ArgMax", [flat], {"axis": 1})
    places = graph.floats(grid(np.arange(height * factor), np.arange(width * factor)))
    add_outputs(
        graph, meta, graph.add("Gather", [places, pixel]), graph.add("ReduceMax", [flat], {"axes": [1]})
    )


def stock_int8(folded: Graph, inputs: np.ndarray) -> Graph:
    """ONNX Runtime's own quantiser: QDQ, per channel, reduced range."""

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{folded.inputs[0].name: inputs}])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(folded.serialise())
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            source, result, Reader(), per_channel=True, reduce_range=True, activation_type=unsigned
        )
        return Graph.read(result.read_bytes())


def candidates(bundle: Bundle, calibration: np.ndarray) -> Iterator[tuple[str, bytes]]:
    meta, ranges = bundle.meta, json.loads(bundle.read(RANGES))
    network = parts.cut(Graph.read(bundle.read(FLOAT_GRAPH)), meta, "fused")
    prepared = prepare(network)

    def finished(graph: Graph, decode: Any = add_quick_decode) -> bytes:
        if bundle.kind == "san":
            decode(graph, meta)
        return graph.serialise()

    yield "as shipped", variant(bundle, "int8")
    yield "fp32", variant(bundle, "fp32")
    yield "ONNX Runtime's quantiser (QDQ)", finished(stock_int8(fold(network), calibration[:16]))
    yield "stem on 3 channels", finished(to_int8(prepared, ranges, Tuning(wide_stem=False)))
    yield "upsampling by Resize", finished(to_int8(prepared, ranges, Tuning(tiled_upsampling=False)))
    if bundle.kind == "finder":
        yield "int8 last layer", finished(to_int8(prepared, ranges, Tuning(narrow_head=0)))
        return
    yield (
        "float last layers",
        finished(to_int8(prepared, ranges, Tuning(narrow_head=meta["landmarks"]["count"] + 1))),
    )
    yield "concat through floats", finished(to_int8(prepared, ranges, Tuning(plain_concat=False)))
    yield "weights rounded one by one", finished(to_int8(prepared, ranges, Tuning(carried_rounding=False)))
    if parts.has_generators(meta):
        yield "aggregate image built", finished(to_int8(fold(network), ranges))
    yield "exact decode", finished(to_int8(prepared, ranges), add_decode)
    yield "decode by the large map", finished(to_int8(prepared, ranges), add_large_map_decode)
    yield "no decode", variant(bundle, "int8", "heatmaps")
    feed = {"crops": calibration}
    yield "recalibrated", finished(to_int8(prepared, measure_ranges(prepared, feed)))
    yield (
        "recalibrated, plain min and max",
        finished(to_int8(prepared, measure_ranges(prepared, feed, 1, False))),
    )


def time_in_turn(
    graphs: dict[str, bytes], feed: dict[str, np.ndarray], rounds: int
) -> dict[str, list[float]]:
    sessions = {label: Session(graph, 1) for label, graph in graphs.items()}
    times: dict[str, list[float]] = {label: [] for label in graphs}
    for _ in range(rounds):
        for label, session in sessions.items():
            session.run(None, feed)  # the others have pushed its weights out of the cache
            for _ in range(3):
                start = time.perf_counter()
                session.run(None, feed)
                times[label].append(1000 * (time.perf_counter() - start))
    return times


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--models", nargs="*", help="default: every shipped SAN, and the finder")
    arguments.add_argument("--rounds", type=int, default=20)
    args = arguments.parse_args()
    logging.disable(logging.WARNING)  # the stock quantiser advises folding, which is done
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    training, validation = split_faces(args.data)

    rows: list[dict[str, Any]] = []
    for bundle in map(open_bundle, args.models or shipped()):
        if bundle.kind == "finder":  # only timed, so any pixels serve
            frames = np.random.default_rng(0).integers(0, 256, FINDER_VIEW, np.uint8)
            graphs, feed = dict(candidates(bundle, frames)), {"frames": frames}
        elif bundle.kind == "san":
            crops = given_crops(validation, bundle.meta)
            graphs = dict(candidates(bundle, given_crops(training[::20], bundle.meta).pixels))
            feed = {"crops": crops.pixels[:1]}
        else:
            continue
        times = time_in_turn(graphs, feed, args.rounds)
        for label, graph in graphs.items():
            row = {"model": bundle.meta["name"], "graph": label, "median ms": float(np.median(times[label]))}
            # A few percent drown in the median of a shared machine.
            row["least ms"] = min(times[label])
            row["least over shipped"] = min(times[label]) / min(times["as shipped"])
            if bundle.kind == "san" and label != "no decode":
                row["NME"] = f"{crops.nme(run(graph, 'crops', crops.pixels, 'points')):.3f}"
            rows.append(row)
    print(table(rows))
    save("tuning", rows)


if __name__ == "__main__":
    main()
