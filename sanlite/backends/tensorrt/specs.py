"""Which engine a bundle needs: its graph, the shapes it takes, and what tells it from any other engine."""

from dataclasses import dataclass, replace
from typing import Any

from sanlite.backends.onnxruntime.cpu import Session
from sanlite.backends.tensorrt import selfcheck
from sanlite.backends.tensorrt.builder import Profile, build_engine
from sanlite.backends.tensorrt.cache import read_record
from sanlite.backends.tensorrt.library import Library
from sanlite.backends.tensorrt.runner import EngineNetwork
from sanlite.export.graphs import check_graphs, variant
from sanlite.model.bundle import Bundle

#: Raise this when the same bundle would give another graph or other profiles: older engines are then stale.
FORMAT_VERSION = 1
LARGEST_VIEW = 1024  # the Detector shows the finder anything larger in tiles
#: The Detector's engine, where `landmarks.engine` gives other programs the points without the pupils.
HEATMAPS = "heatmaps"


@dataclass(frozen=True)
class EngineSpec:
    bundle: Bundle
    precision: str
    decode: str = "kernel"  # heatmaps out, for our kernel; or "graph": points out
    name: str = ""  # its role, if not the usual one

    def __post_init__(self) -> None:
        check_graphs(self.bundle, self.precision)

    @property
    def role(self) -> str:
        """The engine's file name in a built folder, without the suffix."""
        return self.name or ("finder" if self.bundle.is_finder else "landmarks")

    def profiles(self) -> list[Profile]:
        """The widest comes first, since that is the one trtexec and most C++ programs use."""
        if self.role == "finder":
            return [Profile(batch=(1, 1, 1), side=(32, 320, LARGEST_VIEW))]
        # Scratch memory grows with the largest batch, and a face takes 4 MB in the graph's decode.
        large = self.decode == "graph" or self.bundle.landmarks.size.large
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
        profiles = []
        for batch, side in self.profiles():
            sides = side or (self.bundle.landmarks.crop.size,) * 3
            profiles.append(
                {end: [batch[i], sides[i], sides[i], 3] for i, end in enumerate(("min", "opt", "max"))}
            )
        if self.role == "finder":
            return {"input": "frames", "profiles": profiles, "outputs": ["maps"]}
        outputs = ["heatmaps"] if self.decode == "kernel" else ["points", "scores"]
        return {"input": "crops", "profiles": profiles, "outputs": [*outputs, "face_logit"]}

    def graph(self) -> bytes:
        if self.decode == "kernel":
            return variant(self.bundle, self.precision, "heatmaps", "tensorrt")
        points = variant(self.bundle, self.precision, "points", "tensorrt")
        from sanlite.export.graphs.parts import without_pupils

        return without_pupils(points, self.bundle.landmarks)

    def build(self, library: Library, gpu: str | None) -> bytes:
        return build_engine(library, self.graph(), self.profiles(), gpu)

    def check(self, network: EngineNetwork) -> dict[str, Any]:
        """Check an engine that no Detector runs, and give what to add to its record. See selfcheck.py."""
        if self.decode == "kernel" or not self.bundle.landmarks.has_pupils:
            return {}
        cpu = Session(replace(self, precision="fp32").graph(), None)
        result = selfcheck.check_points(network.run, cpu.run, self.bundle)
        selfcheck.refuse_if_off(result, f"{self.role}.engine in {self.precision}", self.precision)
        return {"check": result}


def engine_specs(bundle: Bundle, precision: str, decode: str) -> list[EngineSpec]:
    own = [EngineSpec(bundle, precision, name=HEATMAPS)] * (decode == "graph" and bundle.landmarks.has_pupils)
    return [EngineSpec(bundle, precision, decode), *own]


def detector_specs(bundle: Bundle, finder: Bundle, precision: str) -> list[EngineSpec]:
    built = read_record(bundle.folder / "landmarks.engine").get("outputs", ())
    name = HEATMAPS if bundle.landmarks.has_pupils and "points" in built else ""
    return [EngineSpec(bundle, precision, name=name), EngineSpec(finder, precision)]
