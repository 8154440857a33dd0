"""The videos that files and folders stand for, and where their drawings go."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sanlite.errors import InputError
from sanlite.formats.paths import walk
from sanlite.tracking.video.durable import PARTIAL
from sanlite.tracking.video.sources import identify
from sanlite.tracking.video.writer import ENCODERS

_VIDEO = re.compile(
    r"\.(3g[p2]|asf|avi|dv|f[4l]v|gif|h26[45]|hevc|m2?ts|m[24]v|mjpe?g|mkv|mov|mp4|mpe?g|mxf|ogv|ts|vob"
    r"|webm|wmv|y4m)$",
    re.IGNORECASE,
)


def find_videos(inputs: Sequence[str], drawings: Path | None) -> list[str]:
    """The files in order, each once, with each folder sorted and searched to any depth but for `drawings`."""
    found: dict[str, str] = {}
    for given in inputs:
        if os.path.isdir(given):
            inside = drawings and Path(given).resolve() in drawings.resolve().parents
            names = [
                str(folder / name)
                for folder, names in walk(Path(given))
                if not (drawings and inside and folder.resolve().is_relative_to(drawings.resolve()))
                for name in names
                if _VIDEO.search(name) and not PARTIAL.search(name)
            ]
            if not names:
                raise InputError(f"{given} holds no video (`sanlite predict` takes photos)")
        elif (source := identify(given)).kind == "file":
            names = [source.name]
        else:
            raise InputError(f"{source.name} is not a file, so give it a command of its own")
        for name in names:
            found.setdefault(os.path.realpath(name), name)
    return list(found.values())


def drawing_paths(videos: Sequence[str], folder: Path | None) -> Sequence[Path | None]:
    """The videos' own tree, inside `folder`. A format that we cannot write gains .mp4."""
    if folder is None:
        return [None] * len(videos)
    root = os.path.commonpath([os.path.abspath(Path(video).parent) for video in videos])
    paths = [folder / os.path.relpath(video, root) for video in videos]
    return [path if path.suffix.lower() in ENCODERS else Path(f"{path}.mp4") for path in paths]
