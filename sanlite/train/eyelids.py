"""Shut eyes, which landmark sets have too few of: closing a model's labels, and moving eyes between faces."""

from typing import NamedTuple

import torch
from torch import Tensor

from sanlite.errors import InputError
from sanlite.schemes import Scheme
from sanlite.train.bank import pixel_grid, to_crop, to_picture
from sanlite.train.examples import Examples, Sampler

# Where shut lids meet, from a model's upper lid (0) to its lower (1). The lashes lie nearer the lower.
SEAM = 0.6
SHUT = 0.08  # the mean gap between an eye's lids, over its width
# The ellipse that a pasted eye fills, in eye widths: its radii, and how far above the corners its centre is.
RADII, RAISED = (0.9, 0.58), 0.06
SOLID = 0.65  # the share of those radii inside which nothing of the old eye shows


class Eye(NamedTuple):
    """An eye's contour: from the image-left corner over the upper lid, and back along the lower."""

    first: int
    length: int
    pupil: int | None

    @property
    def points(self) -> slice:
        return slice(self.first, self.first + self.length)

    def lids(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """From (N, K, ...) values, those of the upper lid and those opposite them on the lower."""
        own, half = points[:, self.points], self.length // 2
        return own[:, 1:half], own[:, half + 1 :].flip(1)

    def corners(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return points[:, self.first], points[:, self.first + self.length // 2]

    def openness(self, points: Tensor) -> Tensor:
        """(N,) from (N, K, 2) points: the mean gap between the lids, over the eye's width."""
        gap, width = (
            torch.sub(*self.lids(points)).norm(dim=2).mean(1),
            torch.sub(*self.corners(points)).norm(dim=1),
        )
        return gap / width.clamp(min=1e-6)


class Donors(NamedTuple):
    """The faces whose eyes others may be given."""

    rows: Sampler
    eyes: list[Eye]


def eyes_of(scheme: Scheme) -> list[Eye]:
    """Both eyes. Their points are taken by slices, since indexing by a list would copy from the host."""
    contours = [scheme.regions.get(name, ()) for name in ("right_eye", "left_eye")]
    for contour in contours:
        if len(contour) < 4 or len(contour) % 2 or contour != tuple(range(contour[0], contour[-1] + 1)):
            raise InputError(f"training on shut eyes needs eyelids numbered in order, unlike {scheme.name}'s")
    pupils = [scheme.regions.get(name, (None,))[0] for name in ("right_pupil", "left_pupil")]
    return [Eye(contour[0], len(contour), pupil) for contour, pupil in zip(contours, pupils, strict=True)]


def close_lids(points: Tensor, shut: Tensor, eyes: list[Eye]) -> Tensor:
    """(N, K, 2) points, with the lids moved together in each eye that (N, 2) `shut` marks."""
    points = points.clone()
    for eye, rows in zip(eyes, shut.unbind(1), strict=True):
        seam = torch.lerp(*eye.lids(points), SEAM)
        left, right = (corner[:, None] for corner in eye.corners(points))
        points[rows, eye.points] = torch.cat([left, seam, right, seam.flip(1)], dim=1)[rows]
    return points


def hidden_points(points: Tensor, dark_glasses: Tensor, eyes: list[Eye]) -> Tensor:
    """(N, K): the eyes behind dark glasses, and the pupils behind those or behind shut lids."""
    hidden = torch.zeros_like(points[..., 0], dtype=torch.bool)
    for eye in eyes:
        hidden[:, eye.points] = dark_glasses[:, None]
        if eye.pupil is not None:
            hidden[:, eye.pupil] = dark_glasses | (eye.openness(points) < SHUT)
    return hidden


def gap_error(offsets: Tensor, visible: Tensor, eyes: list[Eye]) -> Tensor:
    """The mean error in the gap between labelled lids, from each point's own (N, K, 2) error."""
    errors = torch.cat([torch.sub(*eye.lids(offsets)) for eye in eyes], dim=1)
    labelled = torch.cat([torch.logical_and(*eye.lids(visible)) for eye in eyes], dim=1)
    return ((errors.square().sum(2) + 1e-4).sqrt() * labelled).sum() / labelled.sum().clamp(min=1)


def swap_eyes(
    images: Tensor, points: Tensor, visible: Tensor, examples: Examples, donors: Donors
) -> tuple[Tensor, Tensor, Tensor]:
    """Give each crop one or both eyes of a donor, with their labels.

    This makes winks, and parts an eye's state from all else about the set that it came from.
    """
    count, size = len(images), images.shape[3]
    rows, eyes = donors.rows(count), donors.eyes
    flips, kind = torch.rand(2, count, device=images.device)
    mirrored = (flips < 0.5).long()
    theirs, known = examples.points[rows, mirrored], examples.visible[rows, mirrored]
    points, visible, grid = points.clone(), visible.clone(), pixel_grid(size, images.device)
    frames = zip(
        eye_frames(points, eyes, 1), eye_frames(theirs, eyes, 1 - 2 * mirrored[:, None]), strict=True
    )
    for eye, (own, given), chosen in zip(eyes, frames, (kind < 0.7, kind > 0.3), strict=True):
        chosen = chosen & visible[:, eye.points].all(1) & known[:, eye.points].all(1)
        to_donor = _through(own, given)
        patch = examples.bank.sample(examples.picture[rows], to_donor, size)
        x, y = to_crop(own, grid).view(count, 1, size, size, 2).unbind(4)
        radius = torch.hypot(x / RADII[0], (y + RAISED) / RADII[1])
        opacity = ((1 - radius) / (1 - SOLID)).clamp(0, 1) * chosen[:, None, None, None]
        rim = opacity * (1 - opacity)  # skin in both pictures, so it says how their colours differ
        wanted, present = ((each * rim).sum((2, 3), keepdim=True) + 1e-3 for each in (images, patch))
        images = images.lerp((patch * (wanted / present)).clamp(max=1), opacity)
        for part in [eye.points] + ([] if eye.pupil is None else [slice(eye.pupil, eye.pupil + 1)]):
            points[:, part] = torch.where(
                chosen[:, None, None], to_crop(to_donor, theirs[:, part]), points[:, part]
            )
            visible[:, part] = torch.where(chosen[:, None], known[:, part], visible[:, part])
    return images, points, visible


def eye_frames(points: Tensor, eyes: list[Eye], handedness: Tensor | int) -> list[Tensor]:
    """For each eye, (N, 2, 3) transforms from its own coordinates, which put its corners at x = -0.5 and 0.5.

    The unit of y is the wider eye's width, since a turn of the head makes an eye narrower but no flatter.
    """
    corners = [eye.corners(points) for eye in eyes]
    spans = [right - left + 1e-3 for left, right in corners]  # never 0, even on a row with no labels
    widths = [span.norm(dim=1, keepdim=True) for span in spans]
    frames = []
    for (left, right), span, width in zip(corners, spans, widths, strict=True):
        down = torch.stack([-span[:, 1], span[:, 0]], dim=1) * (handedness * torch.maximum(*widths) / width)
        frames.append(torch.stack([span, down, (left + right) / 2], dim=2))
    return frames


def _through(source: Tensor, target: Tensor) -> Tensor:
    """The (N, 2, 3) transforms that undo `source`, then apply `target`."""
    units = torch.eye(3, 2, device=source.device)[None]  # a step along x, one along y, and the origin
    along_x, along_y, origin = to_picture(target, to_crop(source, units)).unbind(1)
    return torch.stack([along_x - origin, along_y - origin, origin], dim=2)
