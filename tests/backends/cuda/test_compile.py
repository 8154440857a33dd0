"""NVRTC on the real kernels, which needs no GPU, and the cache of its output."""

import struct

import pytest

from sanlite.backends.cuda import compile as compiler
from sanlite.backends.cuda.compile import compile_kernels
from sanlite.errors import BackendError

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
NAMES = {"crop": [b"crop"], "decode": [b"decode_fp32", b"decode_fp16", b"place"]}


@pytest.mark.parametrize("sm", [75, 87, 90, 110, 120])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_both_files_compile_to_machine_code(name, sm):
    image = compile_kernels(name, divmod(sm, 10), None)
    assert image.startswith(b"\x7fELF")
    assert sm in struct.unpack_from("BB", image, 48)  # the ELF header's flags name the SM
    assert all(b".text." + kernel + b"\0" in image for kernel in NAMES[name])


def test_a_gpu_newer_than_nvrtc_gets_ptx():
    assert b".entry crop(" in compile_kernels("crop", (99, 0), None)


def test_a_gpu_older_than_nvrtc_gets_the_cure():
    with pytest.raises(BackendError, match=r"SM 30.*cu12"):
        compile_kernels("crop", (3, 0), None)


def test_a_compile_error_carries_the_log(monkeypatch):
    monkeypatch.setattr(compiler, "kernel_source", lambda name: "__global__ void f() { missing(); }")
    with pytest.raises(BackendError, match='"missing" is undefined'):
        compile_kernels("crop", (9, 0), None)


def test_the_cache_is_used_mended_and_keyed_by_source_and_gpu(tmp_path, monkeypatch):
    compiled, real = [], compiler._compile
    monkeypatch.setattr(compiler, "_compile", lambda *job: compiled.append(job) or real(*job))
    image = compile_kernels("crop", (9, 0), tmp_path)
    assert compile_kernels("crop", (9, 0), tmp_path) == image and len(compiled) == 1
    (stored,) = tmp_path.iterdir()
    stored.write_bytes(stored.read_bytes()[:-100])
    assert compile_kernels("crop", (9, 0), tmp_path) == image and len(compiled) == 2
    assert compile_kernels("crop", (8, 7), tmp_path) != image
    monkeypatch.setattr(compiler, "kernel_source", lambda name: "__global__ void f() {}")
    assert compile_kernels("crop", (9, 0), tmp_path) != image


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert compile_kernels("crop", (9, 0), tmp_path / "file" / "cache").startswith(b"\x7fELF")
