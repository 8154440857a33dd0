"""The measuring code itself. The peers are not installed here, so our own model takes their place."""

import sys

import numpy as np
import pytest

from benchmarks import profile
from benchmarks.peers import accuracy, footprint, speed
from sanlite.geometry import tight_boxes
from sanlite.model.bundle import open_bundle


@pytest.fixture
def clip(tmp_path, portrait, tiny):
    np.save(tmp_path / "frames.npy", np.stack([portrait] * 5))
    return speed.Clip(
        str(tmp_path / "frames.npy"), tight_boxes(tiny.predict(portrait).points[:1]).tolist() * 5
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="pins cores")
def test_a_contestant_does_every_job_in_its_own_process(clip, monkeypatch, tmp_path):
    monkeypatch.setattr(speed, "TURN_SECONDS", 0)
    monkeypatch.setattr(footprint, "STARTS", 1)
    rows = speed.measure(["san-tiny"], "no peers", [clip], cores=1, rounds=1)
    assert {"still", "tracking", "given box", "batch of frames"} <= {row["job"] for row in rows}
    assert all(row["found %"] == 100 and row["calls"] == 1 for row in rows)
    cost = footprint.measure("san-tiny", "no peers", tmp_path)
    assert cost["peak MB"] > 20 and cost["installed MB"] > 100


def test_ratios_pair_the_same_job_on_the_same_cores():
    timed = [("tracking, any faces", "san", 1, 2), ("still", "san", 1, 4), ("still", "san", 2, 1)]
    timed += [("tracking", "mediapipe", 1, 6), ("still", "dlib", 1, 20)]
    rows = [dict(zip(("job", "model", "cores", "median ms"), row, strict=True)) for row in timed]
    assert [(row["peer"], row["times as fast"]) for row in speed.ratios(rows)] == [
        ("mediapipe", 3),
        ("dlib", 5),
    ]


def test_the_mesh_mapping_carries_over_to_any_place_size_and_roll():
    rng = np.random.default_rng(0)
    mean, modes = rng.normal(size=(468, 3)), rng.normal(size=(5, 468, 3)) / 10

    def face():
        mesh = mean + np.tensordot(rng.normal(size=5), modes, 1)
        turn = rng.uniform(50, 200) * np.exp(1j * rng.uniform(-3, 3))
        plane = (mesh[:, :2] @ [1, 1j] * turn + 300).view(float).reshape(-1, 2)
        return np.column_stack([plane, mesh[:, 2] * abs(turn)]), (plane[:68] + plane[68:136]) / 2

    weights = accuracy.fit_mapping([face() for _ in range(100)])
    mesh, truth = face()
    np.testing.assert_allclose(accuracy.map_mesh(mesh, weights), truth, atol=0.5)


def test_multiply_adds_agree_with_pytorchs_count():
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    from sanlite.nets.load import load_net

    finder, pixels = open_bundle("finder"), np.zeros((1, 256, 320, 3), np.uint8)
    with FlopCounterMode(display=False) as counter:
        load_net(finder)(torch.from_numpy(pixels))
    counted = 1e6 * profile.multiply_adds(finder)
    assert counted == pytest.approx(counter.get_total_flops() / 2, rel=0.02)
