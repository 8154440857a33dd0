"""Live sources, from servers and pipes that the tests start, and from a stand-in for a camera."""

import os
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from sanlite import InputError, VideoReader
from sanlite.cli.main import main
from sanlite.tracking.video import decoding
from tests.tracking.clips import encode, noise


def numbered(number):
    return np.full((32, 32, 3), 8 * number + 5, np.uint8)


def number_of(frame):
    return int(frame.mean() // 8)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def server(*answers):
    """Yields a URL. Each request gets the next answer, and those after the last get an error."""
    waiting = list(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                waiting.pop(0)(self) if waiting else self.send_error(503)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://admin:secret@127.0.0.1:{made.server_port}/video"
        finally:
            made.shutdown()


def motion_jpeg(numbers):
    def answer(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        for number in numbers:
            picture = cv2.imencode(".jpg", numbered(number))[1].tobytes()
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}\r\n\r\n"
            request.wfile.write(head.encode() + picture + b"\r\n")

    return answer


def recording(path, sized):
    def answer(request):
        request.send_response(200)
        if sized:
            request.send_header("Content-Length", path.stat().st_size)
        request.end_headers()
        request.wfile.write(path.read_bytes())

    return answer


def test_a_slow_reader_gets_the_newest_frame_and_the_rest_are_counted():
    go = threading.Event()

    def numbers():
        yield from [0] * 30
        go.wait(60)
        yield from range(1, 21)

    with server(motion_jpeg(numbers())) as url, VideoReader(url, reconnect=0) as reader:
        frames = iter(reader)
        next(frames)
        go.set()
        reader._feed.join(60)  # as slow as a reader can be
        assert reader.live and reader.length is None
        assert [number_of(frame) for _, frame in frames] == [20] and 19 <= reader.dropped <= 48


def test_a_stream_that_is_not_taken_as_live_loses_nothing():
    with server(motion_jpeg(range(12))) as url, VideoReader(url, live=False) as reader:
        assert [number_of(frame) for _, frame in reader] == list(range(12))


@pytest.mark.parametrize("kind", ["file", "url"])
def test_a_file_never_drops_a_frame(tmp_path, kind):
    path = encode(tmp_path / "a.ts", [numbered(number) for number in range(30)])
    with server(recording(path, sized=True)) as url, VideoReader(url if kind == "url" else path) as reader:
        time.sleep(0.1)
        assert [number_of(frame) for _, frame in reader] == list(range(30))
        assert not reader.live and reader.dropped == 0


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="named pipes")
@pytest.mark.parametrize("live", [None, True])
def test_a_pipe_drops_frames_only_if_it_is_called_live(tmp_path, live):
    content = encode(tmp_path / "a.ts", [numbered(number) for number in range(20)]).read_bytes()
    os.mkfifo(fifo := tmp_path / "fifo")
    threading.Thread(target=fifo.write_bytes, args=[content], daemon=True).start()
    with VideoReader(fifo, live) as reader:
        reader._feed.join(60 if live else 0.1)
        assert [number_of(frame) for _, frame in reader] == ([19] if live else list(range(20)))


@pytest.mark.slow
def test_a_broken_stream_is_reconnected_and_its_clock_goes_on(caplog):
    seen, go = [], threading.Event()

    def back_again(request):
        go.wait(60)
        motion_jpeg([25] * 3)(request)

    answers = motion_jpeg([10] * 3), lambda request: request.send_error(503), back_again
    with server(*answers) as url, VideoReader(url, reconnect=60) as reader:
        for seconds, frame in reader:
            go.set()
            seen.append((seconds, number_of(frame)))
            if seen[-1][1] == 25:
                reader.stop()
    times, numbers = np.transpose(seen)
    assert (numbers[0], numbers[-1]) == (10, 25) and (np.diff(times) > 0).all() and times[-1] >= 0.5
    assert "lost http://127.0.0.1" in caplog.text and "secret" not in caplog.text


@pytest.mark.slow
def test_a_stream_that_stays_away_is_named_and_its_frames_are_kept(tmp_path):
    with server(motion_jpeg(range(5))) as url:
        arguments = [url, "--reconnect", "0.3", "--out", str(tmp_path / "a.jsonl"), "--model", "san-tiny"]
        result = CliRunner().invoke(main, ["track", *arguments, "--device", "cpu"])
    assert result.exit_code == 1 and "not back within 0.3 s" in result.stderr and "dropped: " in result.stderr
    assert "secret" not in result.output and (tmp_path / "a.jsonl").read_text()


@pytest.mark.slow
def test_silence_counts_as_a_break(monkeypatch):
    monkeypatch.setattr(decoding, "SILENCE", 1.5)
    over = threading.Event()

    def numbers():
        yield from [1] * 20
        over.wait(60)

    with server(motion_jpeg(numbers())) as url, pytest.raises(InputError, match=r"no data for 1\.5 s"):
        list(VideoReader(url, reconnect=0))
    over.set()


def test_a_recording_of_unstated_length_is_not_played_again(tmp_path):
    path = encode(tmp_path / "a.ts", noise(10), times=np.arange(10) * 9.0)
    with server(recording(path, sized=False)) as url, VideoReader(url, reconnect=1) as reader:
        assert list(reader)


def test_a_stream_that_refuses_is_named_without_its_password():
    with server() as url, pytest.raises(InputError, match=r"open the stream http://127\.0\.0\.1") as caught:
        VideoReader(url)
    assert "secret" not in str(caught.value) and not caught.value.__cause__


@pytest.fixture
def cameras(monkeypatch):
    """Each one opened. It has 1280x720 only as Motion JPEG, and is unplugged after five frames."""
    opened = []

    class Camera:
        def __init__(self, number):
            opened.append(self)
            self.left, self.released = 5, False
            self.mode = {cv2.CAP_PROP_FRAME_WIDTH: 640, cv2.CAP_PROP_FRAME_HEIGHT: 480, cv2.CAP_PROP_FPS: 30}
            self.get = self.mode.get

        def isOpened(self):
            return True

        def set(self, key, value):
            if key == cv2.CAP_PROP_FOURCC or (cv2.CAP_PROP_FOURCC in self.mode and value in (1280, 720, 60)):
                self.mode[key] = value

        def read(self):
            self.left -= 1
            size = self.get(cv2.CAP_PROP_FRAME_HEIGHT), self.get(cv2.CAP_PROP_FRAME_WIDTH)
            return (True, np.zeros((*size, 3), np.uint8)) if self.left >= 0 else (False, None)

        def release(self):
            self.released = True

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    return opened


def test_a_camera_is_asked_for_its_mode_each_time_it_is_plugged_in(cameras, caplog):
    with VideoReader(0, size=(1280, 720), rate=60) as reader:
        assert reader.live and reader.rate == 60
        assert {frame.shape for _, frame in islice(reader, 7)} == {(720, 1280, 3)}
    until(lambda: all(camera.released for camera in cameras))
    assert len(cameras) >= 2 and "no such mode" not in caplog.text


def test_a_mode_that_a_camera_lacks_is_reported(cameras, caplog):
    list(VideoReader("0", size=(4000, 3000), reconnect=0))
    assert "camera 0 has no such mode, and gives 640x480 at 30 frames a second" in caplog.text


@pytest.mark.parametrize("wrong", [{"size": 640}, {"size": (0, 1)}, {"rate": -1}, {"reconnect": np.nan}])
def test_bad_settings_are_named(cameras, wrong):
    with pytest.raises(InputError, match=f"{next(iter(wrong))} is .*; expected"):
        VideoReader(0, **wrong)
