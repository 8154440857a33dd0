"""The agents' networks on the runtime that `backends.select` has settled on."""

from functools import partial
from pathlib import Path

from sanlite.agents.backend import AgentsBackend
from sanlite.agents.graphs import agent_graph
from sanlite.agents.search import ArrayNetwork
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.errors import require
from sanlite.export import graphs
from sanlite.model.bundle import Bundle


def open_cpu(
    bundle: Bundle, finder: Bundle, backend: str, precision: str, threads: int | None
) -> AgentsBackend:
    if _needs_torch(bundle, backend):
        return _on_torch(bundle, finder, None, precision, threads)
    # "auto" gives the finder the int8 that it has with every model.
    finds = searches = precision
    if precision == "auto":
        finds, searches = "int8" if finder.has(graphs.INT8_GRAPH) else "fp32", "fp32"
    find = partial(Session(graphs.variant(finder, finds), threads).run, None)
    networks = partial(cpu_network, bundle, precision=searches)
    return AgentsBackend(bundle, ("onnxruntime", "cpu", searches), find, networks)


def open_gpu(
    bundle: Bundle, finder: Bundle, backend: str, index: int, precision: str, cache_dir: Path | None
) -> AgentsBackend:
    if backend == "tensorrt":
        from sanlite.agents.tensorrt import open_engines

        return open_engines(bundle, finder, index, precision, cache_dir)
    if _needs_torch(bundle, backend):
        return _on_torch(bundle, finder, index, precision, None)
    from sanlite.backends.onnxruntime.cuda import CudaSession, require_provider

    require_provider(precision)
    precision = "fp32" if precision == "auto" else precision

    def network(name: str) -> ArrayNetwork:
        return partial(CudaSession(agent_graph(bundle, name, precision), index).run, None)

    find = partial(CudaSession(graphs.variant(finder, precision), index).run, None)
    return AgentsBackend(bundle, ("onnxruntime", f"cuda:{index}", precision), find, network)


def cpu_network(bundle: Bundle, name: str, precision: str = "fp32") -> ArrayNetwork:
    # One thread: a step's layers are too small to share, and each network would keep a pool of its own.
    return partial(Session(agent_graph(bundle, name, precision), 1).run, None)


def _needs_torch(bundle: Bundle, backend: str) -> bool:
    return backend == "torch" or (backend == "auto" and not bundle.has(graphs.RANGES))


def _on_torch(
    bundle: Bundle, finder: Bundle, index: int | None, precision: str, threads: int | None
) -> AgentsBackend:
    require("torch", "export" if index is None else "torch-gpu")
    from sanlite.agents.torch import open_torch

    return open_torch(bundle, finder, index, precision, threads)
