"""SAN: generators, shared features, a first stage on each stream, and fused stages."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanlite.errors import InputError
from sanlite.nets.generators import Aggregator, CompactGenerator
from sanlite.nets.layers import Hourglass, conv, normalise, residuals, stem
from sanlite.nets.transformer import WithTransformer

STREAMS = ("original", "aggregate")
CERTAIN = 10.0  # the face logit of a network that has no face head


class Stage(nn.Module):
    """Features, and any earlier heatmaps, to heatmaps and the hourglass's lowest level."""

    def __init__(
        self, inputs: int, outputs: int, widths: Sequence[int], blocks: int = 0, refine: bool = True
    ) -> None:
        super().__init__()
        width = widths[0]
        self.entry = nn.Sequential(*([conv(inputs, width, 1)] if inputs != width else []))
        self.hourglass = Hourglass(widths)
        head = nn.Conv2d(width, outputs, 1)
        nn.init.normal_(head.weight, std=0.01)
        self.head = nn.Sequential(*([conv(width, width)] if refine else []), *residuals(width, blocks), head)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x, lowest = self.hourglass(self.entry(x))
        return self.head(x), lowest


class SAN(nn.Module):
    """uint8 BGR crops (N, S, S, 3) to heatmaps (N, K, S/8, S/8) and a face logit (N,).

    The architecture record holds:
        landmarks: K.
        pupils: Whether the last stage gives two more heatmaps.
        streams: "original", "aggregate" or both. The aggregate brings the generators.
        trunk, stages: Their widths; see the recipes.
    """

    generator: type[nn.Module] = CompactGenerator
    # A sharp peak needs logits that fall by tens within a cell. This keeps the layers' own values near 1.
    gain = 8.0

    def __init__(self, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        self.landmarks: int = architecture["landmarks"]
        self.outputs: int = self.landmarks + 2 * architecture.get("pupils", False)
        self.streams = tuple(architecture["streams"])
        if self.streams not in (STREAMS, STREAMS[:1], STREAMS[1:]):
            raise InputError(
                f"streams must be one or both of {list(STREAMS)} in order, got {list(self.streams)}"
            )
        self.generators = Aggregator(self.generator) if "aggregate" in self.streams else None
        self.face: nn.Conv2d | None = None
        self.face_stage = -1
        self._build(architecture)

    def _build(self, architecture: Mapping[str, Any]) -> None:
        trunk, stages = architecture["trunk"], architecture["stages"]
        first, width = trunk["stem"], trunk["width"]
        self.features: nn.Module = nn.Sequential(
            stem(first), conv(first, first), conv(first, width, stride=2), *residuals(width, trunk["blocks"])
        )
        if "transformer" in trunk:
            self.features = WithTransformer(self.features, width, trunk["transformer"])
        inputs = self._stage_inputs(width, self.landmarks, len(stages))
        outputs = [self.landmarks] * (len(stages) - 1) + [self.outputs]
        self.stages = nn.ModuleList(
            Stage(first, last, **stage) for first, last, stage in zip(inputs, outputs, stages, strict=True)
        )
        if architecture.get("face_head", True):
            self.face_stage = max(range(len(stages)), key=lambda i: (len(stages[i]["widths"]), i))
            self.face = nn.Conv2d(stages[self.face_stage]["widths"][-1], 1, 1)

    def _stage_inputs(self, features: int, maps: int, stages: int) -> list[int]:
        streams = len(self.streams)
        return [features, streams * (features + maps), *[streams * features + maps] * (stages - 2)][:stages]

    def normalise(self, crops: Tensor) -> Tensor:
        return normalise(crops)

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        images = self.normalise(crops)
        outputs, face_logit = self.detect(
            images, None if self.generators is None else self.generators(images)
        )
        return self.heatmaps(outputs[-1]), face_logit

    def heatmaps(self, output: Tensor) -> Tensor:
        """A stage's output as the decode reads it."""
        return output * self.gain

    def detect(self, images: Tensor, aggregate: Tensor | None) -> tuple[list[Tensor], Tensor]:
        """Every stage's output, the first stage's once for each stream, and the face logit."""
        views = [images] if "original" in self.streams else []
        views += [] if aggregate is None else [aggregate]
        if self.training:  # one batch, so that the shared batch norms learn the statistics of both streams
            joined = self.features(torch.cat(views))
            output, lowest = self._stage(0, joined)
            features, earlier = list(joined.chunk(len(views))), list(output.chunk(len(views)))
            lowests = [lowest[: len(images)]]
        else:
            features = [self.features(view) for view in views]
            firsts = [self._stage(0, feature) for feature in features]
            earlier, lowests = [output for output, _ in firsts], [firsts[0][1]]
        outputs = list(earlier)
        for index in range(1, len(self.stages)):
            output, lowest = self._stage(index, torch.cat([*features, *earlier], dim=1))
            earlier = [output]
            outputs.append(output)
            lowests.append(lowest)
        if self.face is None:
            return outputs, torch.full_like(outputs[-1][:, 0, 0, 0], CERTAIN)
        return outputs, self.face(F.adaptive_avg_pool2d(lowests[self.face_stage], 1)).flatten()

    def _stage(self, index: int, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.stages[index](x)

    def load_backbone(self, fill: Callable[[nn.Module], None]) -> None:
        """Pass the part that has pretrained weights to `fill`."""
        if not isinstance(self.features, WithTransformer):
            raise InputError("options.pretrained needs the paper's size or a transformer")
        fill(self.features.backbone)

    def rate_scale(self, name: str) -> float:
        """A parameter's learning rate, relative to the others'."""
        return 1.0
