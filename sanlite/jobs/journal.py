"""A job's list of images and its results so far, on disk.

SQLite commits each result whole, however the process ends, and keeps memory flat for any number of images.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sanlite.errors import SanliteError
from sanlite.files import checksum, make_parent
from sanlite.formats.record import Record
from sanlite.jobs.inputs import ImageTask

# An exclusive lock keeps a second job out, and lets the write-ahead log work on network drives.
# Paths are blobs, as they need not be valid text. A stamp is a file's size and modification time.
# Another file may have the same name and stamp, so a result also has its file's place and checksum.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS settings (json TEXT);
CREATE TABLE IF NOT EXISTS done (name BLOB PRIMARY KEY, stamp TEXT, width INT, height INT, faces TEXT);
CREATE TABLE IF NOT EXISTS plan (path BLOB, name BLOB);
"""
# Version 0.1.0 kept neither, so its results match no file, and are done again with today's finder.
_ADD_CHECKSUMS = """
BEGIN;
ALTER TABLE done ADD COLUMN done_at BLOB;
ALTER TABLE done ADD COLUMN checksum INT;
COMMIT;
"""
_NEW_PLAN = """
DROP TABLE plan;
CREATE TABLE plan (
    position INTEGER PRIMARY KEY, path BLOB, name BLOB UNIQUE, real BLOB, stamp TEXT, place BLOB
);
CREATE INDEX plan_real ON plan (real);
"""
_JOINED = "plan LEFT JOIN done USING (name, stamp)"


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(_SCHEMA)
        if "checksum" not in [column[1] for column in database.execute("PRAGMA table_info(done)")]:
            database.executescript(_ADD_CHECKSUMS)
        database.executescript(_NEW_PLAN)

    @property
    def settings(self) -> dict[str, Any] | None:
        """What the stored results were made with; None before any job has begun."""
        row = self._database.execute("SELECT json FROM settings").fetchone()
        return row and json.loads(row[0])

    def begin(self, settings: dict[str, Any]) -> None:
        """Start afresh, with no results."""
        with self._database as database:
            database.execute("DELETE FROM done")
            database.execute("DELETE FROM settings")
            database.execute("INSERT INTO settings VALUES (?)", [json.dumps(settings)])

    def plan(self, tasks: Iterable[ImageTask]) -> None:
        """List this run's images. One that comes twice is listed once."""
        rows = (
            (*map(os.fsencode, (task.path, task.name, os.path.realpath(task.path))), *_status(task.path))
            for task in tasks
        )
        with self._database as database:
            database.executemany("INSERT OR IGNORE INTO plan VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def drop_foreign_results(self) -> None:
        """Forget the results of other files with the same name and stamp. A moved file keeps its own."""
        moved = self._select("checksum", "width IS NOT NULL AND done_at IS NOT place")
        with self._database as database:
            for task, (known,) in moved:
                if known is None or known != checksum(task.path):
                    database.execute("DELETE FROM done WHERE name = ?", [os.fsencode(task.name)])

    def has_vanished(self, task: ImageTask) -> bool:
        """Whether an image that was there when the job began is gone, unlike a link that never led to one."""
        name = os.fsencode(task.name)
        (stamp,) = self._database.execute("SELECT stamp FROM plan WHERE name = ?", [name]).fetchone()
        try:
            os.stat(task.path) if stamp else os.lstat(task.path)
        except OSError as error:
            return bool(stamp) or isinstance(error, FileNotFoundError)
        return False

    def counts(self) -> tuple[int, int]:
        """How many images are planned, and how many of them are done."""
        planned, done = self._database.execute(f"SELECT count(*), count(width) FROM {_JOINED}").fetchone()
        return planned, done

    def has_results(self) -> bool:
        return self._database.execute("SELECT 1 FROM done LIMIT 1").fetchone() is not None

    def is_planned(self, name: str) -> bool:
        return bool(
            self._database.execute("SELECT 1 FROM plan WHERE name = ?", [os.fsencode(name)]).fetchone()
        )

    def inputs_at(self, path: Path) -> list[str]:
        """The planned images that are this very file, by whatever links."""
        real = os.fsencode(os.path.realpath(path))
        rows = self._database.execute("SELECT path FROM plan WHERE real = ?", [real])
        return [os.fsdecode(found) for (found,) in rows]

    def add(self, task: ImageTask, record: Record, crc: int | None) -> None:
        with self._database as database:
            database.execute(
                "INSERT OR REPLACE INTO done SELECT name, stamp, ?, ?, ?, place, ? FROM plan WHERE name = ?",
                [record.width, record.height, record.encoded, crc, os.fsencode(task.name)],
            )

    def tasks(self) -> Iterator[ImageTask]:
        return (task for task, _ in self._select("1", "1"))

    def pending(self) -> Iterator[ImageTask]:
        return (task for task, _ in self._select("1", "width IS NULL"))

    def results(self) -> Iterator[tuple[ImageTask, Record]]:
        rows = self._select("width, height, faces", "width IS NOT NULL")
        return ((task, Record(task.path, *fields)) for task, fields in rows)

    def _select(self, columns: str, condition: str) -> Iterator[tuple[ImageTask, list[Any]]]:
        """Rows in the inputs' order. They come by pages, as an open cursor would hold up the commits."""
        query = (
            f"SELECT position, path, name, {columns} FROM {_JOINED} "
            f"WHERE position > ? AND {condition} ORDER BY position LIMIT 128"
        )
        position = 0
        while page := self._database.execute(query, [position]).fetchall():
            position = page[-1][0]
            for _, path, name, *fields in page:
                yield ImageTask(os.fsdecode(path), os.fsdecode(name)), fields


def _status(path: str) -> tuple[str, bytes]:
    """A file's stamp, and its place: values that differ in any other file, and in a copy too."""
    try:
        status = os.stat(path)
    except OSError:  # reported when the file is read
        return "", b""
    place = os.fsencode(f"{status.st_ino} {status.st_ctime_ns} {os.path.abspath(path)}")
    return f"{status.st_size} {status.st_mtime_ns}", place


@contextmanager
def open_journal(path: Path | None) -> Iterator[Journal]:
    """The journal at `path`, or a temporary one. The file is kept only if a job fails with results."""
    if path:
        make_parent(path)
    keep = True
    try:
        with closing(sqlite3.connect(path or "", timeout=0)) as database:
            journal = Journal(database)
            try:
                yield journal
                keep = False
            except BaseException:
                keep = journal.has_results()
                raise
    except sqlite3.Error as error:
        hint = ""
        if "locked" in str(error):
            hint = "; another job is writing this output"
        elif type(error) is sqlite3.DatabaseError:
            hint = "; delete it to start again"
        elif "unable to open" in str(error):
            hint = "; the output's folder must be writable"
        elif "disk" in str(error):
            hint = "; free some space and run the same command again"
        raise SanliteError(f"{path or 'the temporary journal'}: {error}{hint}") from error
    finally:
        if path and not keep:
            path.unlink(missing_ok=True)
