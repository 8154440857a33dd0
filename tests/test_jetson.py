"""The Jetson recipe, as far as it can be tried without the board."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.backends.tensorrt.test_bindings import RELEASES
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
    (tmp_path / "release").write_text(
        "# R{} (release), REVISION: {}, BOARD: generic\n".format(*release.split(".", 1))
    )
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
    ("release", "python", "glibc", "cuda"), [("36.4.3", "3.10", 35, "12"), ("39.2.0", "3.12", 39, "13")]
)
def test_the_recipe_resolves_for_each_jetpack(tmp_path, release, python, glibc, cuda):
    _, (_, packages, _) = install(tmp_path, release)
    found = resolve(tmp_path, python, glibc, ["-r", RECIPE / "requirements.txt", packages.split()[-1]])
    assert found["cuda-bindings"].startswith(cuda) and found["numpy"].startswith("1.")
    assert not [name for name in found if "opencv" in name]


def test_the_recipe_brings_every_base_dependency_but_opencv(tmp_path):
    done, (first, _, ours) = install(tmp_path, "36.4.3")
    assert done.returncode == 0 and first == "pip>=23" and ours.startswith("--no-deps")
    listed = (RECIPE / "requirements.txt").read_text()
    assert [wanted.split(">")[0] for wanted in REQUIREMENTS if wanted not in listed] == [
        "opencv-python-headless"
    ]


@pytest.mark.parametrize("release", ["35.6.0", "36.2.0", "36.3.0", "40.1.0"])
def test_another_jetpack_is_refused_before_anything_is_installed(tmp_path, release):
    done, installs = install(tmp_path, release)
    assert done.returncode == 1 and f"found Jetson Linux {release[:4]}" in done.stderr and not installs


@pytest.mark.parametrize("release", ["36.4.0", "36.5.0", "38.2.1", "38.4.0", "39.2.1"])
def test_each_accepted_jetpack_is_listed_and_its_tensorrt_is_checked(tmp_path, release):
    done, (_, packages, _) = install(tmp_path, release)
    rows = [line.split(" | ") for line in (RECIPE / "README.md").read_text().splitlines()]
    ((*_, cuda, tensorrt, _),) = [row for row in rows if len(row) == 6 and row[1][:2] == release[:2]]
    assert done.returncode == 0 and f"cuda-bindings>={cuda[:2]}" in packages
    assert any(checked.startswith(f"{tensorrt}.") for checked in RELEASES)
