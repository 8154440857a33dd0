"""NME end to end on 300-W's test faces, by one rule for every library."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from benchmarks.common import ROOT
from benchmarks.peers.client import Ask, contestant
from benchmarks.peers.contestants import PEERS
from sanlite.evaluation.metrics import MATCH_IOU, nme
from sanlite.files import atomic
from sanlite.formats import read_annotations
from sanlite.geometry import iou, tight_boxes

SETS = {
    "training": ["afw", "helen/trainset", "lfpw/trainset"],
    "common": ["helen/testset", "lfpw/testset"],
    "challenging": ["ibug"],
}
MESH_EYES = 33, 263  # the outer corners
RIDGE = 0.01  # against meshes whose eye corners are 1 apart

Pairs = list[tuple[np.ndarray, np.ndarray]]  # a found face, and its labels


def measure(name: str, peers_python: str, data: Path) -> dict[str, Any]:
    """A peer's result is kept in runs/, since it changes only with the peer's version."""
    with contestant(name, peers_python, cores=1) as ask:
        if name not in PEERS:
            return _score(name, ask, data)
        kept = ROOT / "runs" / "peers" / f"{name}-{ask('version', name)}.json"
        if not kept.exists():
            row = _score(name, ask, data)
            with atomic(kept) as temporary:
                temporary.write_text(json.dumps(row))
        return json.loads(kept.read_text())


def _score(name: str, ask: Ask, data: Path) -> dict[str, Any]:
    weights = fit_mapping(_find(name, ask, data, "training")[0]) if name == "mediapipe" else None
    row: dict[str, Any] = {"model": name}
    for subset in ("common", "challenging"):
        pairs, total = _find(name, ask, data, subset)
        points = [face if weights is None else map_mesh(face, weights) for face, _ in pairs]
        errors = nme(np.array(points), np.array([truth for _, truth in pairs]))
        row |= {
            f"{subset} found": len(pairs),
            f"{subset} faces": total,
            f"{subset} NME": float(errors.mean()),
        }
    return row


def _find(name: str, ask: Ask, data: Path, subset: str) -> tuple[Pairs, int]:
    """A labelled face is found if the tight box of some face overlaps its own by IoU 0.5."""
    labelled = [face for folder in SETS[subset] for face in read_annotations(data / "300w" / folder)]
    pairs = []
    for face in tqdm(labelled, desc=f"{name}, {subset} faces", leave=False, disable=None):
        found = np.array(ask("points", str(face.image.resolve())))
        if len(found):
            overlaps = iou(tight_boxes(found[..., :2]), tight_boxes(face.points[None]))[:, 0]
            if overlaps.max() >= MATCH_IOU:
                pairs.append((found[overlaps.argmax()], face.points))
    return pairs, len(labelled)


def fit_mapping(pairs: Pairs) -> np.ndarray:
    """Ridge regression from the 468 mesh points to the labelled 68, without place, size and roll."""
    inputs, targets = [], []
    for mesh, truth in pairs:
        features, centre, axis = _normalise(mesh)
        inputs.append(features)
        targets.append(((truth @ [1, 1j] - centre) / axis).view(float))
    x = np.array(inputs)
    return np.linalg.solve(x.T @ x + RIDGE * np.eye(x.shape[1]), x.T @ np.array(targets))


def map_mesh(mesh: np.ndarray, weights: np.ndarray) -> np.ndarray:
    features, centre, axis = _normalise(mesh)
    return ((features @ weights).view(complex) * axis + centre).view(float).reshape(-1, 2)


def _normalise(mesh: np.ndarray) -> tuple[np.ndarray, complex, complex]:
    plane = mesh[:, :2] @ [1, 1j]
    centre, axis = plane.mean(), plane[MESH_EYES[1]] - plane[MESH_EYES[0]]
    return np.concatenate([((plane - centre) / axis).view(float), mesh[:, 2] / abs(axis), [1]]), centre, axis
