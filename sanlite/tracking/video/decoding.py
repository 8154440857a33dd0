"""Files, pipes and URLs, decoded by PyAV into upright frames with square pixels."""

import errno
import struct
import time
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import av
import cv2
import numpy as np
from av.filter import Graph
from av.format import Flags
from av.stream import Disposition

from sanlite.errors import InputError
from sanlite.tracking.video.damage import Damage
from sanlite.tracking.video.handover import Picture
from sanlite.tracking.video.sources import Source, plausible_rate

SILENCE = 10.0  # seconds without data, after which a URL counts as broken
_FULL_HD = 1920 * 1088
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless told otherwise.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class Decoder:
    """One connection to a source.

    Attributes:
        reconnects: Whether its end is a break, to be mended by opening it again.
    """

    def __init__(self, source: Source, live: bool | None) -> None:
        self._source, self._opened, url = source, time.monotonic(), source.kind == "url"
        options = {"rtsp_flags": "prefer_tcp"}  # UDP loses packets
        options["resync_size"] = str(2**31 - 1)  # bytes; in MPEG-TS, FFmpeg would give up after a 64 KB hole
        if live or (url and live is None):
            options["analyzeduration"] = "500000"  # microseconds; FFmpeg would watch for five seconds first
        try:
            self._container = container = av.open(
                source.address, container_options=options, timeout=SILENCE if url else None, **_LENIENT
            )
        except av.FFmpegError as error:
            raise InputError(_cannot_open(source, error)) from None  # its own text shows the password
        streams = [one for one in container.streams.video if not one.disposition & Disposition.attached_pic]
        if not streams or streams[0].codec_context is None:
            container.close()
            lack = "is in a codec that FFmpeg lacks" if streams else "is not a video: it has no picture"
            raise InputError(f"{source.name} {lack}")
        self._stream = stream = streams[0]
        self._format = container.format.name

        rate = stream.average_rate or stream.guessed_rate
        if self._format == "avi" or Flags.no_timestamps in Flags(container.format.flags):
            rate = stream.guessed_rate  # their average is their clock's rate, or a default
        self.rate = plausible_rate(float(rate or 0))
        seconds = (stream.duration or 0) * (stream.time_base or 0) or (container.duration or 0) / av.time_base
        self.length = round(seconds * self.rate) or None
        self._http = source.address.lower().startswith("http")
        # A server states a recording's length, in seconds or in bytes.
        recording = container.duration or (self._http and self._format != "hls" and (container.size or 0) > 0)
        self._endless = url and not recording
        self.live = self._endless if live is None else live
        self.reconnects = self._endless and self.live

        # Threads that take a frame each also delay each frame, so a live source has them only if it must.
        small = stream.codec_context.width * stream.codec_context.height <= _FULL_HD
        stream.codec_context.thread_type = "SLICE" if self.live and small else "AUTO"
        self._converter = lru_cache(maxsize=1)(_converter)

    def __iter__(self) -> Iterator[Picture]:
        """Gives every frame that can be decoded. Then, unless live, raises if some could not."""
        stream, codec = self._stream, self._stream.codec_context
        damage = Damage(self._container, stream, self.rate)
        # The container's word on the pixels' shape comes first. The codec's may change along the way.
        shape = stream.sample_aspect_ratio if stream.sample_aspect_ratio != codec.sample_aspect_ratio else 0
        matrix, played = None, 0.0
        for frame in self._frames(damage):
            # AVI stores no times of showing, and Motion JPEG over HTTP no times at all.
            stamp = frame.dts if self._format == "avi" else frame.pts
            tick = stream.time_base or 0
            seconds = None if stamp is None else float(stamp * tick)
            duration = (self._format != "avi" and float(frame.duration * tick)) or 1 / self.rate
            damage.see(seconds, frame.is_corrupt)
            if self._format == "mpjpeg" and self.live:
                seconds = time.monotonic()
            matrix = matrix or _display_matrix(frame)
            width = max(1, round(frame.width * (shape or codec.sample_aspect_ratio or 1)))
            played += duration
            yield Picture(seconds, duration, partial(self._pixels, frame, width, matrix))

        if self._http and self._format != "mpjpeg" and played > 1.25 * (time.monotonic() - self._opened):
            self.reconnects = False  # it came faster than it plays: a recording, which would only start again
        if not self.live and (verdict := damage.verdict()):
            raise InputError(f"{self._source.name} {verdict}")

    def _frames(self, damage: Damage) -> Iterator[av.VideoFrame]:
        def decode(packet: av.Packet | None) -> list[av.VideoFrame]:
            try:
                return self._stream.decode(packet)
            except av.FFmpegError:
                damage.mark()
                return []

        try:
            for packet in self._container.demux():
                if damage.accepts(packet):
                    yield from decode(packet)
        except av.FFmpegError as error:
            # A server that states no length ends by closing, which FFmpeg reports as an I/O error.
            if not (self._http and error.errno == errno.EIO and self._endless):
                yield from decode(None)
                raise InputError(f"{self._source.name} breaks off: {_cause(error)}") from None
        except IndexError:  # PyAV, at the end of a file in which a stream began part-way
            pass
        yield from decode(None)

    def _pixels(self, frame: av.VideoFrame, width: int, matrix: tuple[int, ...]) -> np.ndarray:
        try:
            graph = self._converter(frame.width, frame.height, frame.format.name, width)
            graph.vpush(frame)
            pixels: np.ndarray = graph.vpull().to_ndarray()
        except av.FFmpegError as error:
            raise InputError(f"cannot convert the frames of {self._source.name}: {error.strerror}") from None
        across, b, _, c, down = matrix
        if abs(b) > abs(across):
            pixels, across, down = cv2.transpose(pixels), c, b
        if across < 0 or down < 0:
            return cv2.flip(pixels, 0 if across >= 0 else 1 if down >= 0 else -1)
        # A frame stored as BGR comes back as it is, and the decoder may still refer to it.
        return pixels.copy() if frame.format.name == "bgr24" else np.ascontiguousarray(pixels)

    def close(self) -> None:
        self._container.close()


def _converter(width: int, height: int, layout: str, shown_width: int) -> Graph:
    """To BGR. A graph reuses its buffers; at 1080p, `reformat` spends 3 ms a frame on new memory."""
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(width=width, height=height, format=av.VideoFormat(layout), time_base=Fraction(1)),
        graph.add("setparams", "color_primaries=unknown:color_trc=unknown"),  # scale refuses reserved values
        graph.add("scale", f"w={shown_width}:h={height}:flags=bilinear"),
        graph.add("format", "bgr24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _display_matrix(frame: av.VideoFrame) -> tuple[int, ...]:
    """Its first five entries, which hold the turn and any mirroring."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    return struct.unpack_from("5i", bytes(stored)) if stored else (1, 0, 0, 0, 1)


def _cause(error: av.FFmpegError) -> str:
    return f"no data for {SILENCE:g} s" if isinstance(error, av.ExitError) else str(error.strerror)


def _cannot_open(source: Source, error: av.FFmpegError) -> str:
    if source.kind == "url":
        return f"cannot open the stream {source.name}: {_cause(error)}"
    if isinstance(error, PermissionError):
        return f"{source.name}: {error.strerror}"
    return f"{source.name} is not a video that FFmpeg can read, or its header is missing"
