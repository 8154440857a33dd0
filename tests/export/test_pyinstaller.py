"""The PyInstaller hook: what it lists, and an app built with it."""

import pkgutil
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from sanlite.cli.main import COMMANDS
from sanlite.model.kinds import KINDS
from tests.conftest import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hook_folder():
    """Found as PyInstaller finds it."""
    table = (ROOT / "pyproject.toml").read_text().partition("[project.entry-points.pyinstaller40]\n")[2]
    key, entry_point = table.splitlines()[0].split(" = ")
    assert key == "hook-dirs"
    (folder,) = pkgutil.resolve_name(entry_point.strip('"'))()
    return folder


@pytest.fixture(scope="module")
def hook(hook_folder):
    return runpy.run_path(str(Path(hook_folder, "hook-sanlite.py")))


def test_every_module_that_is_imported_by_name_is_listed(hook):
    parts = [part.partition(":")[0] for kind in KINDS.values() for part in kind if isinstance(part, str)]
    names = [*parts, *(f"cli.{name}" for name in COMMANDS), "backends.native._core"]
    assert {f"sanlite.{name}" for name in names} <= set(hook["hiddenimports"])


def test_the_models_and_data_files_land_where_the_package_looks(hook):
    placed = set()
    for source, folder in ((Path(source), Path(folder)) for source, folder in hook["datas"]):
        inside = (
            [path.relative_to(source) for path in source.rglob("*")] if source.is_dir() else [source.name]
        )
        placed |= {(folder / name).as_posix() for name in inside}
    wanted = [
        "assets/portrait.jpg",
        "analysis/mean_face.csv",
        "backends/cuda/crop.cu",
        "models/san/layers.npz",
    ]
    wanted += [f"models/{name}/model.json" for name in ("san", "san-tiny", "agents", "finder")]
    assert {f"sanlite/{name}" for name in wanted} <= placed


APP = """
import sanlite
from sanlite.assets import PORTRAIT

for model in ("san-tiny", "agents"):
    detector = sanlite.Detector(model, device="cpu")
    faces = detector.predict(PORTRAIT)
    print(detector.backend.name, *faces.points[0, 30])
sanlite.head_pose(faces)
"""


def test_an_app_predicts_even_without_the_heic_plugin(hook_folder, tiny, portrait, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    # Only a developer's environment has the others, which tqdm and ONNX Runtime would pull in.
    left_out = ["pillow_heif", "matplotlib", "pandas", "rich", "scipy", "setuptools", "tkinter", "torch"]
    build = [
        sys.executable,
        "-m",
        "PyInstaller",
        "app.py",
        "--paths",
        ROOT,
        "--additional-hooks-dir",
        hook_folder,
    ]
    subprocess.run([*build, *(f"--exclude-module={name}" for name in left_out)], cwd=tmp_path, check=True)
    said = subprocess.check_output([tmp_path / "dist/app/app"], cwd=tmp_path, env={}, text=True)
    (backend, *nose), (_, *agents_nose) = map(str.split, said.splitlines())
    expected = tiny.predict(portrait).points[0, 30]
    assert backend == tiny.backend.name
    assert list(map(float, nose)) == pytest.approx(expected, abs=0.01)
    assert list(map(float, agents_nose)) == pytest.approx(expected, abs=8)
