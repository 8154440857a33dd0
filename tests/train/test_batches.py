"""Sampling, augmentation, the validation split and the losses."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from sanlite.errors import InputError
from sanlite.geometry import box_affines
from sanlite.nets.decode import reference_peaks
from sanlite.train import losses
from sanlite.train.augment import Augment, draw_batch, plain_affines
from sanlite.train.bank import Bank, affines
from sanlite.train.covers import occlude
from sanlite.train.data import Face, held_out_photos, is_validation, read_sources
from sanlite.train.examples import Examples, load_rows

CPU = torch.device("cpu")
SQUARE = {"rule": "square", "scale": 1.3}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_packed_bank_crops_as_prediction_does(portrait):
    bank = Bank([portrait, portrait[:100, :37].copy()], CPU)
    ids = torch.tensor([0, 1] * 8)
    transforms = affines(torch.rand(16, 2) * 120, torch.rand(16, 2) * 1.5 + 0.3, torch.randn(16), 48)
    expected = bank.sample(ids, transforms, 48)
    bank.pack()
    difference = (bank.sample(ids, transforms, 48) - expected).abs() * 255
    assert difference.max() < 6 and difference.mean() < 0.3  # OpenCV 4 rounds positions to 1/32 pixel


@pytest.mark.parametrize("rule", [SQUARE, {"rule": "stretch", "margin": 0.2}])
def test_training_frames_a_box_as_prediction_does(rule):
    boxes = torch.tensor([[10.0, 20, 90, 130]])
    assert np.allclose(plain_affines(boxes, rule, 128), box_affines(boxes.numpy(), rule, 128), atol=1e-4)


def test_labels_follow_their_pixels_through_cutting_shrinking_and_augmentation(tmp_path):
    image, points = np.zeros((1500, 1700, 3), np.uint8), np.array([[700.0, 600], [1100, 700], [900, 1000]])
    for channel, point in enumerate(points.astype(int)):
        cv2.circle(image, tuple(point.tolist()), 14, (255 * np.eye(3)[channel]).tolist(), -1)
    cv2.imwrite(str(tmp_path / "dots.png"), image)
    face = Face(tmp_path / "dots.png", np.stack([points, points]), np.ones((2, 3), bool), None)
    examples = Examples(load_rows({"dots": [face]}, largest=128), 3, CPU)
    settings = Augment(occlude=0, blur=0, styles=0, colour=0)
    batch = draw_batch(
        examples, torch.zeros(32, dtype=torch.long), {"rule": "square", "scale": 2.4}, 128, settings
    )
    mass, line = batch.images / batch.images.sum((2, 3), keepdim=True), torch.arange(128)
    centres = torch.stack([(mass.sum(2) * line).sum(2), (mass.sum(3) * line).sum(2)], dim=2)
    assert (centres - batch.points).abs().max() < 0.3


def test_mirroring_renumbers_the_points(toy_data):
    rows = load_rows(read_sources({"faces": ["faces"]}, 68, toy_data, toy_data), 256)
    batch = draw_batch(Examples(rows, 68, CPU), torch.arange(12), SQUARE, 64, Augment(flip=1, wide=0))
    assert (batch.points[:, 36, 0] < batch.points[:, 45, 0]).all()


def test_covered_points_are_those_under_the_occluder():
    images, points = torch.ones(24, 3, 64, 64), torch.randint(64, (24, 40, 2))
    covered = occlude(images, points.float(), Bank([np.zeros((50, 50, 3), np.uint8)], CPU), 0.5)
    assert covered.any()
    assert torch.equal(covered, images[torch.arange(24)[:, None], 0, points[..., 1], points[..., 0]] == 0)


def test_every_crop_of_a_photo_falls_on_one_side_of_the_split():
    flickr = [[f"{n}_1", f"{n}_2", f"{n}_1_15"] for n in range(1130084000, 1130084300)]
    wider = [[f"12_Group_Large_Group_12_{n}{end}" for end in ("", "_0", "_914")] for n in range(300)]
    for photos in (flickr, wider):
        sides = [{is_validation(Path(f"{stem}.webp")) for stem in stems} for stems in photos]
        assert all(len(side) == 1 for side in sides)
        assert 5 < sides.count({True}) < 35


def test_names_that_start_with_one_date_are_still_split():
    for day in range(20240101, 20240131):
        images = [Path(f"{day}_{n // 2:06}.jpg") for n in range(400)]  # two faces a photo
        held_out = held_out_photos(images, np.ones(400, bool))
        assert held_out.sum() == 26 and (held_out[::2] == held_out[1::2]).all()


def test_validation_faces_are_never_drawn(toy_data):
    examples = Examples(load_rows(read_sources({"faces": ["faces"]}, 68, toy_data, toy_data), 256), 68, CPU)
    drawn, held_out = set(examples.sampler({})(2000).tolist()), set(examples.validation.tolist())
    assert held_out and drawn == set(range(12)) - held_out
    with pytest.raises(InputError, match="'typo'"):
        examples.sampler({"typo": 1})


def test_another_landmark_count_is_named(toy_data):
    with pytest.raises(InputError, match=r"has 68 landmarks.*has 19"):
        read_sources({"faces": ["faces"]}, 19, toy_data, toy_data)


def test_the_loss_samples_the_decodes_own_surface():
    maps = torch.randn(1, 1, 6, 6)
    weights = losses.bicubic_weights((torch.arange(48) + 0.5) / 8 - 0.5, 6)
    assert torch.allclose(
        weights @ maps @ weights.T, F.interpolate(maps, scale_factor=8, mode="bicubic"), atol=1e-5
    )


def test_the_quick_search_finds_the_decodes_peaks():
    places, line = torch.rand(2, 30, 2, 1) * 9 - 1, torch.arange(8)  # some lie beyond the border
    along_x, along_y = (line - places).square().unbind(2)
    maps = (-(along_y[..., None] + along_x[..., None, :]) / 3).exp() * 20
    points, heights = losses.peaks(maps, 64, 16)
    cells, wanted = reference_peaks(maps, 16)
    assert torch.allclose(heights, wanted, atol=1e-4) and torch.equal(points, (cells + 0.5) / 2 - 0.5)


def test_minimising_the_surface_loss_puts_the_decoded_peak_on_the_truth():
    truth, logits = torch.rand(1, 20, 2) * 5 + 1, torch.zeros(1, 20, 8, 8, requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=0.3)
    for _ in range(200):
        optimizer.zero_grad()
        losses.surface_loss(logits, truth, 0.2, 0.15).loss.sum().backward()
        optimizer.step()
    peaks = (reference_peaks(logits.detach(), 32)[0] + 0.5) / 32 - 0.5
    assert (peaks - truth).norm(dim=2).mean() < 0.05


def test_squared_error_has_the_papers_targets_and_masks_unlabelled_points():
    truth, visible = torch.tensor([[[2.0, 1.0], [0.0, 0.0]]]), torch.tensor([[True, False]])
    maps = torch.zeros(1, 3, 5, 5)
    maps[0, 0, :3, 1:4] = torch.tensor([[-4.0, -2, -4], [-2, 0, -2], [-4, -2, -4]]).exp()
    maps[0, 1], maps[0, 2] = 7, 1 - maps[0, 0]
    assert losses.squared_error(maps, truth, visible, 0.5) < 1e-10
    maps[0, 2, 3, 4] += 2
    assert losses.squared_error(maps, truth, visible, 0.5) == pytest.approx(2)
