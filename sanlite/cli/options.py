"""The options that every command with a Detector shares."""

import functools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from sanlite.analysis.values import EXTRAS
from sanlite.backends.select import BACKENDS, PRECISIONS
from sanlite.files import StrPath, claim
from sanlite.model.bundle import DEFAULT_MODEL

_MODELS = "san, san-tiny, san-open, agents"
_COUNT = click.IntRange(min=1)
_OPTIONS: dict[str, dict[str, Any]] = {
    "model": {
        "help": f"{_MODELS}, a bundle's folder, or what `sanlite build` wrote.  [default: {DEFAULT_MODEL}]"
    },
    "finder": {"metavar": "DIR", "help": "Your own face finder's bundle, in place of the model's."},
    "backend": {"type": click.Choice(BACKENDS), "default": "auto"},
    "device": {"default": "auto", "help": "auto, cpu, cuda or cuda:N."},
    "precision": {"type": click.Choice(PRECISIONS), "default": "auto"},
    "threads": {"type": _COUNT, "metavar": "N", "help": "CPU threads for the networks."},
    "min_face": {"type": _COUNT, "metavar": "PIXELS", "help": "Look for faces as small as this."},
    "max_faces": {"type": _COUNT, "metavar": "N", "help": "Keep the N most confident faces of an image."},
    "min_confidence": {
        "type": click.FloatRange(0, 1),
        "metavar": "P",
        "help": "Keep faces from this confidence, in place of the model's own threshold.",
    },
    "any_rotation": {"is_flag": True, "help": "Also find faces on their side or upside down."},
}
finder_option = click.option("--finder", **_OPTIONS["finder"])


def values_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the choice of a face's further values to a command, which gets `extras` and `field_of_view`."""
    extras = click.option(
        "--with",
        "extras",
        type=click.Choice(EXTRAS),
        multiple=True,
        help="Also write these values. Repeatable.",
    )
    field_of_view = click.option(
        "--field-of-view",
        type=click.FloatRange(0, 180, min_open=True, max_open=True),
        default=60.0,
        metavar="DEGREES",
        help="The camera's, across the picture's width, for --with position.",
    )
    return extras(field_of_view(command))


def claim_output(path: Path, overwrite: bool, inputs: Iterable[StrPath] = ()) -> None:
    """Claim a file until the running command ends."""
    click.get_current_context().with_resource(claim(path, overwrite, inputs))


def width_and_height(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]+)[xX]([0-9]+)", text)):
        raise ValueError(f"{text!r} is not a width and height, such as 1280x720")
    return int(match[1]), int(match[2])


frame_option = click.option(
    "--frame",
    type=width_and_height,
    metavar="WIDTHxHEIGHT",
    help="Give the whole pipeline fixed shapes, for such frames.",
)
max_faces_option = click.option(
    "--max-faces", type=_COUNT, metavar="N", help="The most faces that the pipeline gives; with --frame, 4."
)


def some_detector_options(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Add these of the Detector's options to a command, which gets them as `settings`.

    Options that have no value are left out of `settings`, so the Detector's own defaults apply.
    """

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_settings(**values: Any) -> Any:
            settings = {name: value for name in names if (value := values.pop(name)) is not None}
            return command(settings=settings, **values)

        for name in reversed(names):
            click.option(f"--{name.replace('_', '-')}", **_OPTIONS[name])(with_settings)
        return with_settings

    return add


detector_options = some_detector_options(*_OPTIONS)
