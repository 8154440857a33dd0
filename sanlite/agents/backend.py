"""The agents as a backend. The search runs on the host, whichever runtime runs its networks."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sanlite import geometry, graphs
from sanlite.agents.graphs import agent_graph, has_graphs
from sanlite.agents.observation import Pyramid
from sanlite.agents.search import Network, open_search
from sanlite.backends.base import AFTER_FORK, Located
from sanlite.backends.host import HostBackend
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.bundle import Bundle
from sanlite.errors import BackendError, require
from sanlite.image import Frame

_HALF_SCORE = 4.0  # the distance to the prior that scores one half


class Runtime(NamedTuple):
    """Networks that take and give host arrays."""

    name: str
    device: str
    precision: str
    finder: Network
    open_network: Callable[[str], Network]
    close: Callable[[], None] = lambda: None


class AgentsBackend(HostBackend):
    one_pass = True
    paths: list[np.ndarray] | None = None  # if a list, it gets each crop's (K, T, 2) agent positions

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle)
        self.name, self.device, self.precision, self._finder = runtime[:4]
        self._close, self._pid = runtime.close, os.getpid()
        try:
            self.search = open_search(bundle, runtime.open_network)
        except BaseException:
            runtime.close()
            raise

    def run_finder(self, frames: np.ndarray) -> np.ndarray:
        self._check_process()
        return self._finder({"frames": frames})[0]

    def run_landmarks(
        self, crops: np.ndarray, landmarks: Sequence[int] | None = None
    ) -> Sequence[np.ndarray]:
        self._check_process()
        found = self.search.run(Pyramid(crops), landmarks)
        if self.paths is not None:
            visits = found.visits.reshape(*found.distance.shape, -1, 2)
            self.paths.extend(np.concatenate([visits, found.points[:, :, None]], axis=2))
        # Agents have no opinion on whether this is a face: the logit is even odds.
        return found.points, 1 / (1 + found.distance / _HALF_SCORE), np.zeros(len(crops), np.float32)

    def locate(
        self, frames: Sequence[Frame], affines: np.ndarray, landmarks: Sequence[int] | None = None
    ) -> Located:
        if len(frames) > self.max_batch:
            return super().locate(frames, affines, landmarks)  # it comes back here with each part
        points, scores, face_logit = self.run_landmarks(self.crops(frames, affines), landmarks)
        return Located(geometry.apply(affines, points), scores, face_logit)

    def _check_process(self) -> None:
        if self.device != "cpu" and os.getpid() != self._pid:
            raise BackendError(AFTER_FORK)

    def close(self) -> None:
        if os.getpid() == self._pid:  # a forked child has no use of its parent's GPU
            self._close()
        self.search.networks.clear()
        self._finder, self._close = lambda inputs: (), lambda: None


def open_agents(
    bundle: Bundle,
    finder: Bundle,
    backend: str,
    device: str,
    precision: str,
    threads: int | None,
    cache_dir: Path | None,
) -> AgentsBackend:
    """As `open_backend`, but "auto" stays on the CPU: a GPU would wait for the host at every hop."""
    index = int(device.partition(":")[2] or 0) if device.startswith("cuda") else None
    if backend == "tensorrt":
        from sanlite.agents.tensorrt import engine_runtime

        runtime = engine_runtime(bundle, finder, index or 0, precision, cache_dir)
    elif backend == "torch" or (backend == "auto" and not has_graphs(bundle)):
        require("torch", "export")
        from sanlite.agents.torch import torch_runtime

        runtime = torch_runtime(bundle, finder, index, precision, threads)
    elif index is None:
        runtime = _cpu_runtime(bundle, finder, precision, threads)
    else:
        runtime = _cuda_runtime(bundle, finder, index, precision)
    return AgentsBackend(bundle, runtime)


def cpu_network(bundle: Bundle, name: str, precision: str = "fp32") -> Network:
    # One thread: a step's layers are too small to share, and each network would keep a pool of its own.
    return partial(Session(agent_graph(bundle, name, precision), 1).run, None)


def _cpu_runtime(bundle: Bundle, finder: Bundle, precision: str, threads: int | None) -> Runtime:
    # "auto" gives the finder the int8 that it has with every model.
    finds, searches = ("int8", "fp32") if precision == "auto" else (precision, precision)
    find = partial(Session(graphs.variant(finder, finds), threads).run, None)
    return Runtime("onnxruntime", "cpu", searches, find, partial(cpu_network, bundle, precision=searches))


def _cuda_runtime(bundle: Bundle, finder: Bundle, index: int, precision: str) -> Runtime:
    from sanlite.backends.onnxruntime.cuda import CudaSession, require_provider

    if precision == "int8":
        raise BackendError("onnxruntime has no int8 convolutions for CUDA; use fp16, or backend='tensorrt'")
    require_provider()
    precision = "fp32" if precision == "auto" else precision

    def network(graph: bytes) -> Network:
        return partial(CudaSession(graph, index, precision).run, None)

    find = network(graphs.variant(finder, precision))
    return Runtime(
        "onnxruntime",
        f"cuda:{index}",
        precision,
        find,
        lambda name: network(agent_graph(bundle, name, precision)),
    )
