"""The images that files and folders stand for."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sanlite.errors import InputError, redact
from sanlite.formats.paths import COMPANIONS, walk


class ImageTask(NamedTuple):
    path: str  # as the user gave it, or joined to the folder that they gave
    name: str  # relative to the inputs' common folder; outputs are named after it


def find_images(inputs: Sequence[Path], outputs: Sequence[Path] = ()) -> Iterator[ImageTask]:
    """The inputs in order, each folder sorted and searched to any depth. The job's `outputs` are left out."""
    for path in inputs:
        if not path.exists():
            raise InputError(f"{redact(path)}: no such file or folder")
    folders = [os.path.abspath(path if path.is_dir() else path.parent) for path in inputs]
    if len({Path(folder).anchor.lower() for folder in folders}) > 1:
        raise InputError("the images are on several drives; give each drive its own job")
    shared = os.path.commonpath(folders)
    for path in inputs:
        if not path.is_dir():
            yield ImageTask(str(path), os.path.relpath(path, shared))
            continue
        inside = [real for out in outputs if path.resolve() in (real := out.resolve()).parents]
        unlisted: list[Path] = []
        for folder, names in walk(path, unlisted):
            real, place = folder.resolve(), os.path.relpath(folder, shared)
            if any(real.is_relative_to(output) for output in inside):
                continue
            written = {output.name for output in inside if output.parent == real}
            for name in names:
                if name not in written and not name.lower().endswith(COMPANIONS):
                    yield ImageTask(
                        *(os.path.join(base, name).removeprefix("./") for base in (folder, place))
                    )
        # A folder that cannot be listed, such as lost+found, becomes a task that fails and is reported.
        yield from (ImageTask(str(folder), os.path.relpath(folder, shared)) for folder in unlisted)
