"""Several recipes as one command, which resumes where it stopped."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from sanlite.errors import InputError
from sanlite.train.checkpoint import STATE_FOLDER
from sanlite.train.loop import train
from sanlite.train.recipe import Recipe, load_recipe, scaled, step_name
from sanlite.train.records import Positive, record
from sanlite.train.run_folder import changed_settings, check_data, claim_run, stored_recipe

_FINISHED = f"{STATE_FOLDER}/finished.json"  # only its presence counts


@dataclass(frozen=True)
class Options:
    steps: list[Any]  # recipes, by name, by path or written out; each runs in the folder of its `name`
    set: dict[str, list[str]] = field(default_factory=dict)  # KEY=VALUE settings, by step
    scale: Positive = 1.0


def run_pipeline(recipe: Recipe, data: Path, out: Path, device: torch.device) -> None:
    """Run each unfinished step. Steps find each other's results under `{runs}/`, which is `out`."""
    steps = load_steps(recipe)
    with claim_run(out, recipe, data):
        _run_steps(steps, data, out, device)


def _run_steps(steps: list[Recipe], data: Path, out: Path, device: torch.device) -> None:
    waiting = [step for step in steps if not _is_finished(step, out)]
    if waiting != steps[len(steps) - len(waiting) :]:
        stale = [step.name for step in steps[steps.index(waiting[0]) :] if step not in waiting]
        raise InputError(
            f"{out}: {waiting[0].name} is missing or has changed, and {', '.join(stale)} came after it; "
            "delete those folders too, or choose a new folder"
        )
    for step in steps[: len(steps) - len(waiting)]:
        check_data(out / step.name, stored_recipe(out / step.name) or step, data)
    for step in waiting:
        train(step, data, out / step.name, device)
        (out / step.name / _FINISHED).touch()


def _is_finished(step: Recipe, out: Path) -> bool:
    stored = stored_recipe(out / step.name)
    return (
        (out / step.name / _FINISHED).is_file() and stored is not None and not changed_settings(stored, step)
    )


def load_steps(recipe: Recipe) -> list[Recipe]:
    """All are read first, so that a mistake in the last does not wait for the others to train."""
    plain = Recipe(recipe.name, recipe.task, options=recipe.options, own=recipe.own)
    for key, value in vars(recipe).items():
        if value != getattr(plain, key):
            raise InputError(f"{recipe.name}: a pipeline has no {key}; give it to a step, in options.set")
    options = record(Options, recipe.options, f"{recipe.name}: options")
    if not options.steps:
        raise InputError(f"{recipe.name}: options.steps must list recipes, got {options.steps!r}")
    keys = [step_name(step) for step in options.steps]
    for name in options.set:
        if name not in keys:
            raise InputError(f"{recipe.name}: options.set.{name} must name one of the steps")
    steps = [
        scaled(load_recipe(step if isinstance(step, dict) else key, options.set.get(key, ())), options.scale)
        for step, key in zip(options.steps, keys, strict=True)
    ]
    if not any(
        "steps" in key or (key == "options" and "steps" in value) for key, value in recipe.own.items()
    ):
        # The steps are those of a shipped pipeline, so only what was set beside them is the caller's own.
        steps = [
            dataclasses.replace(step, own={"set": options.set.get(key, []), "scale": options.scale})
            for step, key in zip(steps, keys, strict=True)
        ]
    names = [step.name for step in steps]
    for step in steps:
        if step.task == "pipeline":
            raise InputError(f"{recipe.name}: the step {step.name} is a pipeline; list its steps instead")
        if (
            names.count(step.name) > 1
            or step.name in ("", "..", STATE_FOLDER)
            or Path(step.name).name != step.name
        ):
            raise InputError(f"{recipe.name}: each step needs a plain name of its own, got {step.name!r}")
    return steps
