"""A whole `predict` on the native backend: by stage, against its floor, and on one core and two."""

import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.common import crowd, least_ms, parser, read_clips, save, table
from sanlite import Detector
from sanlite.backends import native
from sanlite.backends.base import View
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.evaluation.latency import stages
from sanlite.export.graphs.layers import CONVOLVE, LAYER, NONE, PATCHES, read_layers
from sanlite.model.bundle import Bundle, open_bundle

CHANNELS, SIDE = 128, 32  # of the layers that measure the core's rate


def onnxruntime_rate(layers: int = 8) -> float:
    """GMAC/s of a stack of wide 3x3 convolutions that stays in the cache."""
    rng = np.random.default_rng(0)
    constants = {"scale": np.float32(0.01), "zero": np.uint8(128), "none": np.int8(0)}
    constants["w"] = rng.integers(-63, 64, (CHANNELS, CHANNELS, 3, 3), np.int8)
    rest = ["scale", "zero", "w", "scale", "none", "scale", "zero"]
    nodes = [
        helper.make_node("QLinearConv", [f"x{i}", *rest], [f"x{i + 1}"], pads=[1] * 4) for i in range(layers)
    ]
    shape = (1, CHANNELS, SIDE, SIDE)
    first, last = (helper.make_tensor_value_info(f"x{i}", TensorProto.UINT8, shape) for i in (0, layers))
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "rate", [first], [last], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    run = partial(Session(model.SerializeToString(), 1).run, None, {"x0": np.ones(shape, np.uint8)})
    return layers * 9 * CHANNELS**2 * SIDE**2 / least_ms(run, repeats=50)[0] / 1e6


def direct_rate() -> float:
    """GMAC/s of our direct kernel, which does every product, on a wide layer. Stride 2 rules out Winograd."""
    layers = np.array(
        [
            (PATCHES, [0, NONE, NONE, NONE], NONE, 48, 0, 0, 0, 0, 0, 0, 0, 0),
            (CONVOLVE, [1, NONE, NONE, NONE], NONE, CHANNELS, 1, 1, 0, 0, 0, 0, 0, 0),
            (CONVOLVE, [2, NONE, NONE, NONE], NONE, 96, 3, 2, 0, 0, NONE, 0, 0, 0),
        ],
        LAYER,
    )
    arrays = np.ones(9 * CHANNELS**2, np.int8), np.zeros(CHANNELS, np.int32), np.ones(CHANNELS, np.float32)
    network, _ = native._core.open_network(layers, *arrays, native.instruction_set(), 1)
    view, frame = (
        View(np.eye(2, 3, dtype=np.float32), 1, 1, 4 * SIDE, 4 * SIDE),
        np.zeros((2, 2, 3), np.uint8),
    )
    seconds = min(np.frombuffer(native._core.run(network, frame, view)[1])[2] for _ in range(500))
    return 9 * CHANNELS * 96 * (SIDE / 2) ** 2 / seconds / 1e9


def multiply_adds(bundle: Bundle) -> float:
    """Of one crop, or of the finder's view of a 640x480 frame, in millions."""
    stored = read_layers(bundle)
    pixels = math.prod(stored.image.tolist())
    _, shapes = native._core.open_network(*stored[:4], "reference", pixels)
    total = 0
    for layer, (channels, reduction) in zip(stored.layers, shapes[1:], strict=True):
        depth = sum(shapes[tensor][0] for tensor in layer["inputs"] if tensor != NONE)
        total += int(layer["kernel"]) ** 2 * depth * channels * (pixels // reduction**2 if reduction else 1)
    return total / 1e6


def decode_ms(detector: Detector, call: Callable[[], object], repeats: int = 20) -> float:
    before = detector.backend.seconds_spent()["decode"]
    for _ in range(repeats):
        call()
    return 1e3 * (detector.backend.seconds_spent()["decode"] - before) / repeats


def profile(model: str, frames: list[np.ndarray], rate: float) -> tuple[dict[str, Any], dict[str, Any]]:
    with Detector(model, "native", threads=1) as detector:
        calls = [partial(detector.predict, frame) for frame in frames if len(detector.predict(frame))]
        runs = [stages(detector.backend, call, 0.1) | {"decode": decode_ms(detector, call)} for call in calls]
    spent = {stage: float(np.median([run[stage] for run in runs])) for stage in runs[0]}
    spent["landmarks"] -= spent["decode"]
    total = sum(spent.values())
    finder, landmarks = multiply_adds(open_bundle("finder")), multiply_adds(detector.bundle)
    floor = (finder + landmarks) / rate
    order = ("resize", "finder", "crop", "landmarks", "decode", "other")
    return (
        {
            "model": model,
            **{f"{stage} ms": spent[stage] for stage in order},
            "call ms": total,
            "in the networks %": 100 * (spent["finder"] + spent["landmarks"]) / total,
        },
        {
            "model": model,
            "finder MMACs": finder,
            "landmark MMACs": landmarks,
            "int8 GMAC/s": rate,
            "floor ms": floor,
            "call / floor": total / floor,
        },
    )


def two_cores(model: str) -> dict[str, Any]:
    """A whole call, finder included, on 100 faces in 1080p."""
    frame = crowd(1920, 1080, 100)
    detectors = [Detector(model, "native", threads=threads, min_face=32) for threads in (1, 2)]
    times = [[], []]
    for _ in range(15):
        for detector, own in zip(detectors, times, strict=True):
            begun, faces = time.perf_counter(), detector.predict(frame)
            own.append(1e3 * (time.perf_counter() - begun))
    one, two = np.median(times, axis=1)
    return {"model": model, "faces": len(faces), "one core ms": one, "two cores ms": two, "ratio": one / two}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=["san", "san-tiny"])
    given = options.parse_args()
    frames = [frame for clip in read_clips(given.data) for frame in clip[::16]]
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[-2:])
    shared = [two_cores(model) for model in given.models if len(cores) > 1]
    os.sched_setaffinity(0, cores[-1:])
    rates = {"onnxruntime": onnxruntime_rate(), "direct kernel": direct_rate()}
    by_stage, floors = zip(
        *(profile(model, frames, max(rates.values())) for model in given.models), strict=True
    )
    print("\n\n".join(table(rows) for rows in (by_stage, floors, shared) if rows))
    result = {"stages": by_stage, "floor": floors, "two cores": shared}
    save("profile", {"kernels": native.instruction_set(), "int8 GMAC/s": rates, **result})


if __name__ == "__main__":
    main()
