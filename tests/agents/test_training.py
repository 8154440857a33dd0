import math

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from sanlite import Detector
from sanlite.agents.nets import CoordNet, DirPolNet, FeatNet, Prior
from sanlite.agents.observation import Pyramid
from sanlite.agents.search import DIRECTIONS
from sanlite.agents.train import losses
from sanlite.agents.train.calibrate import published_schedule, scaled_schedule, tune
from sanlite.agents.train.task import AgentsTask
from sanlite.agents.train.validation import read_held_out
from sanlite.agents.train.views import DevicePyramid
from sanlite.cli.main import main
from sanlite.formats.pts import read_pts, write_pts
from sanlite.model.bundle import open_bundle
from sanlite.schemes import COFW29, IBUG68
from sanlite.train.recipe import load_recipe
from tests.train.test_tasks import HostTraffic

TOY = ["sources={faces=['faces']}", "batch=4", "phase=[{steps=2,rate=1e-2}]"]


def test_the_networks_have_the_papers_sizes():
    """577,120 for gray patches, with a bias on every layer and no BatchNorm."""
    layers = [
        m
        for net in (FeatNet(1), CoordNet(1, False), DirPolNet(1))
        for m in net.layers
        if hasattr(m, "weight")
    ]
    colour = sum(m.weight.numel() + len(m.weight) for m in layers if m.weight.dim() > 1) + 2 * 128 + 2
    assert colour - 2 * (4 * 9 * 9) == 577_120


def test_training_sees_the_patches_that_prediction_sees(portrait):
    crops = np.stack([portrait[60:188, 160:288], portrait[300:428, 100:228] // 8])
    face, position = np.array([0, 0, 1, 1]), np.array([[0, 0], [127, 127], [50, 3], [64, 90]])
    pyramid = DevicePyramid(torch.from_numpy(crops).permute(0, 3, 1, 2).float())
    patches = pyramid.observe(torch.from_numpy(face), torch.from_numpy(position)).numpy()
    assert np.abs(patches.astype(int) - Pyramid(crops).observe(face, position)).max() <= 1


def test_the_contrastive_loss_equals_its_formula():
    torch.manual_seed(0)
    z, offsets = torch.nn.functional.normalize(torch.randn(9, 5)), torch.randn(9, 3, 2) * 20
    anchors, rows = torch.tensor([0, 4]), torch.tensor([2, 1])
    for loss, i, c in zip(
        losses.proximity_contrastive(z, offsets, anchors, rows, 27), anchors, rows, strict=True
    ):
        others = [j for j in range(9) if j != i]
        total = sum(math.exp(z[i] @ z[j] / 0.05) for j in others)
        terms = [
            (1 + math.exp(-0.025 * 2 * offsets[j, c].norm())) * math.log(math.exp(z[i] @ z[j] / 0.05) / total)
            for j in others
            if offsets[j, c].abs().max() <= 27
        ]
        assert 0 < len(terms) < 8 and float(loss) == pytest.approx(-np.mean(terms), rel=1e-4)


def test_the_policy_is_taught_the_directions_that_the_search_takes():
    aims, valid = torch.from_numpy(DIRECTIONS * 5), torch.ones(8, dtype=torch.bool)
    assert losses.direction_loss(30 * torch.eye(8), aims, valid) < 1e-6
    assert losses.direction_loss(30 * torch.eye(8), -aims, valid) > 29


def test_priors_settle_on_each_landmarks_gaussian_and_skip_unlabelled_views():
    torch.manual_seed(0)
    prior, row, valid = Prior(2), torch.arange(300) % 2, torch.arange(300) < 200
    for _ in range(40):
        embedding = row[:, None] + 0.01 * (1 + row[:, None]) * torch.randn(300, 128) + 9 * ~valid[:, None]
        losses.update_prior(prior, embedding, row, valid)
    assert prior.mean.mean(1).tolist() == pytest.approx([0, 1], abs=1e-3)
    assert prior.deviation.mean(1).tolist() == pytest.approx([0.01, 0.02], rel=0.05)
    assert float(prior(embedding[valid], row[valid]).mean()) == pytest.approx(1, abs=0.1)


def test_a_step_reaches_every_weight_and_never_the_host(toy_data, tmp_path):
    recipe = load_recipe("agents", TOY)
    task = AgentsTask(recipe, toy_data, tmp_path, torch.device("cpu"))
    task.begin(recipe.phases[0])
    task.examples.bank.pack()
    with HostTraffic() as traffic:
        task.loss().backward()
    assert not traffic.seen
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in task.parameters())


@pytest.mark.slow
def test_five_points_of_ones_own_train_calibrate_and_predict(toy_data, tmp_path):
    (tmp_path / "faces").mkdir()
    for image in (toy_data / "faces").glob("*.png"):
        (tmp_path / "faces" / image.name).write_bytes(image.read_bytes())
        write_pts(
            tmp_path / "faces" / f"{image.stem}.pts",
            read_pts(image.with_suffix(".pts"))[[36, 45, 30, 48, 54]],
        )

    def sanlite(*words):
        return CliRunner().invoke(main, [*map(str, words), "--data", str(tmp_path)])

    settings = [f"--set={setting}" for setting in (*TOY, "model.landmarks=5", "export=false")]
    assert sanlite("train", "agents", "--out", tmp_path / "run", *settings).exit_code == 0
    assert sanlite("calibrate", tmp_path / "run", "--out", tmp_path / "tuned").exit_code == 0
    assert open_bundle(tmp_path / "tuned").meta["search"] != open_bundle(tmp_path / "run").meta["search"]
    for folder, backend in (("run", "torch"), ("tuned", "onnxruntime")):
        detector = Detector(tmp_path / folder)
        assert detector.backend.name == backend
        assert detector.predict(image, boxes=[[70, 60, 130, 120]]).points.shape == (1, 5, 2)
    assert "exists" in sanlite("calibrate", tmp_path / "run", "--out", tmp_path / "tuned").output
    assert "only agents" in sanlite("calibrate", "san-tiny", "--out", tmp_path / "other").output


@pytest.mark.slow
def test_a_dearer_step_buys_a_shorter_search(toy_data):
    detector = Detector("agents")
    search, meta = (
        detector.backend.search,
        {**detector.bundle.meta, "training": {"sources": {"toy": ["faces"]}}},
    )
    faces = read_held_out(meta, toy_data, toy_data)
    search.schedule = published_schedule(IBUG68)
    start, outcomes = scaled_schedule(search, faces), []
    for step_cost in (0, 100):
        search.schedule = start
        tune(search, faces, step_cost)
        found = search.run(Pyramid(faces.crops))
        outcomes.append((faces.errors(found.points).mean(), found.steps.mean()))
    assert outcomes[0][0] < outcomes[1][0] and outcomes[0][1] > outcomes[1][1]


def test_the_published_tables_are_read_by_landmark_and_stage():
    assert published_schedule(IBUG68).lambda_max[2].tolist() == [0.85, 0.97]
    assert published_schedule(COFW29).t_up[0].tolist() == [7, 1]
