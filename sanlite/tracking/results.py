"""A video's faces and events as lines of text: JSON Lines, or CSV with a row for each face."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from sanlite.analysis.camera import camera_matrix
from sanlite.analysis.events import Event
from sanlite.analysis.values import named_values, to_json
from sanlite.faces import Faces

EVENTS_HEADER = "source,id,kind,start,end\n"
_FIRST = ("confidence", "box", "readings", "points")


class JsonLines:
    """A line for each frame."""

    def __init__(self, nobody: Faces, extras: Sequence[str], field_of_view: float) -> None:
        """`nobody` is the model's empty Faces. Extras that the model cannot give are refused now."""
        self._extras, self._field_of_view = extras, field_of_view
        named_values(nobody, extras, self._camera(1, 1))
        self.header = ""

    def _camera(self, width: int, height: int) -> np.ndarray | None:
        return camera_matrix(width, height, self._field_of_view) if "position" in self._extras else None

    def lines(self, source: str, frame: int, seconds: float, width: int, height: int, faces: Faces) -> str:
        found = to_json(faces, *self._extras, camera=self._camera(width, height))
        where = f'"source":{json.dumps(source)},"width":{width},"height":{height}'
        return f'{{"frame":{frame},"time":{round(seconds, 4)},"faces":{found},{where}}}\n'


class Csv(JsonLines):
    """A row for each face in each frame. A frame with none has a row too, whose face's cells are empty."""

    def __init__(self, nobody: Faces, extras: Sequence[str], field_of_view: float) -> None:
        super().__init__(nobody, [one for one in extras if one not in _FIRST], field_of_view)
        first, more = (named_values(nobody, one, self._camera(1, 1)).names for one in (_FIRST, self._extras))
        self.header = ",".join(["frame", "time", "id", *first, "source", "width", "height", *more]) + "\n"
        self._nobody = "", "," * (len(first) - 1), "," * len(more)

    def lines(self, source: str, frame: int, seconds: float, width: int, height: int, faces: Faces) -> str:
        assert faces.ids is not None
        more = [""] * len(faces)
        if self._extras:
            more = [
                f",{row}" for row in named_values(faces, self._extras, self._camera(width, height)).cells()
            ]
        rows = list(zip(faces.ids.tolist(), named_values(faces, _FIRST).cells(), more, strict=True))
        when, where = f"{frame},{seconds:.4f}", f"{_cell(source)},{width},{height}"
        return "".join(
            f"{when},{face},{first},{where}{more}\n" for face, first, more in rows or [self._nobody]
        )


def event_lines(source: str, events: Iterable[Event]) -> str:
    return "".join(f"{_cell(source)},{one.id},{one.kind},{one.start:.4f},{one.end:.4f}\n" for one in events)


@lru_cache(maxsize=1)
def _cell(name: str) -> str:
    # "./" names the same file, and keeps a spreadsheet from running the name as a formula.
    name = "./" + name if re.match(r"[=+\-@\s]", name) else name
    return '"' + name.replace('"', '""') + '"' if re.search(r'[,"\r\n]', name) else name
