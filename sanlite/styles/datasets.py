"""Copies of a data set under photo filters, as 300W-Style is of 300-W."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from sanlite.errors import InputError, require
from sanlite.files import atomic
from sanlite.formats.paths import walk
from sanlite.image import IMAGE_SUFFIXES, read_image
from sanlite.train.filters import FILTERS, Filter
from sanlite.train.recipe import Recipe
from sanlite.train.records import record

# Large photos are filtered in strips, to bound memory. Both figures are multiples of the hatching's period,
# and the overlap exceeds the reach of the sharpening, so no seam shows.
_STRIP, _OVERLAP = 500, 5


def apply_filter(image: np.ndarray, photo_filter: Filter) -> np.ndarray:
    """A uint8 (H, W, 3) BGR image under one of `sanlite.train.filters`."""
    styled = np.empty(image.shape, np.uint8)
    for top in range(0, len(image), _STRIP):
        above = min(top, _OVERLAP)
        strip = torch.tensor(image[top - above : top + _STRIP + _OVERLAP]).permute(2, 0, 1) / 255
        strip = photo_filter(strip[None])[0, :, above : above + _STRIP]
        styled[top : top + _STRIP] = (strip * 255).round().byte().permute(1, 2, 0).numpy()
    return styled


def source_files(source: Path, out: Path, styles: Sequence[str]) -> list[Path]:
    """The files of a data set, if it can be styled into `out`."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder")
    for style in styles:
        here, there = source.resolve(), (out / style).resolve()
        if there.is_relative_to(here) or here.is_relative_to(there):
            raise InputError(f"the output {out / style} overlaps the data set {source}; write it elsewhere")
    files = [folder / name for folder, names in walk(source) for name in names]
    if not any(path.suffix.lower() in IMAGE_SUFFIXES for path in files):
        raise InputError(f"{source} holds no images")
    return files


def write_styles(source: Path, out: Path, styles: Sequence[str]) -> list[str]:
    """Mirror the folder `source` as `out/STYLE` for each style, and return a line for each file that failed.

    Images keep their names, so the annotation files, which are copied, still hold.
    A file that is newer than its source is left alone, so a stopped run goes on.
    """
    failures = []
    for path in tqdm(source_files(source, out, styles), desc="styles", unit="file", disable=None):
        targets = {style: out / style / path.relative_to(source) for style in styles}
        try:
            _mirror(path, {style: to for style, to in targets.items() if not _is_newer(to, path)})
        except InputError as error:
            failures.append(str(error))
    return failures


@dataclass(frozen=True)
class Options:
    folder: str  # under the data folder


def styles_step(recipe: Recipe, data: Path, out: Path, device: torch.device) -> None:
    """`write_styles` as a step of a pipeline."""
    options = record(Options, recipe.options, f"{recipe.name}: options")
    if failures := write_styles(data / options.folder, out, list(FILTERS)):
        raise InputError(f"{len(failures)} of the files could not be styled. The first: {failures[0]}")


def _is_newer(target: Path, source: Path) -> bool:
    return target.exists() and target.stat().st_mtime_ns > source.stat().st_mtime_ns


def _mirror(path: Path, targets: dict[str, Path]) -> None:
    suffix = path.suffix.lower()
    image = read_image(path) if targets and suffix in IMAGE_SUFFIXES else None
    for style, target in targets.items():
        with atomic(target) as partial:
            if image is None:
                shutil.copyfile(path, partial)
                continue
            styled = apply_filter(image, FILTERS[style])
            if not cv2.haveImageWriter(f"a{suffix}"):  # such as HEIC
                if suffix not in Image.registered_extensions():
                    require("pillow_heif", "heic").register_heif_opener()
                Image.fromarray(styled[..., ::-1]).save(
                    partial, Image.registered_extensions()[suffix], quality=95
                )
                continue
            encoded, data = cv2.imencode(suffix, styled)
            if not encoded:
                raise InputError(f"{path} cannot be written as {suffix}")
            partial.write_bytes(data.tobytes())
