"""A data set's hidden styles: a ResNet learns to tell four styles apart, and its features are clustered."""

import csv
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanlite.errors import InputError
from sanlite.files import atomic, write_file
from sanlite.styles.crops import FRAMING, plain_crops, read_rows
from sanlite.styles.pictures import write_sheet
from sanlite.styles.resnet import ResNet
from sanlite.train.architecture import SQUARE, Crop
from sanlite.train.augment import draw_batch
from sanlite.train.data import Face
from sanlite.train.examples import Examples
from sanlite.train.filters import STYLES, in_style
from sanlite.train.pretrained import load_pretrained
from sanlite.train.recipe import Phase, Recipe
from sanlite.train.task import Task

_SAMPLES = 12  # drawn of each cluster


@dataclass(frozen=True)
class Options:
    depth: int = 18
    pretrained: str = ""  # ImageNet weights: a Hub repository or a .safetensors file
    size: Annotated[int, "at least 32", lambda size: size >= 32] = 128
    crop: Crop = field(default_factory=SQUARE.copy)
    clusters: int = 3


class DiscoveryTask(Task):
    """Writes `largest.csv` and `smallest.csv`, CycleGAN's two domains, and pictures of every cluster."""

    net: nn.Sequential

    def __init__(self, recipe: Recipe, data: Path, out: Path, device: torch.device) -> None:
        super().__init__(recipe, data, out, device)
        self.options = options = self.read_options(Options)
        if options.clusters < 2 or recipe.batch < len(STYLES):
            raise InputError(f"{recipe.name}: needs at least 2 clusters, and a batch of {len(STYLES)}")
        if recipe.start or recipe.model:
            raise InputError(
                f"{recipe.name}: takes options.depth and options.pretrained, not [model] or start"
            )
        backbone = ResNet(options.depth)
        if options.pretrained:
            load_pretrained(backbone, options.pretrained)
        self.net = nn.Sequential(backbone, nn.Linear(backbone.channels, len(STYLES)))
        rows = read_rows(recipe.sources, data, out, options.size)
        self.faces = [row.face for row in rows]
        self.examples = Examples(rows, 1, device)

    def begin(self, phase: Phase) -> None:
        self.rows = self.examples.sampler(phase.mix)

    def loss(self) -> Tensor:
        rows, options = self.rows(self.recipe.batch // len(STYLES)), self.options
        # Each face comes in every style, so nothing but the style tells the classes apart.
        images, labels = _in_all_styles(
            draw_batch(self.examples, rows, options.crop, options.size, FRAMING).images
        )
        with self.autocast():
            logits = self.net(images)
        return F.cross_entropy(logits.float(), labels)

    def validate(self, net: nn.Sequential) -> float:
        """Percent misclassified. Never 0 where some originals are gray already."""
        wrong = []
        for rows in self.examples.validation.split(32):
            images, labels = _in_all_styles(self._crops(rows))
            with self.autocast():
                wrong.append(net(images).argmax(1) != labels)
        return 100 * float(torch.cat(wrong).float().mean())

    @torch.no_grad()
    def write(self, folder: Path) -> None:
        everyone = torch.arange(len(self.faces), device=self.device)
        with self.autocast():
            features = torch.cat([self.net[0](self._crops(rows)) for rows in everyone.split(128)])
        # By direction alone: a feature's length says how sure the classifier is, not which style it sees.
        labels = k_means(F.normalize(features.float()), self.options.clusters, self.recipe.seed)
        clusters = [everyone[labels.to(self.device) == i] for i in range(int(labels.max()) + 1)]
        for name, members in (("largest", clusters[0]), ("smallest", clusters[-1])):
            _write_boxes(folder / f"{name}.csv", [self.faces[i] for i in members.tolist()])
        means, samples = [], []
        for members in clusters:
            sums = torch.stack([self._crops(rows).sum(0) for rows in members.split(128)])
            means.append(sums.sum(0) / len(members))
            samples.append(self._crops(members[:: max(len(members) // _SAMPLES, 1)][:_SAMPLES]))
        write_sheet(folder / "mean-faces.png", [torch.stack(means)])
        write_sheet(folder / "samples.jpg", samples)
        summary = {"sizes": [len(members) for members in clusters], "misclassified": self.validate(self.net)}
        write_file(folder / "clusters.json", json.dumps(summary) + "\n")

    def _crops(self, rows: Tensor) -> Tensor:
        return plain_crops(self.examples, rows, self.options.crop, self.options.size)


def k_means(features: Tensor, k: int, seed: int) -> Tensor:
    """A cluster for each row of (N, D) features, numbered from the largest cluster to the smallest."""
    if len(features.unique(dim=0)) < k:
        raise InputError(f"{k} clusters need at least {k} different faces")
    cv2.setRNGSeed(seed % 2**31)
    stop, labels = (cv2.TERM_CRITERIA_MAX_ITER, 100, 0.0), np.empty((len(features), 1), np.int32)
    cv2.kmeans(features.cpu().numpy(), k, labels, stop, attempts=10, flags=cv2.KMEANS_PP_CENTERS)
    by_size = np.argsort(-np.bincount(labels[:, 0], minlength=k), kind="stable")
    return torch.from_numpy(by_size.argsort()[labels[:, 0]])


def _in_all_styles(images: Tensor) -> tuple[Tensor, Tensor]:
    labels = torch.arange(len(STYLES) * len(images), device=images.device) // len(images)
    return torch.cat([in_style(images, style) for style in STYLES]), labels


def _write_boxes(path: Path, faces: list[Face]) -> None:
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "box_x0", "box_y0", "box_x1", "box_y1"])
        for face in faces:
            writer.writerow([face.image.absolute(), *(f"{value:.2f}" for value in np.asarray(face.box))])
