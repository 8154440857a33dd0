"""Modules that have moved since version 0.1.0. Their old paths still import, and old pickles still load."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_INTO_FOLDERS = {
    "analysis": ("alignment", "draw", "mean_face", "measures", "pose"),
    "evaluation": ("degrade", "doctor", "evaluate", "metrics", "tables"),
    "pipeline": ("aggregate", "shape"),
    "tracking": ("smoothing", "tracker", "tracks", "video"),
}
MOVED = {
    **{name: f"{folder}.{name}" for folder, names in _INTO_FOLDERS.items() for name in names},
    **{f"{folder}.agents": f"agents.{folder}" for folder in ("export", "graphs", "nets")},
    "backends.agents": "agents.backend",
    "backends.agents_torch": "agents.torch",
    "backends.cuda.torch_fusion": "backends.torch.fusion",
    "backends.onnxruntime_cuda": "backends.onnxruntime.cuda",
    "backends.tensorrt.agents": "agents.tensorrt",
    "backends.torch_cuda": "backends.torch.cuda",
    "bench": "evaluation.latency",
    "finding": "pipeline.pipeline",  # for its Candidate, which `Detector.candidates` returns
    "machine": "backends.machine",
    "paths": "agents.paths",
    "pictures": "formats.pictures",
    "settings": "pipeline.checks",
}


class _OldPaths:
    """An import hook that answers an old path with the moved module itself, so nothing is loaded twice."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        return ModuleSpec(name, self) if package == "sanlite" and old in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = moved_module(module.__name__.partition(".")[2])


def moved_module(name: str) -> ModuleType:
    """The package's `__getattr__`, for `sanlite.pose.head_pose` after a plain `import sanlite`."""
    if name not in MOVED:
        raise AttributeError(f"module 'sanlite' has no attribute {name!r}")
    return importlib.import_module(f"sanlite.{MOVED[name]}")


# First in line, so that a stale file left by an earlier install never answers.
sys.meta_path.insert(0, _OldPaths())
# Importing a module sets it on its package. `sanlite.draw` must stay the function, so it is never imported.
sys.modules["sanlite.draw"] = moved_module("draw")
