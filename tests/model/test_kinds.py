import inspect
import re

import pytest

from sanlite.model.kinds import KINDS, load, size_of
from tests.conftest import ROOT


@pytest.mark.parametrize("part", ["network", "open_cpu", "open_gpu", "engines", "needs_graphs", "onnx_files"])
def test_every_kind_supplies_a_part_with_the_same_arguments(part):
    pytest.importorskip("torch")
    parts = [load(getattr(kind, part)) for kind in KINDS.values()]
    assert len({tuple(inspect.signature(one).parameters) for one in parts}) == 1


def test_no_shared_file_asks_for_the_agents():
    own = re.compile(r"(train/)?agents/.*|kinds.py|cli/calibrate.py")
    for path in (ROOT / "sanlite").rglob("*.py"):
        name = path.relative_to(ROOT / "sanlite").as_posix()
        assert own.fullmatch(name) or not re.search(r'[=!]= "agents"|AgentsBackend', path.read_text()), name


def test_a_networks_size_comes_from_its_architecture():
    architectures = [{"trunk": {"width": 64}}, {"size": "paper"}, {"trunk": {"transformer": {}}}]
    assert [size_of(one).large for one in architectures] == [False, True, True]
