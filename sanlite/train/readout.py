"""Fitting a bundle's readout to the open faces' labels, from the points that the bundle itself gives."""

import logging
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from sanlite.analysis.mean_face import mean_face
from sanlite.analysis.readout import GAZE, upright
from sanlite.detector import Detector
from sanlite.errors import InputError
from sanlite.files import StrPath, atomic
from sanlite.geometry import tight_boxes
from sanlite.model.bundle import READOUT, open_bundle, write_meta
from sanlite.schemes import IBUG68, WFLW98, Scheme
from sanlite.train.mean_face import face_forward, training_labels

log = logging.getLogger(__name__)

SCHEMES = IBUG68, WFLW98
WIDTH, BATCH, EPOCHS, RATE, DECAY = 192, 256, 130, 1e-2, 0.2
NOISE = 0.007  # added to each point, in the face's RMS radius
HELD_OUT = 10  # one face in this many judges the expressions
LEAST_CORRELATION, LEAST_SPREAD = 0.75, 0.02  # of an expression that is offered
OUTLIER = 0.4  # standard deviations, from which an error counts as its size and not its square
SLIGHT = 0.04  # a difference between the sides, RMS, that is lost in the readout's own error
OPEN, SHUT = 0.25, 0.5  # labels of eyeBlink
GAZE_WEIGHT, DEPTH_WEIGHT = 6.0, 50.0  # in the loss, counted in expressions

# The labels have no gaze. But most of the people look at the camera, so their eyes turn as far as their heads
# do, the other way. That gives these, for the pupils' x and the lids' y, in eye distances from the corners:
# where they rest, and the degrees for each unit that they move. Up and down, lids tell more than pupils.
EYES_REST, EYES_DEGREES = (0, -0.016), (500, -1130)
CORNERS, LIDS = [36, 39, 42, 45], [37, 38, 40, 41, 43, 44, 46, 47]

Mirror = tuple[np.ndarray, np.ndarray]  # values[order] * signs are those of the mirror image


def add_readout(folder: StrPath, labels: StrPath, epochs: int = EPOCHS) -> dict[str, float]:
    """Write a readout into a finished bundle, given the path of open/faces/labels.npz.

    Returns the expressions that it offers, with their correlation on faces that were held out.
    """
    bundle, known = open_bundle(Path(folder)), training_labels(labels)
    model = bundle.landmarks
    if model.scheme not in SCHEMES:
        raise InputError(f"a readout needs 68 or 98 standard points, and {folder} has {model.scheme.name}")
    with Detector(bundle.folder, device="cpu", threads=1) as detector:
        points = predict(detector, Path(labels).parent, known)
    arrays, offered = fit_readout(points, model.scheme, known, epochs)
    with atomic(bundle.folder / READOUT) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    write_meta(bundle.folder, bundle.meta)
    log.info("The readout offers %d expressions.", len(offered))
    return offered


def predict(detector: Detector, folder: Path, labels: dict[str, np.ndarray]) -> np.ndarray:
    found = []
    for image, box in zip(labels["image"], tight_boxes(labels["points"][..., :2]), strict=True):
        faces = detector.predict(folder / image, box[None])
        found.append(faces.points if faces.pupils is None else np.hstack([faces.points, faces.pupils]))
    return np.concatenate(found)


def fit_readout(
    points: np.ndarray, scheme: Scheme, labels: dict[str, np.ndarray], epochs: int
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """The arrays of a readout's file, and what `add_readout` returns. The points may end with the pupils."""
    count, names = scheme.count, labels["names"].tolist()
    order = np.array([*(scheme.mirror or ()), count + 1, count][: points.shape[1]])
    mean = points.mean(axis=0) @ (1, 1j)
    mean = mean - mean[order].conj()
    mean = (mean - mean.mean()) / mean.std()
    template = (mean.conj() / len(mean)).astype(np.complex64)
    inputs, turn = upright(points, template)
    targets = make_targets(points[:, :count], turn, labels)

    flips_in = (2 * order[:, None] + (0, 1)).ravel(), np.tile([-1, 1], len(order))
    opposite = np.array([names.index(other_side(name)) for name in names])
    first = GAZE.stop + count  # of the expressions
    order_out = np.r_[0, 1, GAZE.stop + order[:count], first + opposite]
    flips_out = order_out, np.r_[-1, np.ones(len(order_out) - 1)]  # only the gaze's yaw changes sign
    spread = with_mirrors(targets, flips_out).std(axis=0)
    spread[GAZE.stop : first] = spread[GAZE.stop : first].mean()
    weights = np.r_[[GAZE_WEIGHT / 2] * 2, [DEPTH_WEIGHT / count] * count, spread[first:] > LEAST_SPREAD]

    held = np.arange(len(points)) % HELD_OUT == 0
    unit = spread.clip(min=LEAST_SPREAD)
    eye = [*scheme.regions["left_eye"], *range(count + 1, len(order))]
    taught, wanted = with_winks(inputs[~held], targets[~held], eye, [""] * first + names)
    layers = train(taught, wanted / unit, weights, flips_in, flips_out, epochs)
    layers[-1] = layers[-1] * unit
    layers[-1][:, GAZE.stop : first] -= layers[-1][:, GAZE.stop : first].mean(axis=1, keepdims=True)

    guessed = forward([torch.tensor(layer) for layer in layers], torch.tensor(inputs[held]).double()).numpy()
    guessed, truth = (with_mirrors(values, flips_out)[:, first:] for values in (guessed, targets[held]))
    varied = np.flatnonzero(weights[first:])
    scores = {column: np.corrcoef(guessed[:, column].clip(0, 1), truth[:, column])[0, 1] for column in varied}
    kept = [column for column in varied if min(scores[column], scores[opposite[column]]) >= LEAST_CORRELATION]
    layers[-1] = layers[-1][:, [*range(first), *(first + column for column in kept)]]

    arrays = {"template": template, "names": labels["names"][kept]}
    for index, layer in enumerate(layer.astype(np.float32) for layer in layers):
        arrays |= {f"weights{index}": layer[:-1], f"bias{index}": layer[-1]}
    return arrays, {names[column]: float(scores[column]) for column in kept}


def make_targets(points: np.ndarray, turn: np.ndarray, labels: dict[str, np.ndarray]) -> np.ndarray:
    """Gaze, depth and expressions, as they are once each face has lost its `turn`."""
    truth, (shape, covariance) = labels["points"], mean_face()
    faces, pose = face_forward(truth, shape, covariance.diagonal())
    eyes = np.column_stack([faces[:, 68:, 0].mean(axis=1), faces[:, LIDS, 1].mean(axis=1)])
    eyes -= faces[:, CORNERS, :2].mean(axis=1) + EYES_REST
    gaze = (pose[:, :2] + eyes * EYES_DEGREES) @ [[1], [1j]]
    gaze *= np.exp(1j * (np.angle(turn) - np.radians(pose[:, 2:])))

    # A point of another scheme takes the depth of the nearest labelled one.
    apart = np.linalg.norm(points.mean(axis=0)[:, None] - truth[..., :2].mean(axis=0), axis=2)
    depth = truth[:, range(68) if len(apart) == 68 else apart.argmin(axis=1), 2]
    depth = (depth - depth.mean(axis=1, keepdims=True)) / np.abs(turn)
    return np.column_stack([gaze.real, gaze.imag, depth, even_sides(labels, pose)])


def even_sides(labels: dict[str, np.ndarray], pose: np.ndarray) -> np.ndarray:
    """The expressions, less that difference between left and right which the head's turn alone explains."""
    names, values = labels["names"].tolist(), labels["expressions"] / 255
    yaw, pitch = pose[:, 0] / 45, pose[:, 1] / 45
    for left, name in enumerate(names):
        # Eyes do turn against the head.
        if name.endswith("Left") and not name.startswith(("eyeLookIn", "eyeLookOut")):
            right = names.index(other_side(name))
            level, half = (values[:, left] + values[:, right]) / 2, (values[:, left] - values[:, right]) / 2
            terms = [yaw * a * b for a in (1, abs(yaw), pitch) for b in (1, level, level**2)]
            bias = np.linalg.lstsq(np.transpose(terms), half, rcond=None)[0] @ terms
            if 2 * bias.std() > SLIGHT:
                values[:, left] -= bias
                values[:, right] += bias
    return values.clip(0, 1)


def with_winks(
    inputs: np.ndarray, targets: np.ndarray, eye: list[int], names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Hardly anyone winks in the photos. So each shut left eye is lent to the most alike open-eyed face."""
    blink, points = targets[:, names.index("eyeBlinkLeft")], inputs.reshape(len(inputs), -1, 2)
    donors, hosts = np.flatnonzero(blink > SHUT), np.flatnonzero(blink < OPEN)
    apart = torch.cdist(torch.tensor(inputs[donors]), torch.tensor(inputs[hosts]))
    hosts = hosts[apart.argmin(dim=1).numpy()]
    lent, winks, answers = points[donors][:, eye], points[hosts], targets[hosts]
    winks[:, eye] = lent + (winks[:, eye] - lent).mean(axis=1, keepdims=True)
    columns = [name.startswith("eye") and name.endswith("Left") for name in names]
    answers[:, columns] = targets[donors][:, columns]
    return np.vstack([inputs, winks.reshape(len(winks), inputs.shape[1])]), np.vstack([targets, answers])


def other_side(name: str) -> str:
    return name.replace("Left", "Right") if name.endswith("Left") else name.replace("Right", "Left")


def with_mirrors(values: np.ndarray, mirror: Mirror) -> np.ndarray:
    return np.concatenate([values, values[:, mirror[0]] * mirror[1]])


def forward(layers: list[torch.Tensor], values: torch.Tensor) -> torch.Tensor:
    """A layer's last row is its bias."""
    for index, layer in enumerate(layers):
        values = torch.addmm(layer[-1], values.relu() if index else values, layer[:-1])
    return values


def train(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, first: Mirror, last: Mirror, epochs: int
) -> list[np.ndarray]:
    """The layers for `forward`. A mirror reverses the hidden units, so it mirrors the answers exactly."""
    both = with_mirrors(inputs, first)
    variances, axes = np.linalg.eigh(np.cov(both.T))
    middle, whiten = both.mean(axis=0), axes * (variances + NOISE**2) ** -0.5 @ axes.T
    offset = with_mirrors(targets, last).mean(axis=0)
    x, y, noise, weight = (
        torch.tensor(array, dtype=torch.float32)
        for array in ((inputs - middle) @ whiten, targets - offset, NOISE * whiten, weights / weights.sum())
    )

    hidden = np.arange(WIDTH)[::-1], np.ones(WIDTH)
    random, layers, twins = torch.Generator().manual_seed(0), [], []
    for (rows, row_signs), (columns, signs) in pairwise((first, hidden, hidden, last)):
        layers.append(torch.randn(len(rows) + 1, len(columns), generator=random).mul(0.05).requires_grad_())
        places = np.append(rows, len(rows))[:, None] * len(columns) + columns
        twins.append((torch.tensor(places), torch.tensor(np.outer(np.append(row_signs, 1), signs)).float()))

    steps = epochs * len(x) // BATCH + 1
    optimiser = torch.optim.AdamW(layers, RATE, weight_decay=DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=steps)

    def symmetric() -> list[torch.Tensor]:
        return [
            (layer + layer.take(at) * signs) / 2 for layer, (at, signs) in zip(layers, twins, strict=True)
        ]

    for _ in range(steps):
        batch = torch.randint(len(x), (BATCH,), generator=random)
        guess = forward(symmetric(), x[batch] + torch.randn(BATCH, len(noise), generator=random) @ noise)
        errors = torch.nn.functional.smooth_l1_loss(guess, y[batch], reduction="none", beta=OUTLIER)
        optimiser.zero_grad()
        (errors.mean(0) @ weight).backward()
        optimiser.step()
        schedule.step()

    done = [layer.detach().double().numpy() for layer in symmetric()]
    done[0] = np.vstack([whiten @ done[0][:-1], done[0][-1] - middle @ whiten @ done[0][:-1]])
    done[-1][-1] += offset
    return done
