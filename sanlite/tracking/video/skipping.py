"""Passing over packets without decoding them: those before a start, and those that a server sends again."""

import itertools
import math
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator

import av

_REMEMBERED = 2**18  # packets; over two hours


def skip(
    packets: Iterator[av.Packet], unwanted: Callable[[av.Packet], bool]
) -> tuple[list[int], int, Iterator[av.Packet]]:
    """Pass over the first packets, while they are unwanted. The rest need those from the last keyframe on.

    Returns the times of the frames that will not be decoded, how many unwanted ones will, and the packets.
    """
    passed: list[int] = []
    held: list[av.Packet] = []
    for packet in packets:
        if not unwanted(packet):
            packets = itertools.chain([packet], packets)
            break
        if packet.is_keyframe:
            gone, held = held, [packet]
        elif held and (packet.pts or 0) < (held[0].pts or 0):  # shown before its keyframe; nothing needs it
            gone = [packet]
        else:
            gone = []
            held.append(packet)
        passed += [one.pts or 0 for one in gone if not one.is_discard]
    return sorted(passed), len(held), itertools.chain(held, packets)


class History:
    """What a stream has sent over all its connections, so that no frame is given twice.

    After a break, HLS goes back a few segments, and a server of recordings goes back to the start.

    Attributes:
        repeated: The packets at the start of this connection that had come before.
    """

    def __init__(self) -> None:
        self._marks: deque[int] = deque(maxlen=_REMEMBERED)
        self._latest, self.repeated = -math.inf, 0
        self._news = False

    @property
    def came_twice(self) -> bool:
        """Whether this connection gave everything again and nothing more, as only a recording does."""
        return not self._news and 0 < self.repeated == len(self._marks)

    def unseen(
        self, packets: Iterator[av.Packet], rate: float, playlist: bool, whole: bool
    ) -> tuple[int, Iterator[av.Packet]]:
        """How many frames to decode and not show, and the packets. `whole` is HLS that has now finished."""
        earlier, began = set(self._marks), time.monotonic()
        self.repeated, self._news = 0, False

        def is_past(packet: av.Packet) -> bool:
            return packet.dts is not None and packet.dts <= self._latest

        def is_repeat(packet: av.Packet) -> bool:
            # What is sent at its own pace is happening now, even if it is the same, like a test pattern.
            if not playlist and time.monotonic() - began > 0.5 + self.repeated / rate / 2:
                self.repeated = 0
            elif _mark(packet) in earlier or ((whole or self.repeated) and is_past(packet)):
                self.repeated += 1  # by its time, if it was cut short or came before we joined
                return True
            self._news = True
            return False

        _, hidden, packets = skip(packets, is_repeat)
        return hidden, self._noting(packets, hidden)

    def _noting(self, packets: Iterator[av.Packet], known: int) -> Iterator[av.Packet]:
        yield from itertools.islice(packets, known)
        for packet in packets:
            self._marks.append(_mark(packet))
            self._latest = packet.dts or -math.inf
            yield packet


def _mark(packet: av.Packet) -> int:
    return hash((packet.pts, zlib.crc32(memoryview(packet))))
