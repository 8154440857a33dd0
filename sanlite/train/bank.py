"""Pictures of any size held on the training device, and batches of affine crops from them."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from sanlite.geometry import crop


def affines(centres: Tensor, steps: Tensor, roll: Tensor, size: int) -> Tensor:
    """(N, 2, 3) crop-to-picture transforms. `steps` (N, 2) is a crop pixel's size; x below 0 mirrors."""
    cos, sin, (x, y) = roll.cos(), roll.sin(), steps.unbind(1)
    linear = torch.stack([cos * x, -sin * y, sin * x, cos * y], dim=1).view(-1, 2, 2)
    return torch.cat([linear, (centres - linear.sum(2) * (size - 1) / 2)[..., None]], dim=2)


def to_picture(transforms: Tensor, points: Tensor) -> Tensor:
    """(N, K, 2) crop points in their pictures."""
    return (transforms[:, None, :, :2] * points[:, :, None]).sum(3) + transforms[:, None, :, 2]


def to_crop(transforms: Tensor, points: Tensor) -> Tensor:
    """(N, K, 2) picture points in their crops. Written out, since a matrix inverse waits for the device."""
    a, b, left, c, d, top = transforms.flatten(1)[..., None].unbind(1)
    x, y = points[..., 0] - left, points[..., 1] - top
    return torch.stack([d * x - b * y, a * y - c * x], dim=2) / (a * d - b * c)[..., None]


def pixel_grid(size: int, device: torch.device) -> Tensor:
    """Every pixel of a square crop as (1, size * size, 2) points, row by row."""
    line = torch.arange(size, device=device)
    return torch.stack(torch.meshgrid(line, line, indexing="xy"), dim=-1).view(1, -1, 2)


def picture_grid(transforms: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Where each pixel of square crops lies in its picture: x and y, each (N, size, size)."""
    line = torch.arange(size, device=transforms.device)
    a, b, left, c, d, top = transforms.flatten(1)[..., None, None].unbind(1)
    return a * line + (b * line[:, None] + left), c * line + (d * line[:, None] + top)


def as_pixels(images: Tensor) -> Tensor:
    """Float (N, 3, H, W) in 0..1 as the networks take it: uint8 (N, H, W, 3)."""
    return (images * 255 + 0.5).clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def _repeating_crop(picture: np.ndarray, affine: np.ndarray, width: int, height: int) -> np.ndarray:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(picture, affine, (width, height), None, flags, cv2.BORDER_REPLICATE)


class Bank:
    """BGR pictures. On a GPU they lie in one buffer, so that a batch never involves the host."""

    def __init__(self, pictures: Sequence[np.ndarray], device: torch.device) -> None:
        self.device = device
        sizes = np.array([picture.shape[1::-1] for picture in pictures], np.int64)
        self.sizes = torch.from_numpy(sizes).to(device)  # width, height
        self.pictures: Sequence[np.ndarray] | None = pictures
        if device.type != "cpu":
            self.pack()

    def __len__(self) -> int:
        return len(self.sizes)

    def pack(self) -> None:
        """Move the pictures to the buffer: a word a pixel, with a black rim that stands for all outside."""
        pictures, self.pictures = self.pictures or [], None
        starts = np.cumsum([0] + [(picture.shape[0] + 3) * (picture.shape[1] + 3) for picture in pictures])
        words = np.zeros((starts[-1], 4), np.uint8)
        for picture, start, end in zip(pictures, starts, starts[1:], strict=False):
            words[start:end].reshape(len(picture) + 3, -1, 4)[1:-2, 1:-2] = cv2.cvtColor(
                picture, cv2.COLOR_BGR2BGRA
            )
        self.words = torch.from_numpy(words.view(np.int32)[:, 0]).to(self.device)
        self.starts = torch.from_numpy(starts[:-1]).to(self.device)

    def sample(self, ids: Tensor, transforms: Tensor, size: int, repeat: bool = False) -> Tensor:
        """Bilinear crops, float (N, 3, size, size) in 0..1. Outside is black, or the edge repeated."""
        if self.pictures is not None:
            pairs = zip(ids.tolist(), transforms.float().numpy(), strict=True)
            cut = _repeating_crop if repeat else crop
            crops = np.stack([cut(self.pictures[index], transform, size, size) for index, transform in pairs])
            return torch.from_numpy(crops).permute(0, 3, 1, 2).contiguous() / 255
        x, y = picture_grid(transforms, size)
        width, height = self.sizes[ids][..., None, None].unbind(1)
        x = torch.minimum((x + 1).clamp_(min=int(repeat)), width + float(not repeat))
        y = torch.minimum((y + 1).clamp_(min=int(repeat)), height + float(not repeat))
        first = self.starts[ids, None, None] + y.long() * (width + 3) + x.long()
        below = first + (width + 3)
        across, down = x.frac_()[:, None], y.frac_()[:, None]
        upper = self._colours(self.words, first).lerp_(self._colours(self.words[1:], first), across)
        lower = self._colours(self.words, below).lerp_(self._colours(self.words[1:], below), across)
        return upper.lerp_(lower, down).div_(255)

    @staticmethod
    def _colours(words: Tensor, places: Tensor) -> Tensor:
        shifts = torch.arange(0, 24, 8, dtype=torch.int32, device=words.device)[:, None, None]
        return ((words[places][:, None] >> shifts) & 255).float()
