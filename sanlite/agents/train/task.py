"""Training all the agents' networks together, on views round the landmarks of augmented faces."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
import torch
from torch import Tensor

from sanlite.agents.layout import network_name, plan_architecture
from sanlite.agents.nets import UNIT, AgentNets, CoordNet, DirPolNet, FeatNet
from sanlite.agents.observation import FINE, WIDE, Pyramid
from sanlite.agents.search import Search
from sanlite.agents.train import losses
from sanlite.agents.train.calibrate import calibrate, published_schedule
from sanlite.agents.train.validation import held_out
from sanlite.agents.train.views import DevicePyramid, Views, sample_views
from sanlite.errors import InputError
from sanlite.schemes import scheme_for
from sanlite.train.augment import Batch, draw_batch, plain_affines, read_augment
from sanlite.train.bank import to_crop
from sanlite.train.data import read_sources
from sanlite.train.examples import Examples, load_rows
from sanlite.train.recipe import Phase, Recipe
from sanlite.train.records import Count, Positive, record
from sanlite.train.task import Task, open_named

SIZE = round(2 * UNIT)
CROP = {"rule": "square", "scale": 1.4}
CORE_ERROR = 2.5  # how far off a found core is taken to be, in crop pixels along each axis
NEIGHBOURHOOD = 8.0  # a view also teaches the heads of other landmarks, less with each such distance
_Views = Annotated[int, "at least 2", lambda views: views >= 2]


@dataclass(frozen=True)
class Model:
    landmarks: Count


@dataclass(frozen=True)
class Options:
    core_views: _Views = 6  # of each face, for each group
    sub_views: _Views = 12
    radius: Positive = 27.0  # within which a view is a positive, in crop pixels
    coordinate_weight: float = 4.0  # of the heads' error in crop pixels, beside their contrastive loss
    error_power: Positive = 1.0  # 2 is the paper's squared error
    augment: dict[str, Any] = field(default_factory=dict)


class AgentsTask(Task):
    net: AgentNets

    def __init__(self, recipe: Recipe, data: Path, out: Path, device: torch.device) -> None:
        super().__init__(recipe, data, out, device)
        count = record(Model, recipe.model, f"{recipe.name}: model").landmarks
        self.scheme = scheme_for(count)
        rows = load_rows(read_sources(recipe.sources, count, data, out), largest=2 * SIZE)
        if unlabelled := [row.face.image for row in rows if row.face.points is None]:
            raise InputError(f"{unlabelled[0]}: has no landmarks, and agents train on nothing else")
        self.examples = Examples(rows, count, device)
        self.faces = held_out(self.examples, CROP, SIZE)
        start = open_named(recipe.start, out, "agents") if recipe.start else None
        if start and start.landmarks.scheme.count != count:
            raise InputError(f"{recipe.start}: to start from, expected agents for {count} landmarks")
        self.architecture = (
            start.architecture if start else plan_architecture(self.scheme, self._mean_shape())
        )
        self.net = AgentNets(self.architecture)
        if start:
            self.start_from("agents")
        layout = self.net.layout
        self.core = torch.from_numpy(layout.core).to(device)
        self.group_rows = torch.from_numpy(layout.rows("feat")).long().to(device)
        self.served = {key: torch.from_numpy(layout.served(*key)).to(device) for key in layout.networks()}

    def _mean_shape(self) -> np.ndarray:
        examples = self.examples
        chosen = (examples.sources == examples.sources[0]) & ~examples.held_out
        rows = torch.from_numpy(np.flatnonzero(chosen)).to(self.device)
        points = to_crop(plain_affines(examples.tight[rows], CROP, SIZE), examples.points[rows, 0])
        visible = examples.visible[rows, 0, :, None]
        return ((points * visible).sum(0) / visible.sum(0).clamp(min=1)).cpu().numpy()

    def begin(self, phase: Phase) -> None:
        self.options = self.read_options(Options, phase)
        self.augment = read_augment(self.options.augment, self.recipe.name, self.scheme)
        self.rows = self.examples.sampler(phase.mix)

    def loss(self) -> Tensor:
        batch = draw_batch(self.examples, self.rows(self.recipe.batch), CROP, SIZE, self.augment)
        pyramid = DevicePyramid(batch.images * 255)
        return torch.stack([self._group_loss(g, batch, pyramid) for g in range(self.net.layout.groups)]).sum()

    def _group_loss(self, group: int, batch: Batch, pyramid: DevicePyramid) -> Tensor:
        feat_net = cast(FeatNet, self.net[network_name("feat", group)])
        policy = cast(DirPolNet, self.net[network_name("policy", group)])
        amounts = {"coord": self.options.core_views, "relcoord": self.options.sub_views}
        roles = [role for role in amounts if (role, group) in self.served]
        parts = [sample_views(pyramid, batch, self.served[role, group], amounts[role]) for role in roles]
        errors, embeddings = zip(
            *(self._coord_loss(role, group, views, batch) for role, views in zip(roles, parts, strict=True)),
            strict=True,
        )

        views = Views.joined(parts, self.group_rows)
        with self.autocast():
            feat = feat_net.embed(views.patches[:, FINE])
        offsets = batch.points[:, self.served["feat", group]][views.face] - views.position[:, None]
        contrast = self._embedding_loss(feat_net, feat, offsets, views)

        coord_means = torch.zeros_like(feat_net.prior.mean)
        for role in roles:
            prior = cast(CoordNet, self.net[network_name(role, group)]).prior
            coord_means[self.group_rows[self.served[role, group]]] = prior.mean
        policy.priors.copy_(torch.cat([feat_net.prior.mean, coord_means], 1))
        with self.autocast():
            logits = policy.logits(feat.detach(), torch.cat(embeddings).detach(), views.row)
        aim = batch.points[views.face, views.landmark] - views.position
        return sum(errors) + contrast + losses.direction_loss(logits.float(), aim, views.labelled)

    def _coord_loss(self, role: str, group: int, views: Views, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss of a CoordNet or RelCoordNet, and its embeddings."""
        net, served = cast(CoordNet, self.net[network_name(role, group)]), self.served[role, group]
        offsets = batch.points[:, served][views.face] - views.position[:, None]
        own = views.landmark[:, None] == served
        # An anchor's own offset is zero. So many zeros would teach the head to stay where it is.
        away = torch.arange(len(own), device=own.device)[:, None] >= len(views.anchors)
        weights = torch.where(own, away.float(), 0.5 * (-offsets.norm(dim=2) / NEIGHBOURHOOD).exp())
        weights = weights * batch.visible[:, served][views.face]
        from_core = None
        if role == "relcoord":
            core = self.core[views.landmark]
            from_core = views.position - batch.points[views.face, core]
            from_core = from_core + CORE_ERROR * torch.randn_like(from_core)
            weights = weights * (self.core[served] == core[:, None])
        with self.autocast():
            embedding = net.embed(views.patches[:, WIDE], from_core)
        squares = (net.offsets(embedding) - offsets).square().sum(2)
        error = losses.weighted_mean((squares + 0.01) ** (self.options.error_power / 2), weights)
        contrast = self._embedding_loss(net, embedding, offsets, views)
        return self.options.coordinate_weight * error + contrast, embedding

    def _embedding_loss(
        self, net: FeatNet | CoordNet, embedding: Tensor, offsets: Tensor, views: Views
    ) -> Tensor:
        """The contrastive loss. The priors follow the same anchors."""
        anchors = views.anchors
        row, labelled = views.row[anchors], views.labelled[anchors]
        losses.update_prior(net.prior, embedding[anchors], row, labelled)
        each = losses.proximity_contrastive(embedding, offsets, anchors, row, self.options.radius)
        return losses.weighted_mean(each, labelled)

    def validate(self, net: AgentNets) -> float:
        """NME with given boxes. No threshold is calibrated yet, so each stage takes two steps."""
        schedule = published_schedule(self.scheme).never_satisfied(t_max=1)
        search = Search(net.layout, schedule, {name: net.runner(name) for name in net})
        return float(np.nanmean(self.faces.errors(search.run(Pyramid(self.faces.crops)).points)))

    def write(self, folder: Path) -> None:
        meta = {
            "architecture": self.architecture,
            "landmarks": {"scheme": self.scheme.name, "count": self.scheme.count},
            "input_size": SIZE,
            "crop": CROP,
            "search": published_schedule(self.scheme).to_meta(),
            "rejection": None,
        }
        self.save(folder, "agents", meta)
        if self.recipe.export:
            calibrate(folder, held_out(self.examples, CROP, SIZE, loose=True))
