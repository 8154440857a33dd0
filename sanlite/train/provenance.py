"""What a bundle records of how it was made, and so who may use it."""

import dataclasses
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from sanlite.model.bundle import MODELS, Bundle
from sanlite.train.recipe import Recipe

RESEARCH = "Non-commercial research only, like the data that it was trained on."


def provenance(recipe: Recipe, start: Bundle | None, used: Sequence[Bundle] = ()) -> dict[str, Any]:
    """Fields of model.json. A fine-tune keeps its start's licence, if its data and `used` models allow."""
    inherited = start.meta if start else {}
    licences = inherited.get("training", {}).get("licences", {}) | recipe.licences
    training = {
        "commit": _commit(),
        "start": start and {"name": start.name, "digest": start.digest},
        "sources": recipe.sources,
        "licences": licences,
        "recipe": {key: value for key, value in dataclasses.asdict(recipe).items() if key != "own"},
    }
    terms = [*licences.values(), *(str(model.meta.get("licence")) for model in used)]
    forbidden = any("non-commercial" in one.lower() for one in terms)
    return {"training": training, "licence": RESEARCH if forbidden else inherited.get("licence", RESEARCH)}


def _commit() -> str:
    """Of a checkout, or else the installed release."""
    if (MODELS.parent / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
            return subprocess.check_output(command, cwd=MODELS.parent, text=True).strip()
    return version("sanlite")
