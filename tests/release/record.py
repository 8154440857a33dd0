"""Records what the installed sanlite offers and writes, for the tests beside this file.

Run it once for each release, with that release installed, and never edit what it wrote:

    python tests/release/record.py

The photos are made from the included portrait. Their points are model-labelled, by san-tiny.
"""

import dataclasses
import importlib
import inspect
import json
import os
import pickle
import shutil
import sys
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path
from unittest import mock

import click
import cv2
import numpy as np

import sanlite
from sanlite import Detector

# Every public name of these counts. Of other modules, only what the package exports or the manual names.
WHOLE_MODULES = ("bundle", "degrade", "evaluate", "image", "metrics", "schemes", "video")
DOCUMENTED = {
    "sanlite.assets": ["PORTRAIT"],
    "sanlite.cli.main": ["main"],
    "sanlite.export": ["add_graphs"],
    "sanlite.formats": ["Annotation", "read_annotations"],
    "sanlite.geometry": ["crop"],
    "sanlite.train.factorise": [],
}
PHOTO_TIME = 1_700_000_000  # a journal knows a photo by its size and time, and git keeps no times
JOB = ["predict", "photos", "--model", "bundle", "--min-face", "40", "--workers", "1"]
OUTPUTS = ("labels.jsonl", "labels.csv", "labels.json", "labels.xml")
RECIPE = """name = "small"
task = "landmarks"
batch = 8
validations = 2

[model]
landmarks = 68
streams = ["original"]
trunk = { stem = 8, width = 16, blocks = 0 }
stages = [{ widths = [16, 16], refine = false }, { widths = [16] }]

[sources]
faces = ["photos"]

[options]
size = 64
factor = 8
augment = { occlude = 0, blur = 0, styles = 0, colour = 0, flip = 0, wide = 0 }

[[phase]]
steps = 600
rate = 1e-2
"""
# Makes the stopped run small: its checkpoint holds the weights five times.
STOPPED_RUN = ["train", "small.toml", "--data", ".", "--out", "stopped-run", "--device", "cpu"]
STOPPED_RUN += ["--set", "model.stages=[{widths=[8], refine=false}]", "--set", "model.trunk.width=8"]
STOPPED_RUN += ["--set", "phase.0.steps=8", "--set", "export=false"]


def parameters(function):
    """Each parameter's name, its kind, and its default's repr if it has one."""
    found = inspect.signature(function).parameters.values()
    return [
        [one.name, one.kind.name, None if one.default is one.empty else repr(one.default)] for one in found
    ]


def options(command):
    """Each flag's or argument's count, need, default and choices."""
    described = {}
    for parameter in command.params:
        default = parameter.to_info_dict()["default"]
        names = parameter.opts + parameter.secondary_opts
        if isinstance(parameter, click.Argument):  # known by place, not name
            names = [f"argument {sum(name.startswith('argument') for name in described)}"]
        for name in names:
            described[name] = {
                "values": 0 if getattr(parameter, "is_flag", False) else parameter.nargs,
                "repeats": parameter.multiple,
                "required": parameter.required,
                "default": None if default is None else str(default),
                "choices": list(getattr(parameter.type, "choices", ())),
            }
    return described


def run(*arguments):
    from sanlite.cli.main import main

    main(list(arguments), standalone_mode=False)


def _describe(path, thing):
    """The thing and its public members, each with its parameters if it can be called."""
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    plain = inspect.isroutine(thing) or (inspect.isclass(thing) and not is_error)
    ours = getattr(thing, "__module__", "").startswith("sanlite")
    yield path, parameters(thing) if plain and ours else None
    if inspect.isclass(thing) and ours:
        fields = (
            {field.name for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else ()
        )
        for name in vars(thing):
            if not name.startswith("_") and name not in fields:  # the constructor shows the fields
                yield from _describe(f"{path}.{name}", getattr(thing, name))


def _names():
    wanted = {"sanlite": ["__version__", *sanlite.__all__], **DOCUMENTED}
    for name in sanlite.__all__:
        wanted.setdefault(getattr(sanlite, name).__module__, []).append(name)
    for name in WHOLE_MODULES:
        module = importlib.import_module(f"sanlite.{name}")
        source = "\n" + inspect.getsource(module)
        starts = ("\ndef {}(", "\nclass {}:", "\nclass {}(", "\n{} =", "\n{}:")
        wanted[module.__name__] = [
            one
            for one in vars(module)
            if one[0] != "_" and any(start.format(one) in source for start in starts)
        ]
    return {
        module: dict(
            entry
            for name in names
            for entry in _describe(name, getattr(importlib.import_module(module), name))
        )
        for module, names in wanted.items()
    }


def _surface():
    loaded = [name for name, value in vars(sanlite).items() if inspect.ismodule(value)]
    from sanlite.cli.main import main
    from sanlite.model.bundle import open_bundle, shipped

    context, names = click.Context(main), _names()
    bundles = {name: open_bundle(name) for name in shipped()}
    return {
        "names": names,
        "loaded with the package": [name for name in loaded if f"sanlite.{name}" in names],
        "exported": sanlite.__all__,
        "commands": {name: options(main.get_command(context, name)) for name in main.list_commands(context)},
        "recipes": sorted(path.stem for path in Path(sanlite.__file__).parent.glob("train/recipes/*.toml")),
        "models": {
            name: {"digest": bundle.digest, "weights": bundle.meta["files"]["weights.safetensors"]}
            for name, bundle in bundles.items()
        },
    }


def _json(value, depth):
    """A line for each name and flag."""
    if not (depth and value and isinstance(value, dict)):
        return json.dumps(value)
    lines = ",\n".join(f"{json.dumps(key)}: {_json(item, depth - 1)}" for key, item in value.items())
    return "{\n" + textwrap.indent(lines, " ") + "\n}"


def _photos():
    from sanlite.assets import PORTRAIT

    portrait, random = cv2.imread(str(PORTRAIT)), np.random.default_rng(0)
    Path("photos").mkdir()
    for index in range(6):
        move = cv2.getRotationMatrix2D((225, 120), random.uniform(-8, 8), random.uniform(0.55, 0.7))
        move[:, 2] += random.uniform(-5, 5, 2) - (165, 60)
        cv2.imwrite(f"photos/{index}.jpg", cv2.warpAffine(portrait, move, (120, 120)))
        os.utime(f"photos/{index}.jpg", (PHOTO_TIME, PHOTO_TIME))
    run("predict", "photos", "--model", "san-tiny", "--format", "pts", "--out", "photos")


def _stop(owner, method, calls, arguments):
    """Run a command, and interrupt it after some calls of a method."""
    real, left = getattr(owner, method), iter(range(calls))

    def counted(*given):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return real(*given)

    with mock.patch.object(owner, method, counted), suppress(SystemExit, click.Abort):
        run(*arguments)


def _files():
    from sanlite.formats import read_annotations
    from sanlite.jobs.journal import Journal
    from sanlite.model.bundle import open_bundle, write_meta
    from sanlite.train.landmarks import LandmarkTask

    _photos()
    Path("small.toml").write_text(RECIPE)
    run("train", "small.toml", "--data", ".", "--out", "bundle", "--device", "cpu")
    shutil.rmtree("bundle/training")
    shutil.copy(open_bundle("san-tiny").folder / "shape.npy", "bundle")  # six photos are too few to fit one
    write_meta(Path("bundle"), open_bundle("bundle").meta)
    _stop(LandmarkTask, "loss", 6, STOPPED_RUN)
    for out in OUTPUTS:
        run(*JOB, "--out", out)
    run(*JOB, "--out", "labels-pts", "--format", "pts")
    _stop(Journal, "add", 4, [*JOB, "--out", "stopped.jsonl"])

    face = read_annotations("photos")[0]
    box = [*face.points.min(axis=0).tolist(), *face.points.max(axis=0).tolist()]
    faces = Detector("bundle", backend="onnxruntime", precision="fp32").predict(face.image, [box])
    record = {
        "digest": open_bundle("bundle").digest,
        "box": box,
        "points": faces.points[0].astype(float).round(3).tolist(),
    }
    Path("bundle.json").write_text(json.dumps(record) + "\n")
    detector = Detector("san-tiny", "onnxruntime", "cpu", "fp32", 1, 24, 1, True, None, 0.6)
    Path("detector.pickle").write_bytes(pickle.dumps(detector))
    Path("faces.pickle").write_bytes(pickle.dumps(dataclasses.replace(faces, ids=np.array([7]))))


if __name__ == "__main__":
    folder = Path(__file__).resolve().parent / sanlite.__version__
    if folder.exists():
        sys.exit(f"{folder} exists, and a release is recorded only once")
    with tempfile.TemporaryDirectory() as scratch:  # a journal records its photos' whole paths
        os.chdir(scratch)
        Path("surface.json").write_text(_json(_surface(), depth=3) + "\n")
        _files()
        shutil.copytree(scratch, folder)
