"""A fork copies no threads and no CUDA context, so whatever holds either must know that it was forked."""

import os

from sanlite.errors import BackendError


class ForkGuard:
    """Remembers the process that made it."""

    _getpid = staticmethod(os.getpid)  # finalizers ask at exit, when `os` may be gone

    def __init__(self) -> None:
        self._pid = self._getpid()

    def forked(self) -> bool:
        return self._getpid() != self._pid

    def check_gpu(self) -> None:
        if self.forked():
            raise BackendError(
                "a GPU Detector cannot be used after a fork: start workers with the 'spawn' method"
            )
