"""Which files a folder holds, and where the images that an annotation file names are."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from unicodedata import normalize

from sanlite.errors import InputError, redact

# Files that often lie beside photos. Any other file is tried as an image, so no photo is skipped silently.
COMPANIONS = (
    *(".pts", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml", ".xsl", ".xmp", ".mat"),
    *(".journal", ".journal-wal", "thumbs.db", "desktop.ini"),
)


def walk(folder: Path, unlisted: list[Path] | None = None) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under `folder` with its file names, sorted. Hidden entries are left out.

    Links to folders are followed, as data sets are often put together from them, but each only once.
    A folder that cannot be listed is an error, unless `unlisted` is there to collect it.
    """
    seen = set()

    def refuse(error: OSError) -> None:
        if unlisted is None:
            raise error
        unlisted.append(Path(error.filename))

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__MACOSX")
        yield Path(parent), sorted(name for name in names if name[0] != ".")


class Locator:
    """Finds the files that an annotation file names.

    A relative name is tried in the file's folder, then in the folders where the public data sets keep
    their images, then in the working directory.
    """

    def __init__(self, listing: Path, root: Path | None = None) -> None:
        here = listing.parent
        above = Path(os.path.normpath(here / ".."))
        usual = [here, here / "WFLW_images", above / ".." / "WFLW_images", here / "images", here / "flickr"]
        usual += [above / "images", above / listing.stem.split("_")[-1]]  # COCO: annotations/X_val2017.json
        for split in ("train", "val"):
            if f"_{split}_" in listing.name:
                usual += [base / f"WIDER_{split}" / "images" for base in (here, above)]
        self.roots = [root] if root else [folder for folder in [*usual, Path()] if folder.is_dir()]

    def find(self, name: str, where: str, others: Sequence[str] = ()) -> Path:
        """`others` are further spellings of the name, to try after it."""
        if not name:
            raise InputError(f"{where}: the image's name is missing")
        spellings = []
        for text in (name, *others):
            # Lists made on Windows have backslashes, and those from macOS may have decomposed accents.
            slashed = text.replace("\\", "/")
            spellings += [text, slashed, normalize("NFC", slashed), normalize("NFD", slashed)]
        for spelling in dict.fromkeys(spellings):
            for root in self.roots:
                if os.path.isfile(root / spelling):
                    return root / spelling
        raise InputError(f"{where}: found no file {redact(name)[:200]!r}, looking from {self.roots[0]}")
