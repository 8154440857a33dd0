"""Getting a loaded engine: from what `sanlite build` wrote, else from the cache, else by building it."""

from contextlib import suppress
from pathlib import Path

from sanlite import install
from sanlite.backends.cuda.device import Device
from sanlite.backends.tensorrt import cache
from sanlite.backends.tensorrt.cache import StaleEngineError
from sanlite.backends.tensorrt.library import Library, log
from sanlite.backends.tensorrt.runner import EngineNetwork
from sanlite.backends.tensorrt.specs import EngineSpec
from sanlite.errors import BackendError


def describe_gpu(device: Device) -> str:
    return "{} (SM {}.{})".format(device.name, *device.capability)


class Engines:
    """The engines for one device, whose context must be current. The `built` folder is only ever read."""

    def __init__(self, library: Library, device: Device, built: Path, cache_folder: Path) -> None:
        if fault := install.driver_fault("tensorrt-rtx" if library.rtx else "tensorrt-cu"):
            raise BackendError(fault)
        self._library, self._device = library, device
        self._built, self._cache_folder = built, cache_folder
        self._gpu = describe_gpu(device)
        # TensorRT crashes on freeing an object whose context is gone, and a traceback may keep one alive.
        device.keep_context()

    def load(self, spec: EngineSpec) -> EngineNetwork:
        """A stored engine. Raises StaleEngineError if there is none that serves."""
        built = self._built / f"{spec.role}.engine"
        try:
            return self._read(built, spec)
        except StaleEngineError as built_error:
            try:
                return self._read(self._cached(spec), spec)
            except StaleEngineError:
                if built.exists():  # the user pointed at this one, so its fault is the one to report
                    raise built_error from None
                raise

    def load_or_build(self, spec: EngineSpec) -> EngineNetwork:
        with suppress(StaleEngineError):
            return self.load(spec)
        path = self._cached(spec)
        with cache.build_lock(path):
            try:
                return self.load(spec)  # another process may have built it meanwhile
            except StaleEngineError as stale:
                if path.exists() or (self._built / f"{spec.role}.engine").exists():
                    log.warning("%s", stale)
            name = spec.bundle.meta["name"]
            log.warning(
                "Building the %s engine of %s with %s for %s. It can take minutes, and is kept in %s.",
                *(spec.precision, name, self._library.name, self._gpu, path.parent),
            )
            plan, network = self.build(spec)
            try:
                cache.write_engine(path, plan, spec.key(self._library, self._gpu))
            except OSError as error:
                log.warning("Cannot keep the engine (%s); pass a cache_dir that can be written.", error)
            return network

    def build(self, spec: EngineSpec) -> tuple[bytes, EngineNetwork]:
        """Build a plan and load it, since TensorRT-RTX refuses an unsupported GPU only on loading."""
        try:
            plan = spec.build(self._library, self._gpu)
            return plan, self._open(plan, spec)
        except BackendError as error:
            if self._library.supports(self._device.capability):
                raise BackendError(str(error)) from None  # a new engine that does not load is not stale
            raise BackendError(
                f"{error}. TensorRT-RTX is made for RTX cards; for a data-centre GPU or a Jetson, "
                f"use standard TensorRT or backend='torch'. For the first, {install.cure('tensorrt')}"
            ) from None

    def _cached(self, spec: EngineSpec) -> Path:
        return cache.cached_path(self._cache_folder, spec.key(self._library, self._gpu))

    def _read(self, path: Path, spec: EngineSpec) -> EngineNetwork:
        return self._open(cache.read_engine(path, spec.key(self._library, self._gpu)), spec)

    def _open(self, plan: bytes, spec: EngineSpec) -> EngineNetwork:
        return EngineNetwork(self._library, self._device, plan, self._cached(spec).with_suffix(".kernels"))
