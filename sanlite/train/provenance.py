"""What a bundle records of how it was made, and so who may use it."""

import dataclasses
import subprocess
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from sanlite.model.bundle import MODELS, Bundle
from sanlite.train.recipe import Recipe

RESEARCH = "Non-commercial research only, like the data that it was trained on."


def provenance(recipe: Recipe, start: Bundle | None) -> dict[str, Any]:
    """Fields of model.json. A fine-tune keeps its start's finder, and its licence unless the data forbids."""
    inherited = start.meta if start else {}
    licences = inherited.get("training", {}).get("licences", {}) | recipe.licences
    training = {
        "commit": _commit(),
        "start": start and {"name": start.name, "digest": start.digest},
        "sources": recipe.sources,
        "licences": licences,
        "recipe": {key: value for key, value in dataclasses.asdict(recipe).items() if key != "own"},
    }
    forbidden = any("non-commercial" in terms.lower() for terms in licences.values())
    fields = {"training": training, "licence": RESEARCH if forbidden else inherited.get("licence", RESEARCH)}
    return fields | ({"finder": inherited["finder"]} if "finder" in inherited else {})


def _commit() -> str:
    """Of a checkout, or else the installed release."""
    if (MODELS.parent / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
            return subprocess.check_output(command, cwd=MODELS.parent, text=True).strip()
    return version("sanlite")
