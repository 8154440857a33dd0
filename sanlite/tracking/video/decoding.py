"""Files, pipes and URLs, decoded by PyAV."""

import errno
import io
import itertools
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Discard, Disposition

from sanlite.errors import InputError
from sanlite.image.arrays import MAX_PIXELS, check_shape
from sanlite.tracking.video import sources
from sanlite.tracking.video.damage import Damage
from sanlite.tracking.video.pixels import Converter, display_matrix
from sanlite.tracking.video.skipping import History, skip
from sanlite.tracking.video.sources import Connection, Picture, Source, plausible_rate

_FULL_HD = 1920 * 1088
_SECURE = ("rtsps:", "rtmps:", "rtmpts:", "tls:")
_LIMIT = {"max_pixels": str(MAX_PIXELS)}  # or FFmpeg would decode a frame of any size, even while opening
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless told otherwise.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
# No segment in six loads of the playlist, which take about three segments' time, is a break.
_HLS = {"http_persistent": "0", "http_multiple": "0", "max_reload": "6"}


class _Pipe(io.FileIO):
    """Counts its bytes, by which a video that is cut off shows."""

    size = 0

    def seekable(self) -> bool:
        return False

    def read(self, size: int | None = -1) -> bytes:
        block = super().read(size)
        self.size += len(block)
        return block


class Decoder(Connection):
    def __init__(self, source: Source, live: bool | None, start: float, history: History) -> None:
        self._source, self._start, self._history = source, start, history
        self._web, self._fault = None, ""
        self._file: Any = None  # what Python reads for FFmpeg
        if source.kind == "url" and source.address.lower().startswith(("http://", "https://")):
            from sanlite.tracking.video.web import Web  # slow to import

            self._web = Web(source.address)
            self._file = self._web.body
        elif source.kind == "pipe":
            self._file = _Pipe(os.dup(0) if source.address == "pipe:0" else source.address)
        self._container = container = self._open(live or (source.kind == "url" and live is None))
        try:
            self._stream = stream = self._picture_stream()
        except InputError:
            self.close()
            raise
        self._format, codec = container.format.name.split(",")[0], stream.codec_context

        rate = stream.average_rate or stream.guessed_rate
        if self._format == "avi" or Flags.no_timestamps in Flags(container.format.flags):
            rate = stream.guessed_rate  # their average is their clock's rate, or a default
        self.rate, self._tick = plausible_rate(float(rate or 0)), float(stream.time_base or 0)
        seconds = (stream.duration or 0) * self._tick or (container.duration or 0) / av.time_base
        self.length, self._damage = round(seconds * self.rate) or None, Damage(container, stream, self.rate)

        # A server states a recording's length, in seconds or bytes. A fragmented MP4 states one part's.
        stated = container.duration and (self._format != "mov" or stream.frames)
        recording = self._format != "mpjpeg" and (
            stated or (self._web and self._file.size and self._format != "hls")
        )
        self.endless = source.kind == "url" and not recording
        self.live = self.endless if live is None else live
        self._by_arrival = self._format == "mpjpeg" and (self.endless or self.live)  # it has no times
        self.paced = self.continues = self._format == "hls"
        if self.endless and not self._by_arrival:
            self.patience = self._web.segment if self._web and self.paced else 0.5
        for other in container.streams if self.paced else ():
            if other is not stream:  # or every other size of the video would be fetched too
                other.discard = Discard.all

        # Threads that take a frame each also delay each frame, so a live source has them only if it must.
        prompt = (self.live or self.endless) and codec.width * codec.height <= _FULL_HD
        codec.thread_type, codec.options = "SLICE" if prompt else "AUTO", dict(_LIMIT)

    def _open(self, promptly: bool) -> InputContainer:
        source, web = self._source, self._web
        options = {"fflags": "+sortdts"}  # an AVI is then read by its index, and keeps its times after damage
        if promptly:
            options["analyzeduration"] = "500000"  # microseconds; FFmpeg would watch for five seconds first
        target, more = self._file or source.address, dict(_LENIENT)
        if self._file:
            options["protocol_whitelist"] = "http,https"  # without TCP, FFmpeg itself can fetch nothing
        if web:
            more["io_open"] = web.open
            if web.body.is_playlist:
                options, more["format"] = options | _HLS, "hls"
        elif source.kind == "url":
            options, more["timeout"] = options | _network_options(source.address), sources.SILENCE
        try:
            return av.open(target, "r", options=_LIMIT, container_options=options, **more)
        except av.FFmpegError as error:  # its own text shows the URL
            if self._file:
                self._file.close()
            if source.kind == "url":
                raise InputError(f"cannot open the stream {source.name}: {self._cause(error)}") from None
            if isinstance(error, PermissionError):
                raise InputError(f"{source.name}: {error.strerror}") from None
            fault = "is not a video that FFmpeg can read, or its header is missing"
            raise InputError(f"{source.name} {fault}") from None

    def _picture_stream(self) -> av.VideoStream:
        name, streams = self._source.name, self._container.streams.video
        shown = [one for one in streams if not one.disposition & Disposition.attached_pic]
        if not shown:
            raise InputError(f"{name} is not a video: it has no picture")
        stream = next((one for one in shown if one.frames != 1), shown[0])  # an AVIF has a still in front
        if stream.codec_context is None:
            raise InputError(f"{name} is in a codec that FFmpeg lacks")
        size = stream.codec_context.height, stream.codec_context.width
        if not all(size) and self._source.kind == "file":  # a decoder that refuses a size also erases it
            with av.open(
                self._source.address, container_options={"codec_whitelist": "none"}, **_LENIENT
            ) as bare:
                stated = bare.streams.video[0].codec_context
                size = stated.height, stated.width
        check_shape((size[0] or 1, size[1] or 1), name)
        return stream

    def __iter__(self) -> Iterator[Picture]:
        stream, codec, name = self._stream, self._stream.codec_context, self._source.name
        damage, convert = self._damage, Converter(name)
        packets, hidden, tick = self._packets(), 0, self._tick
        if self._source.kind == "url" and (self.endless or self.paced) and not self._by_arrival:
            hidden, packets = self._history.unseen(packets, self.rate, self.paced, not self.endless)
            self.continues = self.paced or self._history.repeated > 0
        elif self._start and self._format in ("mov", "matroska"):  # where each packet is one timed frame
            limit = (stream.start_time or 0) + (self._start - 0.01) / tick
            passed, _, packets = skip(packets, lambda packet: packet.pts is not None and packet.pts < limit)
            for pts in passed:  # they still count as frames
                damage.see(pts * tick, False)
                yield Picture(pts * tick, 1 / self.rate, NotImplemented)

        # The container's word on the pixels' shape comes first. The codec's may change along the way.
        shape = stream.sample_aspect_ratio if stream.sample_aspect_ratio != codec.sample_aspect_ratio else 0
        matrix = None
        for frame in itertools.islice(self._frames(packets), hidden, None):
            stamp = frame.dts if self._format == "avi" else frame.pts  # AVI stores no times of showing
            seconds = math.nan if stamp is None else stamp * tick
            duration = (self._format != "avi" and frame.duration * tick) or 1 / self.rate
            damage.see(None if stamp is None else seconds, frame.is_corrupt)
            matrix = matrix or display_matrix(frame)
            width = max(1, round(frame.width * float(shape or codec.sample_aspect_ratio or 1)))
            pixels = partial(convert, frame, width, matrix)
            yield Picture(time.monotonic() if self._by_arrival else seconds, duration, pixels)

        if fault := (self._web and self._web.fault) or self._fault:
            raise InputError(f"{name} breaks off: {fault}")
        marked = self._web is not None and self._web.finished and not self._by_arrival
        self.ended = not self.endless or marked or (self._history.came_twice and not self.paced)
        path = self._source.address if self._source.kind == "file" else None
        size = self._container.size if path else self._file and self._file.size
        if not self.endless and (verdict := damage.verdict(size or 0, path)):
            raise InputError(f"{name} {verdict}")

    def damage(self, before: float) -> str | None:
        return None if self.endless else self._damage.found(before)

    def _packets(self) -> Iterator[av.Packet]:
        patience = sources.SILENCE if self._source.kind == "url" and not self._web else math.inf
        try:
            while True:
                with suppress(av.error.BlockingIOError):  # MPEG-TS, after each 64 KB of a hole
                    asked = time.monotonic()
                    for packet in self._container.demux():
                        # At its limit FFmpeg gives the packet that it held, and would wait as long again.
                        if time.monotonic() - asked >= patience:
                            self._fault = f"no data for {patience:g} s"
                            return
                        if self._damage.accepts(packet):
                            yield packet
                        asked = time.monotonic()
                    return
        except av.FFmpegError as error:
            self._fault = self._cause(error)
        except IndexError:  # PyAV, at the end of a file in which a stream began part-way
            pass

    def _frames(self, packets: Iterator[av.Packet]) -> Iterator[av.VideoFrame]:
        for packet in itertools.chain(packets, [None]):
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError:
                self._damage.mark()

    def _cause(self, error: av.FFmpegError) -> str:
        if self._web and self._web.fault:
            return self._web.fault
        if self._source.address.startswith(_SECURE) and error.errno == errno.EIO:  # all that it says
            return f"the connection failed, or its certificate is not trusted; {sources.OWN_CERTIFICATE}"
        return (
            f"no data for {sources.SILENCE:g} s" if isinstance(error, av.ExitError) else str(error.strerror)
        )

    def close(self) -> None:
        self._container.close()
        if self._file:
            self._file.close()


def _network_options(address: str) -> dict[str, str]:
    """Only those that this protocol takes, since PyAV warns of any other."""
    options = {"rtsp_flags": "prefer_tcp"} if address.startswith("rtsp") else {}  # UDP loses packets
    if address.startswith(_SECURE) or "https://" in address:
        import ssl

        # PyAV's wheels look for the system's roots where their build machine had them.
        roots = ssl.get_default_verify_paths().cafile
        options |= {"tls_verify": "1"} | ({"ca_file": roots} if roots else {})
    return options
