"""The Jetson recipe, as far as it can be tried without the board."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

PROJECT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
REQUIREMENTS = re.findall(r'"(.+?)"', PROJECT.split("\ndependencies = [")[1].split("\n]")[0])
RECIPE = ROOT / "export" / "jetson"
needs_pypi = pytest.mark.skipif(not os.environ.get("SANLITE_PYPI"), reason="asks PyPI; set SANLITE_PYPI=1")


def install(tmp_path, release):
    """Run install.sh with a stand-in for Python. Gives the outcome, and the arguments of each pip install."""
    log, python = tmp_path / "log", tmp_path / "env" / "bin" / "python"
    python.parent.mkdir(parents=True)
    log.touch()
    for path in (python, python.with_name("python3")):
        path.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\n')
        path.chmod(0o755)
    (tmp_path / "release").write_text(f"# R{release} (release), REVISION: 4.3, BOARD: generic\n")
    environment = {
        "PATH": f"{python.parent}:{os.environ['PATH']}",
        "TEGRA_RELEASE": str(tmp_path / "release"),
    }
    done = subprocess.run(
        [RECIPE / "install.sh", tmp_path / "env"], env=environment, capture_output=True, text=True
    )
    return done, re.findall(r"-m pip install (.*)", log.read_text())


def resolve(tmp_path, python, glibc, requirements):
    """The versions that pip would install on aarch64, from wheels alone."""
    platforms = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, glibc + 1))]
    command = [sys.executable, "-m", "pip", "install", "-q", "--dry-run", "--report=-", "--only-binary=:all:"]
    command += ["--target", tmp_path, "--python-version", python]
    command += [f"--platform={name}" for name in platforms]
    report = json.loads(subprocess.run([*command, *requirements], check=True, stdout=subprocess.PIPE).stdout)
    return {item["metadata"]["name"].lower(): item["metadata"]["version"] for item in report["install"]}


@needs_pypi
def test_the_base_dependencies_resolve_for_python_3_10_on_aarch64(tmp_path):
    assert {"onnxruntime", "opencv-python-headless"} <= set(resolve(tmp_path, "3.10", 35, REQUIREMENTS))


@needs_pypi
@pytest.mark.parametrize(
    ("release", "python", "glibc", "cuda"), [(36, "3.10", 35, "12"), (38, "3.12", 39, "13")]
)
def test_the_recipe_resolves_for_each_jetpack(tmp_path, release, python, glibc, cuda):
    _, (_, packages, _) = install(tmp_path, release)
    found = resolve(tmp_path, python, glibc, ["-r", RECIPE / "requirements.txt", packages.split()[-1]])
    assert found["cuda-bindings"].startswith(cuda) and found["numpy"].startswith("1.")
    assert not [name for name in found if "opencv" in name]


def test_the_recipe_brings_every_base_dependency_but_opencv(tmp_path):
    done, (first, _, ours) = install(tmp_path, 36)
    assert done.returncode == 0 and first == "pip>=23" and ours.startswith("--no-deps")
    listed = (RECIPE / "requirements.txt").read_text()
    assert [wanted.split(">")[0] for wanted in REQUIREMENTS if wanted not in listed] == [
        "opencv-python-headless"
    ]


def test_an_older_jetpack_is_refused_before_anything_is_installed(tmp_path):
    done, installs = install(tmp_path, 35)
    assert done.returncode == 1 and "found Jetson Linux 35" in done.stderr and not installs
