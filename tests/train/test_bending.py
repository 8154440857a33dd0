import torch

from sanlite.train.bending import bend


def test_points_stay_on_what_they_marked():
    torch.manual_seed(0)
    points = 20 + 88 * torch.rand(64, 3, 2)
    # Red and green hold each pixel's own place, so the bent picture says where each pixel came from.
    places = torch.stack(torch.meshgrid(torch.arange(128.0), torch.arange(128.0), indexing="xy"))
    images = torch.cat([places / 127, torch.zeros(1, 128, 128)]).expand(64, -1, -1, -1)
    bent, moved = bend(images, points)
    under = torch.nn.functional.grid_sample(bent, (moved / 127 * 2 - 1)[:, None], align_corners=True)
    assert (under[:, :2, 0].mT * 127 - points).abs().max() < 0.1
    assert 1 < (moved - points).norm(dim=2).mean() < 4
