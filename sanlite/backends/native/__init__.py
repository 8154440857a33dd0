"""Our own int8 kernels for the CPU. The C++ beside this file does all the work on pixels."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from sanlite import install
from sanlite.backends.base import Backend, Located, View, read_once
from sanlite.backends.cores import thread_count
from sanlite.backends.peaks import STRIDE, Peak
from sanlite.backends.shutdown import finished_before_exit
from sanlite.errors import BackendError, BundleError, SanliteError
from sanlite.export.graphs.layers import NONE, read_layers
from sanlite.image.frame import Frame, HostFrame, in_host_memory
from sanlite.model.bundle import LAYERS, Bundle

try:
    if TYPE_CHECKING:
        from sanlite.backends.native import _core
    else:
        _core = import_module("sanlite.backends.native._core")
    _NOT_BUILT = ""
except ImportError as error:
    _TOOLS = {
        "win32": "Visual Studio 2022 or its Build Tools, with the C++ workload",
        "darwin": "Apple's compiler (xcode-select --install)",
    }.get(
        sys.platform,
        "GCC 11 or Clang 12 or later, and Python's headers (on Debian: apt install g++ python3-dev)",
    )
    _NOT_BUILT = (
        f"the native backend was not compiled when sanlite was installed ({error}); it needs {_TOOLS}. Then, "
        f"in a clone of sanlite, run: {install.pip('install', '-v', '--force-reinstall', '--no-deps', '.')}"
    )

MAX_FACTOR = 64  # of the decode
_IDENTITY = np.eye(2, 3, dtype=np.float32)


def why_unusable(bundle: Bundle, finder: Bundle, precision: str) -> str:
    """Why the native backend cannot run these models at speed, with the cure; empty if it can."""
    if _NOT_BUILT:
        return _NOT_BUILT
    if precision not in ("auto", "int8"):
        return f"the native backend runs int8 only; for {precision} use backend='onnxruntime'"
    for model in (bundle, finder):
        if not model.has(LAYERS):
            return (
                f"{model.folder} has no {LAYERS}, so use backend='onnxruntime'. For a compact SAN model, "
                "`sanlite export FOLDER --out DIR --calibration PHOTOS` makes a copy that has one"
            )
    if not bundle.landmarks.decode or bundle.landmarks.decode.factor > MAX_FACTOR:
        return f"the native backend decodes factors up to {MAX_FACTOR}; use backend='onnxruntime'"
    if _core.instruction_sets() == ["reference"] and not os.environ.get("SANLITE_ISA"):
        return "the native backend needs AVX2 or Arm's dot product, which this CPU lacks; use 'onnxruntime'"
    return ""


def instruction_set() -> str:
    """The kernels to use: those that SANLITE_ISA names, or the fastest for this CPU."""
    known = _core.instruction_sets()
    name = os.environ.get("SANLITE_ISA") or known[0]
    if name not in known:
        raise BackendError(f"SANLITE_ISA is {name!r}, but this CPU runs only {', '.join(known)}")
    return name


def open_network(bundle: Bundle, isa: str) -> Any:
    """The bundle's layers, packed for `isa`, once they are seen to give what its model.json says."""
    layers, path = read_layers(bundle), bundle.folder / LAYERS
    height, width = layers.image.tolist()
    try:
        network, shapes = _core.open_network(*layers[:4], isa, height * width)
        _core.run(network, np.zeros((2, 2, 3), np.uint8), View(_IDENTITY, 1, 1, width, height))
    except ValueError as error:
        raise BundleError(f"{path}: damaged, {error}") from error
    outputs = [shapes[index + 1] for index in np.flatnonzero(layers.layers["zero"] == NONE)]
    if bundle.is_finder:
        fits = outputs == [(5, STRIDE)] and max(reduction for _, reduction in shapes) <= 32
    else:
        heatmaps = (bundle.landmarks.outputs, STRIDE)
        fits = outputs in ([heatmaps], [heatmaps, (1, 0)]) and height == width == bundle.landmarks.crop.size
    if not fits:
        raise BundleError(f"{path}: its network does not fit the kind, input_size or landmarks in model.json")
    return network


class NativeBackend(Backend):
    name = "native"
    device = "cpu"
    precision = "int8"
    sparse = True

    def __init__(self, bundle: Bundle, finder: Bundle, precision: str, threads: int | None) -> None:
        if cause := why_unusable(bundle, finder, precision):
            raise BackendError(cause)
        self.isa, self.threads = instruction_set(), thread_count(threads)
        self._networks: tuple[Any, ...] = open_network(finder, self.isa), open_network(bundle, self.isa)
        _, crop, decode, *_ = bundle.landmarks
        assert decode
        self._rule = crop.size, decode.factor, decode.temperature if decode.score == "sigmoid" else 0.0
        self._count = bundle.landmarks.outputs

    def find(self, frame: Frame, view: View) -> np.ndarray:
        (maps,), _ = _core.run(self._open()[0], in_host_memory(frame, self.name), view)
        cells = np.frombuffer(maps, np.float32).reshape(view.padded_height // STRIDE, -1, 5)
        return cells.transpose(2, 0, 1).copy()

    @finished_before_exit
    def peaks(self, frame: Frame, views: Sequence[View], floor: float) -> list[list[Peak]]:
        frame, views = read_once(in_host_memory(frame, self.name), views, self._crop)
        return _core.peaks(self._open()[0], frame, tuple(views), floor, self.threads)

    def thumbnail(self, frame: Frame, affine: np.ndarray, width: int, height: int) -> np.ndarray:
        return self._crop(in_host_memory(frame, self.name), affine, width, height, rough=True)

    @finished_before_exit
    def locate(
        self, frames: Sequence[Frame], affines: np.ndarray, landmarks: Sequence[int] | None = None
    ) -> Located:
        faces = len(frames)
        points = np.empty((faces, self._count, 2), np.float32)
        scores, logits = np.empty((faces, self._count), np.float32), np.empty(faces, np.float32)
        pixels = tuple([in_host_memory(frame, self.name) for frame in frames])
        affines = np.ascontiguousarray(affines, np.float32)
        _core.locate(self._open()[1], pixels, affines, self._rule, self.threads, points, scores, logits)
        if landmarks is not None:
            points, scores = points.take(landmarks, 1), scores.take(landmarks, 1)
        return Located(points, scores, logits)

    def seconds_spent(self) -> dict[str, float]:
        """The calling thread's time so far outside the networks, for `sanlite bench`."""
        (resize, _), (crop, decode) = map(_core.seconds_spent, self._open())
        return {"resize": resize, "crop": crop, "decode": decode}

    def _crop(
        self, frame: HostFrame, affine: np.ndarray, width: int, height: int, rough: bool = False
    ) -> np.ndarray:
        pixels = np.empty((height, width, 3), np.uint8)
        _core.crop(self._open()[0], frame, np.ascontiguousarray(affine, np.float32), rough, pixels)
        return pixels

    def _open(self) -> tuple[Any, ...]:
        if not (networks := self._networks):
            raise SanliteError("this Detector is closed; make a new one")
        return networks

    def warmup(self) -> None:
        """Opening the networks has run each of them once already."""

    def close(self) -> None:
        self._networks = ()  # a call that is under way holds its own reference
