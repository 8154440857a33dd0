"""Training SAN, of any size: heatmaps through the decode, a score for each point, and the face head."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sanlite.errors import InputError
from sanlite.evaluation.metrics import face_sizes, nme
from sanlite.model.bundle import DEFAULT_MODEL, MODELS, OWN_FINDER, READOUT, Bundle, copy_bundle, open_finder
from sanlite.nets.load import build_san, load_generators, load_net, read_weights
from sanlite.nets.san import SAN
from sanlite.pipeline.shape import SHAPE, ShapeModel
from sanlite.schemes import CUSTOM, read_scheme, scheme_for
from sanlite.train import losses
from sanlite.train.architecture import SQUARE, Crop, coarsest_stride
from sanlite.train.augment import Augment, Batch, draw_batch, plain_affines, read_augment
from sanlite.train.bank import as_pixels, to_picture
from sanlite.train.data import read_photos, read_sources, with_pupils
from sanlite.train.draws import chance, uniform
from sanlite.train.examples import Examples, Sampler, load_rows
from sanlite.train.eyelids import Donors, eyes_of, gap_error
from sanlite.train.filters import in_style
from sanlite.train.inherited_rejection import CHECKED, SHARE, InheritedRejection
from sanlite.train.mining import rejection_rows, with_found_boxes
from sanlite.train.pretrained import load_pretrained
from sanlite.train.readout import SCHEMES, add_readout
from sanlite.train.recipe import Phase, Recipe, merged
from sanlite.train.records import Count, Positive, Share, record
from sanlite.train.shape import fit_shape, write_if_better
from sanlite.train.task import Task, open_named, resolve

SHAPE_CROPS = 8000  # at most, and two for each face
TEMPERATURE = 4.0  # a score is sigmoid(peak / TEMPERATURE)
PAPER_SIGMA = 4.0  # crop pixels


@dataclass(frozen=True)
class OwnScheme:
    """What a recipe may say of its points. `read_scheme` checks the values."""

    eyes: Any = None
    mirror: Any = None
    regions: Any = None


@dataclass(frozen=True)
class Options:
    scheme: dict[str, Any] = field(default_factory=dict)  # an OwnScheme; by default that of the count
    size: Count = 128
    crop: Crop = field(default_factory=SQUARE.copy)
    factor: Count = 16
    loss: Literal["surface", "squared"] = "surface"
    sigma: Positive = 0.15
    pull: float = 0.0
    lids: float = 0.0  # the weight of an L1 error on the gap between the eyelids
    pupils: float = 1.0  # the weight of a pupil, beside that of any other point
    donors: dict[str, float] = field(default_factory=dict)  # the mix that `augment.swap` takes eyes from
    freeze_norms: bool = False  # batch norms keep the start's statistics
    generators: str = ""  # a model with trained generators, which stay frozen
    pretrained: str = ""  # the backbone's weights: a Hub repository or a .safetensors file
    scenes: str = ""  # a WIDER list, from which the face head learns to reject
    finder: str = ""  # the finder whose boxes and mistakes are trained on
    surest_mistake: Share = 1.0  # a surer one is taken for a face that the labels miss
    turned: Share = 0.02  # share of faces on their side or head, which the face head rejects
    backbone_rate: float = 1.0  # a transformer's last layer, relative to the phase's rate
    layer_decay: float = 1.0  # each layer before it, relative to the next
    calibration: Count = 256  # training crops that set the int8 ranges
    augment: dict[str, Any] = field(default_factory=dict)
    shape: dict[str, float] = field(default_factory=dict)  # the mix to fit a shape model on; none if empty
    readout: str = ""  # the labels.npz of faces with depth and expressions, to fit a readout on
    shape_augment: dict[str, Any] = field(default_factory=dict)  # laid over `augment` for that fit


def _role(name: str) -> str:
    """A weight's name, less the place of a head's last layer, which moves when a stage loses a block."""
    return re.sub(r"\.head\.\d+\.(weight|bias)$", r".head.\1", name)


class LandmarkTask(Task):
    net: SAN

    def __init__(self, recipe: Recipe, data: Path, out: Path, device: torch.device) -> None:
        start = open_named(recipe.start, out, "san") if recipe.start else None
        if start:  # the recipe need only say what differs, such as the number of landmarks
            meta = start.meta
            framing = {"size": meta["input_size"], "crop": meta["crop"], "factor": meta["decode"]["factor"]}
            model = dict(start.architecture)
            if recipe.model.get("landmarks", model["landmarks"]) != model["landmarks"]:
                model.pop("pupils", None)
            recipe = replace(recipe, model=merged(model, recipe.model), options=framing | recipe.options)
        super().__init__(recipe, data, out, device)
        self.options = options = self.read_options(Options)
        stride = coarsest_stride(recipe.model, f"{recipe.name}: model")
        if any(self.read_options(Options, phase).size % stride for phase in recipe.phases):
            raise InputError(f"{recipe.name}: this model's options.size must be a multiple of {stride}")
        self.net = build_san(recipe.model)
        self._initialise(start)
        count = self.net.landmarks
        self.landmarks = self._describe_landmarks(start)
        try:
            self.scheme = read_scheme(self.landmarks)
        except ValueError as error:
            raise InputError(f"{recipe.name}: options.scheme: {error}") from None
        if options.readout and not (self.scheme in SCHEMES and resolve(options.readout, data, out).is_file()):
            raise InputError(
                f"{recipe.name}: options.readout needs an existing file, and 68 or 98 standard points"
            )
        if self.net.outputs > count:
            self.scheme, count = with_pupils(self.scheme), self.net.outputs
        largest = 2 * max(self.read_options(Options, phase).size for phase in recipe.phases)
        rows = load_rows(read_sources(recipe.sources, count, data, out, self.scheme), largest)
        if rows[0].face.points is None:
            raise InputError(f"{rows[0].face.image}: has no landmarks, and the first source must have them")
        finder = load_net(open_named(options.finder, out, "finder")).to(device) if options.finder else None
        if finder is not None:
            rows = with_found_boxes(rows, finder, device)
        if options.scenes:
            rows += rejection_rows(
                read_photos(resolve(options.scenes, data, out)), finder, options.surest_mistake, device
            )
        self.examples = Examples(rows, count, device)
        if self.net.outputs > self.net.landmarks and not self.examples.visible[..., -2:].any():
            self._inherit_pupils(start)
        self.inherited = None
        if start and start.landmarks.rejection and self.net.face is not None and not options.scenes:
            self.inherited = InheritedRejection(start, self.examples)

    def _inherit_pupils(self, start: Bundle | None) -> None:
        """Where no source has pupils, take the start's, or training would wear them away."""
        if not (start and start.landmarks.has_pupils):
            raise InputError(f"{self.recipe.name}: model.pupils needs a source with pupils, such as WFLW")
        net, examples, self.augment = load_net(start).to(self.device), self.examples, Augment()
        for rows in examples.visible[:, 0].any(1).nonzero()[:, 0].split(64):
            images, transforms = self._plain(rows)
            pupils = to_picture(transforms, self._peaks(net, images)[:, -2:])
            examples.points[rows, :, -2:] = torch.stack([pupils, pupils.flip(1)], dim=1)
            examples.visible[rows, :, -2:] = True

    def _describe_landmarks(self, start: Bundle | None) -> dict[str, Any]:
        """The `landmarks` table of model.json: the recipe's own scheme, its start's, or that of the count."""
        count, own = self.net.landmarks, self.options.scheme
        if own:
            record(OwnScheme, own, f"{self.recipe.name}: options.scheme")
            return {"scheme": CUSTOM, "count": count, **own}
        if start and start.landmarks.scheme.count == count:
            return start.meta["landmarks"]
        return {"scheme": scheme_for(count).name, "count": count}

    def _initialise(self, start: Bundle | None) -> None:
        net, options = self.net, self.options
        if options.pretrained:
            net.load_backbone(partial(load_pretrained, source=options.pretrained))
        if start:
            # Layers whose shape depends on the number of landmarks start afresh when that number changes.
            own = net.state_dict()
            given = {_role(name): tensor for name, tensor in read_weights(start).items()}
            if net.outputs > net.landmarks == start.landmarks.outputs == 68:
                # A new pupil starts midway between its lids.
                for name in (f"stages.{len(net.stages) - 1}.head.{part}" for part in ("weight", "bias")):
                    lids = given[name].float()[[37, 38, 40, 41, 43, 44, 46, 47]].unflatten(0, (2, 4)).mean(1)
                    given[name] = torch.cat([given[name].float(), lids])
            fitting = {
                name: given[_role(name)]
                for name, tensor in own.items()
                if _role(name) in given and given[_role(name)].shape == tensor.shape
            }
            if len(fitting) < min(len(own), len(given)) / 2:  # a model may grow, or lose stages
                raise InputError(f"{self.recipe.start} is another architecture than the recipe's model")
            net.load_state_dict(fitting, strict=False)
        if net.generators is None:
            return
        if options.generators:
            generators = load_generators(open_named(options.generators, self.out, "generators", "san"))
            if generators.state_dict().keys() != net.generators.state_dict().keys():
                raise InputError(f"{options.generators}: its generators are of another size than the model")
            net.generators.load_state_dict(generators.state_dict())
        elif not (start and start.landmarks.has_generators):
            raise InputError(
                f'{self.recipe.name}: the aggregate stream needs options.generators, such as "san"'
            )
        net.generators.requires_grad_(False)

    def rate_scale(self, name: str) -> float:
        if ".backbone." not in name:
            return self.net.rate_scale(name)
        depth, layer = self.recipe.model["trunk"]["transformer"]["depth"], re.search(r"\.layer\.(\d+)", name)
        below = depth - 1 - int(layer[1]) if layer else depth * (".embeddings." in name)
        return self.options.backbone_rate * self.options.layer_decay**below

    def begin(self, phase: Phase) -> None:
        self.options = self.read_options(Options, phase)
        self.augment = read_augment(self.options.augment, self.recipe.name, self.scheme)
        self.rows = self.examples.sampler(phase.mix)
        for_shape = self.options.augment | self.options.shape_augment
        self.shape_augment = read_augment(for_shape, self.recipe.name, self.scheme)
        painted = self.augment.swap or self.augment.sunglasses or self.augment.glasses
        self.eyes = eyes_of(self.scheme) if self.options.lids or painted else []
        self.donors = Donors(self.examples.sampler(self.options.donors or phase.mix), self.eyes)
        for layer in self.net.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train(not self.options.freeze_norms)
        self.shape_rows = self.examples.sampler(self.options.shape) if self.options.shape else None
        if self.shape_rows and self.options.crop["rule"] != "square":
            raise InputError(f"{self.recipe.name}: options.shape needs the square crop, which keeps angles")

    def _draw(self, rows: Tensor, turn: Tensor | float = 0.0) -> Batch:
        options = self.options
        return draw_batch(self.examples, rows, options.crop, options.size, self.augment, turn, self.donors)

    def loss(self) -> Tensor:
        net, options = self.net, self.options
        rows = self.rows(self.recipe.batch)
        rejects = bool(options.scenes) and net.face is not None
        turned = chance(options.turned if rejects or self.inherited else 0.0, rows)
        turn = turned * uniform(math.radians(80), math.radians(280), len(rows), like=rows)
        batch = self._draw(rows, turn)
        crops = batch.images
        if self.inherited:
            some = rows[: math.ceil(SHARE * len(rows))]
            crops = torch.cat([crops, self.inherited.surroundings(some, options.size, self.augment)])
        images = net.normalise(as_pixels(crops))
        with self.autocast():
            outputs, face_logit = net.detect(
                images, None if net.generators is None else net.generators(images)
            )
        outputs = [output[: len(rows)].float().contiguous() for output in outputs]
        cells = outputs[0].shape[3]
        truth, visible = losses.to_cells(batch.points, options.size, cells), batch.visible & ~turned[:, None]
        if options.loss == "squared":
            maps = [output * net.gain for output in outputs]  # with the background's map, if there is one
            sigma = PAPER_SIGMA * cells / options.size
            loss = torch.stack([losses.squared_error(each, truth, visible, sigma) for each in maps]).sum()
        else:
            loss = self._through_decode([net.heatmaps(output) for output in outputs], truth, visible, batch)
        if rejects:
            is_face = self.examples.is_face[rows] & ~turned
            loss = loss + F.binary_cross_entropy_with_logits(face_logit.float(), is_face.float())
        elif self.inherited:
            loss = loss + self.inherited.loss(face_logit.float(), crops, ~turned)
        return loss

    def _through_decode(self, heatmaps: list[Tensor], truth: Tensor, visible: Tensor, batch: Batch) -> Tensor:
        unit = heatmaps[0].shape[3] / 16  # lengths below are in sixteenths of the crop
        last = losses.surface_loss(
            heatmaps[-1], truth, 0.2 * unit, self.options.sigma * unit, self.options.pull
        )
        # A softmax ignores its logits' level, so the peak's height is free to say how good the point is.
        quality = (
            torch.exp(-(last.miss / (0.6 * unit)).square())
            * torch.where(batch.covered, 0.5, 1.0)
            * ~batch.hidden
        )
        score = F.binary_cross_entropy_with_logits(last.peak / TEMPERATURE, quality, reduction="none")
        each = torch.where(batch.hidden, 0.3 * last.loss + 3 * score, last.loss + 0.5 * score)
        count = self.net.landmarks
        weights = visible * torch.where(batch.outside, 0.3, 1.0)
        weights[:, count:] *= self.options.pupils
        loss = (each * weights).sum()
        for earlier in heatmaps[:-1]:
            loss = (
                loss
                + 0.2 * (losses.cell_loss(earlier[:, :count], truth[:, :count]) * weights[:, :count]).sum()
            )
        loss = loss / weights.sum().clamp(min=1)
        if self.options.lids:
            loss = loss + self.options.lids * gap_error(
                last.offset / unit, visible & ~batch.hidden, self.eyes
            )
        return loss

    def _decode_rule(self) -> dict[str, Any]:
        score = (
            {"score": "clip"}
            if self.options.loss == "squared"
            else {"score": "sigmoid", "temperature": TEMPERATURE}
        )
        return {"factor": self.options.factor, **score}

    @torch.no_grad()
    def _peaks(self, net: torch.nn.Module, images: Tensor) -> Tensor:
        return losses.peaks(net(as_pixels(images))[0], self.options.size, self.options.factor)[0]

    def _plain(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The crops that prediction takes for these rows' true boxes, and their transforms."""
        examples, size = self.examples, self.options.size
        transforms = plain_affines(examples.tight[rows], self.options.crop, size)
        images = examples.bank.sample(examples.picture[rows], transforms, size)
        return in_style(images, self.augment.style), transforms

    def validate(self, net: SAN, shape: ShapeModel | None = None) -> float:
        """NME with given boxes, in the style that is trained on."""
        examples, errors = self.examples, []
        for rows in examples.validation.split(64):
            images, transforms = self._plain(rows)
            points = to_picture(transforms, self._peaks(net, images)).cpu().numpy()
            truth, visible = examples.points[rows, 0].cpu().numpy(), examples.visible[rows, 0].cpu().numpy()
            sizes = face_sizes(truth, visible, self.scheme)
            visible[:, net.landmarks :] = False
            errors.append(nme(shape(points) if shape else points, truth, visible, sizes))
        return float(np.nanmean(np.concatenate(errors)))

    def calibration(self) -> np.ndarray:
        """Training crops that set the int8 ranges."""
        torch.manual_seed(self.recipe.seed)
        return as_pixels(self._draw(self.rows(self.options.calibration)).images).cpu().numpy()

    def _shape(self, rows: Sampler) -> np.ndarray:
        """The shape model, from the network's errors on crops like those of the last phase."""
        torch.manual_seed(self.recipe.seed)
        options, count, found, truth = self.options, self.net.landmarks, [], []
        faces = np.isin(self.examples.sources, list(options.shape)).sum()
        for part in rows(min(SHAPE_CROPS, 2 * int(faces))).split(64):
            batch = draw_batch(
                self.examples, part, options.crop, options.size, self.shape_augment, 0.0, self.donors
            )
            whole = batch.visible[:, :count].all(1)
            found.append(self._peaks(self.net, batch.images)[whole, :count])
            truth.append(batch.points[whole, :count])
        matrix = np.eye(self.net.outputs, dtype=np.complex64)  # the rest of a face says nothing of its pupils
        matrix[:count, :count] = fit_shape(torch.cat(found).cpu().numpy(), torch.cat(truth).cpu().numpy())
        return matrix

    def _rejection(self) -> dict[str, float] | None:
        """How prediction should weigh the face head, if it has learnt."""
        if self.inherited:
            torch.manual_seed(self.recipe.seed)
            faces = self._plain(self.examples.validation[:CHECKED])[0]
            return (
                self.inherited.settings if self.inherited.holds(self.net, faces, self.options.size) else None
            )
        return (
            {"weight": 0.5, "threshold": 0.5} if self.options.scenes and self.net.face is not None else None
        )

    def _finder(self) -> Bundle:
        """The one that the face head has learnt to judge: the recipe's, its start's, or the default."""
        if self.options.finder:
            return open_named(self.options.finder, self.out, "finder")
        return open_finder(None, open_named(self.recipe.start or DEFAULT_MODEL, self.out, "san"))

    def write(self, folder: Path) -> None:
        options = self.options
        meta = {
            "landmarks": self.landmarks,
            "input_size": options.size,
            "crop": options.crop,
            "decode": self._decode_rule(),
            "rejection": self._rejection(),
        }
        finder = self._finder()
        meta["finder"] = finder.name
        if finder.folder.parent != MODELS:  # so that the model works wherever its folder goes
            copy_bundle(finder, folder / OWN_FINDER)
        for stale in (SHAPE, READOUT):  # an earlier run's are of another network
            (folder / stale).unlink(missing_ok=True)
        if self.shape_rows:
            write_if_better(folder, self._shape(self.shape_rows), partial(self.validate, self.net))
        self.save(folder, "san", meta)
        if self.recipe.export:
            from sanlite.export.bundles import add_graphs

            add_graphs(folder, self.calibration())
            if options.readout:
                add_readout(folder, resolve(options.readout, self.data, self.out))
