"""Encoding frames with PyAV, each at its own time."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

# Without B-frames, an MP4's stated length is right at a variable rate too.
_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "20", "bf": "0"},
    "libvpx": {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "20M"},
    "mjpeg": {"qmin": "3", "qmax": "3"},
}
# Written a second at a time, so that a file which is never finished still plays.
_FRAGMENTS = {"movflags": "+empty_moov+default_base_moof", "frag_duration": "1000000"}
_CLUSTERS = {"cluster_time_limit": "1000"}
_LAYOUTS = {".mp4": _FRAGMENTS, ".mov": _FRAGMENTS, ".mkv": _CLUSTERS, ".webm": _CLUSTERS, ".avi": {}}
_CLOCK = Fraction(1, 90_000)
_BT709 = 1


class Encoder:
    """A video file with the size of its first frame, made even, as 4:2:0 colour needs."""

    def __init__(self, path: Path, codec: str, rate: float, first: np.ndarray) -> None:
        options = {"flush_packets": "1", **_LAYOUTS[path.suffix.lower()]}
        self._container = av.open(str(path.absolute()), "w", container_options=options)
        self._rate, self._size = Fraction(rate).limit_denominator(1001), first.shape[1::-1]
        self._stream = stream = self._container.add_stream(codec, self._rate, _OPTIONS[codec])
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.width, context.height = (side + side % 2 for side in self._size)
        context.pix_fmt, context.thread_type = "yuv420p", "AUTO"
        # AVI has slots at a constant rate, and leaves empty those that get no frame.
        self._tick = context.time_base = 1 / self._rate if codec == "mjpeg" else _CLOCK
        self._range = context.color_range = ColorRange.JPEG if codec == "mjpeg" else ColorRange.MPEG
        self._space = Colorspace.ITU601  # the only one that JPEG and VP8 know
        if codec == "libx264":  # unless told, players guess by the picture's size
            self._space = Colorspace.ITU709
            context.colorspace = context.color_primaries = context.color_trc = _BT709
        self._reformatter = VideoReformatter()
        self._durations: dict[int, int] = {}  # of the frames inside the encoder
        self._last, self._next, self._open = -1, 0.0, True

    def write(self, pixels: np.ndarray, seconds: float | None, duration: float | None) -> None:
        seconds, duration = self._next if seconds is None else seconds, duration or float(1 / self._rate)
        width, height = self._size
        if pixels.shape[:2] != (height, width):
            pixels = _letterboxed(pixels, width, height)
        if width % 2 or height % 2:
            pixels = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), "bgr24"),
            format="yuv420p",
            dst_colorspace=self._space,
            dst_color_range=self._range,
        )
        self._last, self._next = max(self._last + 1, round(seconds / self._tick)), seconds + duration
        frame.pts, frame.time_base = self._last, self._tick
        self._durations[self._last] = max(1, round(duration / self._tick))
        self._encode(frame)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        assert isinstance(self._stream, av.VideoStream)
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts or 0, 0)
            self._container.mux(packet)

    def close(self) -> None:
        if self._open:
            self._open = False
            with self._container:
                self._encode(None)


def _letterboxed(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    scale = min(width / pixels.shape[1], height / pixels.shape[0])
    across, down = (max(1, round(side * scale)) for side in pixels.shape[1::-1])
    left, top = (width - across) // 2, (height - down) // 2
    canvas = np.zeros((height, width, 3), np.uint8)
    canvas[top : top + down, left : left + across] = cv2.resize(
        pixels, (across, down), None, 0, 0, cv2.INTER_AREA
    )
    return canvas


def join_fragments(source: Path, target: Path) -> None:
    """Copy an MP4 with one index in front, so that every editor takes it and it plays while it downloads."""
    options = {"movflags": "+faststart"}
    with (
        av.open(str(source.absolute())) as old,
        av.open(str(target.absolute()), "w", container_options=options) as new,
    ):
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in old.demux():
            if packet.size:
                packet.stream = stream
                new.mux(packet)
