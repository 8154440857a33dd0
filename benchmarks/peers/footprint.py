"""What a library costs before it does any work: start-up, memory and disk."""

from __future__ import annotations

from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import sanlite
from benchmarks.common import base_requirements
from benchmarks.peers.client import contestant
from benchmarks.peers.contestants import DLIB_MODEL, PEERS
from sanlite.cli.demo import PORTRAIT
from sanlite.image import read_image
from sanlite.model.bundle import open_bundle, shipped

STARTS = 3


def measure(name: str, peers_python: str, scratch: Path) -> dict[str, Any]:
    portrait, starts = scratch / "portrait.npy", []
    np.save(portrait, read_image(PORTRAIT))
    for _ in range(STARTS + 1):
        with contestant(name, peers_python, cores=1) as ask:
            starts.append(ask("start", str(portrait)))
    del starts[0]  # it fills the disk cache and compiles the Python files
    with contestant(name, peers_python, cores=1) as ask:
        version = ask("version", name) if name in PEERS else sanlite.__version__
        size = ask("size", [name] if name in PEERS else base_requirements())
    return {
        "model": name,
        "version": version,
        "first result s": median(start["seconds"] for start in starts),
        "peak MB": median(start["megabytes"] for start in starts),
        "installed MB": (size + sum(file.stat().st_size for file in _other_files(name))) / 1e6,
    }


def _other_files(name: str) -> set[Path]:
    """What the packages' own lists leave out: dlib's model, and our package with all of its models."""
    if name in PEERS:
        return {Path(DLIB_MODEL)} if name == "dlib" else set()
    folders = [Path(sanlite.__file__).parent, *(open_bundle(model).folder for model in shipped())]
    return {
        file for folder in folders for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc"
    }
