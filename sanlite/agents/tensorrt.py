"""The agents' networks as TensorRT engines, which the search calls with host arrays."""

import threading
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sanlite.agents.backend import AgentsBackend
from sanlite.agents.graphs import agent_graph, check_agent_graphs, network_names
from sanlite.agents.layout import output_names
from sanlite.backends.cuda.compile import default_cache_dir
from sanlite.backends.cuda.device import DeviceArray
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.cuda.network import Step
from sanlite.backends.tensorrt.backend import resolve_precision
from sanlite.backends.tensorrt.builder import Profile
from sanlite.backends.tensorrt.engines import Engines
from sanlite.backends.tensorrt.library import Library, open_library
from sanlite.backends.tensorrt.runner import EngineNetwork
from sanlite.backends.tensorrt.specs import EngineSpec
from sanlite.errors import InputError
from sanlite.model.bundle import Bundle

MOST_AGENTS = 1024  # in one run of an engine
_KEPT_SHAPES = 8


@dataclass(frozen=True)
class AgentEngineSpec(EngineSpec):
    """One of the agents' networks, which `name` names."""

    def __post_init__(self) -> None:
        check_agent_graphs(self.bundle)

    def profiles(self) -> list[Profile]:
        return [Profile(batch=(1, 16, MOST_AGENTS))]

    def key(self, library: Library, gpu: str | None) -> dict[str, Any]:
        return {**super().key(library, gpu), "network": self.name}

    def describe(self) -> dict[str, Any]:
        return {"batch": dict(zip(("min", "opt", "max"), self.profiles()[0].batch, strict=True))}

    def graph(self) -> bytes:
        return agent_graph(self.bundle, self.name, self.precision, "tensorrt")


def engine_specs(bundle: Bundle, precision: str, decode: str) -> list[EngineSpec]:
    if decode == "graph":
        raise InputError("agents have no heatmaps to decode, and search on the host; leave --decode out")
    return [AgentEngineSpec(bundle, precision, name=name) for name in network_names(bundle)]


class HostEngine:
    """An engine whose batch is rounded up to a power of four, since each new shape costs a context."""

    def __init__(self, network: EngineNetwork, outputs: tuple[str, ...], lock: threading.Lock) -> None:
        self._network, self._outputs, self._lock = network, outputs, lock
        self._bound: dict[tuple[int, ...], tuple[dict[str, DeviceArray], Step]] = {}

    def __call__(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        most, device = self._network.max_batch, self._network.device
        with self._lock, device.current():
            parts = [
                self._run({name: array[start : start + most] for name, array in inputs.items()})
                for start in range(0, len(inputs[self._network.input]), most)
            ]
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

    def _run(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        device, count = self._network.device, len(inputs[self._network.input])
        batch = 4 ** (((count - 1).bit_length() + 1) // 2)
        padded = {name: np.resize(array, (batch, *array.shape[1:])) for name, array in inputs.items()}
        buffers, step = self._bind(padded)
        for name, array in padded.items():
            device.upload(buffers[name].ptr, array)
        outputs = step.enqueue()
        results = [np.empty(outputs[name].shape, outputs[name].dtype) for name in self._outputs]
        for name, result in zip(self._outputs, results, strict=True):
            device.download(result, outputs[name].ptr)
        device.synchronize()
        return [result[:count] for result in results]

    def _bind(self, inputs: dict[str, np.ndarray]) -> tuple[dict[str, DeviceArray], Step]:
        shape, device = inputs[self._network.input].shape, self._network.device
        if shape not in self._bound:
            if len(self._bound) == _KEPT_SHAPES:
                self._unbind_oldest()
            buffers = {name: device.empty(array.shape, array.dtype) for name, array in inputs.items()}
            self._bound[shape] = buffers, self._network.bind_inputs(buffers)
        return self._bound[shape]

    def _unbind_oldest(self) -> None:
        buffers, step = self._bound.pop(next(iter(self._bound)))
        step.close()
        for buffer in buffers.values():
            self._network.device.free(buffer.ptr)

    def close(self) -> None:
        with self._lock, self._network.device.current():
            while self._bound:
                self._unbind_oldest()
            self._network.close()


def open_engines(
    bundle: Bundle, finder: Bundle, index: int, precision: str, cache_dir: Path | None
) -> AgentsBackend:
    """Loads or builds the finder's engine and each network's, and checks them."""
    precision, library, lock = resolve_precision(precision, bundle), open_library(), threading.Lock()
    with ExitStack() as stack:
        device = stack.enter_context(open_device(index))
        engines = Engines(library, device, bundle.folder, cache_dir or default_cache_dir())

        def open_engine(spec: EngineSpec, outputs: tuple[str, ...]) -> HostEngine:
            with device.current():
                return stack.enter_context(closing(HostEngine(engines.load_or_build(spec), outputs, lock)))

        def open_network(name: str) -> HostEngine:
            return open_engine(AgentEngineSpec(bundle, precision, name=name), output_names(name))

        find = open_engine(EngineSpec(finder, precision), ("maps",))
        backend = AgentsBackend(bundle, ("tensorrt", f"cuda:{index}", precision), find, open_network)
        backend.resources = stack.pop_all()
    engines.prove(backend, bundle, finder)
    return backend
