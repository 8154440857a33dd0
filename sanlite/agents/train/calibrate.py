"""Fitting the search's schedules to a trained bundle, on faces held out of its training."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sanlite.agents.export import add_agent_graphs
from sanlite.agents.observation import Pyramid
from sanlite.agents.runtimes import cpu_network
from sanlite.agents.schedule import HOPS, STAGES, Schedule
from sanlite.agents.search import DIRECTIONS, Agents, Search, open_search
from sanlite.agents.train.validation import HeldOut
from sanlite.model.bundle import open_bundle, write_meta
from sanlite.schemes import Scheme, scheme_for

T_MAX = 5
STEP_COST = 0.03  # the error, in percent of the eye distance, that one more step must save
_SETTINGS = ("theta_min", "theta_step", "t_up", "lambda_max", "lambda_step", "t_down")
# The paper's thresholds are of an unknown metric. This brings them near ours, where a match is about 1.
_ROUGH_SCALE = 300
_ACCEPTED_GAP = (4.0, 2.0)  # each stage starts by accepting half the views this many pixels off
_RANGE_FACES = 32


def published_schedule(scheme: Scheme) -> Schedule:
    """The paper's table for this scheme, or else the median of its 68-point table, roughly scaled."""
    own = Path(__file__).with_name(f"{scheme.name}.csv")
    table = np.loadtxt(own if own.exists() else own.with_stem("ibug68"), delimiter=",", skiprows=1)
    table = table[:, 2:].reshape(-1, STAGES, len(_SETTINGS))
    if not own.exists():
        table = np.tile(np.quantile(table, 0.5, axis=0, method="lower"), (scheme.count, 1, 1))
    table[..., :2] *= _ROUGH_SCALE
    settings = dict(zip(_SETTINGS, table.transpose(2, 0, 1), strict=True))
    return Schedule(**settings, hop_edges=np.tile([1.0, 2.0, 4.0, 12.0], (scheme.count, 1)), t_max=T_MAX)


def calibrate(folder: Path, faces: HeldOut, step_cost: float = STEP_COST) -> None:
    """Give the bundle in `folder` its ONNX files and its schedules."""
    add_agent_graphs(folder, faces.crops[:_RANGE_FACES])
    bundle = open_bundle(folder)
    search = open_search(bundle, partial(cpu_network, bundle))
    search.schedule = published_schedule(scheme_for(search.layout.count))
    search.schedule = scaled_schedule(search, faces)
    tune(search, faces, step_cost)
    write_meta(folder, {**bundle.meta, "search": search.schedule.to_meta()})


def scaled_schedule(search: Search, faces: HeldOut) -> Schedule:
    """The search's schedule with thresholds and hop lengths on the scale of each landmark's own distances."""
    schedule, pyramid = search.schedule, Pyramid(faces.crops)
    typical = partial(_typical_distance, search, pyramid, faces.truth)
    theta_min = np.stack([typical(gap) for gap in _ACCEPTED_GAP], axis=1)
    edges = np.stack([typical(gap) for gap in np.sqrt(HOPS[1:] * HOPS[:-1])], axis=1)
    return replace(
        schedule,
        theta_min=theta_min,
        theta_step=schedule.theta_step * theta_min / schedule.theta_min,
        hop_edges=np.maximum.accumulate(edges, axis=1),
    )


def _typical_distance(search: Search, pyramid: Pyramid, truth: np.ndarray, gap: float) -> np.ndarray:
    """(K,) the median D of views `gap` pixels from each landmark."""
    distances = np.empty(truth.shape[:2])
    for agents in search.waves(truth, np.arange(search.layout.count)):
        away = gap * DIRECTIONS[agents.face % len(DIRECTIONS)]
        position = np.rint(truth[agents.face, agents.landmark] + away).clip(0, pyramid.size - 1)
        seen = search.observe(pyramid, agents, position.astype(np.intp))
        balance = search.schedule.lambda_max[agents.landmark, 0]
        distances[agents.face, agents.landmark] = (
            balance * seen.feat_distance + (1 - balance) * seen.coord_distance
        )
    return np.median(distances, axis=0)


# Each is a stage, and a factor for some of its settings.
_TRIALS: list[tuple[int, dict[str, float]]] = [
    (stage, factors)
    for stage in range(STAGES)
    for factors in (
        {"theta_min": 3.0, "theta_step": 3.0},
        {"t_up": 0.0},
        {"lambda_max": 0.5},
        {"t_down": 0.0},
        {"theta_min": 2.0},
        {"theta_min": 0.5},
        {"theta_step": 3.0},
    )
]


def tune(search: Search, faces: HeldOut, step_cost: float) -> None:
    """Try changes to `search.schedule` one by one. Each landmark keeps those that lower its own cost.

    Given their cores, agents do not affect one another, so one search tries a change for all of them.
    """
    pyramid, points = Pyramid(faces.crops), faces.truth.copy()

    def costs(agents: Agents) -> np.ndarray:
        found, steps = search.find(pyramid, agents), np.zeros(points.shape[:2])
        points[agents.face, agents.landmark], steps[agents.face, agents.landmark] = found.points, found.steps
        return np.nansum(faces.errors(points) + step_cost * steps, axis=0)

    for agents in search.waves(points, np.arange(search.layout.count)):
        best, kept = costs(agents), search.schedule
        for stage, factors in tqdm(_TRIALS, desc="calibrating", leave=False, disable=None):
            search.schedule = _changed(kept, agents.landmark, stage, factors)
            tried = costs(agents)
            kept, best = _changed(kept, np.flatnonzero(tried < best), stage, factors), np.minimum(tried, best)
        search.schedule = kept
        costs(agents)  # leaves `points` as the kept schedule finds them


def _changed(schedule: Schedule, landmarks: np.ndarray, stage: int, factors: dict[str, float]) -> Schedule:
    settings = {name: getattr(schedule, name).copy() for name in factors}
    for name, factor in factors.items():
        settings[name][np.unique(landmarks), stage] *= factor
    return replace(schedule, **settings)
