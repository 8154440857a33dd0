"""Engines on disk. NAME.engine is TensorRT's plain plan, and NAME.json beside it says what it was built from.

The record holds the plan's checksum, because TensorRT may crash on a damaged plan instead of refusing it.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sanlite.errors import BackendError
from sanlite.files import write_file

CHECK = "check.json"  # in a built folder: how its engines did in the self-check


class StaleEngineError(BackendError):
    """A stored engine that is missing, damaged, or made for something else."""


def cached_path(folder: Path, key: Mapping[str, Any]) -> Path:
    fingerprint = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    return folder / f"{key['model'][:16]}-{key['precision']}-{fingerprint[:16]}.engine"


def any_cached(folder: Path, digest: str, precision: str) -> bool:
    """Whether this model has an engine for any TensorRT and GPU, which can be told without loading either."""
    return any(folder.glob(f"{digest[:16]}-{precision}-*.engine"))


def read_record(path: Path) -> dict[str, Any]:
    """The record beside an engine; empty if there is none that can be read."""
    try:
        record = json.loads(path.with_suffix(".json").read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def read_engine(path: Path, key: Mapping[str, Any]) -> bytes:
    record = read_record(path)
    if not record:
        raise StaleEngineError(f"{path.with_suffix('.json')} is missing or damaged")
    for field, wanted in key.items():
        stored = record.get(field)
        if stored != wanted and (field, stored) != ("gpu", None):
            raise StaleEngineError(f"{path} was built with {field} {stored}, not {wanted}")
    try:
        plan = path.read_bytes()
    except OSError as error:
        raise StaleEngineError(f"cannot read {path}: {error.strerror}") from None
    if hashlib.sha256(plan).hexdigest() != record.get("sha256"):
        raise StaleEngineError(f"{path} is cut off or damaged")
    return plan


def write_engine(path: Path, plan: bytes, record: Mapping[str, Any]) -> None:
    """Write the plan, then its record. A reader in between sees a wrong checksum, and refuses the plan."""
    write_file(path, plan)
    write_record(path, {**record, "sha256": hashlib.sha256(plan).hexdigest()})


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    text = json.dumps(record, indent=1)
    write_file(path.with_suffix(".json"), text + "\n")
