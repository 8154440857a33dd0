"""A program or script written for a release still runs. Adding to what it offered is fine."""

import importlib
import json
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import click
import numpy as np
import pytest

import sanlite
from sanlite.cli.main import main
from sanlite.image import load_image
from tests.release.record import options, parameters

SURFACE = json.loads((Path(__file__).parent / "0.1.0" / "surface.json").read_text())


@pytest.mark.parametrize("module", SURFACE["names"])
def test_a_module_keeps_its_names_and_their_arguments(module):
    imported = importlib.import_module(module)
    for name, released in SURFACE["names"][module].items():
        thing = attrgetter(name)(imported)
        if module != "sanlite" and name in SURFACE["exported"]:
            assert thing is getattr(sanlite, name)
        if released is None:
            continue
        now = parameters(thing)
        assert [one[:2] for one in now[: len(released)]] == [one[:2] for one in released], name
        for (argument, _, default), (_, _, was) in zip(now, released, strict=False):
            assert was in (None, default), f"{name}: the default of {argument}"
        for argument, kind, default in now[len(released) :]:
            assert default is not None or kind.startswith("VAR_"), f"{name}: {argument} needs a default"


def test_modules_are_attributes_of_the_package_and_hide_no_function():
    """In a new interpreter, since an import changes its package: `draw` is a module and a function."""
    modules = [module for module in SURFACE["names"] if module.count(".") == 1]
    lines = ["import sanlite", *(f"sanlite.{name}" for name in SURFACE["loaded with the package"])]
    for module in modules:
        lines += [f"import {module}", module]
    lines += [f"assert callable(sanlite.{name}), {name!r}" for name in SURFACE["exported"]]
    lines += ["from sanlite import *", *SURFACE["exported"]]
    subprocess.run(
        [sys.executable, "-c", "\n".join(lines)], check=True, cwd=Path(sanlite.__file__).parents[1]
    )


def test_errors_keep_their_bases():
    assert all(
        issubclass(error, sanlite.SanliteError)
        for error in (sanlite.BackendError, sanlite.BundleError, sanlite.InputError)
    )
    assert issubclass(sanlite.InputError, ValueError)


def test_a_detector_keeps_its_attributes_and_its_two_stages(tiny, portrait):
    assert (tiny.bundle.kind, tiny.bundle.meta["landmarks"]["count"], tiny.max_faces) == ("san", 68, None)
    assert tiny.bundle.folder.name == "san-tiny"
    assert (tiny.backend.device, tiny.backend.precision) == ("cpu", "int8")
    assert repr(tiny.backend.name) in repr(tiny)

    frame, face = load_image(portrait), tiny.predict(portrait)
    logit, box, (x, y, width, height, roll) = candidate = tiny.candidates(frame, None)[0]
    assert (candidate.logit, candidate.box, tuple(candidate.placement)) == (
        logit,
        box,
        (x, y, width, height, roll),
    )
    assert logit > 0 and box[0] < x < box[2] and box[1] < y < box[3]
    assert tuple(tiny.candidates(frame, [[170, 80, 270, 180]])[0].box) == (170, 80, 270, 180)

    step = 1.3 * width / 128
    affines = np.float32([[[step, 0, x - 63.5 * step], [0, step, y - 63.5 * step]]])
    points, scores, face_logit = located = tiny.refine(frame, affines)
    assert located.points is points and located.scores is scores and located.face_logit is face_logit
    assert np.abs(points - face.points).mean() < 1 and scores.shape == (1, 68) and face_logit[0] > 0


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_keeps_its_flags(command):
    released, now = SURFACE["commands"][command], options(main.get_command(click.Context(main), command))
    for flag, was in released.items():
        assert flag in now
        assert (now[flag]["values"], now[flag]["repeats"]) == (was["values"], was["repeats"]), flag
        assert was["default"] in (None, now[flag]["default"]), flag
        assert not now[flag]["choices"] or set(now[flag]["choices"]) >= set(was["choices"]) > set(), flag
    for flag, option in now.items():
        assert not option["required"] or released.get(flag, {}).get("required"), f"{flag} is newly required"


@pytest.mark.parametrize("recipe", SURFACE["recipes"])
def test_a_recipe_keeps_its_name(recipe):
    from sanlite.train.recipe import load_recipe

    assert load_recipe(recipe).task
