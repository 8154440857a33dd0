"""Landmark schemes: what each point of a face means.

Left and right are the person's own, so the right eye is on the left of an upright picture.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

CUSTOM = "custom"  # the name of a scheme that a recipe describes


@dataclass(frozen=True)
class Scheme:
    """The meaning of `count` points, by 0-based index.

    Attributes:
        eyes: The outer eye corners, right then left. Their distance normalises the error.
        mirror: For each point, the one that it becomes in a mirrored picture.
        regions: Each part's points, in order along its contour where the scheme has contours.
    """

    name: str
    count: int
    eyes: tuple[int, int] | None = None
    mirror: tuple[int, ...] | None = None
    regions: dict[str, tuple[int, ...]] = field(default_factory=dict, hash=False)

    @property
    def eyes_and_chin(self) -> list[int]:
        """The outer eye corners and the middle of the jaw, which give a face's roll. Empty if not known."""
        jaw = self.regions.get("jaw", ())
        return [*self.eyes, jaw[len(jaw) // 2]] if self.eyes and jaw else []


def _span(first: int, last: int) -> tuple[int, ...]:
    return tuple(range(first, last + 1))


def _mirror(count: int, arcs: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """Each arc crosses the face from side to side, so a mirror reverses it."""
    order = list(range(count))
    for arc in arcs:
        for point, opposite in zip(arc, reversed(arc), strict=True):
            order[point] = opposite
    return tuple(order)


IBUG68 = Scheme(
    "ibug68",
    68,
    eyes=(36, 45),
    mirror=_mirror(
        68,
        [
            *(_span(0, 16), _span(17, 26), _span(31, 35)),
            *(_span(36, 39) + _span(42, 45), (41, 40, 47, 46)),
            *(_span(48, 54), _span(55, 59), _span(60, 64), _span(65, 67)),
        ],
    ),
    regions={
        "jaw": _span(0, 16),
        "right_brow": _span(17, 21),
        "left_brow": _span(22, 26),
        "nose_bridge": _span(27, 30),
        "nose_base": _span(31, 35),
        "right_eye": _span(36, 41),
        "left_eye": _span(42, 47),
        "outer_lips": _span(48, 59),
        "inner_lips": _span(60, 67),
    },
)

WFLW98 = Scheme(
    "wflw98",
    98,
    eyes=(60, 72),
    mirror=_mirror(
        98,
        [
            *(_span(0, 32), _span(33, 37) + _span(42, 46), (41, 40, 39, 38, 50, 49, 48, 47), _span(55, 59)),
            *(_span(60, 64) + _span(68, 72), (67, 66, 65, 75, 74, 73), (96, 97)),
            *(_span(76, 82), _span(83, 87), _span(88, 92), _span(93, 95)),
        ],
    ),
    regions={
        "jaw": _span(0, 32),
        "right_brow": _span(33, 41),
        "left_brow": _span(42, 50),
        "nose_bridge": _span(51, 54),
        "nose_base": _span(55, 59),
        "right_eye": _span(60, 67),
        "left_eye": _span(68, 75),
        "outer_lips": _span(76, 87),
        "inner_lips": _span(88, 95),
        "right_pupil": (96,),
        "left_pupil": (97,),
    },
)

AFLW19 = Scheme(
    "aflw19",
    19,
    eyes=(6, 11),
    mirror=_mirror(19, [_span(0, 5), _span(6, 11), _span(12, 14), _span(15, 17)]),
    regions={
        "jaw": (18,),
        "right_brow": _span(0, 2),
        "left_brow": _span(3, 5),
        "nose_base": _span(12, 14),
        "right_eye": _span(6, 8),
        "left_eye": _span(9, 11),
        "inner_lips": _span(15, 17),
    },
)

COFW29 = Scheme(
    "cofw29",
    29,
    eyes=(8, 9),
    mirror=_mirror(
        29, [(0, 4, 2, 3, 6, 1), (5, 7), (8, 12, 10, 11, 14, 9), (13, 15), (16, 17), (18, 19), (22, 23)]
    ),
    regions={
        "jaw": (28,),
        "right_brow": (0, 4, 2, 5),
        "left_brow": (3, 6, 1, 7),
        "nose_bridge": (20,),
        "nose_base": (18, 21, 19),
        "right_eye": (8, 12, 10, 13),
        "left_eye": (11, 14, 9, 15),
        "outer_lips": (22, 24, 23, 27),
        "inner_lips": (25, 26),
        "right_pupil": (16,),
        "left_pupil": (17,),
    },
)

# The WFLW point nearest in meaning to each of the 68. Its eyelids have three points where 300-W has two.
WFLW_TO_68 = (
    tuple(range(0, 33, 2))
    + _span(33, 37)
    + _span(42, 46)
    + _span(51, 59)
    + (60, 61, 63, 64, 65, 67, 68, 69, 71, 72, 73, 75)
    + _span(76, 95)
)

_BY_COUNT = {scheme.count: scheme for scheme in (IBUG68, WFLW98, AFLW19, COFW29)}


def scheme_for(count: int) -> Scheme:
    """The standard scheme with this many points, or a plain one that names none of them."""
    return _BY_COUNT.get(count) or Scheme(f"points{count}", count)


def read_scheme(table: Mapping[str, Any]) -> Scheme:
    """The scheme of a model.json's `landmarks` table. A ValueError says what is wrong with a custom one."""
    count = table["count"]
    if table.get("scheme") != CUSTOM:
        return scheme_for(count)

    def points(value: Any, name: str, pair: bool = False) -> tuple[int, ...]:
        listed = isinstance(value, list) and all(type(one) is int and 0 <= one < count for one in value)
        if not (listed and value and len(set(value)) == len(value) and (len(value) == 2 or not pair)):
            amount = "two different" if pair else "different"
            raise ValueError(f"{name} must list {amount} points from 0 to {count - 1}, got {value!r}")
        return tuple(value)

    eyes, pairs, regions = table.get("eyes"), table.get("mirror"), table.get("regions", {})
    if not isinstance(pairs, list | None) or not isinstance(regions, dict):
        raise ValueError("mirror must be a list of pairs, and regions a table of lists")
    arcs = [points(pair, "each pair of mirror", pair=True) for pair in pairs or ()]
    if len({point for arc in arcs for point in arc}) < 2 * len(arcs):
        raise ValueError(f"a point can be in only one pair of mirror, got {pairs!r}")
    corners = None if eyes is None else points(eyes, "eyes", pair=True)
    return Scheme(
        CUSTOM,
        count,
        eyes=(corners[0], corners[1]) if corners else None,
        mirror=None if pairs is None else _mirror(count, arcs),
        regions={name: points(value, f"regions.{name}") for name, value in regions.items()},
    )
