import pytest

from sanlite.pipeline.finding import Candidate
from sanlite.pipeline.rejection import Judge

META, FINDER = {"rejection": {"weight": 0.25, "threshold": 0.6}}, {"threshold": 0.8}


def at(x, logit=0.0):
    return Candidate(logit, (x, 0, x + 10, 10), (x + 5, 5, 10, 10, 0))


def choose(judge, candidates, face_logits, given=False, fitted=None):
    return judge.choose(candidates, given, face_logits, [one.placement for one in fitted or candidates])


def test_both_networks_have_their_say():
    kept, confidence = choose(Judge(META, FINDER, None), [at(0, 2), at(20, 2), at(40, 0)], [-2, -6, 8])
    assert kept == [2, 0] and confidence == pytest.approx([0.8808, 0.7311], abs=1e-4)


def test_faces_too_sure_for_a_float_are_still_ordered():
    assert choose(Judge(META, FINDER, None), [at(0), at(20), at(40)], [200, 400, 300])[0] == [1, 2, 0]


def test_a_face_comes_once_whether_its_boxes_or_its_points_coincide():
    judge = Judge(META, FINDER, None)
    assert choose(judge, [at(0), at(1)], [5, 9], fitted=[at(-5), at(5)])[0] == [1]
    assert choose(judge, [at(-5), at(5)], [5, 9], fitted=[at(0), at(1)])[0] == [1]


def test_without_a_face_head_the_finder_decides():
    judge = Judge({"rejection": None}, FINDER, None)
    assert judge.worth_a_look([at(0, 1), at(20, 2)]) == [at(20, 2)]
    assert choose(judge, [at(20, 2)], [-50])[1] == pytest.approx([0.8808], abs=1e-4)
    assert choose(judge, [at(0)], [-50], given=True)[1] == [1]
