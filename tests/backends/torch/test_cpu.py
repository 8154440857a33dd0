"""The torch backend's decode on the CPU."""

import pytest
import torch

from sanlite.backends.torch.cpu import upsampled_peaks
from sanlite.nets.decode import reference_peaks


@pytest.mark.parametrize("factor", [1, 7, 16])
def test_its_peaks_are_the_references(factor):
    heatmaps = torch.randn(2, 9, 16, 16, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(upsampled_peaks(heatmaps, factor), reference_peaks(heatmaps, factor))
