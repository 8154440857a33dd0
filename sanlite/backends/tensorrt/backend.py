"""The GPU pipeline with TensorRT engines as its networks."""

from pathlib import Path

from sanlite.backends.cuda.compile import default_cache_dir
from sanlite.backends.cuda.device import Device
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.cuda.network import Network
from sanlite.backends.cuda.pipeline import CudaBackend
from sanlite.backends.tensorrt import cache
from sanlite.backends.tensorrt.engines import Engines
from sanlite.backends.tensorrt.library import open_library
from sanlite.backends.tensorrt.specs import detector_specs
from sanlite.errors import BackendError
from sanlite.export.graphs import PRECISIONS
from sanlite.model.bundle import Bundle


class TensorRTBackend(CudaBackend):
    """Builds whichever engine is missing or stale, with a message, and checks any that is new here."""

    name = "tensorrt"

    def __init__(
        self, bundle: Bundle, finder: Bundle, device: int, precision: str, cache_dir: Path | None
    ) -> None:
        folder = cache_dir or default_cache_dir()
        precision = resolve_precision(precision, bundle)
        specs = detector_specs(bundle, finder, precision)
        library = open_library()

        def open_networks(gpu: Device) -> tuple[Network, Network]:
            self._engines = engines = Engines(library, gpu, bundle.folder, folder)
            landmarks = engines.load_or_build(specs[0])
            try:
                return landmarks, engines.load_or_build(specs[1])
            except BaseException:
                landmarks.close()
                raise

        super().__init__(bundle, device, precision, folder, open_networks)
        self._engines.prove(self, bundle, finder)
        self._call(self._state.close)  # frees the programs that the check made, and leaves the rest


def has_engines(bundle: Bundle, finder: Bundle, device: int, precision: str, cache_dir: Path | None) -> bool:
    """Whether TensorRTBackend would start without building. Raises if a built folder's engines fail."""
    folder = cache_dir or default_cache_dir()
    precision = resolve_precision(precision, bundle)
    built = (bundle.folder / "landmarks.engine").exists()
    if not built and not cache.any_cached(folder, bundle.digest, precision):
        return False
    try:
        library = open_library()
        with open_device(device) as gpu, gpu.current():
            engines = Engines(library, gpu, bundle.folder, folder)
            for spec in detector_specs(bundle, finder, precision):
                engines.load(spec).close()
    except BackendError:
        if built:
            raise
        return False
    return True


def resolve_precision(precision: str, bundle: Bundle) -> str:
    """For "auto", what the folder was built in, else fp16."""
    if precision != "auto":
        return precision
    built = cache.read_record(bundle.folder / "finder.engine").get("precision")
    return built if built in PRECISIONS else "fp16"
