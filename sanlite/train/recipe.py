"""A recipe: the TOML file that says everything about one training run."""

import copy
import dataclasses
import json
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from sanlite.errors import InputError
from sanlite.files import StrPath
from sanlite.train.records import Count, Positive, Share, record

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

RECIPES = Path(__file__).parent / "recipes"
_Betas = Annotated[list[Share], "two numbers below 1", lambda betas: len(betas) == 2 and max(betas) < 1]
_Paths = Annotated[list[str], "a list of at least one path", bool]


@dataclass(frozen=True)
class Phase:
    """A stretch of training with a schedule of its own."""

    steps: Count
    rate: Positive
    warmup: int = 0  # steps
    schedule: Literal["cosine", "linear", "hold-linear", "halving"] = "cosine"
    mix: dict[str, float] = field(default_factory=dict)  # each source's share of a batch; by default its size
    options: dict[str, Any] = field(default_factory=dict)  # laid over the recipe's options


@dataclass(frozen=True)
class Recipe:
    name: str
    task: str
    batch: Annotated[int, "at least 2", lambda batch: batch >= 2] = 32  # on each process
    seed: int = 0
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"  # SGD has Nesterov momentum betas[0]
    betas: _Betas = field(default_factory=lambda: [0.9, 0.99])
    weight_decay: float = 0.05
    clip: float = 0.0  # the gradient's largest norm; 0 leaves it alone
    average: Share = 0.03  # the weight average's memory, as a share of the phase; 0 for none
    validations: int = 4  # a phase
    cuda_graph: bool = True
    export: bool = True  # False writes the weights without ONNX files
    start: str = ""  # a model to fine-tune
    keep_start: Share = 0.0  # the share of the first weights that is mixed back into the last
    model: dict[str, Any] = field(default_factory=dict)  # the architecture
    bundle: dict[str, Any] = field(default_factory=dict)  # fields for model.json
    sources: dict[str, _Paths] = field(default_factory=dict)  # annotation paths, under the data folder
    licences: dict[str, str] = field(default_factory=dict)  # of the data, by the start of its paths
    options: dict[str, Any] = field(default_factory=dict)  # the task's own
    phases: tuple[Phase, ...] = ()
    own: dict[str, Any] = field(default_factory=dict)  # the settings that no shipped recipe gave


def load_recipe(name: StrPath | dict[str, Any], overrides: Sequence[str] = ()) -> Recipe:
    """A shipped recipe by name, a file, or a table. Overrides read like `batch=16` or `phase.0.steps=100`."""
    if isinstance(name, dict):
        where = step_name(name)
        table, own = _on_base(copy.deepcopy(name), Path(where), ())
    else:
        where, (table, own) = str(name), _read(name, Path(), ())
    table = copy.deepcopy(table)
    if any(override.startswith("sources=") for override in overrides):
        table.pop("licences", None)  # they are of the data that is replaced
    for override in overrides:
        key, value = _override(table, override)
        own[key] = value
    try:
        json.dumps(table)  # as a run records it
    except TypeError as error:
        raise InputError(f"{where}: holds a date or time; put it in quotes") from error
    tables = table.pop("phase", [])
    if not isinstance(tables, list) or "phases" in table:
        raise InputError(f"{where}: write each phase as [[phase]], in double brackets")
    return as_recipe({**table, "phases": tables, "own": own}, where)


def step_name(step: Any) -> str:
    """What a pipeline calls a step, which is a recipe's name, its path or its table."""
    return str(step.get("name", step.get("base", "a step")) if isinstance(step, dict) else step)


def as_recipe(table: dict[str, Any], where: str) -> Recipe:
    """From what `dataclasses.asdict` gives."""
    phases = tuple(record(Phase, phase, f"{where}: phase") for phase in table["phases"])
    return record(Recipe, {**table, "phases": phases}, where)


def scaled(recipe: Recipe, factor: float) -> Recipe:
    """The same recipe with `factor` times the steps in every phase."""
    if not 0 < factor < math.inf:
        raise InputError(f"the scale must be a number above 0, got {factor}")
    if recipe.task == "pipeline":  # it has no phases of its own, and hands the factor to its steps
        return dataclasses.replace(
            recipe, options={**recipe.options, "scale": factor * recipe.options.get("scale", 1.0)}
        )
    phases = tuple(
        dataclasses.replace(
            phase, steps=max(1, round(phase.steps * factor)), warmup=round(phase.warmup * factor)
        )
        for phase in recipe.phases
    )
    return dataclasses.replace(
        recipe, phases=phases, own=recipe.own | {"scale": factor} if factor != 1 else recipe.own
    )


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`over` laid on `base`, table by table."""
    result = dict(base)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


def _read(name: StrPath, beside: Path, derived: tuple[Path, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A recipe's whole table, and the part of it that is not from a shipped recipe."""
    names = sorted(path.stem for path in RECIPES.glob("*.toml"))
    path = RECIPES / f"{name}.toml" if name in names else beside / name
    if not path.is_file():
        raise InputError(f"{name}: neither a recipe file nor a shipped recipe ({', '.join(names)})")
    if path.resolve() in derived:
        raise InputError(f"{path}: a recipe cannot be its own base")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not UTF-8 TOML ({error})") from error
    return _on_base(table, path, derived)


def _on_base(
    table: dict[str, Any], path: Path, derived: tuple[Path, ...]
) -> tuple[dict[str, Any], dict[str, Any]]:
    own = {} if path.parent == RECIPES else dict(table)
    base = table.pop("base", None)
    if base is None:
        return table, own
    if not isinstance(base, str):
        raise InputError(f"{path}: base must be a recipe's name or path, got {base!r}")
    inherited, theirs = _read(base, path.parent, (*derived, path.resolve()))
    if "sources" in table:  # one's own data replaces the base's, and does not join it
        inherited.pop("sources", None)
        inherited.pop("licences", None)
    return merged(inherited, table), merged(theirs, own)


def _override(table: dict[str, Any], override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"a setting is KEY=VALUE, got {override!r}")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        value = text  # the shell has removed a string's quotes
    *parents, last = key.strip().split(".")
    node: Any = table
    try:
        for part in parents:
            node = node[int(part)] if isinstance(node, list) else node.setdefault(part, {})
        node[int(last) if isinstance(node, list) else last] = value
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"the recipe has no place for {key!r}") from error
    return key.strip(), value
