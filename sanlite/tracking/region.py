"""A region of interest: the part of the picture in which the Tracker looks for faces."""

import math
from collections.abc import Sequence

from sanlite.errors import InputError
from sanlite.geometry import Box, RotatedBox
from sanlite.pipeline.pipeline import Part

_LEAST_SIDE = 8  # pixels; less is likely a share of the frame, given by mistake
_MARGIN = 0.25  # of the region's shorter side: the finder sees this much more, so faces on its edge are whole


def check_region(region: Sequence[float]) -> Box:
    try:
        x0, y0, x1, y1 = map(float, () if isinstance(region, str) else region)
        if _LEAST_SIDE <= x1 - x0 < math.inf and _LEAST_SIDE <= y1 - y0 < math.inf:
            return x0, y0, x1, y1
    except (TypeError, ValueError):
        pass
    raise InputError(f"region is {region!r}; expected x0, y0, x1, y1 in pixels, at least {_LEAST_SIDE} apart")


def clip_region(region: Box, height: int, width: int) -> Box:
    x0, y0, x1, y1 = max(region[0], 0), max(region[1], 0), min(region[2], width), min(region[3], height)
    if x0 >= x1 or y0 >= y1:
        corners = ", ".join(f"{value:g}" for value in region)
        raise InputError(f"the region {corners} lies wholly outside the {width}x{height} frame")
    return x0, y0, x1, y1


def holds(region: Box, face: RotatedBox, margin: float = 0.0) -> bool:
    """Whether a face's centre is in the region, or within `margin` of its own size from it."""
    (x0, y0, x1, y1), (x, y, width, height, _) = region, face
    return (
        x0 - margin * width <= x <= x1 + margin * width and y0 - margin * height <= y <= y1 + margin * height
    )


def with_margin(region: Box, height: int, width: int) -> Part:
    """What the finder sees of a region. That is quicker than the whole frame, or shows smaller faces."""
    x0, y0, x1, y1 = region
    margin = _MARGIN * min(x1 - x0, y1 - y0)
    left, top = max(int(x0 - margin), 0), max(int(y0 - margin), 0)
    return left, top, min(math.ceil(x1 + margin), width), min(math.ceil(y1 + margin), height)
