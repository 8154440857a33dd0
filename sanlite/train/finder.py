"""Training the face finder on windows of scenes, with faces of every size and its own mistakes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sanlite.errors import InputError
from sanlite.evaluation.metrics import average_precision, box_sizes, match_boxes
from sanlite.geometry import iou, tight_boxes
from sanlite.nets.finder import Finder
from sanlite.train import augment, covers, mining
from sanlite.train.augment import read_augment
from sanlite.train.bank import affines, as_pixels, to_crop
from sanlite.train.data import Photo, held_out_photos, read_photos, read_sources
from sanlite.train.draws import chance, pick, uniform
from sanlite.train.examples import LANDMARK_BOX, Row, Sampler, load_rows, mix_sampler
from sanlite.train.finder_loss import finder_loss
from sanlite.train.recipe import Phase, Recipe
from sanlite.train.records import Count, Share, record
from sanlite.train.task import Task, resolve
from sanlite.train.windows import TILE, Pyramid, as_mosaics, as_tiles, free_places

MOST_FACES = 64  # the largest of each scene; the rest of a crowd are too small to count
SHARPEST = 11  # pixels in the photo; a smaller face, enlarged, is a smudge that would teach false alarms
WIDEST_STEP = 2.2  # photo pixels to a window's pixel; beyond it, most of the window would be empty
CALIBRATION_WINDOWS = 128


@dataclass(frozen=True)
class Model:
    widths: Annotated[list[Count], "three widths", lambda widths: len(widths) == 3]


@dataclass(frozen=True)
class Options:
    scenes: str  # a list in WIDER's format
    size: Annotated[int, "a multiple of 32", lambda size: size and not size % 32] = 256
    mosaics: Share = 0.0  # of a batch's area: small windows, pasted in, each round a small face
    masks: Share = 0.0  # of the windows: the face's mouth and nose are covered
    surest_mistake: Share = 1.0  # a surer one is taken for a face that the labels miss
    augment: dict[str, Any] = field(default_factory=dict)


class Windows(NamedTuple):
    images: Tensor
    photos: Tensor
    transforms: Tensor


def _portrait(row: Row) -> Photo:
    """A face crop as a scene with one known face. Landmarks get the forehead that WIDER's boxes include."""
    box = np.asarray(row.face.box) if row.face.points is None else tight_boxes(row.face.points[0])
    if row.face.points is not None:
        box = box - [0, 0.24 * (box[3] - box[1]), 0, 0]
    return Photo(row.face.image, row.picture, row.place(box.reshape(2, 2)).reshape(1, 4), np.ones(1, bool))


class FinderTask(Task):
    """A window is drawn round an anchor. The mix names their kinds: "faces" and "anywhere" in the scenes,
    "mistakes" that the finder makes as the phase begins, and the recipe's sources of single faces."""

    net: Finder

    def __init__(self, recipe: Recipe, data: Path, out: Path, device: torch.device) -> None:
        super().__init__(recipe, data, out, device)
        self.options = self.read_options(Options)
        record(Model, recipe.model, f"{recipe.name}: model")
        self.net = Finder(recipe.model)
        if recipe.start:
            self.start_from("finder")
        self.scenes = read_photos(resolve(self.options.scenes, data, out))
        rows = load_rows(read_sources(recipe.sources, 68, data, out), 256) if recipe.sources else []
        photos = self.scenes + [_portrait(row) for row in rows]
        self.bank = Pyramid([photo.picture for photo in photos], device)
        is_scene = np.arange(len(photos)) < len(self.scenes)
        self.held_out = held_out_photos([photo.image for photo in photos], is_scene)
        boxes, valid = (
            np.zeros((len(photos), MOST_FACES, 4), np.float32),
            np.zeros((len(photos), MOST_FACES), bool),
        )
        self.anchors: list[tuple[str, int, np.ndarray]] = []
        for index, photo in enumerate(photos):
            sizes = box_sizes(photo.boxes)
            kept = np.argsort(-sizes)[:MOST_FACES]
            boxes[index, : len(kept)] = photo.boxes[kept]
            valid[index, : len(kept)] = (photo.valid & (sizes >= SHARPEST))[kept]
            if index >= len(self.scenes):
                self.anchors.append((rows[index - len(self.scenes)].source, index, photo.boxes[0]))
                continue
            # At most four a scene, or crowds would be nearly all that is seen.
            faces = np.flatnonzero(photo.valid & (sizes >= 1.5 * SHARPEST))
            chosen = np.random.default_rng(index).permutation(faces)[:4]
            self.anchors += [("faces", index, box) for box in photo.boxes[chosen]]
            self.anchors.append(("anywhere", index, np.array([0, 0, *photo.picture.shape[1::-1]])))
        self.boxes, self.valid = torch.from_numpy(boxes).to(device), torch.from_numpy(valid).to(device)
        self.faceless = torch.tensor([not len(photo.boxes) for photo in photos], device=device)
        backgrounds = np.flatnonzero(self.faceless.cpu().numpy() & ~self.held_out)
        self.backgrounds = torch.from_numpy(backgrounds).to(device) if len(backgrounds) else None

    def begin(self, phase: Phase) -> None:
        self.options = self.read_options(Options, phase)
        self.augment = read_augment(self.options.augment, self.recipe.name)
        if self.options.mosaics and self.options.size % TILE:
            raise InputError(f"{self.recipe.name}: mosaics need an options.size that is a multiple of {TILE}")
        self.phase = phase
        self.draw: Sampler | None = None

    def _gather_anchors(self) -> Sampler:
        anchors, mix = list(self.anchors), dict(self.phase.mix)
        if mix.get("mistakes"):
            found = mining.search_scenes(
                self.net.eval(),
                self.bank,
                torch.arange(len(self.scenes), device=self.device),
                self.options.surest_mistake,
            )
            self.net.train(self.training)
            for index, (boxes, photo) in enumerate(zip(found, self.scenes, strict=True)):
                anchors += [("mistakes", index, box) for box in mining.false_boxes(boxes, photo)]
            if all(kind != "mistakes" or self.held_out[index] for kind, index, _ in anchors):
                del mix["mistakes"]
        kinds, photos, boxes = (np.array(column) for column in zip(*anchors, strict=True))
        self.anchor_photo = torch.from_numpy(photos).to(self.device)
        self.anchor_box = torch.from_numpy(boxes).float().to(self.device)
        self.anchor_anywhere = torch.from_numpy(kinds == "anywhere").to(self.device)
        return mix_sampler(kinds, ~self.held_out[photos], mix, self.device)

    def _windows(self, count: int, tiles: bool = False) -> Windows:
        """Augmented windows of the recipe's size, or the tiles of mosaics."""
        if self.draw is None:  # mining waits for the weights that start the phase
            self.draw = self._gather_anchors()
        rows, size = self.draw(count), TILE if tiles else self.options.size
        photos, boxes, anywhere = (
            self.anchor_photo[rows],
            self.anchor_box[rows],
            self.anchor_anywhere[rows, None],
        )
        sides = boxes[:, 2:] - boxes[:, :2]
        side = sides.prod(1, keepdim=True).sqrt()
        # The anchor shows at 13 pixels or more, and is never enlarged more than 2.5 times.
        largest, widest_step = (0.6 * size, None) if tiles else (1.15 * size, WIDEST_STEP)
        widest = (side / 13).clamp(0.7, widest_step).log()
        finest = torch.minimum((side / largest).clamp(min=0.4).log(), widest)
        # A tile may show a whole scene as a thumbnail, or every thumbnail would be a portrait.
        step = torch.where(
            anywhere,
            uniform(-1.1, 2.8 if tiles else 0.6, count, 1, like=rows),
            finest.lerp(widest, uniform(0, 1, count, 1, like=rows)),
        ).exp()
        play = torch.where(
            anywhere, sides * 0.35, (step * size / 2 - side * 0.3).clamp(min=0) * 0.8 + side * 0.1
        )
        centres = augment.box_centres(boxes) + uniform(-1, 1, count, 2, like=rows) * play
        # Draw the window towards the photo's middle, so that less of it is empty.
        middle = self.bank.sizes[photos] / 2
        room = (middle - step * size / 2).abs() + side * 0.25
        centres = torch.minimum(torch.maximum(centres, middle - room), middle + room)
        steps = step * augment.random_stretch(self.augment, rows)
        steps = augment.mirrored(steps, chance(self.augment.flip, rows))
        transforms = affines(centres, steps, augment.random_roll(self.augment, rows), size)
        # Faceless photos are cut as small as portraits, or a seam would show where a face is.
        cut = (self.faceless[photos] & chance(0.4, rows))[:, None]
        half = step * size * uniform(0.1, 0.5, count, 1, like=rows)
        shown = torch.where(
            cut, torch.cat([centres - half, centres + half], 1), augment.picture_windows(2 * middle)
        )
        images = self.bank.sample(photos, transforms, size, repeat=True)
        others = covers.textures(self.bank, images, self.backgrounds, -1.2)
        images = covers.surround(images, transforms, shown, others, 1.0 if tiles else self.augment.surround)
        if self.options.masks:
            some = pick(images, self.options.masks)
            below_forehead = boxes[some].clone()
            below_forehead[:, 1] += 0.2 * sides[some, 1]
            to_face = augment.in_boxes(transforms[some], below_forehead)
            masked, _ = covers.add_masks(images[some], to_face, centres[some, None], self.bank)
            images[some] = torch.where(anywhere[some, :, None, None], images[some], masked)
        return Windows(augment.change_look(images, self.augment), photos, transforms)

    def loss(self) -> Tensor:
        whole, across = self._windows(self.recipe.batch), self.options.size // TILE
        if not self.options.mosaics:
            return self._loss(self._maps(whole.images), whole)
        # Tiles go among real surroundings. In mosaics of their own, the finder learnt to expect a crowd.
        places = free_places(*self._faces(whole), across, self.options.mosaics)
        tiles, images = self._windows(len(places), tiles=True), as_tiles(whole.images, across)
        maps = self._maps(as_mosaics(images.index_copy(0, places, tiles.images), across))
        shown = as_mosaics(as_tiles(torch.ones_like(maps[:, :1]), across).index_fill(0, places, 0), across)
        return self._loss(maps, whole, shown.flatten(1)) + self._loss(as_tiles(maps, across)[places], tiles)

    def _maps(self, images: Tensor) -> Tensor:
        with self.autocast():
            return self.net(as_pixels(images)).float()

    def _faces(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """The centres and sides of each window's faces."""
        _, photos, transforms = windows
        boxes = self.boxes[photos]
        # A box keeps the face's own width and height, however the window is rolled.
        steps = transforms[:, None, :, :2].square().sum(2).sqrt()
        sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0) / steps
        return to_crop(transforms, (boxes[..., :2] + boxes[..., 2:]) / 2), sides

    def _loss(self, maps: Tensor, windows: Windows, shown: Tensor | float = 1.0) -> Tensor:
        photos = windows.photos
        return finder_loss(maps, *self._faces(windows), self.valid[photos], photos < len(self.scenes), shown)

    def validate(self, net: Finder) -> float:
        """One minus the AP on held-out scenes at 320 pixels, counting the faces that show from 16 pixels."""
        ids = np.flatnonzero(self.held_out[: len(self.scenes)])
        found, scores = mining.detect(net, self.bank, torch.from_numpy(ids).to(self.device), 320, 50)
        matches = []
        for index, boxes, confidence in zip(ids, found, scores, strict=True):
            photo, kept = self.scenes[index], ~np.triu(iou(boxes, boxes) > 0.35, 1).any(axis=0)
            zoom = 640 / max(photo.picture.shape)
            matches.append(match_boxes(boxes[kept] * zoom, confidence[kept], photo.boxes * zoom, photo.valid))
        return 1 - average_precision(matches)

    def calibration(self) -> np.ndarray:
        torch.manual_seed(self.recipe.seed)
        return as_pixels(self._windows(CALIBRATION_WINDOWS).images).cpu().numpy()

    def write(self, folder: Path) -> None:
        self.save(
            folder, "finder", {"candidate_threshold": 0.3, "threshold": 0.5, "landmark_box": LANDMARK_BOX}
        )
        if self.recipe.export:
            from sanlite.export.bundles import add_graphs

            add_graphs(folder, self.calibration())
