"""What the command group does for every command: closed streams, and secrets in its messages."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from sanlite.cli.main import main, one_line
from tests.conftest import ROOT

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses a POSIX shell and /dev/full")


def shell(line):
    command = ["sh", "-c", f'"$0" -m sanlite {line}', sys.executable]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


@pytest.mark.slow
@needs_linux
@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("predict {} --model san-tiny >&-", "standard output is closed"),
        ("track {} --model san-tiny >&-", "standard output is closed"),
        ("--help >/dev/full", "No space left on device"),
    ],
)
def test_output_that_cannot_be_written_gives_one_line(portrait_path, line, error):
    done = shell(line.format(portrait_path))
    assert done.returncode == 1 and done.stderr.splitlines()[-1] == f"Error: {error}"
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr


@pytest.mark.slow
@needs_linux
def test_a_job_that_writes_a_file_needs_no_stream(portrait_path, tmp_path):
    assert shell(f"predict {portrait_path} --out {tmp_path}/a.jsonl >&- 2>&-").returncode == 0
    assert '"points"' in (tmp_path / "a.jsonl").read_text()


@pytest.mark.parametrize(
    "url", ["rtsp://me:SECRET@camera/live", "http://camera/?token=SECRET", "me:SECRET@camera"]
)
@pytest.mark.parametrize("words", ["{}", "doctor {}", "track a.mp4 --threads {}", "demo --backend={}"])
def test_a_refused_argument_shows_no_secret(words, url):
    result = CliRunner().invoke(main, words.format(url).split())
    assert result.exit_code == 2 and "camera" in result.output and "SECRET" not in result.output


def test_a_file_error_shows_no_secret():
    assert one_line(OSError(2, "No such file", "http:/camera/?pwd=SECRET")) == "http://camera: No such file"
