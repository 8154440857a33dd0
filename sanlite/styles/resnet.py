"""ResNet (He et al., 2016), with the tensor names of the usual ImageNet weight files."""

import torch.nn.functional as F
from torch import Tensor, nn

from sanlite.errors import InputError

_BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3), 152: (3, 8, 36, 3)}


class _Block(nn.Module):
    def __init__(self, channels: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        if bottleneck:
            layers = [(channels, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        else:
            layers = [(channels, width, 3, stride), (width, width, 3, 1)]
        self.depth, self.channels = len(layers), layers[-1][1]
        for i, (before, after, kernel, step) in enumerate(layers, 1):
            self.add_module(f"conv{i}", nn.Conv2d(before, after, kernel, step, kernel // 2, bias=False))
            self.add_module(f"bn{i}", nn.BatchNorm2d(after))
        self.downsample = nn.Sequential()
        if stride > 1 or channels != self.channels:
            self.downsample = nn.Sequential(
                nn.Conv2d(channels, self.channels, 1, stride, bias=False), nn.BatchNorm2d(self.channels)
            )

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for i in range(1, self.depth + 1):
            y = getattr(self, f"bn{i}")(getattr(self, f"conv{i}")(F.relu(y) if i > 1 else y))
        return F.relu(y + self.downsample(x))


class ResNet(nn.Module):
    """Float (N, 3, H, W) BGR in 0..1 to pooled features (N, channels)."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, depth: int) -> None:
        super().__init__()
        if depth not in _BLOCKS:
            raise InputError(f"there is no ResNet-{depth} here; the depths are {sorted(_BLOCKS)}")
        self.register_buffer("mean", Tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", Tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.channels = 64
        for level, count in enumerate(_BLOCKS[depth]):
            blocks = []
            for i in range(count):
                blocks.append(_Block(self.channels, 64 << level, 2 if level and not i else 1, depth >= 50))
                self.channels = blocks[-1].channels
            self.add_module(f"layer{level + 1}", nn.Sequential(*blocks))

    def forward(self, images: Tensor) -> Tensor:
        x = (images.flip(1) - self.mean) / self.deviation
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        for level in range(1, 5):
            x = getattr(self, f"layer{level}")(x)
        return x.mean((2, 3))
