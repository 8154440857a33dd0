"""What callers do to a Detector's inputs, its model and its lifetime never gives wrong points."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from sanlite import BundleError, Detector, InputError, SanliteError
from sanlite.backends import native
from sanlite.cli.main import main
from sanlite.model.bundle import open_bundle

BOX = [[178, 62, 270, 178]]
RUNTIMES = [
    ("san-tiny", "native"),
    ("san-tiny", "onnxruntime"),
    pytest.param("san-tiny", "torch", marks=pytest.mark.slow),
    ("agents", "onnxruntime"),
    pytest.param("agents", "torch", marks=pytest.mark.slow),
]


def open_detector(model, backend, **settings):
    if backend == "native" and (
        cause := native.why_unusable(*map(open_bundle, ("san-tiny", "finder")), "auto")
    ):
        pytest.skip(cause)
    return Detector(model, backend, "cpu", threads=1, **settings)


@pytest.mark.parametrize(("model", "backend"), RUNTIMES)
def test_a_generator_may_refill_one_buffer(portrait, model, backend):
    def frames():
        buffer = np.empty_like(portrait)
        for shift in (0, 12):
            buffer[:] = np.roll(portrait, shift, axis=1)
            yield buffer

    with open_detector(model, backend) as detector:
        for boxes in (None, BOX):
            singly = [detector.predict(frame, boxes).points for frame in frames()]
            together = detector.predict_batch(frames(), boxes and [boxes] * 2)
            np.testing.assert_allclose([faces.points for faces in together], singly, atol=0.01)


@pytest.mark.parametrize(("count", "words"), [(1, "for 1 images"), (3, "for more than 2 images")])
def test_a_generator_needs_boxes_for_each_image(tiny, portrait, count, words):
    with pytest.raises(InputError, match=f"2 entries {words}"):
        tiny.predict_batch((portrait for _ in range(count)), [BOX] * 2)


@pytest.mark.parametrize(("model", "backend"), RUNTIMES)
@pytest.mark.parametrize("stage", ["peaks", "locate", "warmup"])
def test_closing_during_a_call_gives_its_result_or_our_error(portrait, monkeypatch, model, backend, stage):
    """The close comes at the worst moment: the call has just found the Detector open."""
    detector = open_detector(model, backend)
    wanted, run = detector.predict(portrait).points, getattr(detector.backend, stage)
    monkeypatch.setattr(detector.backend, stage, lambda *given: detector.close() or run(*given))
    try:
        if stage == "warmup":
            detector.warmup()
        np.testing.assert_array_equal(detector.predict(portrait).points, wanted)
    except SanliteError as error:
        assert "is closed" in str(error)


def edited(model, folder, field, value):
    bundle = open_bundle(model)
    shutil.copytree(bundle.folder, folder)
    table, _, key = field.rpartition(".")
    (bundle.meta[table] if table else bundle.meta)[key] = value
    (folder / "model.json").write_text(json.dumps(bundle.meta))
    return folder


@pytest.mark.parametrize(("model", "backend"), RUNTIMES)
def test_a_wrong_value_in_model_json_is_named(tmp_path, model, backend):
    for field, value in (("input_size", 256), ("crop.scale", 0)):
        with pytest.raises(BundleError, match=field):
            open_detector(edited(model, tmp_path / field, field, value), backend)
    with pytest.raises(BundleError, match="threshold is 50"):
        open_detector(model, backend, finder=edited("finder", tmp_path / "finder", "threshold", 50))


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_a_wrong_input_size_is_named_before_a_gpu_is_opened(tmp_path, backend):
    with pytest.raises(BundleError, match="input_size is 256 and must be 128"):
        Detector(edited("san-tiny", tmp_path / "model", "input_size", 256), backend, "cuda")


@pytest.mark.parametrize("command", ["export", "build"])
def test_a_wrong_input_size_is_never_shipped(tmp_path, command):
    model = edited("san-tiny", tmp_path / "model", "input_size", 256)
    result = CliRunner().invoke(main, [command, str(model), "--out", str(tmp_path / "out")])
    assert result.exit_code == 1 and "input_size is 256 and must be 128" in result.output
    assert not (tmp_path / "out").exists()
