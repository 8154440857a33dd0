"""The folders are the layers, and imports run down them. Those inside functions count too."""

import ast
import graphlib
import subprocess
import sys
from functools import cache

import pytest

from tests.conftest import ROOT

PACKAGE = ROOT / "sanlite"

#: From the top. A folder or module may import those in later rows only.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__"},
    {"agents", "styles"},
    {"train"},
    {"evaluation"},
    {"export", "jobs", "tracking"},
    {"detector"},
    {"pipeline"},
    {"backends"},
    {"analysis", "export.graphs", "formats", "nets"},
    {"model"},
    {"faces", "image"},
    {"assets", "files", "geometry", "schemes", "signals"},
    {"errors"},
    {"install"},
]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path}: write the import in full"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@cache
def imports():
    """For each module of the package, the others that it imports."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")
    }

    def module_of(name):
        parts = name.split(".")[1:]
        nearest_first = (
            ".".join(parts[:n] + end) for n in range(len(parts), -1, -1) for end in ([], ["__init__"])
        )
        return next(module for module in nearest_first if module in paths)

    return {
        module: {module_of(name) for name in imported_names(path) if name.split(".")[0] == "sanlite"}
        - {module}
        for module, path in paths.items()
    }


def layer(module):
    """The module's folder. The backends load graphs, so those lie below the rest of export/."""
    return "export.graphs" if module.startswith("export.graphs") else module.split(".")[0]


def test_imports_run_down_the_layers():
    depth = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    assert depth.keys() == {layer(module) for module in imports()}
    pairs = [(layer(module), layer(other), module) for module in imports() for other in imports()[module]]
    assert [(module, to) for own, to, module in pairs if own != to and depth[to] <= depth[own]] == []


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter(imports()).prepare()  # raises CycleError, which names them


def test_few_modules_lie_outside_the_folders():
    assert len([path for path in PACKAGE.glob("*.py") if not path.stem.startswith("__")]) <= 12


def test_no_test_imports_the_benchmarks():
    for path in (ROOT / "tests").rglob("*.py"):
        assert not any(name.startswith("benchmarks") for name in imported_names(path)), path


FIRST_RESULT = """
import sys, sanlite
from sanlite.assets import PORTRAIT

faces = sanlite.Detector(backend="native").predict(PORTRAIT)
sanlite.head_pose(faces)
print(*(name for name, module in sys.modules.items() if getattr(module, "__file__", None)))
"""


@pytest.mark.slow
def test_a_photo_loads_no_agents_and_no_package_but_numpy_opencv_and_pillow():
    pytest.importorskip("sanlite.backends.native._core")

    def loaded(program):
        return set(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split())

    modules = loaded(FIRST_RESULT) - loaded("import sys, PIL.Image; print(*sys.modules)")
    packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    assert {name for name in packages if name[0] != "_"} - {"PIL"} == {"cv2", "numpy", "sanlite"}
    assert not modules & {"importlib.metadata", "sanlite.agents", "sanlite.formats", "ssl"}
