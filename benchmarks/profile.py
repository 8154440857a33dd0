"""A whole `predict` on one core by stage, against its floor.

The floor is the networks' multiply-adds at the best int8 rate that ONNX Runtime reaches on this core, plus
one read of the frame.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.common import parser, read_clips, save, table
from sanlite import Detector, graphs
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.bundle import Bundle, open_bundle, shipped
from sanlite.evaluation.latency import stages
from sanlite.geometry import box_affines, tight_boxes
from sanlite.pipeline.views import plan_views


def best_ms(*calls: Callable[[], object], repeats: int = 200) -> list[float]:
    """The shortest time of each call. They take turns, so that their difference means something."""
    best = [math.inf] * len(calls)
    for _ in range(repeats):
        for index, call in enumerate(calls):
            begun = time.perf_counter()
            call()
            best[index] = min(best[index], 1e3 * (time.perf_counter() - begun))
    return best


def int8_rate(channels: int = 128, side: int = 32, layers: int = 8) -> float:
    """GMAC/s of a stack of wide 3x3 convolutions that stays in the cache."""
    rng = np.random.default_rng(0)
    constants = {"scale": np.float32(0.01), "zero": np.uint8(128), "none": np.int8(0)}
    constants["w"] = rng.integers(-63, 64, (channels, channels, 3, 3), np.int8)
    rest = ["scale", "zero", "w", "scale", "none", "scale", "zero"]
    nodes = [
        helper.make_node("QLinearConv", [f"x{i}", *rest], [f"x{i + 1}"], pads=[1] * 4) for i in range(layers)
    ]
    shape = (1, channels, side, side)
    first, last = (helper.make_tensor_value_info(f"x{i}", TensorProto.UINT8, shape) for i in (0, layers))
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "rate", [first], [last], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    run = partial(
        Session(model.SerializeToString(), 1).run, None, {"x0": rng.integers(0, 256, shape, np.uint8)}
    )
    return layers * 9 * channels**2 * side**2 / best_ms(run, repeats=50)[0] / 1e6


def multiply_adds(graph: bytes, pixels: np.ndarray) -> int:
    """Of the convolutions and matrix products of a float graph, from the shapes of one real run."""
    model = onnx.load_from_string(graph)
    nodes = [node for node in model.graph.node if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")]
    names = list({name: None for node in nodes for name in (*node.input[:2], node.output[0])})
    model.graph.ClearField("output")
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = Session(model.SerializeToString(), 1)
    values = dict(zip(names, session.run(names, {model.graph.input[0].name: pixels}), strict=True))
    total = 0
    for node in nodes:
        x, weights, y = (values[name] for name in (*node.input[:2], node.output[0]))
        if node.op_type.startswith("Conv"):
            total += (y if node.op_type == "Conv" else x).size * weights[0].size
        else:
            total += y.size * x.shape[-1]
    return total


def decode_ms(bundle: Bundle, crops: np.ndarray) -> float:
    """The decode is inside the landmark graph, so it is the time with it less the time without."""
    sessions = [Session(graphs.variant(bundle, "int8", output), 1) for output in ("points", "heatmaps")]
    points, heatmaps = best_ms(*(partial(session.run, None, {"crops": crops}) for session in sessions))
    return max(points - heatmaps, 0)


def count_crops(detector: Detector, frames: list[np.ndarray]) -> float:
    """The median for a frame. The floor allows one; false candidates and second passes add to it."""
    counts = []
    with mock.patch.object(detector.backend, "run_landmarks", wraps=detector.backend.run_landmarks) as run:
        for frame in frames:
            run.reset_mock()
            detector.predict(frame)
            counts.append(sum(len(call.args[0]) for call in run.call_args_list))
    return float(np.median(counts))


def profile(model: str, frames: list[np.ndarray], rate: float) -> tuple[dict[str, Any], dict[str, Any]]:
    with Detector(model, device="cpu", precision="int8", threads=1) as detector:
        frames = [frame for frame in frames if len(detector.predict(frame))]
        runs = [stages(detector.backend, partial(detector.predict, frame), 0.2) for frame in frames]
        crops_a_call = count_crops(detector, frames)
        bundle, frame = detector.bundle, frames[0]
        box = tight_boxes(detector.predict(frame).points[:1])
        crops = detector.backend.crops(
            [frame], box_affines(box, bundle.meta["crop"], bundle.meta["input_size"])
        )
    spent = {stage: float(np.median([run[stage] for run in runs])) for stage in runs[0]}
    total = sum(spent.values())
    spent["decode"] = crops_a_call * decode_ms(bundle, crops)
    spent["landmarks"] -= spent["decode"]
    outside = total - spent["finder"] - spent["landmarks"]

    view = plan_views(*frame.shape[:2], None, False)[0][0]
    padded = np.zeros((1, view.padded_height, view.padded_width, 3), np.uint8)
    finder = multiply_adds(graphs.variant(open_bundle("finder"), "fp32"), padded) / 1e6
    landmarks = multiply_adds(graphs.variant(bundle, "fp32", "heatmaps"), crops) / 1e6
    (read,) = best_ms(frame.max)
    floor = (finder + landmarks) / rate + read
    order = ("resize", "finder", "crop", "landmarks", "decode", "other")
    return (
        {
            "model": model,
            **{f"{stage} ms": spent[stage] for stage in order},
            "call ms": total,
            "crops a call": crops_a_call,
            "outside the graphs %": 100 * (outside - spent["decode"]) / total,
            "with the decode %": 100 * outside / total,
        },
        {
            "model": model,
            "finder MMACs": finder,
            "landmark MMACs": landmarks,
            "int8 GMAC/s": rate,
            "frame read ms": read,
            "floor ms": floor,
            "call / floor": total / floor,
        },
    )


def main() -> None:
    options = parser(__doc__)
    heatmap_models = [name for name in shipped() if open_bundle(name).kind == "san"]
    options.add_argument("--models", nargs="+", default=heatmap_models)
    given = options.parse_args()
    frames = [frame for clip in read_clips(given.data) for frame in clip[::16]]
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)  # it counted the cores before they were pinned
    rate = int8_rate()
    by_stage, floors = zip(*(profile(model, frames, rate) for model in given.models), strict=True)
    print(table(by_stage), table(floors), sep="\n\n")
    save("profile", {"stages": by_stage, "floor": floors})


if __name__ == "__main__":
    main()
