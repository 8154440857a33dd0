import csv
import io
import json

import numpy as np
import pytest

from sanlite import Faces, readings
from sanlite.tracking.results import CsvWriter, JsonLinesWriter
from tests.analysis.heads import posed

POINTS = np.float32([posed(10, 5, -20), posed(70)])
FACES = Faces(
    POINTS, np.full((2, 68), 0.9), np.float32([[1, 2, 3, 4]] * 2), np.float32([0.9, 0.8]), np.array([4, 2])
)
NAMES = ["yaw", "pitch", "roll", "right_eye", "left_eye", "mouth"]


def written(kind, argument):
    writer = kind(stream := io.StringIO(), argument)
    writer.write(0, 0.0, FACES[:0])
    writer.write(1, 1 / 30, FACES)
    return stream.getvalue().splitlines()


def test_csv_has_a_row_for_each_face_and_for_each_frame_with_none():
    header, nobody, *rows = csv.reader(written(CsvWriter, 68))
    box = ["box_x0", "box_y0", "box_x1", "box_y1"]
    assert header[:16] == ["frame", "time", "id", "confidence", *box, *NAMES, "x0", "y0"]
    assert header[-1] == "y67" and nobody == ["0", "0.0000"] + [""] * (len(header) - 2)
    values = np.array([[cell or "nan" for cell in row] for row in rows], float)
    assert values[:, :8].tolist() == [[1, 0.0333, 4, 0.9, 1, 2, 3, 4], [1, 0.0333, 2, 0.8, 1, 2, 3, 4]]
    assert values[:, 8:14] == pytest.approx(np.column_stack(readings(FACES)), abs=0.006, nan_ok=True)
    assert values[:, 14:].reshape(2, 68, 2) == pytest.approx(POINTS, abs=0.006)
    assert rows[1][header.index("left_eye")] == ""


def test_json_lines_hold_readings_only_when_asked():
    _, plain = map(json.loads, written(JsonLinesWriter, False))
    nobody, both = map(json.loads, written(JsonLinesWriter, True))
    assert nobody == {"frame": 0, "time": 0.0, "faces": []}
    assert list(both["faces"][0]) == [*plain["faces"][0], *NAMES]
    assert both["faces"][0]["roll"] == pytest.approx(-20, abs=0.05) and both["faces"][1]["left_eye"] is None
