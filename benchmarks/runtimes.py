"""Which exported files run in which runtime. Each cell's result on the portrait is held to Detector's."""

import importlib.metadata
import json
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from benchmarks.common import ROOT, parser, save, table
from sanlite import Detector
from sanlite.assets import PORTRAIT
from sanlite.export.folder import export_folder
from sanlite.image import read_image
from sanlite.model.bundle import open_finder
from sanlite.pipeline.onnx.pipeline import GraphSpec

WEB = ROOT / "export" / "web"
PARTS = ("pipeline", "follow", "finder", "landmarks")
KINDS = ("fp32", "fp16", "int8", "portable int8")
Inputs = dict[str, np.ndarray]  # the pixels first


def in_onnxruntime(path: Path, inputs: Inputs) -> np.ndarray:
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


def in_web(path: Path, inputs: Inputs) -> np.ndarray:
    # For one run, optimising the WebAssembly costs more than it saves.
    command = [
        "node",
        *("--liftoff-only", "--wasm-lazy-compilation"),
        Path(__file__).with_suffix(".mjs"),
        WEB,
        path,
    ]
    feeds = {name: [one.dtype.name, one.ravel().tolist(), one.shape] for name, one in inputs.items()}
    done = subprocess.run(command, input=json.dumps(feeds).encode(), capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return np.array(json.loads(done.stdout), np.float32)


def in_openvino(path: Path, inputs: Inputs) -> np.ndarray:
    sys.modules["openvino_telemetry"] = None  # or the import would report itself over the network
    import openvino

    # Where the CPU has bf16, OpenVINO would compute coordinates in it.
    return openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs)[0]


def in_opencv(path: Path, inputs: Inputs) -> np.ndarray:
    network = cv2.dnn.readNetFromONNX(str(path))
    for name, array in inputs.items():
        network.setInput(cv2.Mat(array, wrap_channels=False), name)
    return network.forward("maps" if path.name.startswith("finder") else "points")


RUNTIMES = {
    "ONNX Runtime": in_onnxruntime,
    "onnxruntime-web": in_web,
    "OpenVINO": in_openvino,
    "OpenCV DNN": in_opencv,
}


def export(model: str, folder: Path) -> dict[tuple[str, str], Path]:
    """Each part's file of each kind."""
    export_folder(model, folder)
    export_folder(model, folder / "portable", ["int8"], target="portable")
    return {
        (part, kind): folder.joinpath(*kind.split()[:-1], f"{part}.{kind.split()[-1]}.onnx")
        for part in PARTS
        for kind in KINDS
    }


@cache
def cases(model: str) -> dict[str, tuple[Inputs, np.ndarray]]:
    """For each part, its inputs and the first output that fp32 gives in ONNX Runtime for it."""
    image = read_image(PORTRAIT)
    frames, crops = cv2.resize(image[:410], (320, 256))[None], np.stack([image[70:198, 160:288]] * 2)
    with Detector(model, "onnxruntime", "cpu", "fp32") as detector:
        points = detector.predict(image).points
        follow = GraphSpec(detector.bundle, open_finder(None, detector.bundle)).write("follow", "fp32")
        moved = {"image": image, "previous": points + 10}  # so that it needs a second pass
        return {
            "pipeline": ({"image": image}, points),
            "follow": (moved, onnxruntime.InferenceSession(follow).run(None, moved)[0]),
            "finder": ({"frames": frames}, detector.backend.run_finder(frames)),
            "landmarks": ({"crops": crops}, detector.backend.run_landmarks(crops)[0][:, : points.shape[1]]),
        }


def check(model: str, part: str, kind: str, path: Path, runtime: str) -> float:
    """Run one cell, and raise unless it is right. Gives the mean error: in pixels, or in the maps' units."""
    inputs, expected = cases(model)[part]
    error = abs(RUNTIMES[runtime](path, inputs).reshape(expected.shape) - expected)
    if part == "finder":  # only the cells that fire are ever read
        error = error[0][:, expected[0, 0] > 0]
    limit = (0.6 if "int8" in kind else 0.2) / (4 if part == "finder" else 1)
    if not error.mean() < limit:
        raise ValueError(f"off by {error.mean():.3g}")
    return float(error.mean())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("models", nargs="*", default=["san", "san-tiny"])
    rows, failures = [], {}
    for model in options.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            for (part, kind), path in export(model, Path(folder)).items():
                rows.append(row := {"model": model, "file": part, "precision": kind})
                for runtime in RUNTIMES:
                    try:
                        row[runtime] = f"{check(model, part, kind, path, runtime):.3f}"
                    except Exception as error:  # each runtime has its own
                        row[runtime] = "no"
                        cause = " ".join(str(error).replace(folder, "").split())
                        failures[f"{model} {part} {kind} in {runtime}"] = cause[-200:]
    print(table(rows))
    web = json.loads((WEB / "node_modules/onnxruntime-web/package.json").read_text())["version"]
    versions = {"openvino": importlib.metadata.version("openvino"), "onnxruntime-web": web}
    save("runtimes", {"versions": versions, "mean errors": rows, "failures": failures})


if __name__ == "__main__":
    main()
