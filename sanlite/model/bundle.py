"""A model's folder: model.json and the files whose checksums it lists. Opening one runs no code from it."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sanlite.errors import BundleError
from sanlite.files import StrPath, atomic
from sanlite.model.description import FinderModel, LandmarkModel, parse

FORMAT_VERSION = 1
META = "model.json"
WEIGHTS = "weights.safetensors"
FLOAT_GRAPH = "model.onnx"
INT8_GRAPH = "model.int8.onnx"
RANGES = "ranges.json"
AGGREGATE_GRAPH = "aggregate.onnx"  # only in bundles with generators
OWN_FINDER = "built-finder"  # in a model's folder: the finder that it was built or trained with
LAYERS = "layers.npz"  # what the native backend runs
READOUT = "readout.npz"

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the models inside the package; a checkout keeps them beside it.
MODELS = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"
DEFAULT_MODEL = "san" if (MODELS / "san").is_dir() else "san-open"  # as in the open wheel
FIRST_FINDER = MODELS / "finder" / "0.1.0"  # that release's built folders hold its engine, but not its bundle


@dataclass(frozen=True)
class Bundle:
    """An opened folder. `meta` is its model.json as written, `landmarks` and `finder` as typed records."""

    folder: Path
    meta: dict[str, Any]

    @property
    def kind(self) -> str:
        return self.meta["kind"]

    @property
    def name(self) -> str:
        return self.meta["name"]

    @property
    def files(self) -> dict[str, str]:
        """Each file's checksum."""
        return self.meta["files"]

    @property
    def architecture(self) -> dict[str, Any]:
        return self.meta["architecture"]

    @property
    def is_finder(self) -> bool:
        return isinstance(self.description, FinderModel)

    @cached_property
    def description(self) -> LandmarkModel | FinderModel | None:
        return parse(self.meta, self.folder / META, FORMAT_VERSION)

    @property
    def landmarks(self) -> LandmarkModel:
        return self._record(LandmarkModel, "gives no landmarks")

    @property
    def finder(self) -> FinderModel:
        return self._record(FinderModel, "is no face finder")

    def _record(self, wanted: type, fault: str) -> Any:
        if isinstance(self.description, wanted):
            return self.description
        raise BundleError(f"{self.folder} holds a model of kind {self.kind!r}, which {fault}")

    @property
    def digest(self) -> str:
        """Names these very weights and settings, wherever the folder lies."""
        # These two follow from the weights, so gaining one keeps a model's journals and engines.
        files = {name: checksum for name, checksum in self.files.items() if name not in (LAYERS, READOUT)}
        return hashlib.sha256(json.dumps({**self.meta, "files": files}, sort_keys=True).encode()).hexdigest()

    def has(self, name: str) -> bool:
        return name in self.files

    def read(self, name: str) -> bytes:
        """A listed file's bytes, once they match their checksum."""
        path = self.folder / name
        if not self.has(name):
            raise BundleError(f"{path}: this bundle was written without it")
        try:
            content = path.read_bytes()
        except OSError as error:
            raise BundleError(f"{path}: {error.strerror}; copy or install the model again") from error
        if hashlib.sha256(content).hexdigest() != self.files[name]:
            raise BundleError(f"{path}: damaged, its checksum differs; copy or install the model again")
        return content


def shipped() -> list[str]:
    """The names of the bundles that come with the package."""
    return sorted(path.parent.name for path in MODELS.glob(f"*/{META}"))


def open_bundle(model: StrPath) -> Bundle:
    """Open a shipped model by name, or a folder. A name wins, so write "./san" for a folder called san."""
    if not isinstance(model, str | os.PathLike):
        raise BundleError(f"a model is a name or a folder, got {type(model).__name__}")
    folder = MODELS / model if model in shipped() else Path(model).absolute()
    path = folder / META
    if not folder.is_dir():
        raise BundleError(f"{model}: neither a folder nor a shipped model ({', '.join(shipped())})")
    try:
        meta = json.loads(path.read_bytes())
    except OSError as error:
        raise BundleError(f"{path}: {error.strerror}, so this folder is not a bundle") from error
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{path}: damaged, not JSON ({error})") from error
    bundle = Bundle(folder, meta)
    _ = bundle.description  # a damaged one is refused now
    return bundle


def open_finder(finder: StrPath | None, model: Bundle) -> Bundle:
    """The finder that was asked for, else the one in the model's folder, else the one that it names."""
    if finder is None:
        if (model.folder / OWN_FINDER).is_dir():
            finder = model.folder / OWN_FINDER
        else:
            finder = FIRST_FINDER if (model.folder / "finder.engine").exists() else model.landmarks.finder
    bundle = open_bundle(finder)
    _ = bundle.finder  # refuses another kind
    return bundle


def portable_name(model: StrPath) -> StrPath:
    """What another machine opens it by: a shipped model's name, or a folder's absolute path."""
    return model if model in shipped() else Path(model).absolute()


def write_meta(folder: Path, meta: Mapping[str, Any]) -> None:
    """Write model.json with the checksums of the folder's files. A model card may be edited, so has none."""
    files = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(folder.iterdir())
        if path.is_file() and path.name != META and path.suffix != ".md" and not path.name.startswith(".")
    }
    with atomic(folder / META) as temporary:
        temporary.write_text(
            json.dumps({"format_version": FORMAT_VERSION, **meta, "files": files}, indent=1) + "\n"
        )


def copy_bundle(bundle: Bundle, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name in bundle.files:
        (folder / Path(name).name).write_bytes(bundle.read(name))
    for path in (bundle.folder / META, *bundle.folder.glob("*.md")):
        shutil.copyfile(path, folder / path.name)
