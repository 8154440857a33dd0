"""Measuring the range that int8 should cover in every tensor, on real inputs."""

import logging
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from sanlite.backends.onnxruntime.cpu import Session
from sanlite.detector import Detector
from sanlite.errors import BundleError, InputError
from sanlite.export.graphs.edit import Graph, describe, dtype_of, shape_of
from sanlite.formats.paths import walk
from sanlite.geometry import crop, rotated_boxes
from sanlite.image import IMAGE_SUFFIXES, read_image
from sanlite.model.bundle import Bundle

log = logging.getLogger("sanlite")

FACES = 256  # ranges hardly move after this many
# A hidden tensor's range covers this share of the inputs, so that an outlier cannot make its steps coarse.
COVERED = 0.98
# Inputs are run in batches of about this many bytes, so that a batch's activations fit in memory.
_BATCH_BYTES = 200_000
_PEAK_REACH = np.ones((5, 5), np.uint8)  # the cells that bicubic sampling reads round a peak


def face_crops(folder: Path, bundle: Bundle, finder: Bundle) -> np.ndarray:
    """Faces that the model itself finds in photos drawn from all over `folder`, cropped by its rule."""
    photos = [parent / name for parent, names in walk(folder) for name in names]
    photos = [path for path in photos if path.suffix.lower() in IMAGE_SUFFIXES]
    rule = bundle.landmarks.crop
    crops: list[np.ndarray] = []
    with Detector(bundle.folder, device="cpu", max_faces=4, finder=finder.folder) as detector:
        for index in np.random.default_rng(0).permutation(len(photos)):
            try:
                image = read_image(photos[index])
            except InputError as error:
                log.warning("Left out of the calibration: %s", str(error))
                continue
            points = detector.predict(image).points
            affines = rule.affines(rotated_boxes(points, [0] * len(points)))
            crops += [crop(image, affine, rule.size, rule.size) for affine in affines]
            if len(crops) >= FACES:
                break
    if not crops:
        raise InputError(f"{folder}: no face to calibrate on in its {len(photos)} photos")
    return np.stack(crops)


def measure_ranges(folded: Graph, inputs: Mapping[str, np.ndarray]) -> dict[str, list[float]]:
    """The low and high end for each float tensor of a folded graph, over the rows of `inputs`.

    Outputs keep their whole range, except that `heatmaps` loses the low values that lie far from any peak.
    """
    tensors = folded.tensors().items()
    names = [name for name, value in tensors if dtype_of(value) == np.float32 and shape_of(value)]
    outputs = {value.name for value in folded.outputs}
    probe = folded.pruned()
    flat = [probe.add("Flatten", [name]) for name in names]
    extremes = [probe.add(op, [name], {"axes": [1]}) for name in flat for op in ("ReduceMin", "ReduceMax")]
    probe.outputs += [describe(name, np.float32, None) for name in extremes]
    session = Session(probe.serialise(), None)

    rows = len(next(iter(inputs.values())))
    step = max(1, _BATCH_BYTES * rows // sum(array.nbytes for array in inputs.values()))
    wanted = extremes + (["heatmaps"] if "heatmaps" in outputs else [])
    batches = [
        session.run(wanted, {name: array[start : start + step] for name, array in inputs.items()})
        for start in range(0, rows, step)
    ]
    seen = [np.concatenate(values) for values in zip(*batches, strict=True)]
    if not all(np.isfinite(values).all() for values in seen):
        raise BundleError(
            "the network gives NaN or infinity, so it cannot be calibrated; did training diverge?"
        )

    ranges = {}
    for name, lows, highs in zip(names, seen[::2], seen[1::2], strict=False):
        share = 1.0 if name in outputs else COVERED
        ranges[name] = [float(np.quantile(lows, 1 - share)), float(np.quantile(highs, share))]
    if wanted[-1] == "heatmaps":
        ranges["heatmaps"][0] = _lowest_near_peaks(seen[-1])
    return ranges


def _lowest_near_peaks(heatmaps: np.ndarray) -> float:
    maps = heatmaps.reshape(-1, *heatmaps.shape[2:])
    return min(float(cv2.erode(cells, _PEAK_REACH).flat[cells.argmax()]) for cells in maps)
