"""Getting a loaded engine: from what `sanlite build` wrote, else from the cache, else by building it."""

import hashlib
from contextlib import suppress
from pathlib import Path

from sanlite import install
from sanlite.backends.base import Backend
from sanlite.backends.cuda.compile import kernel_source
from sanlite.backends.cuda.device import Device
from sanlite.backends.tensorrt import cache, selfcheck
from sanlite.backends.tensorrt.cache import StaleEngineError
from sanlite.backends.tensorrt.library import Library, log
from sanlite.backends.tensorrt.runner import EngineNetwork
from sanlite.backends.tensorrt.specs import EngineSpec
from sanlite.errors import BackendError
from sanlite.files import take_turn
from sanlite.model.bundle import Bundle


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
        self._checksums: dict[str, str] = {}  # of the plans that were opened, by role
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
        with take_turn(path):
            try:
                return self.load(spec)  # another process may have built it meanwhile
            except StaleEngineError as stale:
                if path.exists() or (self._built / f"{spec.role}.engine").exists():
                    log.warning("%s", stale)
            log.warning(
                "Building the %s engine of %s with %s for %s. It can take minutes, and is kept in %s.",
                *(spec.precision, spec.bundle.name, self._library.name, self._gpu, path.parent),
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

    def prove(self, backend: Backend, bundle: Bundle, finder: Bundle) -> None:
        """Check the backend that runs the opened engines, unless they have passed here. Close it if it fails.

        Processes that start together may each check. They write the same result, each atomically.
        """
        kernels = hashlib.sha256((kernel_source("crop") + kernel_source("decode")).encode()).hexdigest()
        key = {"model": bundle.digest, "precision": backend.precision, "tensorrt": self._library.name}
        key |= {"gpu": self._gpu, "driver_cuda": str(install.driver_cuda()), "kernels": kernels}
        key |= {f"{role}.engine": checksum for role, checksum in sorted(self._checksums.items())}
        kept = cache.cached_path(self._cache_folder, key).with_suffix(f".{cache.CHECK}")
        for record in map(cache.read_record, (self._built / cache.CHECK, kept)):
            if record.get("passed") is True and key.items() <= record.items():
                backend.self_check = record
                return
        try:
            backend.self_check = {**selfcheck.check_backend(backend, bundle, finder), **key}
            with suppress(OSError):  # then the next process checks again
                cache.write_record(kept, backend.self_check)
            what = f"the {backend.precision} engines of {self._library.name} on {self._gpu}"
            selfcheck.refuse_if_off(backend.self_check, what, backend.precision)
        except BaseException:
            backend.close()
            raise

    def _cached(self, spec: EngineSpec) -> Path:
        return cache.cached_path(self._cache_folder, spec.key(self._library, self._gpu))

    def _read(self, path: Path, spec: EngineSpec) -> EngineNetwork:
        return self._open(cache.read_engine(path, spec.key(self._library, self._gpu)), spec)

    def _open(self, plan: bytes, spec: EngineSpec) -> EngineNetwork:
        network = EngineNetwork(self._library, self._device, plan, self._cached(spec).with_suffix(".kernels"))
        self._checksums[spec.role] = network.checksum
        return network
