import numpy as np
import pytest

from sanlite import Faces, InputError, draw
from sanlite.geometry import tight_boxes


def circle(count, radius=200, centre=250, score=1.0, ids=None):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    points = (np.stack([np.cos(angles), np.sin(angles)], axis=1)[None] * radius + centre).astype(np.float32)
    return Faces(points, np.full((1, count), score), tight_boxes(points), np.ones(1), ids)


def at(image, point):
    return image[round(point[1]), round(point[0])]


BLACK = np.zeros((500, 500, 3), np.uint8)
BLACK.flags.writeable = False


@pytest.mark.parametrize("count", [68, 98, 29, 19, 5, 1])
def test_every_point_of_any_scheme_is_marked_and_little_else(count):
    faces = circle(count)
    drawn = draw(BLACK, faces)
    assert all(at(drawn, point).max() > 150 for point in faces.points[0])
    assert not drawn[:30].any() and not drawn[240:260, 240:260].any()


def test_contours_join_a_region_but_not_two():
    faces = circle(68)
    drawn, points = draw(BLACK, faces), faces.points[0]
    assert at(drawn, (points[3] + points[4]) / 2).max() > 150
    assert at(drawn, (points[36] + points[41]) / 2).max() > 150  # an eye is closed
    assert not at(drawn, (points[16] + points[17]) / 2).any()
    assert len({tuple(at(drawn, points[index])) for index in (8, 19, 30, 37, 51)}) == 5


def test_a_subset_the_size_of_a_sparse_scheme_gets_no_lines():
    faces = circle(19)
    assert not at(draw(BLACK, faces), faces.points[0, :2].mean(axis=0)).any()


def test_score_colours():
    point = circle(68).points[0, 0]
    low, high = (at(draw(BLACK, circle(68, score=score), "score"), point) for score in (0.0, 1.0))
    assert low.argmax() == 2 and high.argmin() == 2


def test_strokes_grow_with_the_face_and_are_anti_aliased():
    small, large = draw(BLACK, circle(68)), draw(np.zeros((2500, 2500, 3), np.uint8), circle(68, 1000, 1250))
    assert 0.4 < large.any(axis=2).mean() / small.any(axis=2).mean() < 1.5
    assert len(np.unique(small)) > 100


def test_an_id_is_shown():
    assert (draw(BLACK, circle(68, ids=np.array([7]))) != draw(BLACK, circle(68, ids=np.array([1])))).any()


def test_wild_points_and_gray_images():
    faces = circle(68, ids=np.array([0]))
    faces.points[0, :3] = (np.nan, 1), (np.inf, 1), (1e12, -1e12)
    assert draw(BLACK[..., 0], faces).shape == (500, 500, 3)
    nothing = draw(BLACK, Faces.empty(68))
    assert not nothing.any() and nothing is not BLACK
    with pytest.raises(InputError, match="'region' or 'score'"):
        draw(BLACK, faces, "red")
