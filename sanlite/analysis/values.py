"""A face's values by name: the one list that tables, JSON and drawings are made from."""

import json
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sanlite.analysis.camera import head_transform
from sanlite.analysis.expressions import expressions, gaze, points_3d
from sanlite.analysis.points import check_faces
from sanlite.analysis.readings import Readings, readings
from sanlite.errors import InputError, require
from sanlite.faces import Faces


class Values(NamedTuple):
    """Columns of a table that has a row for each face."""

    names: tuple[str, ...]
    decimals: tuple[int, ...]  # never three: spreadsheets in many languages read 1.234 as a whole number
    rows: np.ndarray  # (N, len(names)), NaN for what cannot be seen

    def cells(self) -> list[str]:
        """Each face's part of a CSV row. NaN is an empty cell."""
        pattern = _pattern(self.decimals)
        return [(pattern % tuple(row)).replace("nan", "") for row in self.rows.tolist()]


@cache
def _pattern(decimals: tuple[int, ...]) -> str:
    return ",".join(f"%.{places}f" for places in decimals)


@cache
def _numbered(prefixes: tuple[str, ...], count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(count) for prefix in prefixes)


def _named(names: Iterable[str], decimals: int, array: np.ndarray) -> Values:
    names = tuple(names)
    return Values(names, (decimals,) * len(names), array.reshape(len(array), len(names)))


def _each_point(decimals: int, array: np.ndarray, *prefixes: str) -> Values:
    return _named(_numbered(prefixes, array.shape[1]), decimals, array)


def _pupils(faces: Faces) -> Values:
    if faces.pupils is None:
        raise InputError("the model of these faces gives no pupils")
    return _named(("right_pupil_x", "right_pupil_y", "left_pupil_x", "left_pupil_y"), 2, faces.pupils)


def _position(faces: Faces, camera: ArrayLike | None) -> Values:
    if camera is None:
        raise InputError("position needs a camera, such as camera=sanlite.camera_matrix(width, height)")
    position = head_transform(faces, camera).position
    position[np.isnan(readings(faces).yaw)] = np.nan
    return _named(("head_x", "head_y", "head_z"), 1, position)


def _expressions(faces: Faces) -> Values:
    found = expressions(faces)
    return _named(found, 2, np.array(list(found.values())).T)


_GROUPS: dict[str, Callable[[Faces, Any], Values]] = {
    "confidence": lambda faces, _: _named(["confidence"], 4, faces.confidence),
    "box": lambda faces, _: _named(("box_x0", "box_y0", "box_x1", "box_y1"), 2, faces.boxes),
    "readings": lambda faces, _: Values(Readings._fields, (2, 2, 2, 4, 4, 4), np.array(readings(faces)).T),
    "points": lambda faces, _: _each_point(2, faces.points, "x", "y"),
    "pupils": lambda faces, _: _pupils(faces),
    "gaze": lambda faces, _: _named(("gaze_yaw", "gaze_pitch"), 2, gaze(faces)),
    "position": _position,
    "expressions": lambda faces, _: _expressions(faces),
    "depth": lambda faces, _: _each_point(2, points_3d(faces)[..., 2], "z"),
    "scores": lambda faces, _: _each_point(2, faces.scores, "score"),
}
EXTRAS = ("readings", "pupils", "gaze", "position", "expressions", "depth", "scores")  # given on request
_OWN_KEYS = ("box", "confidence", "points", "scores", "depth")  # in JSON, in place of their columns


def named_values(faces: Faces, groups: Iterable[str], camera: ArrayLike | None = None) -> Values:
    """The columns of each of `groups` in turn, once. Empty `Faces` of a model give the names alone.

    Args:
        camera: The matrix that "position" needs.
    """
    check_faces(faces)
    names: tuple[str, ...] = ()
    decimals: tuple[int, ...] = ()
    blocks = [np.empty((len(faces), 0))]
    for group in dict.fromkeys(map(str, groups)):
        if group not in _GROUPS:
            raise InputError(f"no values are called {group!r}; expected one of {', '.join(_GROUPS)}")
        more = _GROUPS[group](faces, camera)
        names, decimals, blocks = names + more.names, decimals + more.decimals, [*blocks, more.rows]
    return Values(names, decimals, np.concatenate(blocks, axis=1))


def to_json(faces: Faces, *extras: str, camera: ArrayLike | None = None) -> str:
    """A list with each face's id if tracked, box, confidence, points and scores. NaN becomes null.

    `extras` add their values under the names of their columns, but "depth" adds one list.
    """
    named = named_values(faces, [group for group in extras if group not in _OWN_KEYS], camera)
    count, tracked, depth = faces.scores.shape[1], faces.ids is not None, "depth" in extras
    blocks = [faces.boxes, faces.confidence[:, None], faces.points.reshape(-1, 2 * count), faces.scores]
    blocks += [named.rows, points_3d(faces)[..., 2]] if depth else [named.rows]
    rows = np.concatenate(blocks if faces.ids is None else [faces.ids[:, None], *blocks], axis=1)
    rows[np.isinf(rows)] = np.nan
    pattern = _json_pattern(count, tracked, named.names, named.decimals, depth)
    return f"[{','.join([pattern % tuple(row) for row in rows.tolist()])}]".replace("nan", "null")


@cache
def _json_pattern(
    count: int, tracked: bool, names: tuple[str, ...], decimals: tuple[int, ...], depth: bool
) -> str:
    """Filling this in is three times as quick as `json.dumps`."""

    def listed(item: str, times: int) -> str:
        return f"[{','.join([item] * times)}]"

    fields = {"id": "%d"} if tracked else {}
    fields |= {"box": listed("%.3f", 4), "confidence": "%.3f"}
    fields |= {"points": listed("[%.3f,%.3f]", count), "scores": listed("%.3f", count)}
    fields |= {name: f"%.{places}f" for name, places in zip(names, decimals, strict=True)}
    fields |= {"depth": listed("%.2f", count)} if depth else {}
    return "{" + ",".join(f'"{name}":{value}' for name, value in fields.items()) + "}"


def to_dicts(faces: Faces, *extras: str, camera: ArrayLike | None = None) -> list[dict[str, Any]]:
    """`to_json` as plain lists and dicts."""
    records: list[dict[str, Any]] = json.loads(to_json(faces, *extras, camera=camera))
    return records


def to_pandas(faces: Faces | Iterable[Faces], *extras: str, camera: ArrayLike | None = None) -> Any:
    """A DataFrame with a row for each face: its id if tracked, confidence, box, readings and `extras`.

    Given the `Faces` of several frames or photos, it starts with a column `frame` that counts them from 0.
    """
    pandas, groups = require("pandas", "pandas"), ("confidence", "box", "readings", *extras)
    frames = [faces] if isinstance(faces, Faces) else list(faces)
    values = [named_values(one, groups, camera) for one in frames]
    values = values or [named_values(Faces.empty(68), groups[:3])]
    if len({one.names for one in values}) != 1:
        raise InputError("the Faces of a table must all be from the same model")
    table = pandas.DataFrame(np.concatenate([one.rows for one in values]), columns=values[0].names)
    if len(ids := [one.ids for one in frames if one.ids is not None]) == len(values):
        table.insert(0, "id", np.concatenate(ids))
    if not isinstance(faces, Faces):
        table.insert(0, "frame", np.repeat(range(len(frames)), [len(one) for one in frames]))
    return table
