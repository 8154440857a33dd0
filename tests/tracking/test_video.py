import struct
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import cv2
import numpy as np
import pytest

from sanlite import InputError
from sanlite.tracking.video import CODECS, VideoReader, video_writer


def marked():
    """Dark, with a white top left corner."""
    frame = np.full((64, 96, 3), 30, np.uint8)
    frame[:16, :16] = 255
    return frame


def write(path, frames, rate=25):
    with video_writer(path, rate) as add:
        for frame in frames:
            add(frame)
    return path


def read(source):
    with closing(VideoReader(str(source))) as reader:
        return list(reader)


@pytest.mark.parametrize("suffix", [*CODECS, ".MP4"])
def test_round_trip(tmp_path, suffix):
    frames = read(write(tmp_path / f"é 12:30 100%d{suffix}", [marked()] * 5, 30000 / 1001))
    assert [seconds for seconds, _ in frames] == pytest.approx(np.arange(5) / 29.97, abs=0.002)
    assert cv2.absdiff(frames[-1][1], marked()).mean() < 5
    assert len(list(tmp_path.iterdir())) == 1


def test_a_relative_name_with_a_colon_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "day:1.mp4", [marked()])
    assert len(read("day:1.mp4")) == 1


def test_frames_of_another_size_are_scaled_not_dropped(tmp_path):
    frames = read(write(tmp_path / "a.mp4", [marked(), cv2.resize(marked(), (192, 128))]))
    assert len(frames) == 2 and cv2.absdiff(frames[1][1], marked()).mean() < 5


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_rotation_metadata_is_honoured(tmp_path, quarters):
    """As a phone does: store the picture on its side, and put a clockwise turn in the track's header."""
    path = write(tmp_path / "phone.mp4", [np.ascontiguousarray(np.rot90(marked(), quarters))] * 2)
    content = bytearray(path.read_bytes())
    cos, sin = ((0, 65536), (-65536, 0), (0, -65536))[quarters - 1]
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, cos, sin, 0, -sin, cos)
    path.write_bytes(content)
    assert cv2.absdiff(read(path)[0][1], marked()).mean() < 5


def test_a_camera_stream_over_http():
    picture = cv2.imencode(".jpg", marked())[1].tobytes()

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}\r\n\r\n".encode()
            self.wfile.write((head + picture + b"\r\n") * 12)

    with HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        frames = read(f"http://127.0.0.1:{server.server_port}/video")
    assert len(frames) == 12 and (np.diff([seconds for seconds, _ in frames]) > 0).all()


def test_a_stream_that_refuses_is_named_without_its_password():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:  # answers 501 to everything
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(InputError, match=r"cannot open the stream http://127\.0\.0\.1"):
            read(f"http://admin:secret@127.0.0.1:{server.server_port}/video")


def test_bad_sources_are_named(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "words.mkv").write_text("not a video")
    for name, message in [
        ("gone.mp4", "no such file"),
        ("", "is a folder"),
        ("empty.mp4", "not a video"),
        ("words.mkv", "not a video"),
    ]:
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


@pytest.mark.parametrize("suffix", [".avi", ".mkv"])
def test_a_cut_off_file_gives_its_frames_and_then_says_so(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(0, 255, (100, 64, 96, 3), np.uint8)
    path = write(tmp_path / f"cut{suffix}", noise)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(InputError, match=r"of 4\.0 s; it is cut off"):
        frames.extend(VideoReader(str(path)))
    assert 10 < len(frames) < 60


def test_an_unknown_container_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"expected one of \.mp4"):
        write(tmp_path / "a.gif", [marked()])


_FILL_THE_DISK = """
import resource, sys, pathlib, numpy as np
from sanlite import SanliteError
from sanlite.tracking.video import CODECS, video_writer
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for suffix in CODECS:
    try:
        with video_writer(pathlib.Path(sys.argv[1], "a" + suffix), 25) as add:
            for frame in np.random.default_rng(0).integers(0, 255, (30, 64, 96, 3), np.uint8):
                add(frame)
    except SanliteError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a file size limit stands in for a full disk")
def test_a_full_disk_leaves_no_video(tmp_path):
    done = subprocess.run([sys.executable, "-c", _FILL_THE_DISK, tmp_path], capture_output=True, text=True)
    assert done.stdout.count("is the disk full?") == len(CODECS), done.stdout + done.stderr
    assert not list(tmp_path.iterdir())
