import struct
import subprocess
import sys
import threading

import av
import cv2
import numpy as np
import pytest

from sanlite import InputError
from sanlite.tracking.video import CODECS, VideoReader, video_writer
from tests.tracking.clips import encode, noise, remux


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
    with VideoReader(source) as reader:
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


@pytest.mark.parametrize("suffix", list(CODECS))
def test_a_cut_off_file_gives_its_frames_and_then_says_so(tmp_path, suffix):
    path = write(tmp_path / f"cut{suffix}", noise(100))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(InputError, match=r"of 4\.0 s; it is cut off"):
        frames.extend(VideoReader(str(path)))
    assert 10 < len(frames) < 60


def read_damaged(path, message):
    frames = []
    with pytest.raises(InputError, match=message):
        frames.extend(VideoReader(path))
    return frames


KINDS = [("mp4", "libx264"), ("mkv", "libx264"), ("webm", "libvpx"), ("ts", "libx264"), ("avi", "mpeg4")]


@pytest.mark.parametrize(("suffix", "codec"), KINDS)
def test_a_zeroed_middle_is_named_and_the_rest_is_read(tmp_path, suffix, codec):
    path = encode(tmp_path / f"a.{suffix}", noise(100), codec)
    seconds, last = read(path)[-1]
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + len(content) // 8] = bytes(len(content) // 8)
    path.write_bytes(content)
    frames = read_damaged(path, r"damaged (at|between) [12]\.\d s|stops at 3.* damaged")
    assert 60 < len(frames) < 100 and (frames[-1][1] == last).all()
    assert suffix == "avi" or frames[-1][0] == pytest.approx(seconds)  # an AVI's times are a count of frames


def test_a_transport_stream_is_read_on_after_a_large_hole(tmp_path):
    path = encode(tmp_path / "a.ts", noise(100))
    content, last = path.read_bytes(), read(path)[-1][1]
    path.write_bytes(content[: len(content) // 3] + bytes(200_000) + content[len(content) // 2 :])
    frames = read_damaged(path, r"is damaged (at|between) 1\.\d s")
    assert len(frames) > 70 and (frames[-1][1] == last).all()


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "mjpeg"), ("ts", "libx264")])
def test_whole_packets_that_are_lost_are_noticed(tmp_path, suffix, codec):
    """The decoder sees nothing wrong, since every frame here is a keyframe."""
    path = encode(tmp_path / f"a.{suffix}", noise(100), codec, keyframes=1)
    with av.open(path) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux()]
    start, end = sum(packets[40]) + 4 if suffix == "mkv" else packets[41][0], packets[60][0]
    content = bytearray(path.read_bytes())
    content[start:end] = bytes(end - start)
    path.write_bytes(content)
    assert len(read_damaged(path, r"is damaged between 1\.\d s and 2\.\d s")) > 70


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("between_packets", [False, True])
def test_a_file_that_lacks_only_its_end_is_named(tmp_path, suffix, between_packets):
    path = encode(tmp_path / f"a.{suffix}", noise(100))
    with av.open(path) as container:
        end = list(container.demux())[92].pos if between_packets else int(0.93 * path.stat().st_size)
    path.write_bytes(path.read_bytes()[:end])
    assert 88 <= len(read_damaged(path, r"stops at 3\.\d s of 4\.0 s")) <= 94


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [*KINDS, ("avi", "libx264"), ("h264", "libx264"), ("flv", "libx264"), ("mpg", "mpeg2video")],
)
def test_every_frame_has_its_true_time(tmp_path, suffix, codec):
    times = [seconds for seconds, _ in read(encode(tmp_path / f"a.{suffix}", noise(40), codec))]
    assert times == pytest.approx(np.arange(40) / 25, abs=0.002)


@pytest.mark.parametrize(("suffix", "codec"), KINDS[:4])
def test_a_varying_rate_with_long_pauses_is_no_damage(tmp_path, suffix, codec):
    times = np.cumsum([0, *[0.04] * 10, 3, *[0.02] * 10, *[0.5] * 4])
    frames = read(encode(tmp_path / f"a.{suffix}", noise(len(times)), codec, times=times, sound=1))
    assert [seconds for seconds, _ in frames] == pytest.approx(times, abs=0.002)


def test_a_transport_stream_may_be_joined_or_start_anywhere(tmp_path):
    path = encode(tmp_path / "a.ts", noise(50), sound=2)
    content = path.read_bytes()
    path.write_bytes(content * 2)
    assert [seconds for seconds, _ in read(path)] == pytest.approx(np.arange(100) / 25, abs=0.002)
    path.write_bytes(content[len(content) // 3 :])
    assert len(read(path)) >= 25


def test_a_trimmed_mp4_starts_where_it_was_cut(tmp_path):
    whole = encode(tmp_path / "a.mp4", noise(100), keyframes=100)
    cut = read(remux(whole, tmp_path / "cut.mp4", start=2))
    assert len(cut) == 50 and cut[0][0] == 0 and (cut[0][1] == read(whole)[50][1]).all()


@pytest.mark.parametrize("quarters", range(4))
def test_a_mirrored_and_turned_picture_with_wide_pixels(tmp_path, quarters):
    stored = np.rot90(marked()[:, ::-1], -quarters)
    stored = cv2.resize(stored, None, fx=0.5, fy=1, interpolation=cv2.INTER_AREA)
    ((_, frame),) = read(encode(tmp_path / "a.mp4", [stored], pixel_shape=2, mirrored_turn=90 * quarters))
    assert frame.flags.c_contiguous and frame.flags.writeable and cv2.absdiff(frame, marked()).mean() < 5


@pytest.mark.parametrize("suffix", list(CODECS))
def test_an_odd_size_and_colours_survive(tmp_path, suffix):
    frame = np.full((35, 51, 3), (40, 200, 90), np.uint8)
    ((_, back),) = read(write(tmp_path / f"a{suffix}", [frame]))
    assert back.shape == (36, 52, 3) and np.abs(back - frame[0, 0].astype(int)).max() <= 4


def test_a_stream_may_change_its_size_and_a_frame_is_the_callers_to_keep(tmp_path):
    small, large = encode(tmp_path / "a.ts", [marked()] * 3), encode(tmp_path / "b.ts", noise(3).repeat(2, 1))
    small.write_bytes(small.read_bytes() + large.read_bytes())
    frames = [frame for _, frame in read(small)]
    assert [len(frame) for frame in frames] == [64] * 3 + [128] * 3
    assert cv2.absdiff(frames[0], marked()).mean() < 5 and not np.shares_memory(frames[0], frames[2])


def test_sound_alone_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no picture"):
        read(encode(tmp_path / "a.mkv", [], sound=1))


def test_leaving_the_loop_ends_the_thread(tmp_path):
    path, before = encode(tmp_path / "a.mp4", noise(40)), set(threading.enumerate())
    for _ in VideoReader(path):
        (thread,) = set(threading.enumerate()) - before
        break
    thread.join(60)
    assert not thread.is_alive()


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
