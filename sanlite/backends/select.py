"""Opening the backend that was asked for, or for "auto" the fastest that works."""

import logging
import platform
import re
from importlib.util import find_spec
from pathlib import Path

from sanlite import install
from sanlite.backends import native
from sanlite.backends.base import Backend
from sanlite.errors import BackendError, InputError, require
from sanlite.export import graphs
from sanlite.model.bundle import Bundle
from sanlite.model.kinds import load

BACKENDS = ("auto", "native", "onnxruntime", "tensorrt", "torch")
PRECISIONS = ("auto", *graphs.PRECISIONS)
_GPU_PACKAGES = {"cuda-bindings", "pycuda", "onnxruntime-gpu"}
_NO_ENGINES = "no engine is built for this GPU; use backend='tensorrt' or `sanlite build`"

log = logging.getLogger("sanlite.select")


def open_backend(
    bundle: Bundle,
    finder: Bundle,
    backend: str,
    device: str,
    precision: str,
    threads: int | None,
    cache_dir: Path | None,
) -> Backend:
    """An explicit choice runs as asked or raises. Only `backend="tensorrt"` ever builds an engine."""
    for name, value, known in (("backend", backend, BACKENDS), ("precision", precision, PRECISIONS)):
        if value not in known:
            raise InputError(f"{name} is {value!r}; expected one of {', '.join(known)}")
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise InputError(f"device is {device!r}; expected auto, cpu, cuda or cuda:N")
    if (backend, device) == ("tensorrt", "cpu"):
        raise BackendError("tensorrt runs on a GPU only; use device='cuda', or backend='onnxruntime'")
    if backend == "native":
        if device.startswith("cuda"):
            raise BackendError("the native backend runs on the CPU only; use device='cpu', or backend='auto'")
        return native.NativeBackend(bundle, finder, precision, threads)
    kind = bundle.landmarks.kind
    needs_gpu = device.startswith("cuda") or backend == "tensorrt"
    cause = ""
    if needs_gpu or (device == "auto" and kind.prefers_gpu and _has_driver()):
        try:
            return load(kind.open_gpu)(
                bundle, finder, backend, int(device.partition(":")[2] or 0), precision, cache_dir
            )
        except BackendError as error:
            if needs_gpu:
                raise
            # With no GPU package and no engines, the CPU is what was installed, and no surprise.
            if _is_built(bundle) or _GPU_PACKAGES & install.installed().keys():
                cause = str(error)
    elif device == backend == "auto" and _is_built(bundle):
        cause = "no NVIDIA driver was found" if kind.prefers_gpu else "they run only with backend='tensorrt'"
        cause = f"the engines in {bundle.folder} are not used, since {cause}"
    opened = load(kind.open_cpu)(bundle, finder, backend, precision, threads)
    if cause:
        log.warning("Running on the CPU (device='cpu' does so without this warning): %s", cause)
    return opened


def _is_built(bundle: Bundle) -> bool:
    return (bundle.folder / "finder.engine").exists()


def _has_driver() -> bool:
    """Asking first spares a machine without one every GPU import."""
    return install.driver_cuda() is not None


def open_cpu(bundle: Bundle, finder: Bundle, backend: str, precision: str, threads: int | None) -> Backend:
    # The Arm kernels give the same results, but have not been timed beside ONNX Runtime.
    fastest = platform.machine().lower() in ("x86_64", "amd64") or not find_spec("onnxruntime")
    if backend == "auto" and fastest and not native.why_unusable(bundle, finder, precision):
        return native.NativeBackend(bundle, finder, precision, threads)
    require("onnxruntime", "onnxruntime")
    from sanlite.backends.onnxruntime.cpu import OnnxBackend, check_input_size

    if backend == "torch" or (backend == "auto" and not bundle.has(graphs.FLOAT_GRAPH)):
        require("torch", "export")
        from sanlite.backends.torch.cpu import TorchBackend

        check_input_size(bundle)
        return TorchBackend(bundle, finder, precision, threads)
    return OnnxBackend(bundle, finder, precision, threads)


def open_gpu(
    bundle: Bundle, finder: Bundle, backend: str, index: int, precision: str, cache_dir: Path | None
) -> Backend:
    if backend == "auto":
        return _fastest_gpu(bundle, finder, index, precision, cache_dir)
    require("onnxruntime", "onnxruntime")
    if backend != "onnxruntime":  # which checks its own session
        from sanlite.backends.onnxruntime.cpu import check_input_size

        check_input_size(bundle)
    if backend == "tensorrt":  # resolves "auto" itself: a built folder has a precision of its own
        from sanlite.backends.tensorrt import TensorRTBackend

        return TensorRTBackend(bundle, finder, index, precision, cache_dir)
    precision = "fp16" if precision == "auto" else precision
    if backend == "torch":
        require("torch", "torch-gpu")
        from sanlite.backends.torch.cuda import TorchCudaBackend

        return TorchCudaBackend(bundle, finder, index, precision, cache_dir)
    from sanlite.backends.onnxruntime.cuda import OnnxCudaBackend

    return OnnxCudaBackend(bundle, finder, index, precision)


def _fastest_gpu(
    bundle: Bundle, finder: Bundle, index: int, precision: str, cache_dir: Path | None
) -> Backend:
    from sanlite.backends.tensorrt import has_engines

    causes = {}
    if not (find_spec("cuda") or find_spec("pycuda")):  # known without the seconds that importing torch takes
        causes["torch"] = f"needs cuda-bindings or pycuda; {install.cure('cuda')}"
    if not bundle.has(graphs.FLOAT_GRAPH):
        causes["onnxruntime"] = "the bundle holds only weights; `sanlite export` makes a copy with graphs"
    for backend in ("tensorrt", "torch", "onnxruntime"):
        try:
            if backend == "tensorrt" and not has_engines(bundle, finder, index, precision, cache_dir):
                causes[backend] = _NO_ENGINES
            elif backend not in causes:
                opened = open_gpu(bundle, finder, backend, index, precision, cache_dir)
                if causes.get("tensorrt", _NO_ENGINES) != _NO_ENGINES:
                    log.warning("Running on %s, not on the TensorRT engines: %s", backend, causes["tensorrt"])
                return opened
        except BackendError as error:
            causes[backend] = str(error)
    raise BackendError(
        f"no backend runs on cuda:{index}. " + ". ".join(f"{name}: {cause}" for name, cause in causes.items())
    )
