"""Real engines on a real GPU. The first test that needs an engine builds it, which can take minutes."""

import logging
import shutil
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

from sanlite import Detector
from sanlite.backends.tensorrt.library import open_library
from sanlite.cli.main import main
from sanlite.evaluation.doctor import PORTRAIT_BOX
from sanlite.evaluation.metrics import nme

pytestmark = pytest.mark.gpu

# Percent of eye distance from the CPU's fp32 points. One step of the decode is about 0.8.
LIMITS = {"fp32": 0.1, "fp16": 0.3, "int8": 1.0}


@pytest.fixture(scope="module")
def cache(real_tensorrt, tmp_path_factory):
    return tmp_path_factory.mktemp("engines")


def on_cpu(model, portrait, faces=1):
    """Slightly different boxes for the portrait's face, and the reference's faces for them."""
    with Detector(model, device="cpu", precision="fp32") as reference:
        boxes = PORTRAIT_BOX + np.random.default_rng(0).uniform(-2, 2, (faces, 4))
        return boxes, reference.predict(portrait, boxes)


def assert_close(faces, wanted, precision):
    assert nme(faces.points, wanted.points).mean() <= LIMITS[precision]
    assert np.abs(faces.scores - wanted.scores).mean() <= 0.03


@pytest.mark.parametrize(
    ("model", "precision"),
    [("san-tiny", "fp16"), ("san-tiny", "fp32"), ("san-tiny", "int8"), ("san", "fp16")],
)
def test_an_engine_gives_the_cpus_points(cache, portrait, model, precision):
    boxes, wanted = on_cpu(model, portrait, 12)
    with Detector(model, "tensorrt", precision=precision, cache_dir=cache) as detector:
        assert (detector.backend.name, detector.backend.precision) == ("tensorrt", precision)
        first = detector.predict(portrait, boxes)
        assert_close(first, wanted, precision)
        assert np.array_equal(detector.predict(portrait, boxes).points, first.points)


def test_finding_and_changing_face_counts_share_one_scratch_buffer(cache, portrait):
    boxes, wanted = on_cpu("san-tiny", portrait, 65)
    with Detector("san-tiny", "tensorrt", cache_dir=cache) as detector:
        for count in (1, 65, 1):
            assert_close(detector.predict(portrait, boxes[:count]), wanted[:count], "fp16")
            assert nme(detector.predict(portrait).points, wanted.points[:1]).min() < 4


def test_auto_takes_the_cached_engines_without_building(cache, portrait, caplog):
    Detector("san-tiny", "tensorrt", cache_dir=cache).close()
    caplog.clear()
    with caplog.at_level(logging.WARNING), Detector("san-tiny", cache_dir=cache) as detector:
        assert detector.backend.name == "tensorrt"
        assert len(detector.predict(portrait))
    assert "Building" not in caplog.text


def test_a_built_folder_with_the_decode_in_its_graph(cache, portrait, tmp_path):
    out = tmp_path / "built"
    result = CliRunner().invoke(main, ["build", "san-tiny", "--decode", "graph", "--out", str(out)])
    assert result.exit_code == 0, result.output
    boxes, wanted = on_cpu("san-tiny", portrait, 4)
    with Detector(out, cache_dir=tmp_path) as detector:
        assert detector.backend.name == "tensorrt"
        assert_close(detector.predict(portrait, boxes), wanted, "fp16")
    assert not list(tmp_path.glob("*.engine"))
    if trtexec := shutil.which("tensorrt_rtx" if open_library().rtx else "trtexec"):
        engine = f"--loadEngine={out / 'landmarks.engine'}"
        subprocess.run([trtexec, engine, "--shapes=crops:1x128x128x3"], check=True)
