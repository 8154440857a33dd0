"""Live sources, from servers and pipes that the tests start, and from a stand-in for a camera."""

import os
import sys
import threading
import time
from itertools import islice

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from sanlite import InputError, VideoReader
from sanlite.cli.main import main
from sanlite.tracking.video import sources
from tests.tracking.clips import encode, encode_frames, noise
from tests.tracking.video.servers import (
    frames_numbered,
    motion_jpeg,
    number_of,
    numbered,
    rtsp_camera,
    sending,
    server,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::DeprecationWarning")


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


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


def test_a_stream_that_is_not_taken_as_live_loses_nothing_and_is_reconnected():
    answers = motion_jpeg(range(12)), motion_jpeg(range(12, 24))
    with server(*answers) as url, VideoReader(url, live=False) as reader:
        assert [number_of(frame) for _, frame in islice(reader, 24)] == list(range(24))


@pytest.mark.parametrize("kind", ["file", "url"])
def test_a_file_never_drops_a_frame(tmp_path, kind):
    path = encode(tmp_path / "a.ts", [numbered(number) for number in range(30)])
    with (
        server(sending(path.read_bytes(), "length")) as url,
        VideoReader(url if kind == "url" else path) as reader,
    ):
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
    monkeypatch.setattr(sources, "SILENCE", 1.5)
    over = threading.Event()

    def numbers():
        yield from [1] * 20
        over.wait(60)

    with server(motion_jpeg(numbers())) as url, pytest.raises(InputError, match=r"no data for 1\.5 s"):
        list(VideoReader(url, reconnect=0))
    over.set()


def test_a_stream_that_refuses_is_named_without_its_password():
    with server() as url, pytest.raises(InputError, match=r"open the stream http://127\.0\.0\.1") as caught:
        VideoReader(url)
    assert "secret" not in str(caught.value) and not caught.value.__cause__


def transport_stream(folder, numbers):
    return encode(folder / "a.ts", [numbered(number) for number in numbers]).read_bytes()


def numbers_until_error(reader, message):
    seen = []
    with reader, pytest.raises(InputError, match=message):
        seen.extend(number_of(frame) for _, frame in reader)
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("end", ["length", "chunk", "close"])
def test_a_recording_is_read_once_however_its_end_is_marked(tmp_path, end):
    answers = [sending(transport_stream(tmp_path, range(30)), end)] * (2 if end == "close" else 1)
    with server(*answers) as url, VideoReader(url, live=False, reconnect=5) as reader:
        assert [number_of(frame) for _, frame in reader] == list(range(30)) and not reader.lost


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["ts", "mkv", "mp4"])
def test_an_answer_with_no_last_chunk_is_named(tmp_path, suffix):
    content = encode(tmp_path / f"a.{suffix}", noise(30)).read_bytes()
    with server(*[sending(content[: len(content) // 2], "promised chunk")] * 9) as url:
        seen = numbers_until_error(VideoReader(url, False, reconnect=0.3), "closed before the end")
    assert 5 < len(seen) < 20


@pytest.mark.slow
def test_a_recording_that_breaks_goes_on_where_it_was(tmp_path):
    content = encode(tmp_path / "a.ts", noise(40), keyframes=1).read_bytes()
    with server(sending(content[: len(content) // 2], "promised chunk"), sending(content, "chunk")) as url:
        times = [seconds for seconds, _ in VideoReader(url, live=False)]
    assert times == pytest.approx(np.arange(40) / 25)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["ts", "mp4"])
def test_a_camera_that_sends_a_backlog_and_breaks_is_no_recording(tmp_path, layout):
    options = {"movflags": "+frag_keyframe+empty_moov"} if layout == "mp4" else {}
    parts = [
        encode_frames(tmp_path / f"a.{layout}", frames_numbered(numbers), "libx264", **options).read_bytes()
        for numbers in ([3] * 30, [20] * 30)
    ]
    with server(*(sending(part, "close") for part in parts)) as url:
        reader = VideoReader(url, reconnect=0.3)
        assert reader.live and set(numbers_until_error(reader, "not back within")) == {3, 20}


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["http", "rtsp"])
def test_times_include_a_silence_which_is_waited_for_once(tmp_path, monkeypatch, protocol):
    monkeypatch.setattr(sources, "SILENCE", 2.0)
    over, content = threading.Event(), transport_stream(tmp_path, [3] * 30)

    def numbers():
        yield from [3] * 30
        over.wait(60)

    def then_silent(request):
        sending(content, "close")(request)
        over.wait(60)

    back = sending(transport_stream(tmp_path, [20] * 30), "close")
    serving = server(then_silent, back) if protocol == "http" else rtsp_camera(numbers(), [20] * 30)
    with serving as url, VideoReader(url, live=False) as reader:
        began, seen = time.monotonic(), {}
        for seconds, frame in reader:
            seen[number_of(frame)] = seconds, time.monotonic() - began
            if 20 in seen:
                break
    over.set()
    (before, _), (after, waited) = seen[3], seen[20]
    assert before == pytest.approx(1.16, abs=0.05) and after - before >= 2 and after >= waited - 0.5
    assert reader._feed.first._fault == ("no data for 2 s" if protocol == "rtsp" else "")


@pytest.mark.slow
def test_a_break_is_never_status_0(tmp_path):
    options = ["--reconnect", "0", "--no-live", "--out", str(tmp_path / "a.csv"), "--model", "san-tiny"]
    with rtsp_camera(range(25)) as url:
        result = CliRunner().invoke(main, ["track", url, *options, "--device", "cpu"])
    table = (tmp_path / "a.csv").read_text()
    assert result.exit_code == 1 and "broke off" in result.stderr and table.count("rtsp://127.0.0.1:") == 25
    assert "secret" not in result.output + table


@pytest.mark.parametrize("command", ["track", "bench"])
def test_no_message_or_file_holds_a_secret(tmp_path, command):
    quick = [
        "--model",
        "san-tiny",
        "--device",
        "cpu",
        *["--seconds", "0", "--out", "-"] * (command == "bench"),
    ]
    with server(sending(transport_stream(tmp_path, range(9)), "length")) as url:
        names = url, url, url.removeprefix("http://"), url.replace("/secret", ":x/secret")
        results = [CliRunner().invoke(main, [command, name, *quick]) for name in names]
    assert [result.exit_code for result in results] == [0, 1, 1, 1] and "http://127.0.0.1:" in results[
        0
    ].stdout
    assert not any("secret" in result.output or not result.output for result in results)
    assert "secret" not in sources.identify("rtspsrc user-pw=secret ! appsink").name


@pytest.fixture
def cameras(monkeypatch):
    """Each one opened. It has 1280x720 only as Motion JPEG, and is unplugged after five frames."""
    opened = []

    class Camera:
        def __init__(self, number, driver):
            opened.append(self)
            self.driver, self.thread = driver, threading.current_thread()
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


def test_a_camera_is_first_opened_by_the_caller_and_on_linux_with_v4l2(cameras):
    with VideoReader(0, reconnect=0) as reader:
        assert list(reader) and reader.lost
    assert cameras[0].thread is threading.current_thread()
    assert cameras[0].driver == (cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
