"""What a new user does first, run by an installed sanlite in an empty folder.

The argument is the backend that "auto" must take.
"""

import json
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
import pillow_heif
from PIL import Image

import sanlite
from sanlite.assets import PORTRAIT

NOSE_TIP = (224, 126)


def run(command):
    program = Path(sys.executable).with_name("sanlite")
    return subprocess.run([program, *command.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


def check_points(points):
    points = np.asarray(points)
    assert points.shape == (1, 68, 2), points.shape
    assert abs(points[0, 30] - NOSE_TIP).max() < 8, points[0, 30]


def check_records(lines, count):
    records = [json.loads(line) for line in lines.splitlines()]
    assert len(records) == count, lines
    for record in records:
        check_points([face["points"] for face in record["faces"]])


def write_inputs():
    Path("photos").mkdir()
    shutil.copy(PORTRAIT, "photos/a.jpg")
    portrait = Image.open(PORTRAIT)
    pillow_heif.from_pillow(portrait).save("photos/b.heic", quality=80, enc_params={"preset": "ultrafast"})
    with av.open("clip.mp4", "w") as video:
        stream = video.add_stream("libx264", 25, {"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = portrait.size
        for _ in range(5):
            video.mux(stream.encode(av.VideoFrame.from_image(portrait)))
        video.mux(stream.encode())


def main(backend):
    assert sanlite.__file__.startswith(sys.prefix), sanlite.__file__
    assert find_spec("torch") is None
    write_inputs()

    assert backend in run("demo --model san-open")
    Image.open("sanlite-demo.jpg").load()
    check_records(run("predict photos/a.jpg"), 1)
    check_records(run("predict photos/b.heic"), 1)
    run("predict photos --out photos.jsonl --draw drawn")
    check_records(Path("photos.jsonl").read_text(), 2)
    run("track clip.mp4 --out clip.jsonl --draw drawn.mp4")
    check_records(Path("clip.jsonl").read_text(), 5)
    assert len(list(sanlite.VideoReader("drawn.mp4"))) == 5

    check_points(sanlite.Detector("agents", device="cpu").predict(PORTRAIT).points)
    for model in ("san-tiny", "san"):
        for asked, taken in (("auto", backend), ("onnxruntime", "onnxruntime")):
            detector = sanlite.Detector(model, asked, "cpu")
            assert (detector.backend.name, detector.backend.precision) == (taken, "int8"), detector
            check_points(detector.predict(PORTRAIT).points)

    report = run("doctor")
    assert re.search(r"^video +ok", report, re.M), report
    gives_cure = re.search(r"^native, cpu +unavailable .*not compiled.*g\+\+", report, re.M)
    assert bool(gives_cure) == (backend != "native"), report


if __name__ == "__main__":
    main(sys.argv[1])
