"""The layer list that the native backend runs, and the file that a bundle keeps it in.

Tensor 0 is the uint8 image, and layer `i` writes tensor `i + 1`. Each computes

    value * scale + offset + addend * addend_scale

and rounds it to a byte, so that clamping at 0 is the ReLU. The value of CONVOLVE is the sum of bytes times
weights, plus a bias, and it has a scale for each channel. That of ADD is its input, and that of POOL its
input's mean. Only PATCHES reads the image. It computes nothing, but makes each 4x4 patch one pixel of 48
channels, so that a stem is a 1x1 convolution.
"""

import io
from typing import NamedTuple

import numpy as np

from sanlite.errors import BundleError
from sanlite.model.bundle import LAYERS, Bundle

CONVOLVE, ADD, POOL, PATCHES = range(4)
NONE = -1
MAX_INPUTS = 4
# Of each 16 input bytes, AVX2 adds the products of 0, 1, 4, 5, 8, 9, 12 and 13 in 16 bits, and likewise the
# other eight. So in such a group, the positive weights sum to at most this, and so do the negative ones.
MAX_GROUP = 128

# The same as `Layer` in backends/native/layers.h.
LAYER = np.dtype(
    [
        ("operation", "<i4"),
        ("inputs", "<i4", MAX_INPUTS),  # padded with NONE; a 1x1 convolution concatenates several
        ("addend", "<i4"),  # or NONE; ADD repeats a coarser one's pixels
        ("channels", "<i4"),
        ("kernel", "<i4"),
        ("stride", "<i4"),
        ("first_weight", "<i4"),
        ("first_bias", "<i4"),  # and first scale
        ("zero", "<i4"),  # the byte that means 0, or NONE for an output of the network, which stays float
        ("scale", "<f4"),
        ("addend_scale", "<f4"),
        ("offset", "<f4"),
    ]
)


class LayerList(NamedTuple):
    layers: np.ndarray
    weights: np.ndarray  # int8: [output][row][column][input] for each convolution
    biases: np.ndarray  # int32
    scales: np.ndarray  # float32
    image: np.ndarray  # int32: the height and width that it takes, or for a finder those that it is tuned for

    def serialise(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, **self._asdict())
        return file.getvalue()


def read_layers(bundle: Bundle) -> LayerList:
    """The bundle's list, with arrays of the right types. The C++ checks that the layers fit together."""
    path, content = bundle.folder / LAYERS, bundle.read(LAYERS)
    try:
        with np.load(io.BytesIO(content)) as arrays:
            stored = LayerList(*(arrays[name] for name in LayerList._fields))
    except Exception as error:  # a damaged archive raises errors of many types
        raise BundleError(f"{path}: damaged, not the arrays of a layer list ({error})") from error
    for name, array, dtype in zip(stored._fields, stored, (LAYER, "i1", "<i4", "<f4", "<i4"), strict=True):
        if not isinstance(array, np.ndarray) or array.dtype != dtype or array.ndim != 1:
            raise BundleError(f"{path}: damaged, {name} has the wrong type or shape")
    if stored.image.shape != (2,):
        raise BundleError(f"{path}: damaged, image is not a height and a width")
    return stored
