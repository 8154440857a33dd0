"""The TensorRT that is installed, standard or RTX, and what it says when a call fails."""

import functools
import importlib
import logging
from collections import deque
from typing import Any, TypeVar

from sanlite import install
from sanlite.backends.cuda.device import Device
from sanlite.errors import BackendError

log = logging.getLogger("sanlite")
T = TypeVar("T")

_OLDEST = (10, 3)


class Library:
    """A TensorRT module with its logger. TensorRT returns None or False on failure, and logs the cause."""

    def __init__(self, api: Any) -> None:
        self.api = api
        self.rtx: bool = api.__name__ == "tensorrt_rtx"
        self.name = f"{'TensorRT-RTX' if self.rtx else 'TensorRT'} {api.__version__}"
        if not self.rtx and tuple(map(int, api.__version__.split(".")[:2])) < _OLDEST:
            raise BackendError(f"{self.name} is too old: install 10.3 or later (on a Jetson, JetPack 6.1)")
        errors: deque[str] = deque(maxlen=4)
        self._errors = errors

        class Logger(api.ILogger):
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(api.ILogger.Severity.ERROR):
                    errors.append(" ".join(message.split()))
                elif severity == api.ILogger.Severity.WARNING:
                    log.info("TensorRT: %s", message)

        self.logger = Logger()

    def supports(self, capability: tuple[int, int]) -> bool:
        return not self.rtx or "SM{}{}".format(*capability) in self.api.ComputeCapability.__members__

    def forget_errors(self) -> None:
        """Clear the logged errors, so that an earlier failure is not given as the cause of a later one."""
        self._errors.clear()

    def failure(self, what: str) -> BackendError:
        cause = "; ".join(dict.fromkeys(self._errors)) or "it gave no reason"
        self.forget_errors()
        return BackendError(f"{self.name} cannot {what}: {cause}")

    def check(self, result: T, what: str) -> T:
        """Return `result`. If it is None or False, raise an error that says TensorRT cannot do `what`."""
        if result is None or result is False:
            raise self.failure(what)
        return result


@functools.cache  # TensorRT keeps the first logger it is given for the life of the process
def open_library() -> Library:
    """Standard TensorRT where it imports, else TensorRT-RTX."""
    causes = []
    for module in ("tensorrt", "tensorrt_rtx"):
        try:
            return Library(importlib.import_module(module))
        except (ImportError, OSError) as error:
            causes.append(str(error))
    standard, rtx = install.cure("tensorrt"), install.cure("tensorrt-rtx")
    cure = standard if standard == rtx else f"{standard} ; or for an RTX card, {rtx}"
    raise BackendError(f"cannot import TensorRT ({'; '.join(causes)}); {cure}")


def why_no_tensorrt(device: Device) -> str | None:
    """None if an installed TensorRT lists this GPU among its targets."""
    try:
        library = open_library()
    except BackendError as error:
        return str(error)
    if not library.supports(device.capability):
        return "{} does not run on {} (SM{}{})".format(library.name, device.name, *device.capability)
    return None
