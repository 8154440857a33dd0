"""The finder's training windows: shrinking without aliasing, mosaics and masks."""

import numpy as np
import pytest
import torch

from sanlite.train.bank import affines, pixel_grid, to_picture
from sanlite.train.windows import Pyramid, as_mosaics, as_tiles, cover_mouths, fill_outside

CPU = torch.device("cpu")
FIRST = torch.zeros(1, dtype=torch.long)


def window(centre, step, size):
    return affines(torch.tensor([centre]), torch.full((1, 2), step), torch.zeros(1), size)


@pytest.fixture
def white():
    torch.manual_seed(0)
    return Pyramid([np.full((64, 64, 3), 255, np.uint8)], CPU)


@pytest.mark.parametrize("step", [1.0, 3.0, 6.0, 12.0])
def test_every_level_keeps_a_pixels_place(step):
    rows, columns = np.mgrid[:201, :255].astype(np.uint8)  # odd sides
    bank, where = Pyramid([np.dstack([columns, rows, rows])], CPU), window([120.0, 100.0], step, 8)
    seen = 255 * bank.sample(FIRST, where, 8)[0, :2].flatten(1).T
    assert (seen - to_picture(where, pixel_grid(8, CPU))[0]).abs().max() < 1.6  # each halving rounds up


def test_strong_shrinking_turns_fine_stripes_gray():
    stripes = np.zeros((256, 256, 3), np.uint8)
    stripes[:, ::2] = 255
    seen = Pyramid([stripes], CPU).sample(FIRST, window([128.5, 128.5], 7.0, 16), 16)
    assert (seen - 0.5).abs().max() < 0.01


def test_a_mosaic_holds_its_tiles_in_reading_order():
    tiles = torch.arange(8 * 3 * 4 * 4.0).view(8, 3, 4, 4)
    mosaics = as_mosaics(tiles, 2)
    assert torch.equal(mosaics[1, :, :4, 4:], tiles[5]) and torch.equal(as_tiles(mosaics, 2), tiles)


def test_only_the_black_outside_is_filled(white):
    images = torch.zeros(4, 3, 16, 16)
    images[:, 0, :8] = 0.3
    filled = fill_outside(images, white)
    assert torch.equal(filled[:, :, :8], images[:, :, :8]) and filled[:, :, 8:].mean() > 0.1


def test_a_mask_covers_the_mouth_and_not_the_eyes(white):
    box = torch.tensor([[12.0, 12.0, 52.0, 52.0]])
    covered = cover_mouths(torch.full((1, 3, 64, 64), -1.0), window([31.5, 31.5], 1.0, 64), box, white) >= 0
    assert covered[0, :, 44, 24:40].all() and not covered[0, :, :28].any()
