"""The agents on 300-W's test set: error, steps, cost, speed beside san-tiny, and the schedules' ablation."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.accuracy import read_test_sets
from benchmarks.common import parser, read_clips, save, table
from sanlite import Detector, geometry
from sanlite.agents.backend import AgentsBackend
from sanlite.agents.export import record_inputs
from sanlite.agents.layout import network_name
from sanlite.agents.nets import AgentNets
from sanlite.agents.observation import Pyramid
from sanlite.agents.schedule import STAGES
from sanlite.agents.search import Search
from sanlite.agents.train.validation import HeldOut
from sanlite.evaluation.evaluate import evaluate
from sanlite.formats import Annotation
from sanlite.image import read_image
from sanlite.nets.load import load_net

EYE_CORNERS = [36, 45]


def run(search: Search, faces: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    """Errors and steps, by face and landmark."""
    found = [search.run(Pyramid(faces.crops[i : i + 16])) for i in range(0, len(faces.crops), 16)]
    return faces.errors(np.concatenate([f.points for f in found])), np.concatenate([f.steps for f in found])


def given_crops(detector: Detector, annotations: list[Annotation]) -> HeldOut:
    meta, truth = detector.bundle.meta, np.array([face.points for face in annotations])
    size = meta["input_size"]
    affines = geometry.box_affines(geometry.tight_boxes(truth), meta["crop"], size)
    pairs = zip(annotations, affines, strict=True)
    crops = np.stack([geometry.crop(read_image(face.image), affine, size, size) for face, affine in pairs])
    truth = (truth - affines[:, None, :, 2]) / affines[:, :1, :1]
    return HeldOut(crops, truth, np.ones(truth.shape[:2], bool))


def network_costs(nets: AgentNets, search: Search, crops: np.ndarray) -> dict[str, dict[str, int]]:
    """Each network's parameters, and its FLOPs (two for a multiply-add) for one agent."""
    costs = {}
    for name, inputs in record_inputs(search, crops[:1]).items():
        with FlopCounterMode(display=False) as counter:
            nets[name](*(torch.from_numpy(array[:1]) for array in inputs.values()))
        own_head = 2 * 2 * 128 * ("coord" in name)  # a product and a sum, which the counter passes over
        parameters = sum(parameter.numel() for parameter in nets[name].parameters())
        costs[name] = {"parameters": parameters, "flops": counter.get_total_flops() + own_head}
    return costs


def serving(search: Search, landmark: int) -> list[str]:
    """The names of a landmark's FeatNet, coordinate network and policy."""
    roles = "feat", "coord" if search.layout.is_core[landmark] else "relcoord", "policy"
    return [network_name(role, search.layout.group[landmark]) for role in roles]


def mflops(search: Search, costs: dict[str, dict[str, int]], steps: np.ndarray) -> np.ndarray:
    """For each landmark. The policy does not run on a stage's last step."""
    each = np.array([[costs[name]["flops"] for name in serving(search, k)] for k in range(steps.shape[1])])
    mean = steps.mean(axis=0)
    return (mean * (each[:, 0] + each[:, 1]) + (mean - STAGES) * each[:, 2]) / 1e6


def speed(agents: Detector, tiny: Detector, data: Path) -> list[dict[str, Any]]:
    """Whole calls on webcam frames with a given box, alternating."""
    frames = [frame for clip in read_clips(data) for frame in clip[:: max(len(clip) // 60, 1)]]
    found = [(frame, tiny.predict(frame)) for frame in frames]
    work = [(frame, geometry.tight_boxes(faces.points[:1])) for frame, faces in found if len(faces)]
    cases = {
        "agents, all": (agents, None),
        "agents, eye corners": (agents, EYE_CORNERS),
        "san-tiny": (tiny, None),
    }
    times: dict[str, list[float]] = {name: [] for name in cases}
    for first in range(0, len(work), 10):
        for name, (detector, landmarks) in cases.items():
            for frame, boxes in work[first : first + 10]:
                start = time.perf_counter()
                detector.predict(frame, boxes, landmarks=landmarks)
                times[name].append(1000 * (time.perf_counter() - start))
    slowest = np.median(times["agents, all"])
    return [
        {
            "case": name,
            "median_ms": float(np.median(ms)),
            "p99_ms": float(np.percentile(ms, 99)),
            "faces_per_s": float(1000 / np.median(ms)),
            "times_as_fast": float(slowest / np.median(ms)),
        }
        for name, ms in times.items()
    ]


def accuracy(name: str, detector: Detector, sets: dict[str, list[Annotation]]) -> dict[str, Any]:
    errors = {part: evaluate(detector, faces).point_errors for part, faces in sets.items()}
    full = np.concatenate(list(errors.values()))
    means = {part: float(each.mean()) for part, each in errors.items()}
    return {"model": name, **means, "full": full.mean(), "eye_corners": full[:, EYE_CORNERS].mean()}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="agents")
    args = arguments.parse_args()
    agents, tiny = (Detector(model, device="cpu", threads=1) for model in (args.model, "san-tiny"))
    search = cast(AgentsBackend, agents.backend).search
    sets = dict(zip(("common", "challenging"), read_test_sets(args.data), strict=True))
    faces = given_crops(agents, sets["common"] + sets["challenging"])
    costs = network_costs(cast(AgentNets, load_net(agents.bundle)), search, faces.crops)

    both = search.schedule
    fixed_balance = replace(both, lambda_step=0 * both.lambda_step)
    schedules = {
        "both schedules": both,
        "fixed balance": fixed_balance,
        "fixed threshold": replace(both, theta_step=0 * both.theta_step),
        "both fixed": replace(fixed_balance, theta_step=0 * both.theta_step),
        "no hops": replace(both, t_max=0),
    }
    ablation, work = [], []
    for name, schedule in schedules.items():
        errors, steps = run(Search(search.layout, schedule, search.networks), faces)
        work.append(mflops(search, costs, steps))
        ablation.append(
            {"search": name, "nme": errors.mean(), "steps": steps.mean(), "mflops": work[-1].mean()}
        )

    def parameters(landmarks: Any) -> int:
        return sum(costs[name]["parameters"] for name in {n for k in landmarks for n in serving(search, k)})

    everyone = range(search.layout.count)
    cost = [
        {"for": "one landmark", "parameters": parameters(EYE_CORNERS[:1]), "mflops": work[0].mean()},
        {"for": "eye corners", "parameters": parameters(EYE_CORNERS), "mflops": work[0][EYE_CORNERS].sum()},
        {"for": "a face", "parameters": parameters(everyone), "mflops": work[0].sum()},
    ]
    result = {
        "accuracy": [accuracy("agents", agents, sets), accuracy("san-tiny", tiny, sets)],
        "ablation": ablation,
        "cost": cost,
        "speed": speed(agents, tiny, args.data),
    }
    for rows in result.values():
        print(table(rows), end="\n\n")
    save("agents", {**result, "networks": costs})


if __name__ == "__main__":
    main()
