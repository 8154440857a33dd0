"""The text files of `sanlite track`: those of one source, and those of many videos, which can be resumed."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sanlite.errors import InputError
from sanlite.files import check_free
from sanlite.tracking.video.durable import Lines, new_partial, sync, synced

_AGAIN = "give another --out, or --overwrite to start again"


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


class Job:
    """Tables to which whole videos are added, and beside the first a journal, NAME.done, of how far they got.

    Until the job ends, a table is named NAME.unfinished.SUFFIX. The journal's first line is the settings, and
    each other one a video, with the tables' sizes after it.
    """

    def __init__(self, headers: dict[Path, str], settings: dict[str, Any], overwrite: bool) -> None:
        self._headers, self._settings = headers, json.dumps(settings, default=str, sort_keys=True)
        self._working = {path: path.with_stem(f"{path.stem}.unfinished") for path in headers}
        first = next(iter(headers))
        self._path = first.with_name(f"{first.name}.done")
        self._lines: list[str] = []
        if not overwrite and self._path.exists() and (first.exists() or self._working[first].exists()):
            self._lines = self._path.read_text("ascii", "replace").split("\n")[:-1]  # the last may be torn
        if self._lines and self._lines[0] != self._settings:
            raise InputError(f"{first} was made with another model, options or release; {_AGAIN}")
        try:
            records = list(map(json.loads, self._lines[1:]))
            self._done = {record[key]: record for record in records for key in ("name", "path")}
            self._sizes = records[-1]["sizes"] if records else [0] * len(headers)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._path} is damaged; {_AGAIN}") from None
        for (path, working), size in zip(self._working.items(), self._sizes, strict=True):
            if not records or working.exists():
                check_free(path, overwrite)
            if records and (_size(working) < size if working.exists() else _size(path) != size):
                raise InputError(f"{path} has changed since it was written; {_AGAIN}")

    def outcome(self, video: str) -> str | None:
        """None if the video is still to do. Else what was wrong with it, which is empty if nothing was."""
        record = self._done.get(os.path.realpath(video)) or self._done.get(video)
        if record and record["content"] != _fingerprint(video):
            raise InputError(f"{video} has changed since its rows were written; {_AGAIN}")
        return str(record["fault"]) if record else None

    @contextmanager
    def tables(self) -> Iterator[list[Lines]]:
        with ExitStack() as stack:
            size = sum(len(line) + 1 for line in self._lines)
            self._journal, self._tables = (
                stack.enter_context(closing(Lines(self._path, self._path, size))),
                [],
            )
            self._journal.write("" if size else self._settings + "\n")
            for (path, working), size in zip(self._working.items(), self._sizes, strict=True):
                with suppress(FileNotFoundError):
                    path.replace(working)
                self._tables.append(stack.enter_context(closing(Lines(working, path, size))))
                self._tables[-1].write("" if size else self._headers[path])
                stack.enter_context(synced(working))
            yield self._tables
        for path, working in self._working.items():
            working.replace(path)

    def add(self, video: str, fault: str) -> None:
        for table in self._tables:  # first, so that the journal never promises more than the disk holds
            sync(table.path)
        record = {
            "name": video,
            "path": os.path.realpath(video),
            "content": _fingerprint(video),
            "fault": fault,
        }
        self._journal.write(json.dumps(record | {"sizes": [table.size for table in self._tables]}) + "\n")
        sync(self._path)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _fingerprint(video: str) -> list[int]:
    """Not its time, which a copy changes."""
    with open(video, "rb") as file:
        return [os.path.getsize(video), zlib.crc32(file.read(1 << 20))]
