import numpy as np
import pytest

from benchmarks.unseen_filters import UNSEEN, restyle


@pytest.mark.parametrize("style", UNSEEN)
def test_a_filter_changes_the_look_and_moves_nothing(style):
    image = np.zeros((40, 50, 3), np.uint8)
    image[10:20, 30:45] = 178, 204, 230
    styled = restyle(image, style)
    assert np.abs(styled.astype(int) - image).max() > 7
    level = styled.mean(axis=2)
    np.testing.assert_array_equal(level > (level.min() + level.max()) / 2, image[..., 0] > 0)
