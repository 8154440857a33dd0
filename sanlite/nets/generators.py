"""The style generators, and their mean: the style-aggregated face."""

import torch.nn.functional as F
from torch import Tensor, nn

from sanlite.nets.layers import double


class CompactGenerator(nn.Module):
    """Adds a learned correction to (N, 3, H, W) in -1..1, for H and W multiples of 8.

    Starting from the picture itself keeps its geometry. A pooled summary of the whole picture does the job
    of the paper's instance normalisation, which has no integer kernel.
    """

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 4, 4)
        self.down = nn.Conv2d(width, width, 3, 2, 1)
        self.summary = nn.Sequential(nn.Conv2d(width, width, 1), nn.ReLU(), nn.Conv2d(width, width, 1))
        self.body = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)
        )
        self.mix = nn.Conv2d(width, width, 1)
        self.pixels = nn.Conv2d(width, 3 * 4 * 4, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)
        nn.init.normal_(self.pixels.weight, std=1e-3)

    def forward(self, images: Tensor) -> Tensor:
        fine = F.relu(self.patches(images))
        coarse = F.relu(self.down(fine))
        coarse = self.body(coarse + self.summary(F.adaptive_avg_pool2d(coarse, 1)))
        return images + F.pixel_shuffle(self.pixels(F.relu(self.mix(fine + double(coarse)))), 4)


class Aggregator(nn.Module):
    """Generators `a` and `b`, each towards one style cluster. Calling it gives the mean of the two."""

    def __init__(self, generator: type[nn.Module]) -> None:
        super().__init__()
        self.a, self.b = generator(), generator()

    def forward(self, images: Tensor) -> Tensor:
        return (self.a(images) + self.b(images)) * 0.5
