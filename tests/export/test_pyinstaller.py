"""The hook's lists. A whole build takes about a minute, so none is made here."""

import pkgutil
import runpy
from pathlib import Path

import pytest

from sanlite.cli.main import COMMANDS
from sanlite.kinds import KINDS
from sanlite.moved import MOVED
from tests.conftest import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hook():
    """Found as PyInstaller finds it."""
    table = (ROOT / "pyproject.toml").read_text().partition("[project.entry-points.pyinstaller40]\n")[2]
    key, entry_point = table.splitlines()[0].split(" = ")
    assert key == "hook-dirs"
    (folder,) = pkgutil.resolve_name(entry_point.strip('"'))()
    return runpy.run_path(str(Path(folder, "hook-sanlite.py")))


def test_every_module_that_is_imported_by_name_is_listed(hook):
    parts = [part.partition(":")[0] for kind in KINDS.values() for part in kind if isinstance(part, str)]
    names = [*parts, *MOVED.values(), *(f"cli.{name}" for name in COMMANDS), "backends.native._core"]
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
