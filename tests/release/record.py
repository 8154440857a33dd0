"""Records a release's examples and what it writes, for the tests beside this file.

Run it once for each release, in a checkout of that release, and never edit what it wrote:

    python -m tests.release.record

The photos are made from the included portrait. Their points are model-labelled, by san-tiny.
"""

import dataclasses
import json
import os
import pickle
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import click
import cv2
import numpy as np

import sanlite
from sanlite import Detector
from sanlite.model.bundle import open_bundle, shipped, write_meta

RELEASES = Path(__file__).resolve().parent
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


def run(*arguments):
    from sanlite.cli.main import main

    main(list(arguments), standalone_mode=False)


def _examples(checkout):
    """The manual's blocks of code, under the name of each page. The benchmarks' are no programs of users."""
    for pattern in ("README.md", "docs/*.md", "sanlite/**/README.md", "models/**/README.md"):
        for page in sorted(checkout.glob(pattern)):
            blocks = re.findall(r"^ *```.*?^ *```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
            if blocks and page.name != "benchmarks.md":
                yield "\n\n".join([f"<!-- {page.relative_to(checkout).as_posix()} -->", *blocks]) + "\n"


def _models():
    bundles = {name: open_bundle(name) for name in shipped()}
    return {
        name: {"digest": bundle.digest, "weights": bundle.files["weights.safetensors"]}
        for name, bundle in bundles.items()
    }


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
    from sanlite.train.landmarks import LandmarkTask

    _photos()
    Path("small.toml").write_text(RECIPE)
    run("train", "small.toml", "--data", ".", "--out", "bundle", "--device", "cpu")
    shutil.rmtree("bundle/training")
    shape = np.load(open_bundle("san-tiny").folder / "shape.npy")  # six photos are too few to fit one
    np.save("bundle/shape.npy", shape[:68, :68])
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

    described = faces.in_scheme(dataclasses.replace(faces.scheme, name="custom"))
    values = described, sanlite.readings(faces), face, sanlite.InputError("a message")
    Path("values.pickle").write_bytes(pickle.dumps(values))


def _built():
    """A built folder, with a small finder of one step. Text stands for the engines, which are large."""
    from sanlite.backends.tensorrt.specs import EngineSpec

    x0, y0, x1, y1 = np.round(json.loads(Path("bundle.json").read_text())["box"]).astype(int)
    with tempfile.TemporaryDirectory() as data:
        shutil.copytree("photos", f"{data}/photos")
        Path(data, "scenes.txt").write_text(
            "".join(f"photos/{n}.jpg\n1\n{x0} {y0} {x1 - x0} {y1 - y0}\n" for n in range(6))
        )
        settings = ["model.widths=[16,16,16]", "batch=2", "validations=1", "phase=[{steps=1,rate=1e-6}]"]
        settings += ["sources={portraits=['photos']}", "options.scenes=scenes.txt"]
        finder = f"{data}/finder"
        run("train", "finder", "--data", data, "--out", finder, *(f"--set={one}" for one in settings))
        with mock.patch.object(EngineSpec, "build", lambda spec, *_: f"the {spec.role} engine".encode()):
            run("build", "bundle", "--finder", finder, "--precision", "fp16", "--out", "built")


if __name__ == "__main__":
    folder = RELEASES / sanlite.__version__
    if folder.exists():
        sys.exit(f"{folder} exists, and a release is recorded only once")
    with tempfile.TemporaryDirectory() as scratch:  # a journal records its photos' whole paths
        os.chdir(scratch)
        Path("examples.md").write_text("\n".join(_examples(RELEASES.parents[1])), "utf-8")
        Path("models.json").write_text(json.dumps(_models(), indent=1) + "\n")
        _files()
        _built()
        shutil.copytree(scratch, folder)
