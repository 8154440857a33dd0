"""This package's .cu files, compiled by NVRTC and kept on disk. Compiling needs no GPU."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sanlite import install
from sanlite.errors import BackendError, require
from sanlite.files import atomic

DIGEST_BYTES = 32


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "sanlite"


def kernel_source(name: str) -> str:
    return Path(__file__).with_name(f"{name}.cu").read_text(encoding="utf-8")


def compile_kernels(name: str, capability: tuple[int, int], cache_dir: Path | None) -> bytes:
    """`name`.cu as a cubin, or as PTX for a GPU that NVRTC does not know. Cached if `cache_dir` allows."""
    nvrtc = require("cuda.bindings.nvrtc", "cuda")
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except Exception as error:  # with no library to load, each release raises a type of its own
        raise BackendError(f"NVRTC was not found; {install.cure('cuda')}") from error
    sm = capability[0] * 10 + capability[1]
    return cached(
        name, f"sm{sm}-nvrtc{major}.{minor}", cache_dir, lambda source: _compile(nvrtc, name, source, sm)
    )


def cached(name: str, target: str, cache_dir: Path | None, build: Callable[[str], bytes]) -> bytes:
    """What `build` makes of `name`.cu. `target` names the GPU and the compiler."""
    source = kernel_source(name)
    if cache_dir is None:
        return build(source)
    key = hashlib.sha256(source.encode()).hexdigest()[:16]
    path = Path(cache_dir) / f"{name}-{target}-{key}.kernel"
    # The driver reads as many bytes as a compiled file's header claims, so a cut-off one could crash it.
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[DIGEST_BYTES:]).digest() == stored[:DIGEST_BYTES]:
            return stored[DIGEST_BYTES:]
    image = build(source)
    with suppress(OSError), atomic(path) as temporary:
        temporary.write_bytes(hashlib.sha256(image).digest() + image)
    return image


def _compile(nvrtc: Any, name: str, source: str, sm: int) -> bytes:
    def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
        status, *results = function(*arguments)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise BackendError(f"{function.__name__} failed with {status.name}")
        return results[0] if results else None

    def fetch(get_size: Any, get: Any) -> bytes:
        buffer = bytes(call(get_size, program))  # the bindings fill a bytes object in place
        call(get, program, buffer)
        return buffer

    known = call(nvrtc.nvrtcGetSupportedArchs)
    if sm < min(known):
        raise BackendError(
            f"this NVRTC needs SM {min(known)} or later and the GPU is SM {sm}. Change to CUDA 12's; run: "
            f"{install.pip('uninstall', '-y', 'nvidia-cuda-nvrtc')} && "
            f"{install.pip('install', *install.requirements('cuda-cu12'))}"
        )
    target = f"sm_{sm}" if sm in known else f"compute_{max(arch for arch in known if arch < sm)}"
    options = [f"--gpu-architecture={target}".encode(), b"--std=c++17"]
    program = call(nvrtc.nvrtcCreateProgram, source.encode(), f"{name}.cu".encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace")
            raise BackendError(f"NVRTC cannot compile {name}.cu for {target}: {log.rstrip(chr(0)).strip()}")
        if sm in known:
            return fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        call(nvrtc.nvrtcDestroyProgram, program)
