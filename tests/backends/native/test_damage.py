"""Layer lists that were damaged and then given a right checksum, so that only our checks stand in the way."""

import hashlib
import io

import numpy as np
import pytest

from sanlite import BundleError
from sanlite.backends import native
from sanlite.backends.base import View
from sanlite.export.graphs.layers import CONVOLVE, LAYER, NONE, LayerList, read_layers
from sanlite.model.bundle import LAYERS, Bundle, open_bundle

HUGE = (2**31 - 1, -(2**31), 10**8, -2)


@pytest.fixture
def opener(tmp_path):
    def open_with(model, content):
        (tmp_path / LAYERS).write_bytes(content)
        meta = {**open_bundle(model).meta, "files": {LAYERS: hashlib.sha256(content).hexdigest()}}
        return native.open_network(Bundle(tmp_path, meta), native.instruction_set())

    return open_with


def copy_of(model):
    return LayerList(*(array.copy() for array in read_layers(open_bundle(model))))


def break_a_rule(stored, rng):
    layers = stored.layers
    row = rng.choice(np.flatnonzero(layers["operation"] == CONVOLVE))
    kind = rng.integers(8)
    if kind < 2:
        fields = ["operation", "addend", "channels", "kernel", "stride", "first_weight", "first_bias", "zero"]
        layers[rng.choice(fields)][row] = rng.choice(HUGE)
    elif kind == 2:  # its own output, a later one, or none at all
        layers["inputs"][row, 0] = rng.choice([row + 1, row + 2, NONE, *HUGE])
    elif kind == 3:
        layers[rng.choice(["scale", "addend_scale", "offset"])][row] = rng.choice([np.nan, np.inf, -1e30])
    elif kind == 4:
        start = rng.integers(len(stored.weights) - 4)
        stored.weights[start : start + 4] = rng.choice([65, -128])
    elif kind == 5:
        stored.scales[rng.integers(len(stored.scales))] = np.nan
    elif kind == 6:
        stored.image[rng.integers(2)] = rng.choice([0, 100, *HUGE])
    else:
        name = rng.choice(stored._fields)
        array = getattr(stored, name)
        change = rng.choice([lambda: array[: len(array) // 2], lambda: array[None], lambda: array.view("u1")])
        return stored._replace(**{name: change()})
    return stored


@pytest.mark.parametrize("model", ["san-tiny", "finder"])
def test_a_list_that_breaks_a_rule_is_refused(opener, model):
    opener(model, copy_of(model).serialise())
    for seed in range(60):
        damaged = break_a_rule(copy_of(model), np.random.default_rng(seed))
        with pytest.raises(BundleError, match=LAYERS):
            opener(model, damaged.serialise())


@pytest.mark.slow
def test_any_small_change_is_refused_or_runs(opener, portrait):
    """A field that is a little off may still describe a network. It must then stay inside its memory."""
    refused, view = 0, View(np.eye(2, 3, dtype=np.float32), 60, 30, 64, 32)
    for seed in range(150):
        stored, rng = copy_of("finder"), np.random.default_rng(seed)
        stored.image[:] = 32
        words = stored.layers.view("<i4").reshape(-1, LAYER.itemsize // 4)[:, :-3]
        words[rng.integers(len(words)), rng.integers(words.shape[1])] += rng.choice([-16, -2, -1, 1, 2, 16])
        try:
            network = opener("finder", stored.serialise())
        except BundleError:
            refused += 1
        else:
            assert np.isfinite(np.frombuffer(native._core.run(network, portrait, view)[0][0], "f4")).all()
    assert 40 < refused < 150


def test_a_file_that_is_no_layer_list_is_refused(opener):
    whole, pickled, lone = copy_of("finder").serialise(), io.BytesIO(), io.BytesIO()
    np.savez(pickled, **dict.fromkeys(LayerList._fields, np.array([{}])))
    np.save(lone, np.zeros(3))
    for content in (b"", b"text", whole[:-30], whole[:99] + whole[200:], pickled.getvalue(), lone.getvalue()):
        with pytest.raises(BundleError, match="damaged"):
            opener("finder", content)


@pytest.mark.parametrize(("model", "other"), [("finder", "san-tiny"), ("san-tiny", "finder")])
def test_another_models_list_is_refused(opener, model, other):
    with pytest.raises(BundleError, match="does not fit"):
        opener(model, copy_of(other).serialise())
