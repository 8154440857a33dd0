"""The networks alone on one core, beside ONNX Runtime, ncnn and OpenVINO: whole, and layer by layer."""

import argparse
import os
from collections import defaultdict
from importlib import metadata, resources
from statistics import harmonic_mean
from typing import Any

import cv2
import numpy as np

from benchmarks.common import save, table
from benchmarks.networks.base import Network, Runtime, Shape
from benchmarks.networks.ncnn_runtime import Ncnn
from benchmarks.networks.runtimes import Native, OnnxRuntime, OpenVino
from sanlite import Detector
from sanlite.export.graphs.layers import read_layers
from sanlite.geometry import box_affines, crop, tight_boxes
from sanlite.image import read_image
from sanlite.model.bundle import open_bundle

MODELS = ("finder", "san-tiny", "san")
CALLS_A_TURN = 20
TOLERANCE = 0.15  # of the maps' standard deviation, or of the logit; each runtime rounds differently

Row = dict[str, Any]
Rates = dict[tuple[str, str], list[float]]  # by runtime and configuration: GMAC/s in each layer of a shape


def on_portrait(model: str) -> Network:
    """The network with an input like those it was calibrated on, as noise would overflow its ranges."""
    bundle, portrait = open_bundle(model), read_image(resources.files("sanlite") / "assets" / "portrait.jpg")
    height, width = read_layers(bundle).image.tolist()
    if bundle.kind == "finder":
        return Network(bundle, cv2.resize(portrait, (width, height), interpolation=cv2.INTER_AREA))
    with Detector(model, device="cpu", threads=1) as detector:
        boxes = tight_boxes(detector.predict(portrait).points)
    (affine,) = box_affines(boxes, bundle.meta["crop"], width)
    return Network(bundle, crop(portrait, affine, width, height))


def open_runtimes(network: Network) -> list[Runtime]:
    """Ours comes first."""
    others = [peer(network, choice) for peer in (Ncnn, OpenVino) for choice in peer.CONFIGURATIONS]
    return [Native(network), OnnxRuntime(network), *others]


def check_outputs(peer: Runtime, ours: Runtime) -> float:
    """How far the peer's maps are from ours. Stops if rounding cannot explain that."""
    (maps, *logit), (expected, *expected_logit) = peer.run(), ours.run()
    error = float(np.sqrt(np.mean((maps.reshape(expected.shape) - expected) ** 2)) / expected.std())
    same_logit = np.allclose(np.ravel(logit), np.ravel(expected_logit), TOLERANCE, TOLERANCE)
    if not (error <= TOLERANCE and same_logit):
        raise SystemExit(
            f"{peer.name} ({peer.configuration}) does not give our outputs: its maps differ by {error:.1%}, "
            f"and its face logit is {np.ravel(logit)} for {np.ravel(expected_logit)}"
        )
    return error


def take_turns(runtimes: list[Runtime], turns: int) -> list[float]:
    """Each runtime's median seconds for a call. It also fills their profiles."""
    seconds: list[list[float]] = [[] for _ in runtimes]
    for _ in range(turns):
        for runtime, calls in zip(runtimes, seconds, strict=True):
            calls += [runtime.seconds() for _ in range(CALLS_A_TURN)]
            runtime.run_profiled(CALLS_A_TURN)
    return np.median(seconds, axis=1).tolist()


def rates_by_shape(runtime: Runtime, network: Network, call: float) -> dict[Shape, float]:
    """GMAC/s for each of our shapes. Profiling may not make the layers slower than a plain `call`."""
    steps = runtime.profile()
    scale = min(1.0, call / sum(step.seconds for step in steps))
    rates = {}
    for shape in filter(None, network.shapes):
        same = [step for step in steps if step.shape and step.shape.stands_for(shape)]
        if not same:
            raise SystemExit(f"{runtime.name} ({runtime.configuration}) ran no convolution like {shape}")
        work, seconds = np.sum([(step.shape.multiply_adds, step.seconds) for step in same], axis=0)
        rates[shape] = work / (scale * seconds) / 1e9
    return rates


def measure(models: list[str], turns: int) -> tuple[list[Row], list[Row]]:
    """A row for each network in each configuration, and a row for each shape of convolution."""
    whole = []
    rates: dict[Shape, Rates] = defaultdict(lambda: defaultdict(list))
    for model in models:
        network = on_portrait(model)
        shapes = list(filter(None, network.shapes))
        ours, *peers = runtimes = open_runtimes(network)
        errors = [None, *(100 * check_outputs(peer, ours) for peer in peers)]
        calls = take_turns(runtimes, turns)
        for runtime, call, error in zip(runtimes, calls, errors, strict=True):
            for shape, rate in rates_by_shape(runtime, network, call).items():
                rates[shape][runtime.name, runtime.configuration] += [rate] * shapes.count(shape)
            whole.append(
                {
                    "network": model,
                    "runtime": runtime.name,
                    "configuration": runtime.configuration,
                    "ms": 1e3 * call,
                    "GMAC/s": sum(shape.multiply_adds for shape in shapes) / call / 1e9,
                    "time / ours": call / calls[0],
                    "maps differ %": error,
                }
            )
    return whole, [layer_row(shape, rates[shape]) for shape in sorted(rates, reverse=True)]


def layer_row(shape: Shape, by_configuration: Rates) -> Row:
    """Each runtime's GMAC/s in whichever of its configurations is quickest on this shape."""
    rates: dict[str, float] = {}
    for (name, _), layers in by_configuration.items():
        rates[name] = max(rates.get(name, 0.0), harmonic_mean(layers))
    ours, *peers = rates.values()
    return {
        "kernel/stride, channels, output": str(shape),
        "layers": len(layers),
        "MMACs each": shape.multiply_adds / 1e6,
        **{f"{name} GMAC/s": rate for name, rate in rates.items()},
        "ours / best peer": ours / max(peers),
    }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--models", nargs="+", default=MODELS, help="names or folders of bundles")
    options.add_argument("--turns", type=int, default=10, help=f"of {CALLS_A_TURN} calls (default: 10)")
    given = options.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    whole, layers = measure(given.models, given.turns)
    print(table(whole), table(layers), sep="\n\n")
    peers = {name: metadata.version(name) for name in ("ncnn", "openvino")}
    save("networks", {"peers": peers, "networks": whole, "layers": layers})


if __name__ == "__main__":
    main()
