"""Training views: the patches of `sanlite.agents.observation`, made on the device without a host sync."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from sanlite.agents.observation import GRAY, MIN_SPREAD, PATCH, SPREAD, STRIDES, margin
from sanlite.train.augment import Batch

# The spread of a view round its landmark, in crop pixels, is log-uniform between these.
_NEAREST, _FARTHEST = 2.5, 16.0


class DevicePyramid:
    """`observation.Pyramid` for float (N, 3, S, S) crops of 0 to 255."""

    def __init__(self, crops: Tensor) -> None:
        faces, _, self.size, _ = crops.shape
        centred = crops - crops.mean((1, 2, 3), keepdim=True)
        spread = centred.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=MIN_SPREAD)
        planes = (centred * (SPREAD / spread) + (GRAY + 0.5)).clamp(0, 255).short()
        edge = margin(STRIDES[-1])
        sums = F.pad(planes, [edge] * 4, value=GRAY).contiguous()
        self._windows = []
        for stride in STRIDES:
            if half := stride // 2:  # a box is four boxes of half its side
                sums = sums[..., :-half] + sums[..., half:]
                sums = sums[..., :-half, :] + sums[..., half:, :]
            level = ((sums + stride**2 // 2) >> (stride**2).bit_length() - 1).to(torch.uint8)
            face, colour, row, column = level.stride()
            shape = (faces, self.size, self.size, 3, PATCH, PATCH)
            steps = (face, row, column, colour, row * stride, column * stride)
            self._windows.append(level.as_strided(shape, steps, (edge - margin(stride)) * (row + column)))

    def observe(self, face: Tensor, position: Tensor) -> Tensor:
        x, y = position.unbind(1)
        return torch.cat([windows[face, y, x] for windows in self._windows], 1)


class Views(NamedTuple):
    """Views of a batch of faces, each meant for one landmark."""

    face: Tensor
    landmark: Tensor
    row: Tensor  # the landmark's row in the tables of the network that gets these views
    labelled: Tensor  # whether this face has a label for it
    position: Tensor
    patches: Tensor
    anchors: Tensor  # the indices of the views that lie on their landmark

    @classmethod
    def joined(cls, parts: Sequence["Views"], rows: Tensor) -> "Views":
        """All of `parts`, for a network whose tables have landmark k in `rows[k]`."""
        starts = accumulate((len(part.face) for part in parts[:-1]), initial=0)
        moved = [
            part._replace(row=rows[part.landmark], anchors=part.anchors + start)
            for part, start in zip(parts, starts, strict=True)
        ]
        return cls(*map(torch.cat, zip(*moved, strict=True)))


def sample_views(pyramid: DevicePyramid, batch: Batch, landmarks: Tensor, per_face: int) -> Views:
    """`per_face` views of each face, round random ones of `landmarks`. A quarter are anchors."""
    faces, device = len(batch.points), landmarks.device
    index = torch.arange(faces * per_face, device=device)
    face, anchors = index % faces, index[: faces * max(per_face // 4, 1)]
    row = torch.randint(len(landmarks), index.shape, device=device)
    landmark = landmarks[row]
    spread = _NEAREST * (torch.rand(len(index), 1, device=device) * math.log(_FARTHEST / _NEAREST)).exp()
    spread[: len(anchors)].zero_()
    position = batch.points[face, landmark] + spread * torch.randn(len(index), 2, device=device)
    position = position.round().clamp(0, pyramid.size - 1).long()
    patches = pyramid.observe(face, position)
    return Views(face, landmark, row, batch.visible[face, landmark], position, patches, anchors)
