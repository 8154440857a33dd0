"""The readout: a small network in a bundle, from a face's points to its gaze, depth and expressions."""

import io
import zipfile
from typing import NamedTuple

import numpy as np

from sanlite.errors import BundleError, InputError
from sanlite.faces import Faces
from sanlite.model.bundle import MODELS, READOUT, Bundle, open_bundle

LAYERS = 3
GAZE = slice(0, 2)  # of the network's outputs; depth and expressions follow


class Outputs(NamedTuple):
    gaze: np.ndarray  # (N, 2) yaw and pitch in degrees
    depth: np.ndarray  # (N, K) in pixels
    expressions: np.ndarray  # (N, len(names)) in 0..1


class Readout(NamedTuple):
    """Dense layers with ReLU between them. Their weights treat a face and its mirror image alike."""

    template: np.ndarray  # complex, for each of the model's points: see `upright`
    weights: tuple[np.ndarray, ...]  # (inputs, outputs) each
    biases: tuple[np.ndarray, ...]
    names: tuple[str, ...]  # of the expressions

    @property
    def depth(self) -> slice:
        """Where it is among the network's outputs. The expressions are the rest."""
        return slice(GAZE.stop, len(self.biases[-1]) - len(self.names))

    def __call__(self, points: np.ndarray) -> Outputs:
        """For (N, K, 2) float32 points, which end with the pupils if the model has them."""
        values, turn = upright(points, self.template)
        for weights, bias in zip(self.weights[:-1], self.biases, strict=False):
            values = np.maximum(values @ weights + bias, 0)
        values = values @ self.weights[-1] + self.biases[-1]
        size, depth = np.abs(turn), self.depth
        # Pitch is up and y is down, so gaze turns the other way than the points.
        gaze = (values[:, GAZE].copy().view(np.complex64) * (size / turn)).view(np.float32)
        expressions = np.minimum(np.maximum(values[:, depth.stop :], 0), 1)  # quicker than `clip`
        return Outputs(gaze, values[:, depth] * size, expressions)


def upright(points: np.ndarray, template: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(N, 2K) points that are centred, upright and of one size, and the (N, 1) factor that they lost.

    Points are taken as x + iy, so that one complex factor is both a face's roll and its size.
    """
    joined = points.view(np.complex64)[..., 0]
    centred = joined - joined.sum(axis=1, keepdims=True) / len(template)
    turn = centred @ template[:, None]
    return (centred / turn).view(np.float32), turn


def read_readout(bundle: Bundle) -> Readout:
    """The bundle's readout, or an error that says that it has none."""
    path, model = bundle.folder / READOUT, bundle.landmarks
    try:
        with np.load(io.BytesIO(bundle.read(READOUT))) as file:
            weights, biases = (
                tuple(file[f"{kind}{n}"] for n in range(LAYERS)) for kind in ("weights", "bias")
            )
            readout = Readout(file["template"], weights, biases, tuple(file["names"].tolist()))
        depth = readout(np.arange(2 * model.outputs, dtype=np.float32).reshape(1, -1, 2)).depth
    except (ValueError, TypeError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise BundleError(f"{path}: damaged, or made for another model ({error})") from error
    if depth.shape != (1, model.scheme.count) or not np.isfinite(depth).all():
        raise BundleError(f"{path}: damaged, expected a finite depth for each of {model.scheme.count} points")
    if not all(isinstance(name, str) and name.isalpha() for name in readout.names):
        raise BundleError(f"{path}: damaged, {readout.names} are not names of expressions")
    return readout


_READ: dict[str, Readout] = {}  # by its file's checksum. Faces hold only its name, so that they pickle small.


def register_readout(bundle: Bundle) -> tuple[str, str] | None:
    """What the `readout` of this bundle's `Faces` should be. The folder is not needed afterwards."""
    if not bundle.has(READOUT):
        return None
    checksum = bundle.files[READOUT]
    _READ[checksum] = read_readout(bundle)
    return bundle.folder.name if bundle.folder.parent == MODELS else str(bundle.folder), checksum


def readout_of(faces: Faces) -> Readout:
    if faces.readout is None:
        raise InputError(
            "gaze, depth and expressions need a readout, and these faces have none; predict all the landmarks"
            " with a model that has one, such as san"
        )
    model, checksum = faces.readout
    if checksum not in _READ:  # they were pickled by another process
        _READ[checksum] = read_readout(open_bundle(model))
    return _READ[checksum]
