"""The teacher's backbone: a vision transformer with the tensor names and sizes of DINOv2-small."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH = 14
PRETRAINED_GRID = 37
HEAD_WIDTH = 64


def _named(**modules: nn.Module) -> Any:
    return nn.ModuleDict(modules)


class _Scale(nn.Module):
    """A learned scale per channel, with whole samples dropped at random in training."""

    def __init__(self, width: int, drop: float) -> None:
        super().__init__()
        self.lambda1 = nn.Parameter(torch.ones(width))
        self.keep = 1 - drop

    def forward(self, x: Tensor, branch: Tensor) -> Tensor:
        scale: Tensor = self.lambda1
        if self.training:
            scale = scale * (torch.rand(len(x), 1, 1, device=x.device) < self.keep) / self.keep
        return torch.addcmul(x, branch, scale.to(x.dtype))


class _Block(nn.Module):
    def __init__(self, width: int, drop: float) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, eps=1e-6), nn.LayerNorm(width, eps=1e-6)
        self.attention = _named(
            attention=_named(
                query=nn.Linear(width, width), key=nn.Linear(width, width), value=nn.Linear(width, width)
            ),
            output=_named(dense=nn.Linear(width, width)),
        )
        self.mlp = _named(fc1=nn.Linear(width, 4 * width), fc2=nn.Linear(4 * width, width))
        self.layer_scale1, self.layer_scale2 = _Scale(width, drop), _Scale(width, drop)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.attention.attention.values())
        joined = F.linear(
            self.norm1(x),
            torch.cat([part.weight for part in parts]),
            torch.cat([part.bias for part in parts]),
        )
        query, key, value = joined.unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4).unbind()
        mixed = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = self.layer_scale1(x, self.attention.output.dense(mixed))
        return self.layer_scale2(x, self.mlp.fc2(F.gelu(self.mlp.fc1(self.norm2(x)))))


class _Embeddings(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embeddings = nn.Parameter(torch.randn(1, 1 + PRETRAINED_GRID**2, width) * 0.02)
        self.patch_embeddings = _named(projection=nn.Conv2d(3, width, PATCH, PATCH))

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patch_embeddings.projection(images)
        places = (
            self.position_embeddings[:, 1:].transpose(-1, -2).unflatten(2, (PRETRAINED_GRID, PRETRAINED_GRID))
        )
        patches = patches + F.interpolate(places.contiguous(), patches.shape[2:], mode="bicubic")
        first = self.cls_token + self.position_embeddings[:, :1]
        return torch.cat([first.expand(len(images), -1, -1), patches.flatten(2).transpose(-1, -2)], dim=1)


class Transformer(nn.Module):
    """RGB images with ImageNet's normalisation to a feature map with a cell for each patch."""

    def __init__(self, width: int, depth: int, drop: float) -> None:
        super().__init__()
        self.embeddings = _Embeddings(width)
        self.encoder = _named(
            layer=nn.Sequential(*(_Block(width, drop * (i + 1) / depth) for i in range(depth)))
        )
        self.layernorm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.layernorm(self.encoder.layer(self.embeddings(images)))[:, 1:]
        return tokens.transpose(-1, -2).unflatten(2, (math.isqrt(tokens.shape[1]), -1))


class WithTransformer(nn.Module):
    """Adds a transformer's knowledge of faces to a convolutional trunk's fine detail, at stride 8."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, detail: nn.Module, width: int, sizes: Mapping[str, Any]) -> None:
        super().__init__()
        self.detail = detail
        self.backbone = Transformer(sizes["width"], sizes["depth"], sizes["drop"])
        self.spread = nn.Sequential(
            nn.Conv2d(sizes["width"], 4 * width, 1), nn.PixelShuffle(2), nn.BatchNorm2d(width)
        )
        # ImageNet's statistics, for RGB in -1..1.
        self.register_buffer("mean", torch.tensor([-0.03, -0.088, -0.188]), persistent=False)
        self.register_buffer("deviation", torch.tensor([0.458, 0.448, 0.45]), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        rgb = F.interpolate(images, images.shape[2] // 16 * PATCH, mode="bilinear").flip(1)
        context = self.backbone((rgb - self.mean[:, None, None]) / self.deviation[:, None, None])
        return self.detail(images) + self.spread(context)
