import json

import numpy as np
import pytest

import sanlite
from sanlite import Faces, InputError, camera_matrix, to_dicts, to_json, to_pandas
from sanlite.analysis.values import EXTRAS, named_values
from tests.analysis.heads import NAMES, posed, read_face

CAMERA = camera_matrix(640, 480)


@pytest.fixture
def face():
    """In profile, so that the left eye has no readings."""
    return read_face(posed(60), gaze=(10, 5))


def test_each_column_holds_what_it_names(face):
    names, _, (row,) = named_values(face, ["points", *EXTRAS, "points"], CAMERA)
    values = dict(zip(names, row, strict=True))
    assert len(values) == len(names) == 2 * 68 + 6 + 4 + 2 + 3 + len(NAMES) + 68 + 68
    expected = {
        "y30": face.points[0, 30, 1],
        "yaw": 60,
        "left_eye": np.nan,
        "left_pupil_x": face.pupils[0, 1, 0],
        "gaze_pitch": 5,
        "head_z": sanlite.head_transform(face, CAMERA).position[0, 2],
        "jawOpen": 0.5,
        "eyeBlinkLeft": np.nan,
        "z30": sanlite.points_3d(face)[0, 30, 2],
        "score67": 0.9,
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=0.01, nan_ok=True)
    assert named_values(face[:0], ["points", *EXTRAS], CAMERA).names == names


def test_cells_and_json_agree(face):
    groups = [group for group in EXTRAS if group not in ("depth", "scores")]
    values, (record,) = named_values(face, groups, CAMERA), json.loads(to_json(face, *EXTRAS, camera=CAMERA))
    assert list(record) == ["id", "box", "confidence", "points", "scores", *values.names, "depth"]
    cells = [float(cell) if cell else None for cell in values.cells()[0].split(",")]
    assert cells == [record[name] for name in values.names] and record["left_eye"] is None
    assert len(record["depth"]) == 68 and record["id"] == 7


def test_json_is_strict(face):
    face.points[0, :2] = np.nan, np.inf
    assert json.loads(json.dumps(to_dicts(face), allow_nan=False))[0]["points"][0] == [None, None]
    assert to_json(Faces.empty(68)) == "[]"


def test_a_table_of_one_frame_or_many(face):
    pytest.importorskip("pandas")
    table = to_pandas(face, "gaze")
    assert list(table)[:3] == ["id", "confidence", "box_x0"] and table["id"].tolist() == [7]
    assert table.loc[0, ["yaw", "gaze_yaw"]].tolist() == pytest.approx([60, 10], abs=0.01)
    assert to_pandas(iter([face, face[:0], face[[0, 0]]]))["frame"].tolist() == [0, 2, 2]
    assert "id" not in to_pandas(Faces.empty(68)) and "yaw" in to_pandas([])
    with pytest.raises(InputError, match="same model"):
        to_pandas([face, Faces.empty(98)], "points")


@pytest.mark.parametrize(
    "group, message",
    [(["gaze"], "no values are called"), ("pupils", "no pupils"), ("position", "needs a camera")],
)
def test_what_cannot_be_given_is_named(group, message):
    with pytest.raises(InputError, match=message):
        to_json(Faces.empty(68), group)
    with pytest.raises(InputError, match="pass Faces, not a list"):
        to_json([Faces.empty(68)], group)
