"""SAN at the paper's size (Dong et al., CVPR 2018).

Every layer sits at the index that it has in the authors' checkpoint, so importing one only renames prefixes.
"""

import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from sanlite.nets.san import SAN

FEATURE_CHANNELS = 128

# VGG-16 up to conv4_3, a tuple for each block, with a 2x2 pool between blocks.
_VGG_BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512))


def _convolutions(channels: int, layers: list[tuple[int, int]]) -> list[nn.Module]:
    """A size-keeping convolution and a ReLU for each (channels, kernel)."""
    modules: list[nn.Module] = []
    for width, kernel in layers:
        conv = nn.Conv2d(channels, width, kernel, padding=kernel // 2)
        nn.init.normal_(conv.weight, std=0.01)
        assert conv.bias is not None
        nn.init.zeros_(conv.bias)
        modules += [conv, nn.ReLU(inplace=True)]
        channels = width
    return modules


def paper_features() -> nn.Module:
    """Images (N, 3, S, S) in -1..1 to features (N, 128, S/8, S/8).

    `.features` has the layer indices of the usual VGG-16 weight files.
    """
    vgg: list[nn.Module] = []
    channels = 3
    for block in _VGG_BLOCKS:
        if vgg:
            vgg.append(nn.MaxPool2d(2))
        vgg += _convolutions(channels, [(width, 3) for width in block])
        channels = block[-1]
    for layer in vgg:
        if isinstance(layer, nn.Conv2d):
            # Pretrained weights replace these. Without them, ten layers at 0.01 would pass no signal on.
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    reduce = _convolutions(channels, [(256, 3), (FEATURE_CHANNELS, 3)])
    return nn.Sequential(OrderedDict(features=nn.Sequential(*vgg), CPM_feature=nn.Sequential(*reduce)))


def _stage_layers(index: int, in_channels: int, out_channels: int) -> nn.Module:
    """Stage 0 reads one stream's features; stages 1 and 2 read both streams and the earlier heatmaps."""
    hidden = [(128, 3)] * 4 + [(512, 1)] if index == 0 else [(128, 7)] * 3 + [(128, 3)] * 4 + [(128, 1)]
    return nn.Sequential(*_convolutions(in_channels, [*hidden, (out_channels, 1)])[:-1])


def _normalised(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [conv, nn.InstanceNorm2d(conv.out_channels), nn.ReLU(inplace=True)]


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv_block = nn.Sequential(
            nn.ReflectionPad2d(1),
            *_normalised(nn.Conv2d(channels, channels, 3)),
            nn.ReflectionPad2d(1),
            nn.Conv2d(channels, channels, 3),
            nn.InstanceNorm2d(channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv_block(x)


class PaperGenerator(nn.Module):
    """CycleGAN's six-block generator: (N, 3, H, W) in -1..1 to the same, for H and W multiples of 4."""

    def __init__(self) -> None:
        super().__init__()
        self.model = nn.Sequential(
            nn.ReflectionPad2d(3),
            *_normalised(nn.Conv2d(3, 64, 7)),
            *_normalised(nn.Conv2d(64, 128, 3, stride=2, padding=1)),
            *_normalised(nn.Conv2d(128, 256, 3, stride=2, padding=1)),
            *(_ResidualBlock(256) for _ in range(6)),
            *_normalised(nn.ConvTranspose2d(256, 128, 3, stride=2, padding=1, output_padding=1)),
            *_normalised(nn.ConvTranspose2d(128, 64, 3, stride=2, padding=1, output_padding=1)),
            nn.ReflectionPad2d(3),
            nn.Conv2d(64, 3, 7),
            nn.Tanh(),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.02)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)


class PaperSAN(SAN):
    generator, gain = PaperGenerator, 1.0

    def _build(self, architecture: Mapping[str, Any]) -> None:
        maps = self.landmarks + 1  # the last is the background
        self.features = paper_features()
        inputs = self._stage_inputs(FEATURE_CHANNELS, maps, 3)
        self.stages = nn.ModuleList(_stage_layers(i, count, maps) for i, count in enumerate(inputs))

    def normalise(self, crops: Tensor) -> Tensor:
        return crops.float().permute(0, 3, 1, 2) / 127.5 - 1

    def heatmaps(self, output: Tensor) -> Tensor:
        return output[:, : self.landmarks]

    def _stage(self, index: int, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.stages[index](x), x

    def load_backbone(self, fill: Callable[[nn.Module], None]) -> None:
        vgg = self.features.get_submodule("features")
        fill(nn.ModuleDict({"features": vgg}))
        first = vgg.get_parameter("0.weight")
        first.data = first.data.flip(1)  # VGG-16 reads RGB

    def rate_scale(self, name: str) -> float:
        return (4.0 if re.search(r"stages\.[12]\.", name) else 1.0) * (2.0 if name.endswith("bias") else 1.0)
