import os
import struct
import subprocess
import sys
import threading
import warnings
from contextlib import suppress

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from sanlite import BackendError, InputError
from sanlite.image import load_image
from sanlite.image.frame import YuvFrame, to_bgr
from sanlite.tracking.video import VideoReader, video_writer
from sanlite.tracking.video.writer import ENCODERS
from tests.tracking.clips import encode, encode_frames, noise, remux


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


@pytest.mark.parametrize("suffix", [*ENCODERS, ".MP4"])
def test_round_trip(tmp_path, suffix):
    frames = read(write(tmp_path / f"é 12:30 100%d{suffix}", [marked()] * 5, 30000 / 1001))
    assert [seconds for seconds, _ in frames] == pytest.approx(np.arange(5) / 29.97, abs=0.002)
    assert cv2.absdiff(frames[-1][1], marked()).mean() < 5
    assert len(list(tmp_path.iterdir())) == 1


def test_a_relative_name_with_a_colon_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "day:1.mp4", [marked()])
    assert len(read("day:1.mp4")) == 1


def test_frames_of_another_size_are_fitted_in_with_their_true_shape(tmp_path):
    upright = np.full((128, 64, 3), 200, np.uint8)
    frames = read(write(tmp_path / "a.mp4", [marked(), cv2.resize(marked(), (192, 128)), upright]))
    assert len(frames) == 3 and cv2.absdiff(frames[1][1], marked()).mean() < 5
    assert np.flatnonzero(frames[2][1].mean(axis=(0, 2)) > 100).tolist() == list(range(32, 64))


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


@pytest.mark.parametrize("suffix", list(ENCODERS))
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
    assert frames[-1][0] == pytest.approx(seconds)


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


@pytest.mark.parametrize(
    ("suffix", "codec"), [("ts", "mpeg2video"), ("m2ts", "mpeg2video"), ("y4m", "wrapped_avframe")]
)
def test_a_cut_inside_a_packet_is_named_though_no_length_is_stated(tmp_path, suffix, codec):
    path = encode(tmp_path / f"a.{suffix}", [marked()] * 20, codec)
    assert len(read(path)) == 20
    path.write_bytes(path.read_bytes()[:-101])
    assert len(read_damaged(path, "cut off")) >= 18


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
    with VideoReader(tmp_path / "a.mp4", planes=True) as reader:
        for _, planes in reader:
            assert isinstance(planes, YuvFrame) and cv2.absdiff(to_bgr(planes), frame).mean() < 2
            assert (reader.bgr() == frame).all()


@pytest.mark.parametrize("suffix", list(ENCODERS))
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
from sanlite.tracking.video.writer import ENCODERS, video_writer
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for suffix in ENCODERS:
    try:
        with video_writer(pathlib.Path(sys.argv[1], "a" + suffix), 25) as add:
            for frame in np.random.default_rng(0).integers(0, 255, (30, 64, 96, 3), np.uint8):
                add(frame)
    except SanliteError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a file size limit stands in for a full disk")
def test_after_a_full_disk_no_video_has_its_final_name(tmp_path):
    done = subprocess.run([sys.executable, "-c", _FILL_THE_DISK, tmp_path], capture_output=True, text=True)
    assert done.stdout.count("is the disk full?") == len(ENCODERS), done.stdout + done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {f"a.partial{suffix}" for suffix in ENCODERS}


@pytest.mark.parametrize("suffix", list(ENCODERS))
def test_a_video_plays_while_it_is_written_and_after_an_error(tmp_path, suffix):
    partial, killed, seen = tmp_path / f"a.partial{suffix}", tmp_path / f"killed{suffix}", []
    with pytest.raises(ZeroDivisionError), video_writer(tmp_path / f"a{suffix}", 10) as add:
        for frame in noise(80):
            add(frame)
        killed.write_bytes(partial.read_bytes())
        raise ZeroDivisionError
    with suppress(InputError):
        seen.extend(VideoReader(killed))
    assert len(seen) >= 30 and len(read(partial)) == 80
    write(tmp_path / f"a{suffix}", [marked()])
    assert len(read(partial)) == 80 and len(list(tmp_path.iterdir())) == 3


def test_opening_is_silent_and_tags_need_not_be_utf_8(tmp_path):
    for suffix in ("mkv", "mp4", "ts"):
        path = encode(tmp_path / f"a.{suffix}", noise(3), title="cafe!")
        assert b"cafe!" in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(b"cafe!", b"caf\xe9\xff"))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert len(read(path)) == len(read(write(tmp_path / "b.mkv", noise(3)))) == 3
        assert not caught


def test_without_pyav_the_error_says_what_to_install(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4", noise(1))
    monkeypatch.setitem(sys.modules, "av", None)
    for use in (lambda: read(path), lambda: write(tmp_path / "b.mp4", noise(1))):
        with pytest.raises(BackendError, match=r"pip install .*(av|video)"):
            use()


@pytest.mark.parametrize("live", ["0", "1"], ids=["to a file", "to a pipe"])
def test_a_matroska_file_from_a_killed_recorder_is_named(tmp_path, live):
    path, options = tmp_path / "a.mkv", {"live": live, "flush_packets": "1", "cluster_time_limit": "200"}
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream("mjpeg", 25, width=96, height=64, pix_fmt="yuvj420p")
        for pixels in noise(30):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        killed = path.read_bytes()
    assert len(read(path)) == 30
    # A pipe's writer marks no end, so there only a cut inside a cluster shows.
    for content in [killed[:-9], killed[: len(killed) // 2]] + [killed] * (live == "0"):
        path.write_bytes(content)
        assert len(read_damaged(path, "cut off")) > 5
    if hasattr(os, "mkfifo"):
        os.mkfifo(fifo := tmp_path / "fifo")
        threading.Thread(target=fifo.write_bytes, args=[killed[:-9]], daemon=True).start()
        assert len(read_damaged(fifo, "cut off")) > 5
        threading.Thread(target=fifo.write_bytes, args=[killed], daemon=True).start()
        assert len(read(fifo)) > 5


def test_a_matroska_file_that_lacks_only_its_last_frame_is_named(tmp_path):
    path = encode(tmp_path / "a.mkv", noise(20), keyframes=1)
    with av.open(path) as container:
        end = list(container.demux())[19].pos
    path.write_bytes(path.read_bytes()[:end])
    assert len(read_damaged(path, "cut off")) == 19


@pytest.mark.parametrize("suffix", ["webp", "avif", "gif", "png"])
def test_an_animated_image_gives_every_frame_at_its_time(tmp_path, suffix):
    first, *rest = (Image.new("RGB", (64, 48), (20 * n, 0, 200)) for n in range(10))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=rest, duration=[100] * 5 + [200] * 5)
    frames = read(tmp_path / f"a.{suffix}")
    assert [seconds for seconds, _ in frames] == pytest.approx(np.cumsum([0] + [0.1] * 5 + [0.2] * 4))
    assert np.abs([frame[9, 9] - np.array([200, 0, 20 * n]) for n, (_, frame) in enumerate(frames)]).max() < 8


@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize("white", [1023, 65535])
def test_deep_gray_follows_the_rule_for_images(tmp_path, portrait, white, planes):
    gray = np.uint16(portrait[:128, 160:288, 1] / 255 * white)
    path = encode_frames(tmp_path / "a.mkv", [av.VideoFrame.from_ndarray(gray, "gray16le")], "ffv1")
    ((_, frame),) = VideoReader(path, planes=planes)
    assert (frame == load_image(gray)).all() and frame.mean() > 80


@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize("layout", ["rgb48le", "gbrp16le", "rgba64le", "gbrap16le"])
def test_deep_colour_follows_it_too(tmp_path, portrait, layout, planes):
    pixels = np.uint16(portrait[:64, 192:256]) * 4
    stored = av.VideoFrame.from_ndarray(pixels[..., ::-1].copy(), "rgb48le").reformat(format=layout)
    ((_, frame),) = VideoReader(encode_frames(tmp_path / "a.nut", [stored], "rawvideo"), planes=planes)
    assert (frame == load_image(pixels)).all() and frame.mean() > 80


def _pq(light):
    power = (light * 203 / 1e4) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def _hlg(light):
    shown = light * 0.203
    scene = shown * np.maximum(shown @ [0.2627, 0.678, 0.0593], 1e-9)[..., None] ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize(("transfer", "curve"), [(16, _pq), (18, _hlg)])
def test_hdr_video_looks_like_its_source(tmp_path, portrait, transfer, curve):
    source = np.ascontiguousarray(portrait[::2, ::2])
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
    signal = curve((source[..., ::-1] / 255) ** 2.4 @ to_bt2020.T)
    luma = signal @ [0.2627, 0.678, 0.0593]
    blue, red = (signal[..., 2] - luma) / 1.8814, (signal[..., 0] - luma) / 1.4746
    planes = np.uint16(256 * np.dstack([16 + 219 * luma, 128 + 224 * blue, 128 + 224 * red]))
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p16le").reformat(format="yuv420p10le")
    frame.color_trc, frame.color_primaries, frame.colorspace, frame.color_range = transfer, 9, 9, 1
    ((_, shown),) = read(encode_frames(tmp_path / "a.mkv", [frame], "ffv1"))
    assert cv2.absdiff(shown, source).mean() < 5


def test_a_huge_video_is_refused_from_its_header(tmp_path):
    path = encode(tmp_path / "a.avi", noise(1), "mjpeg")
    content = path.read_bytes().replace(struct.pack("<2i", 96, 64), struct.pack("<2i", 16000, 16000))
    path.write_bytes(content.replace(struct.pack(">B2H", 8, 64, 96), struct.pack(">B2H", 8, 16000, 16000)))
    with pytest.raises(InputError, match=r"a\.avi: .*too large, 16000x16000"):
        VideoReader(path)


@pytest.mark.parametrize(("suffix", "codec"), KINDS)
def test_a_start_keeps_the_times_and_numbers_of_the_whole(tmp_path, suffix, codec):
    smooth = [np.roll(cv2.blur(noise(1)[0], (9, 9)), n, 1) for n in range(50)]
    path = encode(
        tmp_path / f"a.{suffix}", smooth, codec, **{"x264-params": "open-gop=1"} if "264" in codec else {}
    )
    whole = read(path)
    for skipped in (3, 29, 30, 32, 49):
        with VideoReader(path, start=skipped / 25 - 0.001) as reader:
            part = list(reader)
        assert reader.skipped == skipped and len(part) == 50 - skipped
        for (seconds, frame), (wanted, same) in zip(part, whole[skipped:], strict=True):
            assert seconds == pytest.approx(wanted) and (frame == same).all()
    with pytest.raises(InputError, match=r"ends at 2\.0 s, before the start"):
        VideoReader(path, start=9)
