"""Each set of kernels against the plain C++ reference: on this CPU with sanitizers, and in emulation."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sanlite.backends import native

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
SOURCE = ROOT / "sanlite" / "backends" / "native"
MODULE, PROGRAM = SOURCE / "module.cpp", HERE / "compare_kernels.cpp"
LIBRARY = sorted(set(SOURCE.glob("*.cpp")) - {MODULE})
FLAGS = [
    "-std=c++17",
    "-ffp-contract=off",
    "-pthread",
    f"-I{SOURCE}",
    "-isystem",
    sysconfig.get_path("include"),
]
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
SANITIZERS = [
    "-O1",
    "-g1",
    "-fPIC",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
]

pytestmark = pytest.mark.slow
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"needs {' and '.join(missing)}")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def in_parallel(work, items):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(work, items))


def compile_all(compiler, flags, sources, folder, *command):
    def one(source):
        run(compiler, *command, *FLAGS, *flags, "-c", source, "-o", folder / f"{source.stem}.o")
        return folder / f"{source.stem}.o"

    return in_parallel(one, sources)


def assert_agree(command, seeds, names):
    assert names and run(*command, str(seeds), *names).splitlines() == [f"{name} agrees" for name in names]


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """A folder with the comparing program and the extension, built with AddressSanitizer and UBSan."""
    need("g++")
    folder = tmp_path_factory.mktemp("sanitized")
    *objects, module, program = compile_all(
        "g++", [*SANITIZERS, *WARNINGS], [*LIBRARY, MODULE, PROGRAM], folder
    )
    run("g++", *SANITIZERS, *objects, program, "-o", folder / "compare")
    run("g++", *SANITIZERS, "-shared", *objects, module, "-o", folder / "_core.so")
    return folder


def test_the_kernels_that_this_cpu_has(sanitized):
    if not (names := native._core.instruction_sets()[:-1]):
        pytest.skip("this CPU runs only the reference")
    assert_agree([sanitized / "compare"], 12, names)


def test_the_backends_tests_pass_under_the_sanitizers(sanitized):
    swap = (
        "import importlib.util as u, sys, pytest; name = 'sanlite.backends.native._core';"
        "sys.modules[name] = u.module_from_spec(u.spec_from_file_location(name, sys.argv[1]));"
        "sys.exit(pytest.main(sys.argv[2:]))"
    )
    runtimes = [run("g++", f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so")]
    environment = {**os.environ, "LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    tests = [HERE / "test_damage.py", HERE / "test_backend.py", "-qsx", "-m", "not slow"]
    assert " passed" in run(
        sys.executable, "-c", swap, sanitized / "_core.so", *tests, env=environment, cwd=ROOT
    )


@on_x86
def test_the_vnni_kernels_through_simde(tmp_path):
    need("g++")
    if not Path("/usr/include/simde").is_dir():
        pytest.skip("needs SIMDe (Debian's libsimde-dev)")
    emulate = ["-O1", "-Wno-psabi", f"-I{HERE / 'emulated'}", "-DBEGIN_TARGET(set)=", "-DEND_TARGET="]
    emulated = [SOURCE / "avx512_vnni.cpp", SOURCE / "avx_vnni.cpp", SOURCE / "sample_avx2.cpp"]
    objects = compile_all("g++", emulate, emulated, tmp_path)
    objects += compile_all("g++", ["-O1"], [*(set(LIBRARY) - set(emulated)), PROGRAM], tmp_path)
    run("g++", *objects, "-o", tmp_path / "compare")
    assert_agree([tmp_path / "compare"], 8, ["avx512-vnni", "avx-vnni"])


@on_x86
def test_the_standard_cpp_that_msvc_gets(tmp_path):
    need("g++")
    if "avx2" not in native._core.instruction_sets():
        pytest.skip("needs AVX2")
    standard = ["-O1", "-mavx2", "-mavxvnni", "-DSANLITE_NO_EXTENSIONS", "-pedantic-errors", *WARNINGS]
    run("g++", *compile_all("g++", standard, [*LIBRARY, PROGRAM], tmp_path), "-o", tmp_path / "compare")
    assert_agree([tmp_path / "compare"], 6, ["avx2"])


@pytest.mark.skipif(sys.platform != "linux", reason="borrows the headers of a Linux Python")
@pytest.mark.parametrize("target", ["x86_64-windows-gnu", "x86_64-macos", "aarch64-macos"])
def test_it_compiles_for_other_systems(tmp_path, monkeypatch, target):
    """With Clang and each system's own C library. Nothing is linked or run."""
    zig = Path(pytest.importorskip("ziglang").__file__).with_name("zig")
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path))
    (tmp_path / "sys").mkdir()
    (
        tmp_path / "sys" / "select.h"
    ).touch()  # Linux's pyconfig.h says that there is one, and that long is wide
    flags = ["-target", target, "-O0", "-g0", "-idirafter", tmp_path, "-DLONG_BIT=64", *WARNINGS]
    assert all(path.stat().st_size for path in compile_all(zig, flags, [*LIBRARY, MODULE], tmp_path, "c++"))


@on_x86
def test_the_arm_kernels_under_qemu(tmp_path):
    need("aarch64-linux-gnu-g++", "qemu-aarch64")
    objects = compile_all("aarch64-linux-gnu-g++", ["-O2", *WARNINGS], [*LIBRARY, PROGRAM], tmp_path)
    run("aarch64-linux-gnu-g++", "-static", *objects, "-o", tmp_path / "compare")
    assert_agree(["qemu-aarch64", "-cpu", "cortex-a76", tmp_path / "compare"], 8, ["arm-dot"])


@on_x86
@pytest.mark.parametrize(("cpu", "sets"), [("Opteron_G1", "reference"), ("Haswell", "avx2 reference")])
def test_the_installed_extension_runs_on_an_older_cpu(cpu, sets):
    """Loaded alone: NumPy and ONNX Runtime have needs of their own."""
    need("qemu-x86_64")
    script = """if True:
        import struct, sys
        sys.path.insert(0, sys.argv[1])
        import _core
        stem = struct.pack("12i3f", 3, 0, -1, -1, -1, -1, 48, 0, 0, 0, 0, 0, 0, 0, 0)
        stem += struct.pack("12i3f", 0, 1, -1, -1, -1, -1, 1, 1, 1, 0, 0, -1, 0, 0, 0)
        for name in _core.instruction_sets():
            network, _ = _core.open_network(stem, bytes([1] * 48), bytes(4), struct.pack("f", 1), name, 16)
            frame = memoryview(bytes([2] * 48)).cast("B", (4, 4, 3))
            affine = memoryview(struct.pack("6f", 1, 0, 0, 0, 1, 0)).cast("f")
            assert _core.run(network, frame, (affine, 4, 4, 4, 4))[0] == [struct.pack("f", 96)]
            print(name)
    """
    python, folder = Path(sys.executable).resolve(), Path(native._core.__file__).parent
    assert run("qemu-x86_64", "-cpu", cpu, python, "-S", "-c", script, folder).split() == sets.split()


def test_the_format():
    need("clang-format")
    files = [path for folder in (SOURCE, HERE) for kind in ("*.cpp", "*.h") for path in folder.rglob(kind)]
    run("clang-format", "--dry-run", "--Werror", *files)


def test_clang_tidy_finds_nothing():
    need("clang-tidy")
    in_parallel(lambda path: run("clang-tidy", "--quiet", path, "--", *FLAGS, *WARNINGS), [*LIBRARY, MODULE])
