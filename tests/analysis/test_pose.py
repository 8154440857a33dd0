from collections import defaultdict

import numpy as np
import pytest

from sanlite import InputError, head_pose
from sanlite.analysis.mean_face import FIXED
from sanlite.analysis.pose import _FROM_68
from sanlite.formats.pts import read_pts
from sanlite.schemes import IBUG68, scheme_for
from tests.analysis.heads import posed


@pytest.mark.parametrize("angles", [(0, 0, 0), (35, 0, 0), (-90, 20, 10), (20, -40, 170), (60, 30, -100)])
def test_known_angles_come_back(angles):
    assert head_pose(posed(*angles)) == pytest.approx(angles, abs=0.05)


def test_signs_are_as_documented():
    rest, nose = posed(), 30
    assert posed(yaw=20)[nose, 0] > rest[nose, 0]  # to the image's right
    assert posed(pitch=20)[nose, 1] < rest[nose, 1]  # up
    assert posed(roll=20)[45, 1] > posed(roll=20)[36, 1]  # clockwise


@pytest.mark.parametrize("count", [98, 19, 29])
def test_other_schemes(count):
    scheme = scheme_for(count)
    table = _FROM_68[scheme.name]
    points = np.zeros((count, 2))
    points[list(table.values())] = posed(30, -10, 15)[list(table)]
    assert head_pose(points) == pytest.approx((30, -10, 15), abs=0.05)
    # The table agrees with what the scheme says of its own points.
    assert (table[36], table[45]) == scheme.eyes
    assert all(
        scheme.mirror[table[index]] == table[IBUG68.mirror[index]] for index in FIXED if index in table
    )


def test_leading_dimensions_and_bad_faces():
    angles = head_pose([[posed(10), np.full((68, 2), np.nan)]])
    assert angles.shape == (1, 2, 3) and angles[0, 0, 0] == pytest.approx(10, abs=0.05)
    assert np.isnan(angles[0, 1]).all()
    assert head_pose(np.empty((0, 68, 2))).shape == (0, 3)
    with pytest.raises(InputError, match="head pose from 7 points"):
        head_pose(np.zeros((7, 2)))


def test_mirrored_labels_flip_yaw_and_roll(data):
    points = np.array([read_pts(path) for path in sorted((data / "300w/afw").glob("*.pts"))[:40]])
    angles = head_pose(points)
    assert angles[:, 0].std() > 10
    assert head_pose(points[:, IBUG68.mirror] * (-1, 1)) == pytest.approx(angles * (-1, 1, -1), abs=0.01)


def test_yaw_grows_evenly_as_one_face_is_turned(data):
    """A profile's name ends in how many equal steps it was turned by, which the mean face never saw."""
    series = defaultdict(dict)
    for path in sorted((data / "profiles").glob("*.pts"))[:200]:
        face, step = path.stem.rsplit("_", 1)
        series[face][int(step)] = head_pose(read_pts(path))[0]
    rates = [
        abs(yaws[max(yaws)] - yaws[min(yaws)]) / (max(yaws) - min(yaws))
        for yaws in series.values()
        if max(yaws) - min(yaws) >= 5
    ]
    assert len(rates) > 20 and np.percentile(rates, 10) > 4 and np.percentile(rates, 90) < 6
