"""A run's folder: one job at a time has it, and it resumes from the recipe stored there, on the same data."""

import dataclasses
import hashlib
import json
import logging
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist

from sanlite.errors import InputError, SanliteError
from sanlite.files import FOLDER_LOCK, atomic, checksum, claim_folder
from sanlite.formats.paths import walk
from sanlite.formats.wider import read_wider
from sanlite.image import IMAGE_SUFFIXES
from sanlite.train.checkpoint import STATE_FOLDER
from sanlite.train.data import OPEN_LABELS, read_label_file, read_source
from sanlite.train.recipe import Recipe, as_recipe
from sanlite.train.task import resolve

_RECIPE, _DATA = f"{STATE_FOLDER}/recipe.json", f"{STATE_FOLDER}/data.json"
_FREE_TO_CHANGE = ("bundle", "cuda_graph", "export", "keep_start", "validations")  # none alters a step
_WORK = {"labels": "*.npz", "styles": "gray/*"}  # what shows that a task without a checkpoint has begun
_DATA_OPTIONS = ("scenes", "shut_eyes", "folder")  # the options that name data, as sources do
UNRECORDED = "unrecorded"  # stands for the own settings of a run from 0.2.0 or before

log = logging.getLogger("sanlite.train")


@contextmanager
def claim_run(out: Path, recipe: Recipe, data: Path) -> Iterator[Recipe]:
    """Make `out` this run's folder, and give the recipe to follow. Under torchrun, one process holds it."""
    with ExitStack() as stack:
        answer: list[Exception | Recipe] = [recipe]
        if not dist.is_initialized() or dist.get_rank() == 0:
            try:
                _check_is_run(out, recipe)
                stack.enter_context(claim_folder(out))
                answer = [_record(out, recipe, data)]
            except (SanliteError, OSError) as error:
                answer = [error]
        if dist.is_initialized():
            dist.broadcast_object_list(answer)
        if isinstance(answer[0], Exception):
            raise answer[0]
        yield answer[0]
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


def stored_recipe(out: Path) -> Recipe | None:
    """That of the run in `out`, once it has done some work."""
    if not (out / _RECIPE).exists():
        return None
    table = json.loads((out / _RECIPE).read_bytes())
    table["options"].pop("narrow_eyes", None)  # 0.2.0's labels; a mix now picks such faces itself
    begun = any(out.glob(_WORK.get(table["task"], f"{STATE_FOLDER}/checkpoint.pt")))
    return as_recipe({"own": {UNRECORDED: True}, **table}, str(out / _RECIPE)) if begun else None


def changed_settings(stored: Recipe, asked: Recipe) -> list[str]:
    """What the caller now sets otherwise. A shipped recipe may have been edited since, which is no change."""
    before, now = (json.loads(json.dumps(dataclasses.asdict(recipe))) for recipe in (stored, asked))
    if UNRECORDED in stored.own:  # so only what the caller sets now can be compared
        paths = [re.sub(r"^phase\b", "phases", path).split(".") for path in _paths(asked.own)]
        changed = [path[0] for path in paths if _at(before, path) != _at(now, path)]
    else:
        own = before["own"] | now["own"]
        changed = [key.partition(".")[0] for key in own if before["own"].get(key) != now["own"].get(key)]
    changed += [key for key in ("name", "task") if before[key] != now[key]]
    return sorted(set(changed) - {*_FREE_TO_CHANGE})


def _paths(table: dict[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        yield from (f"{key}.{rest}" for rest in _paths(value)) if isinstance(value, dict) else [key]


def _at(node: Any, path: list[str]) -> Any:
    with suppress(LookupError, TypeError):
        for part in path:
            node = node[int(part) if isinstance(node, list) else part]
        return node
    return None


def _record(out: Path, recipe: Recipe, data: Path) -> Recipe:
    if stored := stored_recipe(out):
        if changed := changed_settings(stored, recipe):
            raise InputError(f"{out}: holds a run with other {', '.join(changed)}; choose a new folder")
        given = {key.partition(".")[0] for key in recipe.own | stored.own}
        free = {key: getattr(recipe, key) for key in _FREE_TO_CHANGE if key in given}
        recipe = dataclasses.replace(stored, own=recipe.own, **free)
    digests = check_data(out, recipe, data) if stored else _digests(recipe, data, out)
    for name, content in ((_RECIPE, dataclasses.asdict(recipe)), (_DATA, digests)):
        with atomic(out / name) as temporary:
            temporary.write_text(json.dumps(content, indent=1))
    return recipe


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
