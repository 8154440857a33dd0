"""The cures for a missing package, on stand-ins for other systems and drivers."""

import ctypes
import os
import re
import shlex
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from sanlite import BackendError, Detector, install
from sanlite.backends.cuda.driver import open_device
from sanlite.evaluation.doctor import clashes
from tests.backends.cuda.standin import driver_library
from tests.conftest import ROOT
from tests.test_jetson import PROJECT, needs_pypi

CUDA_13 = {"cuda-bindings": "13.1.0", "nvidia-cuda-nvrtc": "13.1.80", "tensorrt": "11.4"}
CUDA_13 |= {"tensorrt-cu13": "11.4", "tensorrt-cu13-libs": "11.4", "numpy": "2.0"}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def pretend(system="linux", cpu="x86_64", cuda=(13, 0), jetson=False, python=(3, 12), packages=()):
        fake = type("sys", (), {"platform": system, "version_info": python, "executable": "/my env/python"})
        monkeypatch.setattr(install, "sys", fake)
        monkeypatch.setattr(install.platform, "machine", lambda: cpu)
        monkeypatch.setattr(install, "driver_cuda", lambda: cuda)
        monkeypatch.setattr(install, "TEGRA_RELEASE", tmp_path if jetson else tmp_path / "none")
        monkeypatch.setattr(install, "installed", lambda: dict(packages))

    return pretend


def commands(cure):
    """pip's arguments in each command of a cure, as a shell splits them."""
    return [shlex.split(words) for words in re.findall(r'"/my env/python" -m pip (.*?)(?= &&| ;|$)', cure)]


def declared(extra):
    for text in re.findall(r'"(.+?)"', re.search(rf"^{extra} = (.*)", PROJECT, re.M)[1]):
        wanted = Requirement(text)
        if wanted.name == "sanlite":
            yield from (text for inner in wanted.extras for text in declared(inner))
        else:
            yield wanted


@pytest.mark.parametrize("extra", ["onnx", "export", "train", "ray", "tensorrt", "tensorrt-rtx-cu12"])
def test_a_cure_installs_what_the_extra_would_into_this_python(machine, extra):
    machine()
    ((verb, *packages),) = commands(install.cure(extra))
    assert verb == "install" and set(map(Requirement, packages)) == set(declared(extra))


def test_a_base_dependency_has_a_cure_too(machine):
    machine()
    for module, start in (("av", "av>="), ("pillow_heif", "pillow-heif>="), ("onnxruntime", "onnxruntime>=")):
        ((_, package),) = commands(install.cure(module))
        assert package.startswith(start)


def test_a_clone_that_was_never_installed_is_told_to_install_itself(machine, monkeypatch):
    machine()
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: iter(()))
    assert commands(install.cure("train")) == [["install", ".[train]"]]


def test_nothing_tells_users_to_fetch_sanlite_by_name():
    files = [
        *ROOT.glob("sanlite/**/*.py"),
        *ROOT.glob("*.md"),
        *ROOT.glob("*/*.md"),
        *ROOT.glob("export/*/*.md"),
    ]
    named = [
        path.name for path in files if re.search(r"sanlite\[|install \W?sanlite\b(?! a)", path.read_text())
    ]
    assert named == ["install.py"]  # which says why


def test_every_trtexec_build_in_the_manual_turns_tf32_off():
    pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("export/**/README.md")]
    text = "".join(page.read_text().replace("\\\n", " ") for page in pages)
    builds = re.findall(r"trtexec --onnx.*", text)
    assert builds and all("--noTF32" in line for line in builds)


@pytest.mark.parametrize(
    "where",
    [
        {"system": "darwin", "cpu": "arm64", "cuda": None},
        {"jetson": True, "cpu": "aarch64", "cuda": (12, 6), "python": (3, 10)},
        {"jetson": True, "cpu": "aarch64"},
        {"cpu": "aarch64", "python": (3, 10)},
        {"cpu": "aarch64", "cuda": (12, 8)},
        {"cuda": None},
    ],
)
def test_onnxruntime_is_not_removed_where_no_gpu_build_would_work(machine, where):
    machine(**where)
    (clash,) = clashes({"onnxruntime": "1", "onnxruntime-gpu": "1"})
    assert "pip" not in install.onnxruntime_gpu_cure() + clash and " use " in clash


@pytest.mark.parametrize(("cuda", "limit"), [((12, 2), "<1.27"), ((13, 0), "")])
def test_the_swap_fits_the_driver_and_removes_nothing_until_a_wheel_is_found(machine, cuda, limit):
    machine(cuda=cuda)
    get = ["install", f"onnxruntime-gpu[cuda,cudnn]{limit}", "onnx"]
    remove = ["uninstall", "-y", "onnxruntime", "onnxruntime-gpu"]
    assert commands(install.onnxruntime_gpu_cure()) == [get, remove, get]


def test_no_cure_hides_jetpacks_opencv_or_fetches_cuda_for_a_mac(machine):
    machine(jetson=True, packages={"numpy": "2.2.6"})  # so JetPack's OpenCV is not the one in use
    assert "numpy" not in install.cure("onnx")
    machine(jetson=True, cpu="aarch64", cuda=(12, 6), packages={"numpy": "1.26.4"})
    for extra in ("onnx", "export", "train", "eval", "ray"):
        assert commands(install.cure(extra)) == [["install", *install.requirements(extra), "numpy<2"]]
    (clash,) = clashes({"opencv-python": "4", "opencv-python-headless": "4"})
    assert [words[0] for words in commands(clash)] == ["uninstall"]
    for extra in ("cuda", "tensorrt", "tensorrt-rtx"):
        machine(jetson=True)
        assert install.cure(extra).endswith("export/jetson/install.sh")
        machine(system="darwin")
        assert "pip" not in install.cure(extra)


@pytest.mark.parametrize("model", ["san-tiny", "agents"])
@pytest.mark.parametrize(
    ("where", "cure"),
    [
        ({}, 'run: "/my env'),
        ({"cuda": (12, 4)}, "install a build .* from pytorch.org"),
        ({"system": "win32"}, "install a build .* from pytorch.org"),
        ({"system": "darwin"}, "macOS has no CUDA"),
        ({"jetson": True}, "on a Jetson, use"),
    ],
)
def test_pypis_torch_is_the_cure_only_where_it_runs_on_the_gpu(machine, monkeypatch, model, where, cure):
    machine(**where)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(BackendError, match=rf"cannot import torch \(.*\); {cure}"):
        Detector(model, "torch", "cuda")


def test_cuda_13_packages_on_an_older_driver_are_refused_with_the_swap(machine):
    machine(cuda=(12, 2), packages=CUDA_13)
    with pytest.raises(BackendError, match=r"CUDA up to 12\.2.*driver 580") as caught:
        open_device(0)
    remove, get = commands(str(caught.value))
    assert set(remove[2:]) == set(CUDA_13) - {"numpy"} and get[1:] == install.requirements("tensorrt-cu12")
    assert list(clashes({})) == [str(caught.value)]


def test_only_packages_in_use_that_outdate_the_driver_are_a_fault(machine):
    machine(packages=CUDA_13)
    assert not install.driver_fault("cuda", "tensorrt")
    machine(cuda=(12, 9), packages={"cuda-bindings": "12.9.1", "tensorrt-rtx-cu13": "1.7"})
    assert not install.driver_fault("cuda", "tensorrt-cu")
    assert "tensorrt-rtx-cu12" in install.driver_fault("tensorrt-rtx")
    machine(cuda=(11, 8))
    assert "525 or later" in install.driver_fault("cuda")


@pytest.mark.slow
def test_the_driver_is_asked_for_its_version(monkeypatch):
    driver = ctypes.CDLL(str(driver_library()))
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    assert install.driver_cuda() == (13, 0)


@pytest.mark.slow
@needs_pypi
def test_the_cuda_12_extra_brings_no_cuda_13_package():
    # Only the small packages: pip would fetch the large ones whole, to read their metadata.
    wanted = [text for text in install.requirements("tensorrt-rtx-cu12") if re.match("cuda|tensorrt", text)]
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--dry-run",
        "--ignore-installed",
        "--no-deps",
        *wanted,
    ]
    chosen = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert re.search(r"Would install cuda.bindings-12\S+ tensorrt.rtx.cu12-", chosen)


@pytest.mark.slow
def test_exporting_a_shipped_model_asks_only_for_onnx_and_needs_no_more(tmp_path):
    def export(*missing):
        program = f"import sys; sys.modules.update(dict.fromkeys({missing}))"
        program += "; from sanlite.cli.main import main; main()"
        command = [sys.executable, "-c", program, "export", "san", "--precision", "fp32", "--out", tmp_path]
        return subprocess.run(
            command, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": str(ROOT)}
        )

    assert export("torch", "safetensors", "onnx").stderr.endswith(' -m pip install "onnx>=1.15"\n')
    assert export("torch", "safetensors").returncode == 0 and (tmp_path / "landmarks.fp32.onnx").exists()
