"""Daemon threads that are predicting when Python exits."""

import subprocess
import sys

import pytest

SCRIPT = """
import atexit, sys, threading

def last_job():  # registered before sanlite's, so it runs later
    done.clear()
    print(done.wait(10))

atexit.register(last_job)
import sanlite, sanlite.assets, sanlite.image

detector, done = sanlite.Detector("san-tiny", sys.argv[1]), threading.Event()
frame = sanlite.image.read_image(sanlite.assets.PORTRAIT)

def work():
    while True:
        detector.predict(frame)
        done.set()

for _ in range(4):
    threading.Thread(target=work, daemon=True).start()
done.wait()
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["onnxruntime", "auto"])
def test_the_exit_is_clean_and_they_work_until_then(backend):
    done = subprocess.run([sys.executable, "-c", SCRIPT, backend], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
