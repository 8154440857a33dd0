"""Where a job's results go, and the rules that keep them from harming other files."""

import io
import os
import re
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from itertools import count
from pathlib import Path

from sanlite.errors import InputError
from sanlite.files import atomic, check_free, claim, claim_folder, write_file
from sanlite.formats.coco import write_coco
from sanlite.formats.dlib_xml import NOT_FOR_DLIB, write_dlib
from sanlite.formats.jsonl import write_jsonl
from sanlite.formats.pts import pts_name, pts_text, unique_stems
from sanlite.formats.record import Origin, Record
from sanlite.formats.table import write_csv
from sanlite.image import IMAGE_SUFFIXES
from sanlite.jobs.inputs import ImageTask

_WRITERS = {"jsonl": write_jsonl, "csv": write_csv, "coco": write_coco, "dlib": write_dlib}
_BY_SUFFIX = {
    "": "jsonl",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".json": "coco",
    ".xml": "dlib",
}
FORMATS = (*_WRITERS, "pts")
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_UNFIT_NAMES = {"csv": re.compile(r"\s\Z"), "dlib": NOT_FOR_DLIB}  # a CSV's cells are stripped when read


class Output:
    """A file, a folder of .pts files, or standard output where `path` is None.

    Without a format, the name's suffix gives one.
    """

    def __init__(self, path: Path | None, format: str | None = None, overwrite: bool = False) -> None:
        suffix = path.suffix.lower() if path else ""
        self.path, self.overwrite = path, overwrite
        self.format = format or ("pts" if suffix == ".pts" else _BY_SUFFIX.get(suffix, ""))
        self._stems_in = lru_cache(maxsize=1)(unique_stems)  # tasks come a folder at a time
        if self.format == "pts":
            if path is None or path.is_file() or suffix == ".pts":
                raise InputError(".pts is a file a face, so give --format pts and a folder as --out")
        elif suffix in IMAGE_SUFFIXES:
            raise InputError(f"{path}: --out takes the labels; for pictures give --draw FOLDER")
        elif not self.format:
            raise InputError(f"{path}: name it .jsonl, .csv, .json (COCO) or .xml (dlib), or give --format")
        elif path:
            check_free(path, overwrite)

    def claim(self) -> AbstractContextManager[None]:
        if self.path is None:
            return nullcontext()
        return claim_folder(self.path) if self.format == "pts" else claim(self.path, self.overwrite)

    @property
    def journal(self) -> Path | None:
        if self.path is None:
            return None
        return self.path / "sanlite.journal" if self.format == "pts" else Path(f"{self.path}.journal")

    def name_error(self, task: ImageTask) -> str | None:
        """Why this image cannot go into the output, if it cannot."""
        unfit = _UNFIT_NAMES.get(self.format)
        if unfit and (_NOT_TEXT.search(task.path) or unfit.search(task.path)):
            return f"{task.path!r}: {self.format} files cannot hold this name; rename it, or use JSON Lines"
        return None

    def pts_path(self, task: ImageTask, face: int = 0) -> Path:
        """Named by the image's stem, or by its whole name where another image has that stem too."""
        image = Path(task.path)
        stem = self._stems_in(image.parent).get(image.name, image.name)
        return Path(self.path or "", task.name).with_name(pts_name(stem, face))

    def write(self, results: Iterable[tuple[ImageTask, Record]], origin: Origin) -> None:
        if self.format == "pts":
            told = False
            for task, record in results:
                self._write_pts(task, record)
                if not told and (name := self.pts_path(task).name) != f"{Path(task.path).stem}.pts":
                    note = "so such images keep their suffix in their labels' names"
                    print(f"{task.path} shares its stem with another file, {note}: {name}", file=sys.stderr)
                    told = True
            return
        writer = _WRITERS[self.format]
        if self.path is None:
            if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes in any locale
                sys.stdout.reconfigure(encoding="utf-8", newline="")
            writer(sys.stdout, (record._replace(image=task.path) for task, record in results), origin)
            sys.stdout.flush()
            return
        check_free(self.path, self.overwrite)
        base = self.path.parent.resolve()
        records = (record._replace(image=_relative_to(base, task.path)) for task, record in results)
        # Excel needs the byte order mark to read a CSV as UTF-8.
        encoding = "utf-8-sig" if self.format == "csv" else "utf-8"
        with atomic(self.path) as temporary, temporary.open("w", encoding=encoding, newline="") as stream:
            writer(stream, records, origin)
            stream.flush()
            os.fsync(stream.fileno())  # the journal holds the only other copy, and is deleted next

    def _write_pts(self, task: ImageTask, record: Record) -> None:
        faces = record.faces
        for index in count():
            path = self.pts_path(task, index)
            content = pts_text(faces[index]["points"]).encode() if index < len(faces) else None
            if content == (path.read_bytes() if path.is_file() else None):
                if content is None:
                    return
                continue  # written before the job was stopped
            check_free(path, self.overwrite)
            if content is None:
                path.unlink()  # left by earlier labels, which had more faces
                continue
            write_file(path, content)


def _relative_to(folder: Path, image: str) -> str:
    """Readers look for a relative name from the annotation file's folder."""
    if os.path.isabs(image) or folder == Path.cwd():
        return image
    parent = Path(image).parent.resolve()
    place = os.path.relpath(parent, folder) if parent.drive == folder.drive else parent
    return Path(place, Path(image).name).as_posix()
