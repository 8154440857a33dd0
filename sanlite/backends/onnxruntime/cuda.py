"""ONNX Runtime on a GPU, with crops made on the CPU. Where it would fall back to the CPU, this raises."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import numpy as np
import onnxruntime

from sanlite import install
from sanlite.backends.fork import ForkGuard
from sanlite.backends.onnxruntime.cpu import OnnxBackend, session_options
from sanlite.errors import BackendError
from sanlite.model.bundle import Bundle

PROVIDER = "CUDAExecutionProvider"


class CudaSession:
    """One graph on one GPU."""

    def __init__(self, graph: bytes, index: int) -> None:
        self._process, self._device = ForkGuard(), f"cuda:{index}"
        # Its default search times every kernel anew for each new face count, which stalls a video.
        # TF32 would round fp32 products to 10 bits, and the decode is fp32 in every precision.
        options = {"device_id": index, "cudnn_conv_algo_search": "HEURISTIC", "use_tf32": 0}
        try:
            self._session = onnxruntime.InferenceSession(
                graph, session_options(1), providers=[(PROVIDER, options)], enable_fallback=False
            )
        except Exception as error:  # its errors share no base class
            raise BackendError(self._refusal(" ".join(str(error).split()))) from error
        if PROVIDER not in self._session.get_providers():
            raise BackendError(self._refusal("its CUDA provider did not load"))
        self._session.disable_fallback()

    def _refusal(self, cause: str) -> str:
        return (
            f"onnxruntime cannot start on {self._device}: {cause}. Check that `nvidia-smi` shows that GPU. "
            f"For a build with the CUDA and cuDNN that fit its driver: {install.onnxruntime_gpu_cure()}"
        )

    def input_shape(self) -> list[int | str]:
        return self._session.get_inputs()[0].shape

    def run(self, outputs: Sequence[str] | None, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        self._process.check_gpu()
        try:
            return self._session.run(outputs, inputs)
        except Exception as error:
            raise BackendError(f"onnxruntime failed on {self._device}: {error}") from error


def require_provider(precision: str) -> None:
    """Raise unless the onnxruntime that imports was built with CUDA, and runs this precision there."""
    if precision == "int8":
        raise BackendError("onnxruntime has no int8 convolutions for CUDA; use fp16, or backend='tensorrt'")
    if PROVIDER not in onnxruntime.get_available_providers():
        cure = install.onnxruntime_gpu_cure()
        if "onnxruntime-gpu" in install.installed():
            raise BackendError(f"onnxruntime has overwritten the files of onnxruntime-gpu; {cure}")
        raise BackendError(f"this onnxruntime is built for the CPU only; {cure}")
    if hasattr(onnxruntime, "preload_dlls"):  # from 1.21: finds the CUDA and cuDNN that pip installed
        with redirect_stdout(sys.stderr):  # standard output may be carrying results
            onnxruntime.preload_dlls()


class OnnxCudaBackend(OnnxBackend):
    max_batch = 256

    def __init__(self, bundle: Bundle, finder: Bundle, device: int, precision: str) -> None:
        require_provider(precision)
        self._index, self.device = device, f"cuda:{device}"
        super().__init__(bundle, finder, precision, threads=1)

    def open_session(self, graph: bytes) -> CudaSession:
        return CudaSession(graph, self._index)
