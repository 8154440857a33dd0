"""ONNX Runtime on the CPU."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from sanlite.backends.cores import thread_count
from sanlite.backends.fork import ForkGuard
from sanlite.backends.host import HostBackend
from sanlite.errors import BackendError, BundleError
from sanlite.export import graphs
from sanlite.model.bundle import META, Bundle


def session_options(threads: int | None) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count(threads)
    options.log_severity_level = 3
    # Workers may spin from one layer to the next, but between runs the cores are the caller's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


class Session:
    """One graph on the CPU. Unlike the session inside it, it also serves a forked child."""

    def __init__(self, graph: bytes, threads: int | None) -> None:
        self._graph, self._threads = graph, threads
        self._open()

    def _open(self) -> None:
        try:
            self._session = onnxruntime.InferenceSession(
                self._graph, session_options(self._threads), providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # its errors share no base class
            raise BackendError(f"onnxruntime {onnxruntime.__version__} refused the model: {error}") from error
        self._process = ForkGuard()

    def input_shape(self) -> list[int | str]:
        return self._session.get_inputs()[0].shape

    def run(self, outputs: Sequence[str] | None, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        if self._process.forked():
            self._abandon()
            self._open()
        return self._session.run(outputs, inputs)

    def _abandon(self) -> None:
        # A fork copies no threads, so freeing the parent's session would wait for its workers for ever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))

    def __del__(self) -> None:
        if hasattr(self, "_process") and self._process.forked():
            self._abandon()


def check_input_size(bundle: Bundle, session: Any = None) -> None:
    """Refuse an `input_size` other than that of the bundle's graphs. Weights alone would run at any size."""
    if bundle.is_finder or not (session or bundle.has(graphs.FLOAT_GRAPH)):
        return
    stated = bundle.landmarks.crop.size
    size = (session or Session(bundle.read(graphs.FLOAT_GRAPH), 1)).input_shape()[1]
    if isinstance(size, int) and size != stated:
        raise BundleError(f"{bundle.folder / META}: damaged, input_size is {stated} and must be {size}")


class OnnxBackend(HostBackend):
    name = "onnxruntime"
    device = "cpu"

    def __init__(self, bundle: Bundle, finder: Bundle, precision: str, threads: int | None) -> None:
        super().__init__(bundle)
        if precision == "auto":
            precision = "int8" if bundle.has(graphs.INT8_GRAPH) and finder.has(graphs.INT8_GRAPH) else "fp32"
        self.precision, self.threads = precision, threads
        self._landmarks = self.open_session(graphs.variant(bundle, precision))
        check_input_size(bundle, self._landmarks)
        self._finder = self.open_session(graphs.variant(finder, precision))

    def open_session(self, graph: bytes) -> Any:
        """Something with the `run` and `input_shape` of a `Session`."""
        return Session(graph, self.threads)

    def run_finder(self, frames: np.ndarray) -> np.ndarray:
        return self._finder.run(("maps",), {"frames": frames})[0]

    def run_landmarks(self, crops: np.ndarray) -> Sequence[np.ndarray]:
        return self._landmarks.run(("points", "scores", "face_logit"), {"crops": crops})

    def close(self) -> None:
        self._landmarks = self._finder = None
