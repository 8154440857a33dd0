"""Files that grow while a camera runs. It cannot be replayed, so they are visible and never cleared away."""

import itertools
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sanlite.errors import SanliteError
from sanlite.files import make_parent

PARTIAL = re.compile(r"\.partial(-\d+)?\.\w+$")
_SYNC_EVERY = 1.0  # seconds, which a power cut may cost


def new_partial(path: Path) -> Path:
    """Create NAME.partial.SUFFIX, or NAME.partial-2.SUFFIX and so on if an earlier run left that."""
    make_parent(path)
    for number in itertools.count(1):
        partial = path.with_stem(f"{path.stem}.partial" + f"-{number}" * (number > 1))
        with suppress(FileExistsError):
            partial.touch(exist_ok=False)
            break
    return partial


def sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def synced(path: Path) -> Iterator[None]:
    """Force the file to the disk every second and at the end. A thread does, as an SD card can take long."""
    over = threading.Event()

    def keep_syncing() -> None:
        last = False
        while not last:
            last = over.wait(_SYNC_EVERY)
            with suppress(OSError):  # the writer meets and reports a full disk itself
                sync(path)

    thread = threading.Thread(target=keep_syncing, name="sanlite-sync", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


class Lines:
    """A text file that gains whole lines, or nothing."""

    def __init__(self, path: Path, final: Path, size: int = 0) -> None:
        """Go on after the first `size` bytes of `path`, which the user knows as `final`."""
        self.path, self._final, self.size = path, final, size
        self._file = path.open("ab", buffering=0)
        self._file.truncate(size)

    def write(self, text: str) -> None:
        left = data = text.encode(errors="backslashreplace")
        try:
            while left:
                left = left[self._file.write(left) :]
        except OSError as error:
            self._file.truncate(self.size)
            raise SanliteError(
                f"cannot write {self._final}: {error.strerror}; its finished rows are kept"
            ) from error
        self.size += len(data)

    def close(self) -> None:
        self._file.close()
