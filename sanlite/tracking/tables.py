"""The text files of `sanlite track`: those of one source, and those of many videos, which can be resumed."""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from sanlite.errors import InputError
from sanlite.files import atomic, check_free
from sanlite.tracking.video.durable import Lines, new_partial, sync, synced

_AGAIN = "give another --out, or --overwrite to start again"
_BLOCK = 1 << 20


@contextmanager
def table_of_one(path: Path, header: str) -> Iterator[Lines]:
    """However the tracking ends, the rows that are done take the name `path`."""
    lines, failed = Lines(new_partial(path), path), True
    try:
        with closing(lines), synced(lines.path):
            lines.write(header)
            yield lines
        failed = False
    finally:
        if failed and lines.size <= len(header):  # nothing to put in the place of an older file
            lines.path.unlink()
        else:
            lines.path.replace(path)


class _Record(NamedTuple):
    """A video in a job's journal."""

    name: str
    path: str
    size: int
    crc: int | None
    fault: str | None  # empty if nothing was wrong; None if it has grown, and is to be done again
    lengths: list[int]  # of its rows in each table, in bytes


class Job:
    """Tables to which whole videos are added, and beside the first a journal, NAME.done, of how far they got.

    Until the job ends, a table is named NAME.unfinished.SUFFIX. The journal's first line is the settings.

    Attributes:
        done: What was wrong with each video that an earlier run did, which is empty if nothing was.
        grown: The videos of which an earlier run saw only the start, as when they were still being recorded.
    """

    def __init__(
        self, videos: Sequence[str], headers: dict[Path, str], settings: dict[str, Any], overwrite: bool
    ) -> None:
        self._headers, self._settings = headers, json.dumps(settings, default=str, sort_keys=True)
        self._working = {path: path.with_stem(f"{path.stem}.unfinished") for path in headers}
        first = next(iter(headers))
        self._path = first.with_name(f"{first.name}.done")
        resumed = not overwrite and self._path.exists() and (first.exists() or self._working[first].exists())
        self._records = self._read_journal(first) if resumed else []
        for (path, working), size in zip(self._working.items(), self._table_sizes(), strict=True):
            if not self._records or working.exists():
                check_free(path, overwrite)
            if self._records and (_size(working) < size if working.exists() else _size(path) != size):
                raise InputError(f"{path} has changed since it was written; {_AGAIN}")

        self.done: dict[str, str] = {}
        self.grown: dict[str, _Record] = {}
        self._sizes = {video: _size(video) for video in videos}  # now, since one may grow while it is read
        known = {key: record for record in self._records for key in (record.name, record.path)}
        for video, size in self._sizes.items():
            if not (record := known.get(os.path.realpath(video)) or known.get(video)):
                continue
            if size < record.size or _crc(video, record.size) != record.crc:
                self.done[video] = f"{video} is not the video that its rows are from; rename it, or {_AGAIN}"
            elif size > record.size or record.fault is None:
                self.grown[video] = record
            else:
                self.done[video] = record.fault

    def _read_journal(self, table: Path) -> list[_Record]:
        lines = self._path.read_text("ascii", "replace").split("\n")[:-1]  # the last may be torn
        if lines and lines[0] != self._settings:
            raise InputError(f"{table} was made with another model, options or release; {_AGAIN}")
        try:
            return [_Record(*json.loads(line)) for line in lines[1:]]
        except (ValueError, TypeError):
            raise InputError(f"{self._path} is damaged; {_AGAIN}") from None

    def _table_sizes(self) -> list[int]:
        return [
            len(header) + sum(record.lengths[column] for record in self._records)
            for column, header in enumerate(self._headers.values())
        ]

    @contextmanager
    def tables(self) -> Iterator[dict[Path, Lines]]:
        for path, working in self._working.items():
            with suppress(FileNotFoundError):
                path.replace(working)
        self._drop_grown()
        with ExitStack() as stack:
            self._journal = stack.enter_context(closing(Lines(self._path, self._path, _size(self._path))))
            self._tables: dict[Path, Lines] = {}
            for (path, working), size in zip(self._working.items(), self._table_sizes(), strict=True):
                table = stack.enter_context(closing(Lines(working, path, size if self._records else 0)))
                table.write("" if self._records else self._headers[path])
                stack.enter_context(synced(working))
                self._tables[path] = table
            self._ends = self._table_sizes()
            yield self._tables
        for path, working in self._working.items():
            working.replace(path)

    def _drop_grown(self) -> None:
        """Write the journal afresh, and the tables without the rows that will be made again."""
        grown = list(self.grown.values())
        with ExitStack() as stack:  # all are written before any takes its name
            journal = stack.enter_context(atomic(self._path))
            for column, (path, working) in enumerate(self._working.items() if grown else ()):
                shorter = stack.enter_context(atomic(working))
                with working.open("rb") as old, shorter.open("wb") as new:
                    new.write(old.read(len(self._headers[path])))
                    for record in self._records:
                        rows = old.read(record.lengths[column])
                        new.write(b"" if record in grown else rows)
                sync(shorter)
            emptied: dict[str, Any] = {"fault": None, "lengths": [0] * len(self._headers)}
            self._records = [one._replace(**emptied) if one in grown else one for one in self._records]
            journal.write_text("\n".join([self._settings, *map(json.dumps, self._records), ""]), "ascii")
            sync(journal)

    def add(self, video: str, fault: str) -> None:
        for table in self._tables.values():  # first, so that the journal never promises more than is there
            sync(table.path)
        starts, self._ends = self._ends, [table.size for table in self._tables.values()]
        size, lengths = self._sizes[video], [end - at for at, end in zip(starts, self._ends, strict=True)]
        record = _Record(video, os.path.realpath(video), size, _crc(video, size), fault, lengths)
        self._journal.write(json.dumps(record) + "\n")
        sync(self._path)


def _size(path: str | Path) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0


def _crc(video: str, size: int) -> int | None:
    """Of the end of the first `size` bytes. A copy changes a file's time, and a recorder its header."""
    with suppress(OSError), open(video, "rb") as file:
        start = file.seek(max(size // 2, size - _BLOCK))
        return zlib.crc32(file.read(size - start))
    return None
