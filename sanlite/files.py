"""Writing files and folders: nothing is replaced unasked, and nothing half-written has a final name.

A command claims each output before it starts work, and holds the claim to the end. A claim is a lock on a
hidden file, which the system drops if the process dies. So whoever gets it may clear a killed run's files.
The filelock package would leave its lock files beside the user's outputs.
"""

import errno
import hashlib
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from sanlite.errors import InputError

StrPath = str | os.PathLike[str]

FOLDER_LOCK = ".sanlite.lock"
_PARTIAL = re.compile(r"\.partial-([0-9a-f]{12})-")  # then a random part; the group is the final name's key


@contextmanager
def claim(path: Path, overwrite: bool = False, inputs: Iterable[StrPath] = ()) -> Iterator[None]:
    """Reserve the file `path` for this job, which then writes it with `atomic`."""
    inputs = list(inputs)
    check_free(path, overwrite, inputs)  # first too, so that no lock is tried beside /dev/null
    with _reserved(path):
        check_free(path, overwrite, inputs)
        yield


@contextmanager
def claim_folder(path: Path) -> Iterator[None]:
    """Reserve a folder that this job fills file by file. If it is new and stays empty, it is removed."""
    killed = (path / FOLDER_LOCK).exists()  # only then is a search of the whole tree worth its time
    with _lock(path / FOLDER_LOCK, path):
        if killed:
            _clear_tree(path)
        yield


@contextmanager
def take_turn(path: Path) -> Iterator[None]:
    """Wait until no other thread or process is making `path`. In a read-only folder nobody waits."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(_lock(_lock_file(path.parent, _key(path)), path, wait=True))
        yield


def clear_partials(paths: Iterable[Path]) -> None:
    """Remove what killed runs left of these files, which must be this job's alone to write."""
    partials_in = lru_cache(maxsize=1)(_partials)
    for path in paths:
        for partial, key in partials_in(path.parent):
            if key == _key(path):
                _remove(partial)


def check_free(path: Path, overwrite: bool, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse to replace a file unasked, as labels are often corrected by hand, and an input even if asked."""
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path} exists and is not a regular file; give a file's name")
    if any(os.path.exists(source) and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input and would be overwritten; write somewhere else")
    if not overwrite:
        raise InputError(f"{path} exists; give another name, or --overwrite to replace it")


def checksum(path: StrPath) -> int | None:
    """A CRC of the file, by which a stopped job knows its inputs again. None if it cannot be read."""
    crc = 0
    with suppress(OSError), open(path, "rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return crc
    return None


def make_parent(path: Path) -> None:
    """Make the folder that `path` will lie in."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:  # "File exists" would read as a refusal to overwrite
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), error.filename) from None


def _key(path: Path) -> str:
    """Stands for a file's name, which may be too long to add to."""
    return hashlib.sha256(os.fsencode(os.path.normcase(path.name))).hexdigest()[:12]


def _beside(path: Path) -> Path:
    # The same folder, so that the rename is atomic; the same suffix, since encoders choose a format by it.
    make_parent(path)
    return path.with_name(f".partial-{_key(path)}-{os.urandom(6).hex()}{path.suffix}")


@contextmanager
def _reported_as(final: StrPath, temporary: Path) -> Iterator[None]:
    """A full disk names no file, and the temporary name would mean nothing to the user."""
    try:
        yield
    except OSError as error:
        named = Path(str(error.filename or temporary))
        if error.errno and named.is_relative_to(temporary):
            error.filename = str(final / named.relative_to(temporary))
        raise


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path to write to. It becomes `path` on success and is removed on any failure."""
    temporary = _beside(Path(path))
    try:
        with _reported_as(path, temporary):
            yield temporary
            os.replace(temporary, path)
    finally:
        _remove(temporary)


def write_file(path: StrPath, content: bytes | memoryview | str) -> None:
    """Write all of a file with `atomic`. Text is UTF-8."""
    with atomic(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """An empty hidden folder that is removed on leaving, or after a kill by the next claim."""
    temporary = _beside(beside)
    try:
        with _reported_as(beside, temporary):
            temporary.mkdir()
        yield temporary
    finally:
        _remove(temporary)


@contextmanager
def atomic_folder(path: StrPath) -> Iterator[Path]:
    """Claim `path` and yield an empty temporary folder. On success it replaces all of `path`."""
    final = Path(path).resolve()
    with _reserved(final), scratch_folder(final) as temporary:
        with _reported_as(path, temporary):
            yield temporary
        previous = _beside(final)
        try:
            if final.is_dir():  # a rename cannot replace a folder that holds files
                final.rename(previous)
            temporary.rename(final)
        finally:
            if previous.exists() and not final.exists():
                previous.rename(final)
        _remove(previous)


@contextmanager
def _reserved(path: Path) -> Iterator[None]:
    with _lock(_lock_file(path.parent, _key(path)), path):
        clear_partials([path])
        yield


def _lock_file(folder: Path, key: str) -> Path:
    return folder / f".sanlite-{key}.lock"


@contextmanager
def _lock(path: Path, output: Path, wait: bool = False) -> Iterator[None]:
    """Hold the lock file `path`. On leaving, remove it, and the folders made for it if they are empty."""
    with ExitStack() as stack:
        for folder in reversed(list(takewhile(lambda folder: not folder.exists(), path.parents))):
            stack.callback(_remove_if_empty, folder)
        while True:
            make_parent(path)
            with _reported_as(output, path):
                file = stack.enter_context(path.open("ab"))
            if not _try_lock(file.fileno(), wait):
                raise InputError(f"{output}: another job is writing it; wait for that, or give another name")
            with suppress(FileNotFoundError):  # the last holder may have removed the file that we opened
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    break
        try:
            yield
        finally:
            if sys.platform == "win32":  # which cannot remove an open file
                file.close()
            _remove(path)


def _try_lock(descriptor: int, wait: bool = False) -> bool:
    """False if another holds the lock. A file system that has no locks lets every job through."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError | PermissionError)
    return True


def _is_held(lock: Path) -> bool:
    with suppress(FileNotFoundError), lock.open("r+b") as file:
        return not _try_lock(file.fileno())
    return False


def _partials(folder: Path) -> list[tuple[Path, str]]:
    with suppress(OSError):
        return [(folder / name, match[1]) for name in os.listdir(folder) if (match := _PARTIAL.match(name))]
    return []


def _clear_tree(root: Path) -> None:
    """Remove every partial file under `root`, except where another job holds a claim of its own."""
    for parent, folders, _ in os.walk(root):
        folder = Path(parent)
        with suppress(PermissionError):  # another user's lock
            for partial, key in _partials(folder):
                if not _is_held(_lock_file(folder, key)):
                    _remove(partial)
        # A folder with a lock file is in use, or is cleared by its own next claim.
        folders[:] = [
            name for name in folders if name[0] != "." and not os.path.exists(folder / name / FOLDER_LOCK)
        ]


def _remove(path: Path) -> None:
    """Never fails: a read-only disk refuses this too, which would hide the first error."""
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
