"""The finder's training windows: shrinking without aliasing, mosaics and masks."""

import numpy as np
import pytest
import torch

from sanlite.train.augment import in_boxes
from sanlite.train.bank import affines, pixel_grid, to_picture
from sanlite.train.covers import add_masks, surround
from sanlite.train.windows import Pyramid, as_mosaics, as_tiles, free_places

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


def test_only_what_is_outside_the_window_is_replaced(white):
    images, others = torch.full((32, 3, 32, 32), 0.3), torch.ones(32, 3, 32, 32)
    where, shown = (
        window([15.5, 15.5], 1.0, 32).expand(32, 2, 3),
        torch.tensor([[-0.5, -0.5, 31.5, 7.5]] * 32),
    )
    filled, black = (surround(images, where, shown, others, share) for share in (1.0, 0.0))
    assert torch.equal(filled[:, :, :8], images[:, :, :8]) and torch.equal(black[:, :, :8], images[:, :, :8])
    assert set((filled[:, 0, -1, 0] * 10).round().tolist()) == {3, 10} and not black[:, :, 8:].any()


def test_a_mask_covers_the_mouth_and_not_the_eyes(white):
    to_face = in_boxes(window([31.5, 31.5], 1.0, 64), torch.tensor([[12.0, 12.0, 52.0, 52.0]]))
    eye_and_mouth = torch.tensor([[[24.0, 18.0], [32.0, 42.0]]])
    masked, covered = add_masks(torch.full((1, 3, 64, 64), -1.0), to_face, eye_and_mouth, white)
    assert (masked[0, :, 44, 24:40] >= 0).all() and (masked[0, :, :24] < 0).all()
    assert covered.tolist() == [[False, True]]


def test_tiles_are_pasted_clear_of_the_faces():
    # The first window's face spans its two upper tiles. The second has none.
    centres, sides = torch.tensor([[[64.0, 20]], [[90, 90]]]), torch.tensor([[[30.0, 30]], [[0, 0]]])
    assert sorted(free_places(centres, sides, 2, 0.75).tolist()) == [2, 3, 4, 5, 6, 7]
