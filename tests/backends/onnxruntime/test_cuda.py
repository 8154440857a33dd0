"""onnxruntime on CUDA runs there or raises. Without a GPU build, its provider list is a stand-in."""

import numpy as np
import onnxruntime
import pytest

from sanlite import Detector
from sanlite.backends.onnxruntime import cuda
from sanlite.errors import BackendError
from sanlite.evaluation.metrics import nme


def offer(monkeypatch, *providers):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [*providers, "CPUExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcudnn"), raising=False)


def open_cuda(precision="fp32", device="cuda"):
    return Detector("san-tiny", "onnxruntime", device, precision)


@pytest.mark.parametrize(
    ("installed", "cause"),
    [
        ({"onnxruntime": "1"}, "for the CPU only"),
        ({"onnxruntime": "1", "onnxruntime-gpu": "1"}, "overwritten"),
    ],
)
def test_a_cpu_build_raises_with_the_swap(monkeypatch, installed, cause):
    offer(monkeypatch)
    monkeypatch.setattr("sanlite.install.installed", lambda: installed)
    monkeypatch.setattr("sanlite.install.driver_cuda", lambda: (13, 0))
    with pytest.raises(BackendError, match=f"{cause}.*pip uninstall -y onnxruntime onnxruntime-gpu"):
        open_cuda()


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_session_that_lands_on_the_cpu_is_refused(monkeypatch, capsys):
    """The session is real: with no such GPU, onnxruntime hands back a CPU session or fails."""
    offer(monkeypatch, cuda.PROVIDER)
    with pytest.raises(BackendError, match="cannot start on cuda:99"):
        open_cuda(device="cuda:99")
    assert not capsys.readouterr().out


def test_int8_is_refused():
    with pytest.raises(BackendError, match="use fp16"):
        open_cuda("int8")


def test_with_a_stand_in_session_it_predicts_and_refuses_a_fork(monkeypatch, portrait):
    wanted = Detector("san-tiny", device="cpu", precision="fp32", threads=1).predict(portrait)
    asked = []

    class StandInSession(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers, enable_fallback=None, **rest):
            if providers != ["CPUExecutionProvider"]:  # folding a graph takes a session too
                asked.append((providers[0][1]["device_id"], providers[0][1]["use_tf32"], enable_fallback))
            super().__init__(graph, options, providers=["CPUExecutionProvider"], **rest)

        def get_providers(self):
            return [cuda.PROVIDER, "CPUExecutionProvider"]

    offer(monkeypatch, cuda.PROVIDER)
    monkeypatch.setattr(onnxruntime, "InferenceSession", StandInSession)
    detector = open_cuda(device="cuda:1")
    open_cuda("fp16", "cuda:1")  # TF32 is off here too, for the decode
    assert asked == [(1, 0, False)] * 4 and detector.backend.device == "cuda:1"
    assert np.array_equal(detector.predict(portrait).points, wanted.points)
    with pytest.raises(BackendError, match="failed on cuda:1"):
        detector.backend.run_landmarks(np.zeros(3, np.uint8))
    with monkeypatch.context() as forked, pytest.raises(BackendError, match="after a fork"):
        forked.setattr("sanlite.backends.fork.ForkGuard.forked", lambda self: True)
        detector.predict(portrait)


@pytest.mark.gpu
@pytest.mark.skipif(
    cuda.PROVIDER not in onnxruntime.get_available_providers(), reason="needs onnxruntime-gpu"
)
@pytest.mark.parametrize(("precision", "limit"), [("fp32", 0.1), ("fp16", 0.6)])
def test_on_a_gpu_it_gives_the_cpus_points(portrait, precision, limit):
    wanted = Detector("san-tiny", device="cpu", precision="fp32").predict(portrait)
    with open_cuda(precision) as detector:
        assert nme(detector.predict(portrait).points, wanted.points).max() < limit
