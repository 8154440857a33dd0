"""From a decoded frame to what a player shows: upright, with square pixels and ordinary brightness."""

import re
import struct
from fractions import Fraction
from functools import cache, lru_cache, partial

import av
import cv2
import numpy as np
from av.filter import Graph

from sanlite.errors import InputError
from sanlite.image.arrays import from_video
from sanlite.image.frame import HostFrame, rearranged, to_bgr

UPRIGHT = (1, 0, 0, 0, 1)
_DEEP = re.compile(r"gray16|(rgb|bgr)(48|a64)|gbra?p16")  # a sensor may fill only their low bits
_PQ, _HLG = 16, 18  # transfer curves, by their numbers in ITU-T H.273
_WHITES = {_PQ: 0.0203, _HLG: 0.265}  # a white page's share of the brightest light, by ITU-R BT.2408
_KNEE = 0.7  # of white: brighter light is squeezed into the rest of the range
_BT2020_SHARES = np.array([[0.0593, 0.678, 0.2627]])  # of blue, green and red in the brightness
_BT2020_TO_709 = np.array(
    [[1.1187, -0.1006, -0.0182], [-0.0083, 1.1329, -0.1246], [-0.0728, -0.5876, 1.6605]]
)


class Converter:
    def __init__(self, name: str) -> None:
        self._name, self._graph = name, lru_cache(maxsize=1)(_bgr_graph)

    def __call__(self, frame: av.VideoFrame, width: int, matrix: tuple[int, ...], bgr: bool) -> HostFrame:
        """The frame at this `width` and turned by this display `matrix`, as BGR or on its own planes."""
        try:
            if not bgr:
                stored = from_video(frame if width == frame.width else frame.reformat(width))
                return stored if matrix == UPRIGHT else rearranged(stored, partial(_turned_view, matrix))
            return _turned(matrix, self._bgr(frame, width))
        except av.FFmpegError as error:
            raise InputError(f"cannot convert the frames of {self._name}: {error.strerror}") from None

    def _bgr(self, frame: av.VideoFrame, width: int) -> np.ndarray:
        layout, hdr = frame.format.name, frame.color_trc in _WHITES
        if not hdr and _DEEP.match(layout):
            return to_bgr(from_video(frame.reformat(width)))
        graph = self._graph(frame.width, frame.height, layout, width)
        graph.vpush(frame)
        pixels: np.ndarray = graph.vpull().to_ndarray()
        if hdr:
            return _tone_mapped(pixels, frame.color_trc)
        # A frame stored as BGR comes back as it is, and the decoder may still refer to it.
        return pixels.copy() if layout == "bgr24" else pixels


def display_matrix(frame: av.VideoFrame) -> tuple[int, ...]:
    """Its first five entries, which hold the turn and any mirroring."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    return struct.unpack_from("5i", bytes(stored)) if stored else UPRIGHT


def _turn(matrix: tuple[int, ...]) -> tuple[bool, bool, bool]:
    """Whether to transpose, then to flip upside down, and to flip left to right."""
    across, b, _, c, down = matrix
    return (True, b < 0, c < 0) if abs(b) > abs(across) else (False, down < 0, across < 0)


def _turned_view(matrix: tuple[int, ...], plane: np.ndarray) -> np.ndarray:
    transposed, down, across = _turn(matrix)
    return (plane.swapaxes(0, 1) if transposed else plane)[:: -1 if down else 1, :: -1 if across else 1]


def _turned(matrix: tuple[int, ...], pixels: np.ndarray) -> np.ndarray:
    """Contiguous. numpy would take ten times as long to copy the view."""
    transposed, down, across = _turn(matrix)
    pixels = cv2.transpose(pixels) if transposed else pixels
    return (
        cv2.flip(pixels, across - 2 * (down and across)) if down or across else np.ascontiguousarray(pixels)
    )


def _bgr_graph(width: int, height: int, layout: str, shown_width: int) -> Graph:
    """A graph reuses its buffers; at 1080p, `reformat` spends 3 ms a frame on new memory."""
    graph = Graph()
    graph.link_nodes(
        graph.add_buffer(width=width, height=height, format=av.VideoFormat(layout), time_base=Fraction(1)),
        graph.add("setparams", "color_primaries=unknown:color_trc=unknown"),  # scale refuses reserved values
        graph.add("scale", f"w={shown_width}:h={height}:flags=bilinear"),
        graph.add("format", "bgr24"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _tone_mapped(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """HDR for an ordinary screen, by ITU-R BT.2100. FFmpeg's own tone mapping takes seconds to start."""
    to_light, to_gain, to_screen = _tone_curves(transfer)
    light: np.ndarray = cv2.LUT(pixels, to_light)
    if transfer == _HLG:  # it holds the scene's light, which a screen shows with more contrast
        brightness: np.ndarray = cv2.transform(light, _BT2020_SHARES)
        light = cv2.multiply(light, cv2.merge([to_gain.take(brightness)] * 3), scale=1 / 65535)
    shown: np.ndarray = cv2.transform(light, _BT2020_TO_709)
    return to_screen.take(shown)


@cache
def _tone_curves(transfer: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tables from HDR bytes to 16 bits of light, and from those to HLG's gain and to a screen's bytes."""
    code, levels = np.linspace(0, 1, 256), np.linspace(0, 1, 2**16)
    if transfer == _PQ:
        power = code ** (1 / 78.84375)
        light = (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578)
    else:
        light = np.where(
            code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
    light /= _WHITES[transfer]
    above = np.maximum(light - _KNEE, 0)
    light = np.minimum(light, _KNEE) + above / (1 + above / (1 - _KNEE))
    to_light, to_gain = (np.rint(65535 * table).astype(np.uint16) for table in (light, levels**0.2))
    return to_light, to_gain, np.rint(255 * levels ** (1 / 2.4)).astype(np.uint8)
