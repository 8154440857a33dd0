"""What this machine is and has installed, to record beside a measurement."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from sanlite import install

_PACKAGES = re.compile(
    r"sanlite|av|numpy|pillow|onnx|torch|pycuda|ray|cuda-bindings|onnxruntime(-gpu)?|opencv-.*python.*"
    r"|tensorrt(-rtx)?(-cu\d+)?|nvidia-cuda-nvrtc.*|mediapipe|dlib"
)
_VECTOR_FLAGS = {"avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimd", "asimddp", "i8mm"}


def versions() -> dict[str, str]:
    """The installed packages that bear on speed or results. None of them is imported."""
    found = {name: version for name, version in install.installed().items() if _PACKAGES.fullmatch(name)}
    return dict(sorted({"python": platform.python_version(), **found}.items()))


def hardware() -> dict[str, Any]:
    """The CPU, and the GPUs and Jetson board where there are any."""
    lines = (line.partition(":") for line in _read("/proc/cpuinfo").splitlines())
    cpu = {key.strip(): value.strip() for key, _, value in lines}
    flags = set(cpu.get("flags", cpu.get("Features", "")).split())
    found: dict[str, Any] = {
        "cpu": cpu.get("model name") or platform.processor() or platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "vector_instructions": sorted(flags & _VECTOR_FLAGS),
        "system": f"{platform.system()} {platform.machine()}",
    }
    if gpus := _output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"):
        found["gpus"] = [
            dict(zip(("name", "driver"), line.rsplit(", ", 1), strict=False)) for line in gpus.splitlines()
        ]
    if cuda := install.driver_cuda():
        found["driver_cuda"] = "{}.{}".format(*cuda)
    if board := jetson():
        found["jetson"] = board
    return found


def jetson() -> dict[str, str | None] | None:
    """The board, its release and its power mode, which changes every timing; None on other machines."""
    release = _read("/etc/nv_tegra_release")
    if not release:
        return None
    mode = re.search(r"NV Power Mode: *(.+)", _output("nvpmodel", "-q"))
    return {
        "board": _read("/proc/device-tree/model").rstrip("\0"),
        "release": release.splitlines()[0].lstrip("# "),
        "power_mode": mode[1].strip() if mode else None,
    }


def peak_memory() -> float | None:
    """This process's peak resident megabytes, on Linux. `getrusage` would count its parent's too."""
    peak = re.search(r"VmHWM:\s*(\d+)", _read("/proc/self/status"))
    return int(peak[1]) / 1024 if peak else None


def reset_peak_memory() -> None:
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
