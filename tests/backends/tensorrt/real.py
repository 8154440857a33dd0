"""Real TensorRT-RTX, which builds engines with no GPU."""

import pytest

from sanlite.backends.tensorrt.builder import build_engine
from sanlite.backends.tensorrt.library import open_library
from sanlite.export import graphs


def open_rtx():
    pytest.importorskip("tensorrt_rtx")
    library = open_library()
    if not library.rtx:
        pytest.skip("standard TensorRT is installed too, and needs a GPU to build")
    return library


def build_widest(rtx, spec):
    """With the first profile alone, which halves the time."""
    plan = build_engine(rtx, spec.graph(), spec.profiles()[:1], None)
    # The weights are in it: at least a byte for each four of the float graph, less the decode's tables.
    assert len(plan) > (spec.bundle.folder / graphs.FLOAT_GRAPH).stat().st_size / 8
