"""Accuracy under photo filters, what the generators do to a face, and each network's cost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.accuracy import read_test_sets
from benchmarks.common import MODELS, parser, save, table
from benchmarks.unseen_filters import UNSEEN, restyle
from sanlite import Detector
from sanlite.evaluation.evaluate import evaluate
from sanlite.formats import Annotation
from sanlite.geometry import box_affines, crop, tight_boxes
from sanlite.image import read_image
from sanlite.model.bundle import open_bundle
from sanlite.nets.layers import normalise
from sanlite.nets.load import build_net, load_generators, load_net
from sanlite.styles.cyclegan import spread
from sanlite.train.filters import STYLES
from sanlite.train.recipe import load_recipe

PATCH = 24  # crop pixels round a landmark, in which its displacement is measured

Row = dict[str, Any]


def styled_crops(
    faces: Sequence[Annotation], styles: Sequence[str], rule: Mapping[str, Any], size: int
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """True points, their crops' affines, and the crops by style. A filter acts on the whole photo."""
    truth = np.stack([face.points for face in faces if face.points is not None])
    affines = box_affines(tight_boxes(truth), rule, size)
    crops = {style: np.empty((len(faces), size, size, 3), np.uint8) for style in styles}
    for index, face in enumerate(faces):
        image = read_image(face.image)
        for style in styles:
            crops[style][index] = crop(restyle(image, style), affines[index], size, size)
    return truth, affines, crops


def accuracy_rows(model: str, faces: list[Annotation], common: int) -> list[Row]:
    """NME as deployed, with given boxes."""
    rows: list[Row] = []
    with Detector(model, device="cpu", threads=1) as detector:
        for style in (*STYLES, *UNSEEN):

            def transform(
                image: np.ndarray, face: Annotation, style: str = style
            ) -> tuple[np.ndarray, Annotation]:
                return restyle(image, style), face

            errors = evaluate(detector, faces, transform=transform).errors.astype(float)
            full = errors.mean()
            rows.append(
                {
                    "model": open_bundle(model).name,
                    "style": style,
                    "trained on": "no" if style in UNSEEN else "yes",
                    "common": errors[:common].mean(),
                    "challenging": errors[common:].mean(),
                    "full": full,
                    "% above original": 100 * (full / rows[0]["full"] - 1) if rows else 0.0,
                }
            )
    return rows


def displacements(before: np.ndarray, after: np.ndarray, points: np.ndarray) -> list[float]:
    """How far the picture moved round each point, in pixels, whatever its brightness and contrast."""
    first, second = (cv2.cvtColor(each, cv2.COLOR_BGR2GRAY).astype(np.float32) for each in (before, after))
    moved = []
    for left, top in np.clip(points.round().astype(int) - PATCH // 2, 0, len(first) - PATCH).tolist():
        start = np.array([[1, 0, left], [0, 1, top]], np.float32)
        try:
            patch = first[top : top + PATCH, left : left + PATCH]
            found = cv2.findTransformECC(patch, second, start.copy(), cv2.MOTION_TRANSLATION)[1]
            moved.append(float(np.linalg.norm(found - start)))
        except cv2.error:  # no match at all
            moved.append(np.inf)
    return moved


@torch.no_grad()
def aggregate_rows(model: str, faces: list[Annotation]) -> list[Row]:
    """For each style: how far it lies from the original before and after the generators, and what moved."""
    generators, meta = load_generators(open_bundle(model)), open_bundle(model).meta
    truth, affines, crops = styled_crops(faces, (*STYLES, *UNSEEN), meta["crop"], meta["input_size"])
    inputs = {style: normalise(torch.from_numpy(each)) for style, each in crops.items()}
    outputs = {style: generators(each) for style, each in inputs.items()}
    points = [
        cv2.transform(each[None, ::4], cv2.invertAffineTransform(affine))[0]
        for each, affine in zip(truth, affines, strict=True)
    ]
    rows = []
    for style, output in outputs.items():
        pictures = (output * 128 + 128).permute(0, 2, 3, 1).contiguous().numpy()
        moved = np.concatenate(
            [displacements(*each) for each in zip(crops[style], pictures, points, strict=True)]
        )
        rows.append(
            {
                "style": style,
                "spread before": spread([inputs["original"], inputs[style]]),
                "spread after": spread([outputs["original"], output]),
                "median shift, px": float(np.median(moved)),
                "% within 1 px": 100 * float((moved < 1).mean()),
            }
        )
    return rows


@torch.no_grad()
def cost_row(name: str, net: nn.Module) -> Row:
    """Multiply-adds of every convolution, for one 128-pixel face."""
    with FlopCounterMode(display=False) as counter:
        net.eval()(torch.zeros(1, 128, 128, 3, dtype=torch.uint8))
    generators = counter.get_flop_counts().get(f"{type(net).__name__}.generators", {})
    return {
        "network": name,
        "parameters": sum(parameter.numel() for parameter in net.parameters()),
        "GMACs": counter.get_total_flops() / 2e9,
        "of which generators": sum(generators.values()) / 2e9,
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=MODELS)
    options.add_argument("--every", type=int, default=1, help="take every n-th face, for a quick look")
    args = options.parse_args()
    torch.set_num_threads(1)
    common, challenging = (faces[:: args.every] for faces in read_test_sets(args.data))
    faces = common + challenging
    with ThreadPoolExecutor() as pool:
        accuracy = list(pool.map(lambda model: accuracy_rows(model, faces, len(common)), args.models))
    bundles = {model: open_bundle(model) for model in args.models}
    result = {"accuracy": [row for rows in accuracy for row in rows]}
    for model, bundle in bundles.items():
        if bundle.landmarks.has_generators:
            result[f"aggregate of {bundle.name}"] = aggregate_rows(model, faces[::8])
    result["cost"] = [cost_row(bundle.name, load_net(bundle)) for bundle in bundles.values()]
    result["cost"].append(cost_row("the paper's", build_net("san", load_recipe("san-paper").model)))
    for title, rows in result.items():
        print(f"{title}\n{table(rows)}\n")
    save("styles", result)


if __name__ == "__main__":
    main()
