"""A run's folder: one job at a time has it, and only the same recipe on the same data resumes there."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch.distributed as dist

from sanlite.errors import InputError, SanliteError
from sanlite.files import FOLDER_LOCK, atomic, checksum, claim_folder
from sanlite.formats.paths import walk
from sanlite.formats.wider import read_wider
from sanlite.image import IMAGE_SUFFIXES
from sanlite.train.checkpoint import STATE_FOLDER
from sanlite.train.data import OPEN_LABELS, read_label_file, read_source
from sanlite.train.recipe import Recipe
from sanlite.train.task import resolve

_RECIPE, _DATA = f"{STATE_FOLDER}/recipe.json", f"{STATE_FOLDER}/data.json"
_FREE_TO_CHANGE = ("bundle", "cuda_graph", "export", "keep_start", "validations")  # none alters a step
_WORK = {"labels": "*.npz", "styles": "gray/*"}  # what shows that a task without a checkpoint has begun
_DATA_OPTIONS = ("scenes", "shut_eyes", "folder")  # the options that name data, as sources do

log = logging.getLogger("sanlite.train")


@contextmanager
def claim_run(out: Path, recipe: Recipe, data: Path) -> Iterator[None]:
    """Make `out` this run's folder. Under torchrun, the first process holds it for all."""
    with ExitStack() as stack:
        refusal: list[Exception | None] = [None]
        if not dist.is_initialized() or dist.get_rank() == 0:
            try:
                _check_is_run(out, recipe)
                stack.enter_context(claim_folder(out))
                _record(out, recipe, data)
            except (SanliteError, OSError) as error:
                refusal = [error]
        if dist.is_initialized():
            dist.broadcast_object_list(refusal)
        if refusal[0]:
            raise refusal[0]
        yield
        if dist.is_initialized():
            dist.barrier()


def check_data(out: Path, recipe: Recipe, data: Path) -> dict[str, str]:
    """Refuse data other than that of the run in `out`, wherever it now lies. Gives each path's digest."""
    digests = _digests(recipe, data, out)
    if not (out / _DATA).exists():
        log.warning("%s has no record of its data, so it is taken to be that in %s.", out, data)
        return digests
    for path, earlier in json.loads((out / _DATA).read_bytes()).items():
        if digests.get(path) != earlier:
            raise InputError(
                f"{out}: holds a run on other data than {resolve(path, data, out)}; "
                "give the same --data as before, or choose a new folder"
            )
    return digests


def _check_is_run(out: Path, recipe: Recipe) -> None:
    if not out.exists() or (out / STATE_FOLDER).is_dir():
        return
    # Styles are written a subfolder each, so they harm no other files.
    if out.is_file() or (recipe.task != "styles" and any(path.name != FOLDER_LOCK for path in out.iterdir())):
        raise InputError(f"{out}: exists and is not a training run; choose a new folder")


def _record(out: Path, recipe: Recipe, data: Path) -> None:
    settings = json.loads(json.dumps(dataclasses.asdict(recipe)))
    if any(out.glob(_WORK.get(recipe.task, f"{STATE_FOLDER}/checkpoint.pt"))) and (out / _RECIPE).exists():
        earlier = json.loads((out / _RECIPE).read_bytes())
        changed = [key for key in earlier if key not in _FREE_TO_CHANGE and earlier[key] != settings.get(key)]
        if changed:
            raise InputError(f"{out}: holds a run with other {', '.join(changed)}; choose a new folder")
        digests = check_data(out, recipe, data)
    else:
        digests = _digests(recipe, data, out)
    for name, content in ((_RECIPE, settings), (_DATA, digests)):
        with atomic(out / name) as temporary:
            temporary.write_text(json.dumps(content, indent=1))


def _digests(recipe: Recipe, data: Path, out: Path) -> dict[str, str]:
    """For each of the recipe's paths, a digest of its labels and images. The task reports a missing one."""
    paths = [path for source in recipe.sources.values() for path in source]
    paths += [path for key in _DATA_OPTIONS if isinstance(path := recipe.options.get(key), str) and path]
    digests = {}
    with ThreadPoolExecutor() as pool:
        for name in paths:
            if (path := resolve(name, data, out)).exists():
                files, labels = _contents(path, data, out, scenes=name == recipe.options.get("scenes"))
                digest = hashlib.sha256(repr(list(pool.map(checksum, dict.fromkeys(files)))).encode())
                for label in labels:
                    digest.update(label)
                digests[name] = digest.hexdigest()
    return digests


def _contents(path: Path, data: Path, out: Path, scenes: bool) -> tuple[list[Path], Iterable[bytes]]:
    """The files that a path stands for, and any labels that it keeps in yet other files."""
    if path.is_dir() and not path.with_name(OPEN_LABELS).is_file():
        folders = [pair for pair in walk(path) if not pair[0].resolve().is_relative_to(out.resolve())]
        files = (folder / name for folder, names in folders for name in names)
        return [file for file in files if file.suffix.lower() in (*IMAGE_SUFFIXES, ".pts")], ()
    if scenes:
        return [path, *(scene.image for scene in read_wider(path))], ()
    if path.suffix == ".npz":
        return [path, *(data / str(image) for image in read_label_file(path)[0])], ()
    faces = read_source(path)
    points = (face.points.tobytes() for face in faces if face.points is not None)
    return [path] * path.is_file() + [face.image for face in faces], points
