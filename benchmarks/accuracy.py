"""Accuracy of models as deployed: the validation faces, 300-W, the scores, degraded faces, and the finder."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import RESULTS, parser, save, table
from sanlite import Detector
from sanlite.evaluation import degrade
from sanlite.evaluation.evaluate import AP_SETTINGS, Evaluation, evaluate, finder_ap, finder_rates, plot_ced
from sanlite.formats import Annotation, read_annotations
from sanlite.formats.wider import read_wider
from sanlite.image import read_image
from sanlite.model.bundle import open_bundle, shipped

PARTS = ("validation", "landmarks", "degradations", "finder")
COVER = 80  # the largest side of the patch in the test of scores, on a face of 205 pixels
WIDE_MOUTH = 0.3  # between the lips, in eye distances

Row = dict[str, Any]


def read_test_sets(data: Path) -> tuple[list[Annotation], list[Annotation]]:
    """300-W's common and challenging faces."""
    helen, lfpw, ibug = (
        read_annotations(data / "300w" / name) for name in ("helen/testset", "lfpw/testset", "ibug")
    )
    return helen + lfpw, ibug


def landmark_rows(result: Evaluation, common: int) -> list[Row]:
    parts = {"common": slice(common), "challenging": slice(common, None), "full": slice(None)}
    return [
        {"set": name, **Evaluation(result.point_errors[part], result.scores[part]).summary()}
        for name, part in parts.items()
    ]


def validation_row(detector: Detector, faces: list[Annotation]) -> Row:
    """Also the widest mouths: the least share of its true opening that one of them reads, end to end."""
    given, found = (evaluate(detector, faces, boxes).summary() for boxes in ("tight", "finder"))
    shares = []
    for face in faces:
        gap, eyes = (np.linalg.norm(face.points[a] - face.points[b]) for a, b in ((62, 66), (36, 45)))
        if gap > WIDE_MOUTH * eyes and len(points := detector.predict(face.image).points):
            nearest = points[np.abs(points - face.points).mean((1, 2)).argmin()]
            shares.append(np.linalg.norm(nearest[62] - nearest[66]) / gap)
    return {
        "given boxes": given["nme"],
        "end to end": found["nme"],
        "found": found["found"],
        "wide mouths": len(shares),
        "least share of the opening": float(min(shares)),
        "under half": int(np.sum(np.array(shares) < 0.5)),
    }


def score_row(detector: Detector, faces: list[Annotation], result: Evaluation) -> Row:
    """Whether low scores mark the points that are off, and those that are covered."""
    errors = result.point_errors.ravel()
    lowest = errors[np.argsort(result.scores, axis=None, kind="stable")[: len(errors) // 10]]
    under = []
    for face in faces:
        viewed = degrade.standard_view(read_image(face.image), face)[1]
        box = degrade.occluder(viewed, COVER)[0] - 0.5
        under.append(((viewed.points > box[:2]) & (viewed.points < box[2:])).all(axis=1))
    clear, covered = (
        evaluate(detector, faces, transform=degrade.degradation(setting)).scores[np.array(under)]
        for setting in ("none", f"occlusion:{COVER}")
    )
    return {
        "mean error": errors.mean(),
        "error of the lowest-scored tenth": lowest.mean(),
        "ratio": lowest.mean() / errors.mean(),
        "covered points": len(covered),
        "their score before": float(clear.mean()),
        "their score covered": float(covered.mean()),
    }


def measure(
    model: str, data: Path, parts: list[str], every: int
) -> tuple[dict[str, list[Row]], np.ndarray | None]:
    """One model's rows for each table, and its errors with given boxes."""
    common, challenging = read_test_sets(data)
    faces, tables, errors = common + challenging, {}, None
    with Detector(model, device="cpu", threads=1) as detector, ThreadPoolExecutor(os.cpu_count()) as pool:
        if "validation" in parts:
            tables["validation"] = [validation_row(detector, read_annotations(data / "validation"))]
        if "landmarks" in parts:
            given, found = pool.map(lambda boxes: evaluate(detector, faces, boxes), ("tight", "finder"))
            errors = given.errors
            tables["landmarks"] = [
                {"precision": detector.backend.precision, "boxes": boxes, **row}
                for boxes, result in (("given", given), ("end to end", found))
                for row in landmark_rows(result, len(common))
            ]
            tables["scores"] = [score_row(detector, faces[::every], given)]
        if "degradations" in parts:
            transforms = map(degrade.degradation, degrade.SETTINGS)
            results = list(
                pool.map(lambda one: evaluate(detector, faces[::every], transform=one), transforms)
            )
            means = {name: one.errors.mean() for name, one in zip(degrade.SETTINGS, results, strict=True)}
            tables["degradations"] = [{"faces": len(faces[::every]), **means}]
        if "finder" in parts and detector.bundle.landmarks.rejection:  # the rows are for both stages
            scenes = read_wider(data / "scenes" / "test_bbx_gt.txt")
            with Detector(model, device="cpu", threads=1, **AP_SETTINGS) as keeping_all:
                rates = pool.submit(finder_rates, detector, scenes)
                small, large = pool.map(lambda size: finder_ap(keeping_all, scenes, size), (320, 640))
            tables["finder"] = [{"AP at 320": small, "AP at 640": large, **rates.result()}]
    return tables, errors


def main() -> None:
    options = parser(__doc__)
    options.add_argument("models", nargs="*", help="names or bundle folders (default: all that are shipped)")
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--every", type=int, default=3, help="degrade and cover every Nth face (default: 3)")
    arguments = options.parse_args()
    tables: dict[str, list[Row]] = {}
    curves = {}
    for model in arguments.models or [name for name in shipped() if not open_bundle(name).is_finder]:
        measured, errors = measure(model, arguments.data, arguments.parts, arguments.every)
        for title, rows in measured.items():
            tables.setdefault(title, []).extend({"model": Path(model).name, **row} for row in rows)
        if errors is not None:
            curves[Path(model).name] = errors
    for title, rows in tables.items():
        print(f"{title}\n\n{table(rows)}\n")
    save("accuracy", tables)
    if curves:
        plot_ced(curves, RESULTS / "accuracy_ced.png")


if __name__ == "__main__":
    main()
