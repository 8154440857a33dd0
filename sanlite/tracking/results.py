"""A video's faces as text, written frame by frame: JSON Lines, or CSV with a row for each face."""

import math
from typing import TextIO

from sanlite.analysis.readings import Readings, readings
from sanlite.faces import Faces
from sanlite.formats.record import compact_json, face_records

# Never three decimals: spreadsheets in many languages read 1.234 as a whole number.
_DECIMALS = {"yaw": 2, "pitch": 2, "roll": 2, "right_eye": 4, "left_eye": 4, "mouth": 4}
_BOX = ("box_x0", "box_y0", "box_x1", "box_y1")


class JsonLinesWriter:
    """A line for each frame."""

    def __init__(self, stream: TextIO, with_readings: bool) -> None:
        self._stream, self._with_readings = stream, with_readings

    def write(self, frame: int, seconds: float, faces: Faces) -> None:
        records = face_records(faces)
        if self._with_readings:
            for record, values in zip(records, _rounded_readings(faces), strict=True):
                record |= values
        line = compact_json({"frame": frame, "time": round(seconds, 4), "faces": records})
        print(line, file=self._stream, flush=True)


class CsvWriter:
    """A row for each face in each frame, and one with only `frame` and `time` for a frame with none."""

    def __init__(self, stream: TextIO, points: int) -> None:
        header = ["frame", "time", "id", "confidence", *_BOX, *Readings._fields]
        header += [f"{axis}{index}" for index in range(points) for axis in "xy"]
        self._stream, self._no_face, self._points = stream, "," * (len(header) - 2), ",%.2f" * (2 * points)
        print(",".join(header), file=stream)

    def write(self, frame: int, seconds: float, faces: Faces) -> None:
        assert faces.ids is not None
        rows = []
        for row, values in enumerate(_rounded_readings(faces)):
            cells = [f",{faces.ids[row]},{faces.confidence[row]:.4f}"]
            cells += [f"{value:.2f}" for value in faces.boxes[row].tolist()]
            cells += [
                "" if value is None else f"{value:.{_DECIMALS[name]}f}" for name, value in values.items()
            ]
            rows.append(",".join(cells) + self._points % tuple(faces.points[row].ravel().tolist()))
        self._stream.writelines(f"{frame},{seconds:.4f}{row}\n" for row in rows or [self._no_face])
        self._stream.flush()


def _rounded_readings(faces: Faces) -> list[dict[str, float | None]]:
    """Each face's readings by name, with None for one that should not be believed."""
    return [
        {
            name: None if math.isnan(value) else round(value, _DECIMALS[name])
            for name, value in zip(Readings._fields, values, strict=True)
        }
        for values in zip(*(column.tolist() for column in readings(faces)), strict=True)
    ]
