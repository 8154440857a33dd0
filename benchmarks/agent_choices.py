"""What the agents' paper leaves open, each against its alternatives, on the validation faces."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from benchmarks.agents import run
from benchmarks.common import parser, save, table
from sanlite.agents.backend import cpu_network
from sanlite.agents.nets import AgentNets, Prior
from sanlite.agents.search import Agents, Network, Search, open_search
from sanlite.bundle import Bundle, open_bundle
from sanlite.nets.load import load_net
from sanlite.schemes import scheme_for
from sanlite.train.agents.calibrate import STEP_COST, published_schedule, scaled_schedule, tune
from sanlite.train.agents.validation import HeldOut, read_held_out


class WithoutCores(Search):
    """Sub-landmarks take their cores to lie where the mean shape has them."""

    def agents(self, faces: int, landmarks: np.ndarray, points: np.ndarray | None = None) -> Agents:
        shape = None if points is None else np.broadcast_to(self.layout.mean_shape, points.shape)
        return super().agents(faces, landmarks, shape)


def without_offset(network: Network, inputs: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
    embedding, distance, offset = network(inputs)
    return embedding, distance, 0 * offset


def scaled(search: Search, faces: HeldOut) -> Search:
    """With the paper's schedules, on the scale of its own distances."""
    search.schedule = published_schedule(scheme_for(search.layout.count))
    search.schedule = scaled_schedule(search, faces)
    return search


def choices(bundle: Bundle, faces: HeldOut) -> Iterator[tuple[str, Search]]:
    shipped = open_search(bundle, partial(cpu_network, bundle))
    layout, schedule, networks = shipped.layout, shipped.schedule, shipped.networks
    yield "as shipped", shipped

    standing = {name: partial(without_offset, net) for name, net in networks.items() if "coord" in name}
    yield "answer: the agent's own position", Search(layout, schedule, {**networks, **standing})

    centred = copy.deepcopy(layout)
    centred.mean_shape += (bundle.meta["input_size"] - 1) / 2 - layout.mean_shape[layout.core]
    yield "start: cores at the crop's centre", Search(centred, schedule, networks)
    yield "cascade: cores not used", WithoutCores(layout, schedule, networks)
    for t_max in (0, 2, 11):
        yield f"t_max: {t_max}", Search(layout, replace(schedule, t_max=t_max), networks)
    two_pixels = replace(schedule, hop_edges=np.tile([0, np.inf, np.inf, np.inf], (layout.count, 1)))
    yield "hops: always 2 pixels", Search(layout, two_pixels, networks)

    yield "schedules: published, only scaled", scaled(Search(layout, schedule, networks), faces)

    nets = cast(AgentNets, load_net(bundle))
    for prior in nets.modules():
        if isinstance(prior, Prior):
            prior.deviation[:] = prior.deviation.square().mean(1, keepdim=True).sqrt()
    plain = scaled(Search(layout, schedule, {name: nets.runner(name) for name in nets}), faces)
    tune(plain, faces, STEP_COST)
    yield "distance: plain squared, calibrated again", plain
    yield "precision: int8", open_search(bundle, partial(cpu_network, bundle, precision="int8"))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="agents")
    args = arguments.parse_args()
    bundle = open_bundle(args.model)
    faces = read_held_out(bundle.meta, args.data, bundle.folder, loose=True)
    rows = []
    for name, search in choices(bundle, faces):
        errors, steps = run(search, faces)
        rows.append({"choice": name, "nme": np.nanmean(errors), "steps": steps.mean()})
    print(table(rows))
    save("agent_choices", {"faces": len(faces.crops), "rows": rows})


if __name__ == "__main__":
    main()
