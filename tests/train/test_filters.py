import numpy as np
import pytest
import torch

from sanlite.train.filters import FILTERS, in_style


def flat(level):
    return torch.full((1, 3, 20, 20), level / 255)


@pytest.mark.parametrize("luma, rgb", [(8, (26, 21, 18)), (128, (196, 126, 32)), (250, (253, 251, 150))])
def test_light_has_the_papers_amber(luma, rgb):
    assert (in_style(flat(luma), "light")[0, :, 0, 0] * 255).round().tolist() == list(rgb[::-1])


@pytest.mark.parametrize("luma, level", [(8, 31), (64, 103), (192, 222)])
def test_sketch_has_the_papers_tones_under_its_hatching(luma, level):
    drawn = in_style(flat(luma), "sketch") * 255
    assert drawn.mean() == pytest.approx(level, abs=0.1)
    assert drawn.std() > 1


def test_gray_reads_bgr():
    blue = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
    assert in_style(blue, "gray").flatten().tolist() == pytest.approx([0.114] * 3)


@pytest.mark.parametrize("style", FILTERS)
def test_a_filter_changes_the_look_and_moves_nothing(style):
    image = torch.zeros(1, 3, 40, 50)
    image[..., 10:20, 30:45] = torch.tensor([0.7, 0.8, 0.9]).view(3, 1, 1)
    before = image.clone()
    styled = in_style(image, style)
    assert torch.equal(image, before)
    assert styled.shape == image.shape and styled.min() >= 0 and styled.max() <= 1
    assert (styled - image).abs().max() > 0.03
    level = styled.mean(1)
    np.testing.assert_array_equal(level > (level.min() + level.max()) / 2, image[:, 0] > 0)
