"""Each file runs, with the right result, wherever the table of export/README.md says that it does."""

import importlib.util
import re

import cv2
import pytest

from benchmarks import runtimes
from tests.conftest import ROOT, need

pytestmark = pytest.mark.slow

MODEL = "san"  # it has every kind of layer that san-tiny has
TABLE = re.findall(
    r"^\| ([\w`, ]+) \| ([\w ,]+) \|((?: (?:yes|no) \|){4})$", (ROOT / "export/README.md").read_text(), re.M
)
ROWS = [
    (part, kind, cells)
    for parts, kinds, cells in TABLE
    for part in re.findall(r"\w+", parts)
    for kind in kinds.split(", ")
]
PROMISED = [
    (part, kind, runtime)
    for part, kind, cells in ROWS
    for runtime, cell in zip(runtimes.RUNTIMES, re.findall(r"\w+", cells), strict=True)
    if cell == "yes"
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return runtimes.export(MODEL, tmp_path_factory.mktemp("runtimes"))


def test_the_table_has_every_file(files):
    assert {(part, kind) for part, kind, _ in ROWS} == set(files)


@pytest.mark.parametrize(("part", "kind", "runtime"), PROMISED)
def test_the_file_runs(files, part, kind, runtime):
    if runtime == "onnxruntime-web":
        need((runtimes.WEB / "node_modules").is_dir(), "run `npm install` in export/web")
    elif runtime == "OpenVINO":
        need(importlib.util.find_spec("openvino"), "no openvino")
    elif runtime == "OpenCV DNN":
        need(int(cv2.__version__.split(".")[0]) >= 5, "OpenCV is older than 5")
    runtimes.check(MODEL, part, kind, files[part, kind], runtime)


def test_a_shifted_result_is_refused(files, monkeypatch):
    monkeypatch.setitem(runtimes.RUNTIMES, "shifted", lambda *given: runtimes.in_onnxruntime(*given) + 1)
    with pytest.raises(ValueError, match="off by"):
        runtimes.check(MODEL, "landmarks", "int8", files["landmarks", "int8"], "shifted")
