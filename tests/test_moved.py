"""Old module paths. What each must hold is in the test of the release."""

import importlib
import pickle
import subprocess
import sys

import pytest

import sanlite
from sanlite.moved import MOVED


@pytest.mark.parametrize("old", MOVED)
def test_an_old_path_is_the_moved_module_itself(old):
    module = importlib.import_module(f"sanlite.{old}")
    assert module is importlib.import_module(f"sanlite.{MOVED[old]}")
    assert module.__name__ == module.__spec__.name == f"sanlite.{MOVED[old]}"


@pytest.mark.parametrize(
    "program",
    [
        "import sanlite.draw; from sanlite.draw import draw; assert sanlite.draw is draw",
        "from sanlite import draw; import sanlite.draw; assert sanlite.draw is draw and callable(draw)",
        "import sanlite; assert sanlite.tracker.Tracker is sanlite.Tracker",
        "from sanlite import metrics; import sanlite.metrics; assert sanlite.metrics.nme is metrics.nme",
        "import sanlite.backends.agents; sanlite.backends.agents.AgentsBackend",
    ],
)
def test_old_paths_import_in_any_order(program):
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_old_pickle_finds_its_class():
    assert pickle.loads(b"csanlite.tracker\nTracker\n.") is sanlite.Tracker
    assert pickle.loads(b"csanlite.draw\ndraw\n.") is sanlite.draw


def test_an_unknown_name_is_still_an_error():
    assert not hasattr(sanlite, "nothing")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("sanlite.nothing")
