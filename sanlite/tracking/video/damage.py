"""Telling a damaged video file from a sound one, by what its demuxer and decoder report.

A gap in time alone proves nothing, since a frame rate may vary. Nor does a picture that ends before the
stated length, since the sound may go on.
"""

import math
import os
from collections import deque
from typing import BinaryIO

import av
from av.container import InputContainer

_FRAMING = 256  # bytes; more than Matroska puts between two packets
_NEAR = 1.0  # seconds by which decoding may reorder a packet
_UNKNOWN_COUNT = 2**30  # what an AVI states if it was written to a pipe
_TS_PACKETS = (188, 192, 204)  # bytes
_SEGMENT, _VOID = 0x18538067, 0xEC  # Matroska's elements


class Damage:
    """Sees every packet of every stream, and every frame. Times are the container's own, in seconds."""

    def __init__(self, container: InputContainer, stream: av.VideoStream, rate: float) -> None:
        self._container, self._stream, self._step = container, stream, 1 / rate
        self._format = container.format.name.split(",")[0]
        self._first: float | None = None  # the first and last frame
        self._last = self._longest_step = 0.0
        self._reached = 0.0  # the end of any stream's latest packet
        self._position: int | None = None
        self._bytes = 0  # of the packets at that position; several sounds may share one
        self._holes: deque[float] = deque(maxlen=64)
        self._starts_whole: bool | None = None
        self._span: tuple[float, float] | None = None

    def accepts(self, packet: av.Packet) -> bool:
        """Note a packet, and say whether it is one of the picture's and fit to decode."""
        ours = packet.stream.index == self._stream.index
        if not packet.size:
            return False
        if ours and self._starts_whole is None:
            self._starts_whole = packet.is_keyframe
        # Both demuxers skip what they cannot parse. Joined MPEG-TS files are flagged too, and lack no frame.
        skipped = self._format in ("matroska", "mpegts", "yuv4mpegpipe") and self._skipped_bytes(packet)
        if skipped if self._format == "matroska" else packet.is_corrupt:
            self._holes.append(self._reached)
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = (stamp + (packet.duration or 0)) * float(packet.time_base)
            self._reached = end if self._format == "mpegts" else max(self._reached, end)
        if ours and packet.is_corrupt and self._format != "mpegts":
            self.mark()
            return False
        return ours

    def _skipped_bytes(self, packet: av.Packet) -> bool:
        skipped = 0
        if packet.pos is not None and packet.pos != self._position:
            skipped = packet.pos - (self._position or packet.pos) - self._bytes
            self._position, self._bytes = packet.pos, 0
        self._bytes += packet.size + sum(side.data_size for side in packet.iter_sidedata())
        return skipped > _FRAMING

    def see(self, seconds: float | None, corrupt: bool) -> None:
        """Note a decoded frame."""
        now = self._last + self._step if seconds is None else seconds
        if self._first is None:
            self._first = self._last = now
        gap = now - self._last
        if gap > 1.5 * self._step and any(self._last - _NEAR <= at <= now + _NEAR for at in self._holes):
            self.mark()
            corrupt = True
        else:
            self._longest_step = max(self._longest_step, gap)
        self._last = now
        if corrupt:
            self.mark()

    def mark(self) -> None:
        """Something is lost here. A recording that begins between two keyframes is not damaged by that."""
        if self._first is not None or self._starts_whole:
            at = 0.0 if self._first is None else max(0.0, self._last - self._first)
            self._span = (self._span[0] if self._span else at, at)

    def found(self, before: float = math.inf) -> str | None:
        """The damage so far, if it began `before` this many seconds from the first frame."""
        if not self._span or self._span[0] >= before:
            return None
        start, end = (f"{at:.1f}" for at in self._span)
        return f"is damaged at {start} s" if start == end else f"is damaged between {start} s and {end} s"

    def verdict(self, size: int, path: str | None) -> str | None:
        """After the last frame: what is wrong, if anything, with these `size` bytes, a file's at `path`."""
        if self._first is None:
            return None
        reached = self._last + self._step - self._first
        if stated := self._unreached_end(size):
            return f"stops at {reached:.1f} s of {stated:.1f} s; it is cut off or damaged"
        if not self._span and self._is_unfinished(size, path):
            return f"stops at {reached:.1f} s; it is cut off, or its recorder did not finish it"
        return self.found()

    def _is_unfinished(self, size: int, path: str | None) -> bool:
        tail = size - (self._position or 0)  # from the last packet's start
        if self._format == "mpegts":  # it may also begin part-way through a packet
            return all(size % length and tail % length for length in _TS_PACKETS)
        if self._format == "matroska" and path:
            with open(path, "rb") as file:
                return not _is_finished_matroska(file)
        # These have no index, so they end with a packet.
        bare = self._format == "yuv4mpegpipe" or (self._format == "matroska" and not self._container.duration)
        return bare and tail - self._bytes > _FRAMING

    def _unreached_end(self, size: int) -> float | None:
        """The stated length, if the file falls short of it. Other formats only estimate theirs."""
        stream, stated = self._stream, (self._container.duration or 0) / av.time_base
        if self._format == "mov":
            index = stream.index_entries
            last = index[len(index) - 1] if len(index) else None
            return stated if last and 0 < size < last.pos + last.size else None
        if self._format == "avi" and stream.time_base and stream.frames < _UNKNOWN_COUNT:
            stated = float(stream.frames * stream.time_base)
        elif self._format not in ("matroska", "flv", "rtsp"):
            return None
        # The last frame's own duration is not always stored.
        return stated if stated - self._reached > self._longest_step + 0.1 else None


def _is_finished_matroska(file: BinaryIO) -> bool:
    """Whether its last element is whole. FFmpeg's demuxer takes any end of the file for the true one."""
    end, previous = os.fstat(file.fileno()).st_size, 0
    while file.tell() < end:
        (name, _), (size, bits) = _number(file), _number(file)
        if not bits or (previous == _SEGMENT and name == _VOID):
            return False  # the second is the room in which a recorder would have listed its index
        if size + 1 < 2 << bits:  # all ones is a size that was not known, and the children follow
            file.seek(size - (1 << bits), os.SEEK_CUR)
            if name == _SEGMENT:
                break
        previous = name
    return file.tell() <= end


def _number(file: BinaryIO) -> tuple[int, int]:
    """A number whose first set bit tells its length, and the bits below that one. 0 and 0 if it is cut."""
    first = file.read(1)
    length = 9 - int.from_bytes(first, "big").bit_length()
    whole = first + file.read(length - 1)
    return (int.from_bytes(whole, "big"), 7 * length) if len(whole) == length < 9 else (0, 0)
