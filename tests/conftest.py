"""Fixtures that every test may use. The suite passes with no GPU and no data."""

import ctypes
import os
import shutil
import signal
from pathlib import Path

import pytest

from sanlite import Detector
from sanlite.assets import PORTRAIT
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.tensorrt.library import why_no_tensorrt
from sanlite.image import read_image
from sanlite.model.bundle import open_bundle, write_meta

ROOT = Path(__file__).resolve().parents[1]
pytest_plugins = ["tests.toy"]


def has_gpu():
    """Ask the driver itself, so that a fault in our device layer fails its tests instead of skipping them."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def need(present, reason):
    """Skip for want of a tool, except where `.ci/install-runtimes` should have brought it."""
    if not present:
        (pytest.fail if os.environ.get("SANLITE_RUNTIMES") else pytest.skip)(reason)


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(signal, "SIGHUP"):  # likewise under nohup; a handler, unlike ignoring, is not inherited
        signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_collection_modifyitems(items):
    marked = [item for item in items if item.get_closest_marker("gpu")]
    if marked and not has_gpu():
        for item in marked:
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture(scope="session")
def data():
    """The folder of research data: $SANLITE_DATA, or shared/data beside the repository."""
    folder = Path(os.environ.get("SANLITE_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "300w").is_dir():
        pytest.skip(f"no face data in {folder}; set SANLITE_DATA")
    return folder


@pytest.fixture(scope="session")
def portrait_path():
    return PORTRAIT


@pytest.fixture(scope="session")
def portrait(portrait_path):
    """NASA's portrait of Eileen Collins, 512x512 BGR. It is shared, so it is read-only."""
    image = read_image(portrait_path)
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def tiny():
    """`san-tiny` on the tuned CPU path. It is shared, so leave it open."""
    with Detector("san-tiny", device="cpu", threads=1) as detector:
        yield detector


@pytest.fixture(scope="session")
def blind_finder(tmp_path_factory):
    """The folder of a finder that takes nothing for a face, so that it shows wherever it is used."""
    shipped = open_bundle("finder")
    folder = shutil.copytree(shipped.folder, tmp_path_factory.mktemp("own") / "finder")
    write_meta(folder, shipped.meta | {"candidate_threshold": 1 - 1e-12})
    return folder


@pytest.fixture(scope="session")
def real_tensorrt():
    """Skips unless a TensorRT that supports this GPU is installed."""
    with open_device(0) as device:
        if cause := why_no_tensorrt(device):
            pytest.skip(cause)
