"""Copies of shipped bundles with other settings."""

import json
import shutil

import numpy as np

from sanlite.analysis.readout import GAZE
from sanlite.model.bundle import READOUT, open_bundle, write_meta
from sanlite.schemes import CUSTOM, IBUG68

EXTRAS = ("expressions", "depth", "gaze", "pupils")


def edited(model, folder, without=(), **changes):
    shutil.copytree(open_bundle(model).folder, folder, ignore=shutil.ignore_patterns(*without))
    write_meta(folder, json.loads((folder / "model.json").read_text()) | changes)
    return folder


def with_pupils_and_readout(folder):
    """`san-tiny`, whose last two heatmaps count as pupils whatever they show, with a seeded readout."""
    tiny, rng = open_bundle("san-tiny"), np.random.default_rng(0)
    count = tiny.landmarks.outputs - 2
    eyes = {name: list(IBUG68.regions[name]) for name in ("right_eye", "left_eye")}
    landmarks = {"scheme": CUSTOM, "count": count, "regions": eyes}
    architecture = tiny.architecture | {"landmarks": count, "pupils": True}
    edited("san-tiny", folder, landmarks=landmarks, architecture=architecture)
    np.save(folder / "shape.npy", np.eye(count + 2, dtype=np.complex64))
    widths = [2 * count + 4, 16, 16, GAZE.stop + count + 2]
    arrays = {f"weights{n}": rng.normal(0, 0.2, widths[n : n + 2]).astype("f4") for n in range(3)}
    arrays |= {f"bias{n}": rng.normal(0.3, 0.2, widths[n + 1]).astype("f4") for n in range(3)}
    template = np.exp(0.2j * np.arange(count + 2)).astype(np.complex64) / 10
    np.savez(folder / READOUT, template=template, names=["smile", "blink"], **arrays)
    write_meta(folder, json.loads((folder / "model.json").read_text()))
    return open_bundle(folder)
