"""Which engine a bundle needs: its graph, the shapes it takes, and what tells it from any other engine."""

from dataclasses import dataclass
from typing import Any

from sanlite.agents.graphs import agent_graph, check_agent_graphs
from sanlite.agents.layout import Layout
from sanlite.backends.tensorrt.builder import Profile, build_engine
from sanlite.backends.tensorrt.library import Library
from sanlite.bundle import Bundle
from sanlite.errors import InputError
from sanlite.graphs import FLOAT_GRAPH, check_graphs, variant

#: Raise this when the same bundle would give another graph or other profiles: older engines are then stale.
FORMAT_VERSION = 1
LARGEST_VIEW = 1024  # the Detector shows the finder anything larger in tiles
MOST_AGENTS = 1024  # in one run of an engine
_LARGE_GRAPH = 40_000_000  # bytes


@dataclass(frozen=True)
class EngineSpec:
    bundle: Bundle
    precision: str
    decode: str = "kernel"  # heatmaps out, for our kernel; or "graph": points out

    def __post_init__(self) -> None:
        check_graphs(self.bundle, self.precision)

    @property
    def role(self) -> str:
        """The engine's file name in a built folder, without the suffix."""
        return "finder" if self.bundle.kind == "finder" else "landmarks"

    def profiles(self) -> list[Profile]:
        """The widest comes first, since that is the one trtexec and most C++ programs use."""
        if self.role == "finder":
            return [Profile(batch=(1, 1, 1), side=(32, 320, LARGEST_VIEW))]
        # Scratch memory grows with the largest batch. A face takes about 10 MB in the paper's network, and
        # 4 MB in the graph's decode.
        large = self.decode == "graph" or (self.bundle.folder / FLOAT_GRAPH).stat().st_size > _LARGE_GRAPH
        return [Profile(batch=(1, 8, 16) if large else (1, 64, 256)), Profile(batch=(1, 1, 4))]

    def key(self, library: Library, gpu: str | None) -> dict[str, Any]:
        """All that must be equal for a stored engine to serve. `gpu` is None for a portable RTX engine."""
        return {
            "format_version": FORMAT_VERSION,
            "model": self.bundle.digest,
            "precision": self.precision,
            "tensorrt": library.name,
            "gpu": gpu,
        }

    def describe(self) -> dict[str, Any]:
        """What a program that loads the engine by itself needs to know."""
        side = self.bundle.meta.get("input_size")
        profiles = [
            {
                limit: [batch, pixels, pixels, 3]
                for limit, batch, pixels in zip(
                    ("min", "opt", "max"), p.batch, p.side or (side,) * 3, strict=True
                )
            }
            for p in self.profiles()
        ]
        if self.role == "finder":
            return {"input": "frames", "profiles": profiles, "outputs": ["maps"]}
        outputs = ["heatmaps"] if self.decode == "kernel" else ["points", "scores"]
        return {"input": "crops", "profiles": profiles, "outputs": [*outputs, "face_logit"]}

    def graph(self) -> bytes:
        output = "heatmaps" if self.decode == "kernel" else "points"
        return variant(self.bundle, self.precision, output, "tensorrt")

    def build(self, library: Library, gpu: str | None) -> bytes:
        return build_engine(library, self.graph(), self.profiles(), gpu)


@dataclass(frozen=True)
class AgentEngineSpec(EngineSpec):
    """One of the agents' networks."""

    network: str = ""

    def __post_init__(self) -> None:
        check_agent_graphs(self.bundle)

    @property
    def role(self) -> str:
        return self.network

    def profiles(self) -> list[Profile]:
        return [Profile(batch=(1, 16, MOST_AGENTS))]

    def key(self, library: Library, gpu: str | None) -> dict[str, Any]:
        return {**super().key(library, gpu), "network": self.network}

    def describe(self) -> dict[str, Any]:
        return {"batch": dict(zip(("min", "opt", "max"), self.profiles()[0].batch, strict=True))}

    def graph(self) -> bytes:
        return agent_graph(self.bundle, self.network, self.precision, "tensorrt")


def landmark_specs(bundle: Bundle, precision: str, decode: str) -> list[EngineSpec]:
    """One for a heatmap model; for agents, one for each network."""
    if bundle.kind != "agents":
        return [EngineSpec(bundle, precision, decode)]
    if decode == "graph":
        raise InputError("agents have no heatmaps to decode, and search on the host; leave --decode out")
    return [
        AgentEngineSpec(bundle, precision, network=name)
        for name in Layout(bundle.meta["architecture"]).names()
    ]
