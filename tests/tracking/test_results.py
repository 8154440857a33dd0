import csv
import json

import numpy as np
import pytest

from sanlite import Faces, readings
from sanlite.tracking.results import Csv, JsonLines
from tests.analysis.heads import posed

POINTS = np.float32([posed(10, 5, -20), posed(70)])
FACES = Faces(
    POINTS, np.full((2, 68), 0.9), np.float32([[1, 2, 3, 4]] * 2), np.float32([0.9, 0.8]), np.array([4, 2])
)
NAMES = ["yaw", "pitch", "roll", "right_eye", "left_eye", "mouth"]


def written(kind, *extras, source="a.mp4"):
    form = kind(FACES[:0], extras, 60)
    lines = form.lines(source, 0, 0.0, 640, 480, FACES[:0]) + form.lines(source, 1, 1 / 30, 320, 240, FACES)
    return (form.header + lines).splitlines(keepends=True)


def test_csv_has_a_row_for_each_face_and_for_each_frame_with_none():
    header, nobody, *rows = csv.reader(written(Csv))
    box = ["box_x0", "box_y0", "box_x1", "box_y1"]
    assert header[:16] == ["frame", "time", "id", "confidence", *box, *NAMES, "x0", "y0"]
    assert header[149:] == ["y67", "source", "width", "height"] and rows[0][150:] == ["a.mp4", "320", "240"]
    assert nobody == ["0", "0.0000", *[""] * 148, "a.mp4", "640", "480"]
    values = np.array([[cell or "nan" for cell in row[:150]] for row in rows], float)
    assert values[:, :8].tolist() == [[1, 0.0333, 4, 0.9, 1, 2, 3, 4], [1, 0.0333, 2, 0.8, 1, 2, 3, 4]]
    assert values[:, 8:14] == pytest.approx(np.column_stack(readings(FACES)), abs=0.006, nan_ok=True)
    assert values[:, 14:].reshape(2, 68, 2) == pytest.approx(POINTS, abs=0.006)
    assert rows[1][header.index("left_eye")] == ""


def test_json_lines_hold_readings_only_when_asked():
    _, plain = map(json.loads, written(JsonLines))
    nobody, both = map(json.loads, written(JsonLines, "readings"))
    assert nobody == {"frame": 0, "time": 0.0, "faces": [], "source": "a.mp4", "width": 640, "height": 480}
    assert list(both["faces"][0]) == [*plain["faces"][0], *NAMES]
    assert both["faces"][0]["roll"] == pytest.approx(-20, abs=0.05) and both["faces"][1]["left_eye"] is None


def test_columns_on_request_come_last_and_once():
    plain = next(csv.reader(written(Csv)))
    header, *rows = csv.reader(written(Csv, "position", "readings", "scores", "position"))
    assert header == [*plain, "head_x", "head_y", "head_z", *(f"score{n}" for n in range(68))]
    assert {len(row) for row in rows} == {len(header)} and [row[-1] for row in rows] == ["", "0.90", "0.90"]


@pytest.mark.parametrize(
    ("name", "cell"), [('a, "b"\n.mp4',) * 2, ("=1+1.mp4", "./=1+1.mp4"), ("nan.mp4",) * 2]
)
def test_a_name_stays_text(name, cell):
    assert {row["source"] for row in csv.DictReader(written(Csv, source=name))} == {cell}
    assert json.loads(written(JsonLines, source=name)[0])["source"] == name
