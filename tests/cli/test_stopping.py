"""Every command that writes has its output to itself, and leaves no hidden file however it is stopped.

`track` keeps what a kill leaves, and is in test_track_outputs.py.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from click.testing import CliRunner

from sanlite.cli.main import main
from sanlite.formats.pts import write_pts
from sanlite.signals import stop_by_exception
from tests.conftest import ROOT

TINY = "--model san-tiny --device cpu"
TOY = "sources={mine=['photos']}", "model.landmarks=68", "batch=2", "phase.0.steps=1", "export=false"
COMMANDS = {
    "predict": f"predict photos --out out/a.jsonl --draw out/drawn {TINY}",
    "pts": f"predict photos --out out --format pts {TINY}",
    "export": "export san-tiny --out out --precision fp32",
    "train": "train fine-tune --data . --out out --device cpu --set " + " --set ".join(TOY),
    "styles": "styles photos --out out --style gray",
    "eval": f"eval photos --out out/a.json {TINY}",
    "bench": f"bench --out out/a.json --seconds 0 {TINY}",
    "demo": f"demo --out out/a.jpg {TINY}",
}
# It waits at the first rename, when a whole file has yet to get its name.
PAUSING = """
import os, sys
from sanlite.cli.main import main
def pause(*given, replace=os.replace):
    if not os.path.abspath(given[1]).startswith(os.path.abspath("out")):
        return replace(*given)
    print("paused", flush=True)
    sys.stdin.read()
os.replace = pause
main()
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch, portrait, tiny):
    monkeypatch.chdir(tmp_path)
    os.mkdir("photos")
    picture = portrait[:256, 100:356].copy()
    for name in "abc":
        cv2.imwrite(f"photos/{name}.jpg", picture)
        write_pts(f"photos/{name}.pts", tiny.predict(picture).points[0])


def paused(name):
    process = subprocess.Popen(
        [sys.executable, "-c", PAUSING, *COMMANDS[name].split()],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert any("paused" in line for line in process.stdout)
    return process


def hidden():
    return sorted(Path().rglob(".*"))


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_second_job_is_refused_and_a_rerun_clears_what_a_kill_left(name):
    with paused(name) as first:
        try:
            second = CliRunner().invoke(main, COMMANDS[name].split())
        finally:
            first.kill()
    assert second.exit_code == 1 and "another job is writing it" in second.output
    assert any(path.name.startswith(".partial-") for path in hidden())
    rerun = CliRunner().invoke(main, COMMANDS[name].split())
    assert rerun.exit_code == 0, rerun.output
    kept = [".sanlite-sources"] if name == "styles" else []  # part of its output
    assert [path.name for path in hidden()] == kept and os.listdir("out")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_a_command_cleanly(stop):
    with paused("export") as process:
        process.send_signal(stop)
        assert process.wait(60) == 128 + stop
    assert not hidden() and not os.path.exists("out")


def test_a_second_signal_does_not_cut_the_tidying_short():
    tidied = False
    with pytest.raises(SystemExit, match="143"), stop_by_exception():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            tidied = True
    assert tidied


def test_nohup_keeps_a_command_running():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with stop_by_exception():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before)
