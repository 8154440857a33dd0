"""Algorithm 1, on stand-in networks that know where the landmarks are."""

from dataclasses import replace

import numpy as np
import pytest

from sanlite.agents.layout import Layout
from sanlite.agents.schedule import Schedule
from sanlite.agents.search import DIRECTIONS, Search
from sanlite.agents.train.calibrate import published_schedule
from sanlite.schemes import IBUG68

LAYOUT = Layout(
    {"group": [1, 0, 1, 0], "core": [0, 1, 0, 1], "mean_shape": [[40, 40], [80, 40], [40, 60], [80, 60]]}
)
TRUTH = LAYOUT.mean_shape + np.array(
    [[[21, -9], [0, 0], [25, -6], [0, 0]], [[-7, 13], [5, 30], [-7, 13], [0, 33]]]
)


class Places:
    """In place of a pyramid: an agent's "patch" is its face and position."""

    faces, size = 2, 128

    def observe(self, face, position):
        return np.tile(np.column_stack([face, position]), 3)


def schedule(t_max=9, **settings):
    plain = dict(theta_min=1.5, theta_step=0, t_up=0, lambda_max=1, lambda_step=0, t_down=0)
    tables = {name: np.full((4, 2), value, float) for name, value in {**plain, **settings}.items()}
    return Schedule(**tables, hop_edges=np.tile([1.5, 3, 6, 12], (4, 1)), t_max=t_max)


def oracle(settings, calls=None, truth=TRUTH):
    """D is the distance in pixels. The heads give no offset, so only hopping finds a landmark."""

    def network(role, group):
        def run(inputs):
            landmark = LAYOUT.served(role, group)[inputs["landmark"]]
            if calls is not None:
                calls.append((role, landmark.tolist()))
            if role == "policy":
                return [inputs["feat"] @ DIRECTIONS.T]
            aim = truth[inputs["patches"][:, 0], landmark] - inputs["patches"][:, 1:3]
            return [aim, np.linalg.norm(aim, axis=1), 0 * aim][: 2 if role == "feat" else 3]

        return run

    return Search(LAYOUT, settings, {f"{role}{g}": network(role, g) for role, g in LAYOUT.networks()})


def test_agents_hop_to_their_landmarks_and_stop_there():
    found = oracle(schedule()).run(Places())
    assert np.linalg.norm(found.points - TRUTH, axis=2).max() < 1.5
    assert found.steps[0, 1] == 2 and 3 < found.steps[0, 0] < 8
    assert found.visits[0, 0, 0, :2].tolist() == [[40, 40], [51, 29]]  # the longest hop, north-east
    assert (found.visits[:, :, 1, 0] == found.points).all()  # stage 2 starts at stage 1's answer


def test_a_sub_landmark_starts_where_its_core_leads():
    found = oracle(schedule()).run(Places())
    assert (found.visits[:, 2, 0, 0] == found.points[:, 0] + [0, 20]).all()


def test_only_the_wanted_agents_and_their_cores_run_and_faces_share_each_call():
    calls = []
    some = oracle(schedule(), calls).run(Places(), [2, 2, 0])
    assert {k for _, landmarks in calls for k in landmarks} == {0, 2}
    assert calls[:2] == [("feat", [0, 0]), ("coord", [0, 0])]
    assert (some.points == oracle(schedule()).run(Places()).points[:, [2, 2, 0]]).all()


def test_agents_stay_in_the_crop_and_stop_when_time_is_up():
    found = oracle(schedule(), truth=TRUTH + 500).run(Places(), [0])
    assert (found.points == 127).all() and (found.steps == 20).all()


def scripted(settings, feat, coord):
    """The step whose estimate wins stage 1, and that stage's length, when the distances go as given."""
    t = -1

    def feat_net(inputs):
        nonlocal t
        t = min(t + 1, len(feat) - 1)
        return np.zeros((2, 1)), np.full(2, feat[t])

    def coord_net(inputs):
        return np.zeros((2, 1)), np.full(2, coord[t]), t - inputs["patches"][:, 1:3]

    networks = {"feat1": feat_net, "coord1": coord_net, "policy1": lambda inputs: [np.zeros((2, 8))]}
    visits = Search(LAYOUT, settings, networks).run(Places(), [0]).visits[0, 0]
    return visits[1, 0, 0], np.isfinite(visits[0, :, 0]).sum()


def test_an_earlier_visit_wins_once_the_threshold_has_risen():
    assert scripted(schedule(theta_step=1, t_up=2), [9, 3, 9, 9, 9, 9], [0] * 6) == (1, 5)


def test_an_earlier_visit_wins_once_the_balance_has_moved():
    settings = schedule(lambda_step=1, t_down=2)
    assert scripted(settings, [2, 9, 2, 2, 2], [9, 1, 9, 9, 9]) == (1, 4)


def test_on_timeout_the_best_visit_wins():
    assert scripted(schedule(t_max=3), [9, 8, 4, 7], [0] * 4) == (2, 4)


@pytest.mark.parametrize("stage", [0, 1])
def test_schedules_equal_the_papers_loop(stage):
    table = replace(published_schedule(IBUG68), t_max=24)
    for k in range(68):
        theta, balance = table.theta_min[k, stage], table.lambda_max[k, stage]
        for t in range(25):
            assert table.thresholds[stage, t, k] == pytest.approx(theta, rel=1e-6)
            assert table.balances[stage, t, k] == pytest.approx(max(balance, 0), abs=1e-6)
            if t >= table.t_up[k, stage]:
                theta += table.theta_step[k, stage]
            if t >= table.t_down[k, stage] and (t - table.t_down[k, stage]) % 2 == 0:
                balance -= table.lambda_step[k, stage]
