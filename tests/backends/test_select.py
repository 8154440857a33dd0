"""Choosing a backend. Where a GPU's are tried, they are stand-ins that only record the attempt."""

import shutil

import numpy as np
import pytest

from sanlite import BackendError, Detector, InputError
from sanlite.backends import select
from sanlite.backends.onnxruntime.cpu import session_options
from sanlite.evaluation.metrics import nme
from sanlite.image import DeviceFrame
from sanlite.model.bundle import open_bundle, write_meta

GPU_BACKENDS = {
    "tensorrt": "sanlite.backends.tensorrt.TensorRTBackend",
    "torch": "sanlite.backends.torch.cuda.TorchCudaBackend",
    "onnxruntime": "sanlite.backends.onnxruntime.cuda.OnnxCudaBackend",
}


@pytest.fixture
def stand_in_gpu(monkeypatch):
    def install(working, engines_built):
        tried = []

        def constructor(name):
            def construct(bundle, finder, index, precision, cache_dir=None):
                tried.append((name, index, precision))
                if name not in working:
                    raise BackendError(f"{name} is broken")
                return name

            return construct

        monkeypatch.setattr(select, "_has_driver", lambda: True)
        monkeypatch.setattr("sanlite.backends.tensorrt.has_engines", lambda *arguments: engines_built)
        for name, target in GPU_BACKENDS.items():
            monkeypatch.setattr(target, constructor(name))
        return tried

    return install


def test_auto_takes_engines_that_are_built(stand_in_gpu):
    tried = stand_in_gpu(GPU_BACKENDS, engines_built=True)
    assert Detector("san-tiny", device="cuda:1").backend == "tensorrt"
    assert tried == [("tensorrt", 1, "auto")]


def test_auto_never_starts_a_build(stand_in_gpu):
    tried = stand_in_gpu({"tensorrt", "onnxruntime"}, engines_built=False)
    assert Detector("san-tiny").backend == "onnxruntime"
    assert tried == [("torch", 0, "fp16"), ("onnxruntime", 0, "fp16")]


def warnings_of(caplog, *arguments, **settings):
    caplog.clear()
    Detector(*arguments, **settings)
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def test_each_fall_from_a_gpu_backend_gives_one_warning_with_the_cause(stand_in_gpu, caplog, monkeypatch):
    stand_in_gpu((), engines_built=True)
    (warning,) = warnings_of(caplog, "san-tiny")
    assert "on the CPU" in warning and all(f"{name} is broken" in warning for name in GPU_BACKENDS)
    assert not warnings_of(caplog, "san-tiny", device="cpu")
    stand_in_gpu({"torch"}, engines_built=True)
    (warning,) = warnings_of(caplog, "san-tiny")
    assert "Running on torch" in warning and "tensorrt is broken" in warning
    stand_in_gpu({"torch"}, engines_built=False)
    assert not warnings_of(caplog, "san-tiny")
    stand_in_gpu((), engines_built=False)
    monkeypatch.setattr("sanlite.install.installed", dict)  # the base install, beside a driver
    assert not warnings_of(caplog, "san-tiny")


@pytest.mark.parametrize(
    ("model", "cause"), [("san-tiny", "no NVIDIA driver"), ("agents", "backend='tensorrt'")]
)
def test_engines_that_stay_unused_give_one_warning(monkeypatch, caplog, tmp_path, model, cause):
    monkeypatch.setattr(select, "_has_driver", lambda: False)
    folder = shutil.copytree(open_bundle(model).folder, tmp_path / "built")
    assert not warnings_of(caplog, folder)
    (folder / "finder.engine").touch()
    (warning,) = warnings_of(caplog, folder)
    assert f"engines in {folder} are not used" in warning and cause in warning
    assert not warnings_of(caplog, folder, device="cpu")


def test_only_device_auto_falls_back_to_the_cpu(stand_in_gpu, portrait):
    stand_in_gpu((), engines_built=True)
    assert len(Detector("san-tiny").predict(portrait)) == 1
    with pytest.raises(BackendError, match=r"tensorrt is broken.*torch is broken.*onnxruntime is broken"):
        Detector("san-tiny", device="cuda")
    with pytest.raises(BackendError, match="tensorrt is broken"):
        Detector("san-tiny", backend="tensorrt")


@pytest.mark.parametrize("backend", ["auto", *GPU_BACKENDS])
def test_a_gpu_that_is_not_there_raises(backend):
    with pytest.raises(BackendError):
        Detector("san-tiny", backend, "cuda:99")


def test_what_the_cpu_cannot_do_names_the_cure():
    with pytest.raises(BackendError, match="use device='cuda'"):
        Detector("san-tiny", "tensorrt", "cpu")
    with pytest.raises(BackendError, match="for int8 use backend='onnxruntime'"):
        Detector("san-tiny", "torch", "cpu", "int8")


def test_a_cpu_backend_refuses_an_image_on_the_gpu(tiny):
    with pytest.raises(InputError, match="in GPU memory"):
        tiny.predict(DeviceFrame(512, (8, 8, 3), (24, 3, 1), "bgr", None, None))


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 0.05), ("fp16", 0.6), ("int8", 1.5)])
def test_onnxruntime_agrees_with_the_reference(portrait, precision, limit):
    reference = Detector("san-tiny", "torch", "cpu").predict(portrait)
    detector = Detector("san-tiny", "onnxruntime", "cpu", precision)
    faces = detector.predict(portrait)
    assert detector.backend.precision == precision
    assert nme(faces.points, reference.points).item() < limit
    np.testing.assert_allclose(faces.confidence, reference.confidence, atol=0.05)


def test_a_bundle_without_graphs_runs_on_torch(stand_in_gpu, tiny, portrait, tmp_path):
    stand_in_gpu({"onnxruntime"}, engines_built=False)
    shutil.copy(tiny.bundle.folder / "weights.safetensors", tmp_path)
    write_meta(tmp_path, tiny.bundle.meta)
    detector = Detector(tmp_path)
    assert detector.backend.name == "torch" and len(detector.predict(portrait)) == 1


@pytest.mark.parametrize(
    ("cores", "quota", "threads"),
    [(3, "max 100000", 3), (64, "150000 100000", 2), (1, "400000 100000", 1), (64, "max 100000", 4)],
)
def test_threads_follow_the_cores_that_the_process_may_use(monkeypatch, tmp_path, cores, quota, threads):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr("sanlite.backends.cores._QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(cores), raising=False)
    assert session_options(None).intra_op_num_threads == threads
    assert session_options(7).intra_op_num_threads == 7
