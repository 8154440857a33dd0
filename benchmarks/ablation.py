"""What the second stream is worth, from short and equal training runs of `san` on 300-W alone.

streams: the original stream, the aggregate stream and both, with the default augmentation.
table: trained on one style with no change of colour, with and without generators, tested on each style.
"""

from __future__ import annotations

import json
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.accuracy import read_test_sets
from benchmarks.common import RESULTS, parser, save, table
from benchmarks.styles import styled_crops
from sanlite.evaluation.evaluate import plot_ced
from sanlite.evaluation.metrics import auc, nme
from sanlite.geometry import apply
from sanlite.model.bundle import open_bundle
from sanlite.nets.decode import decode
from sanlite.nets.load import load_generators, load_net, save_net
from sanlite.train.architecture import SQUARE
from sanlite.train.filters import STYLES
from sanlite.train.loop import train
from sanlite.train.recipe import Recipe, load_recipe

STREAMS = {"original only": ["original"], "aggregate only": ["aggregate"], "both": ["original", "aggregate"]}
# Each run's streams and its one training style, if it has one.
PARTS: dict[str, list[tuple[str, str | None]]] = {
    "streams": [(streams, None) for streams in STREAMS],
    "table": [(streams, style) for streams in ("original only", "both") for style in STYLES],
}
SIZE = 128


def recipe_for(streams: str, style: str | None, steps: int, batch: int) -> Recipe:
    augment = f'{{style = "{style}", styles = 0.0, colour = 0.0}}' if style else "{}"
    settings = [
        f"name={streams.split()[0]}-{style or 'augmented'}",
        f"model.streams={json.dumps(STREAMS[streams])}",
        'sources={300w = ["300w/afw", "300w/helen/trainset", "300w/lfpw/trainset"]}',
        f'options={{generators = "{{runs}}/generators", augment = {augment}}}',
        f"phase=[{{steps = {steps}, rate = 5e-3, warmup = {steps // 15}}}]",
        f"batch={batch}",
        "start=''",
        "validations=1",
        "export=false",
    ]
    return load_recipe("san", settings)


def run(recipe: Recipe, data: Path, runs: Path, device: str) -> Path:
    torch.set_num_threads(1)
    train(recipe, data, runs / recipe.name, device)
    return runs / recipe.name


@torch.no_grad()
def crop_points(folder: Path, crops: np.ndarray, device: str) -> np.ndarray:
    bundle = open_bundle(folder)
    net = load_net(bundle).to(device)
    batches = torch.from_numpy(crops).to(device).split(32)
    return (
        torch.cat([decode(net(batch)[0], SIZE, bundle.meta["decode"])[0] for batch in batches]).cpu().numpy()
    )


def draw_curves(errors: dict[str, dict[str, list[float]]], path: Path) -> None:
    """A panel of CED curves for each test style."""
    panels = []
    for style in STYLES:
        plot_ced({f"{style} test set: {name}": np.array(each[style]) for name, each in errors.items()}, path)
        panels.append(np.asarray(cv2.imread(str(path))))
    cv2.imwrite(str(path), np.vstack([np.hstack(panels[:2]), np.hstack(panels[2:])]))


def summarise(
    part: str, errors: dict[tuple[str, str | None], dict[str, np.ndarray]], common: int
) -> dict[str, Any]:
    if part == "table":
        rows = [
            {"streams": streams, "trained on": style, **{test: each[test].mean() for test in STYLES}}
            for (streams, style), each in errors.items()
        ]
        return {"rows": rows}
    rows = [
        {
            "streams": streams,
            "test style": test,
            "common": each[test][:common].mean(),
            "challenging": each[test][common:].mean(),
            "full": each[test].mean(),
            "auc": auc(each[test]),
        }
        for test in STYLES
        for (streams, _), each in errors.items()
    ]
    faces = {
        streams: {test: each[test].round(2).tolist() for test in STYLES}
        for (streams, _), each in errors.items()
    }
    return {"rows": rows, "errors": faces}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--generators", default="san", help="a model with generators, or their own bundle")
    options.add_argument("--steps", type=int, default=1500)
    options.add_argument("--batch", type=int, default=64)
    options.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options.add_argument("--runs", type=Path, help="keep the runs here, so that they resume")
    args = options.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(args.jobs, spawn) as pool:
        runs = args.runs or Path(scratch)
        meta = {"name": "generators", "kind": "generators", "architecture": {"size": "compact"}}
        save_net(load_generators(open_bundle(args.generators)), meta, runs / "generators")
        started = {
            key: pool.submit(run, recipe_for(*key, args.steps, args.batch), args.data, runs, args.device)
            for part in args.parts
            for key in PARTS[part]
        }
        common, challenging = read_test_sets(args.data)
        truth, affines, crops = styled_crops(common + challenging, STYLES, SQUARE, SIZE)
        for part in args.parts:
            errors = {
                key: {
                    style: nme(
                        apply(affines, crop_points(started[key].result(), each, args.device)), truth
                    ).astype(float)
                    for style, each in crops.items()
                }
                for key in PARTS[part]
            }
            result = summarise(part, errors, len(common))
            print(table(result["rows"]), end="\n\n", flush=True)
            device = torch.cuda.get_device_name(args.device) if "cuda" in args.device else "cpu"
            save(f"ablation-{part}", {"steps": args.steps, "batch": args.batch, "device": device, **result})
            if "errors" in result:
                draw_curves(result["errors"], RESULTS / "ablation-ced.png")


if __name__ == "__main__":
    main()
