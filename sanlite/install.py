"""The commands that install what is missing, fitted to this machine's system and NVIDIA driver.

They name packages, never `sanlite[extra]`: that name is not ours on PyPI, and on a Jetson its dependencies
would hide JetPack's OpenCV.
"""

import ctypes
import platform
import re
import sys
from pathlib import Path

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
_OLDEST_DRIVERS = {12: 525, 13: 580}  # for each major version of CUDA
_NO_CUDA = "macOS has no CUDA; use device='cpu'"
_JETSON_GPU = "on a Jetson, use backend='tensorrt'"
_JETSON = "a Jetson's GPU packages come from JetPack; in a clone of sanlite, run export/jetson/install.sh"


def installed() -> dict[str, str]:
    """Every package's version. None of them is imported."""
    from importlib import metadata  # slow to import, and a prediction never needs it

    found: dict[str, str] = {}
    for package in metadata.distributions():
        found.setdefault((package.metadata["Name"] or "").lower().replace("_", "-"), package.version)
    return found


def requirements(extra: str) -> list[str]:
    """What an extra installs, or the base dependency of this name. Empty if sanlite is not installed."""
    from importlib import metadata

    found: list[str] = []
    for line in next((own.requires for own in metadata.distributions(name="sanlite")), None) or ():
        wanted, *of_extra = re.split(r'(?:;| and) extra == "(.+)"', line)
        if (of_extra or re.split("[<>=]", wanted.replace("-", "_")))[0] != extra:
            continue
        inner = re.fullmatch(r"sanlite\[(.+)\]", wanted)
        found += [one for name in inner[1].split(",") for one in requirements(name)] if inner else [wanted]
    return [wanted.replace('"', "'") for wanted in found]


def driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA that the driver runs, or None without a driver. Asking starts no CUDA context."""
    version = ctypes.c_int()
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def pip(*arguments: str) -> str:
    """A command for this very Python, whose environment may not be the shell's."""
    resolves = arguments[0] == "install" and "--no-deps" not in arguments
    if resolves and TEGRA_RELEASE.exists() and installed().get("numpy", "").startswith("1."):
        arguments += ("numpy<2",)  # JetPack's OpenCV does not import under numpy 2
    words = (sys.executable, "-m", "pip", *arguments)
    return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in words)


def cure(extra: str) -> str:
    """How to get the packages of an extra here, or "torch-gpu"."""
    if extra == "torch-gpu":
        return _torch_gpu_cure()
    if extra in ("cuda", "tensorrt", "tensorrt-rtx"):
        if sys.platform == "darwin":
            return _NO_CUDA
        if TEGRA_RELEASE.exists():
            return _JETSON
        if (driver_cuda() or (13,)) < (13,):
            extra += "-cu12"
    if packages := requirements(extra):
        return f"run: {pip('install', *packages)}"
    return f"in a clone of sanlite, run: {pip('install', f'.[{extra}]')}"


def _torch_gpu_cure() -> str:
    """PyPI's PyTorch has CUDA only on Linux, and that is CUDA 13."""
    if sys.platform == "darwin":
        return _NO_CUDA
    if TEGRA_RELEASE.exists():
        return _JETSON_GPU
    if sys.platform == "linux" and (driver_cuda() or (13,)) >= (13,):
        return cure("export")
    return f"install a build for this system and driver from pytorch.org, then {cure('export')}"


def onnxruntime_gpu_cure() -> str:
    """How to swap ONNX Runtime's CPU build for its GPU build, or why PyPI has none for this machine."""
    if sys.platform == "darwin":
        return _NO_CUDA
    if TEGRA_RELEASE.exists():
        return _JETSON_GPU
    cuda = driver_cuda()
    if cuda is None:
        return "no NVIDIA driver was found either; check that `nvidia-smi` works, or use device='cpu'"
    # From 1.27 its wheels are made for CUDA 13. Those for Arm came later still, and not for Python 3.10.
    if platform.machine() not in ("x86_64", "AMD64") and (cuda < (13,) or sys.version_info < (3, 11)):
        return "PyPI has no onnxruntime-gpu for this CPU, driver and Python; use backend='tensorrt'"
    get = pip("install", "onnxruntime-gpu[cuda,cudnn]" + "<1.27" * (cuda < (13,)), "onnx")
    # Installing first means that nothing is removed where pip finds no wheel.
    return f"run: {get} && {pip('uninstall', '-y', 'onnxruntime', 'onnxruntime-gpu')} && {get}"


def driver_fault(*families: str) -> str:
    """If packages whose names start so need a newer driver: which, and the cure. Else empty."""
    cuda = driver_cuda()
    if cuda is None or cuda >= (13,):
        return ""
    found = "this NVIDIA driver runs CUDA up to {}.{}".format(*cuda)
    if cuda < (12,):
        return f"{found}; update it to {_OLDEST_DRIVERS[12]} or later, or use device='cpu'"
    packages = installed()
    newer = [
        name
        for name, version in packages.items()
        if re.match(r"tensorrt.*-cu13", name)
        or (name in ("cuda-bindings", "nvidia-cuda-nvrtc") and int(version.partition(".")[0]) >= 13)
    ]
    if not any(name.startswith(families) for name in newer):
        return ""
    # Both sets write the same files, and of two NVRTCs the newer is loaded, so the newer must go.
    extras = [extra for extra in ("tensorrt", "tensorrt-rtx") if f"{extra}-cu13" in newer]
    remove = pip("uninstall", "-y", *sorted(newer), *(extra for extra in extras if extra in packages))
    swap = _JETSON if TEGRA_RELEASE.exists() else cure(extras[0] if extras else "cuda")
    return (
        f"{found}, but CUDA 13 packages are installed, which need driver {_OLDEST_DRIVERS[13]} or later. "
        f"Update the driver, or change to the CUDA 12 packages. First run: {remove} ; then {swap}"
    )
