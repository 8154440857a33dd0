"""The agents' networks as ONNX files, one for each."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch

from sanlite.agents.layout import output_names
from sanlite.agents.nets import AgentNets
from sanlite.agents.observation import Pyramid
from sanlite.agents.search import ArrayNetwork, Search, open_search
from sanlite.export.calibrate import measure_ranges
from sanlite.export.graphs import RANGES
from sanlite.export.graphs.fold import fold
from sanlite.export.trace import trace
from sanlite.files import write_file
from sanlite.model.bundle import open_bundle, write_meta
from sanlite.nets.load import load_net

Inputs = dict[str, np.ndarray]


def add_agent_graphs(folder: Path, crops: np.ndarray) -> None:
    """Write each network's float graph and int8 ranges into a bundle. `crops` are typical ones."""
    bundle = open_bundle(folder)
    nets = cast(AgentNets, load_net(bundle))
    files, ranges = {}, {}
    for name, inputs in record_inputs(open_search(bundle, nets.runner), crops).items():
        examples = {key: torch.from_numpy(value[:2]) for key, value in inputs.items()}
        graph = trace(nets[name], examples, output_names(name))
        files[f"{name}.onnx"] = graph.serialise()
        ranges[name] = measure_ranges(fold(graph), inputs)
    files[RANGES] = json.dumps(ranges).encode()
    for name, content in files.items():
        write_file(folder / name, content)
    write_meta(folder, bundle.meta)


def record_inputs(search: Search, crops: np.ndarray) -> dict[str, Inputs]:
    """All that each network is given in a search of these crops, in which every agent hops at least once."""
    calls: dict[str, list[Inputs]] = {name: [] for name in search.networks}

    def recorded(name: str, inputs: Inputs) -> Sequence[np.ndarray]:
        calls[name].append(inputs)
        return search.networks[name](inputs)

    networks: dict[str, ArrayNetwork] = {name: partial(recorded, name) for name in calls}
    Search(search.layout, search.schedule.never_satisfied(t_max=1), networks).run(Pyramid(crops))
    return {
        name: {key: np.concatenate([inputs[key] for inputs in seen]) for key in seen[0]}
        for name, seen in calls.items()
    }
