import numpy as np
import pytest

from sanlite.bundle import open_bundle
from sanlite.errors import InputError
from sanlite.shape import ShapeModel, read_shape
from sanlite.train.loop import train
from sanlite.train.recipe import load_recipe
from sanlite.train.shape import fit_shape


def faces(count, seed):
    """Twenty points that vary in three ways, anywhere and at any angle, and the same with noise."""
    modes, random = np.random.default_rng(0).normal(size=(4, 20, 2)) @ [1, 1j], np.random.default_rng(seed)
    shapes = modes[0] + 0.1 * random.normal(size=(count, 3)) @ modes[1:]
    placed = 30 * shapes * np.exp(1j * random.uniform(0, 6.3, (count, 1))) + random.uniform(
        0, 500, (count, 1)
    )
    truth = np.stack([placed.real, placed.imag], axis=2).astype(np.float32)
    return truth + random.normal(size=truth.shape).astype(np.float32), truth


def test_it_removes_noise_from_new_faces_though_some_were_lost():
    found, truth = faces(600, 1)
    found[:30] = found[:30, ::-1]
    model, (found, truth) = ShapeModel(fit_shape(found, truth)), faces(200, 2)
    assert (
        np.linalg.norm(model(found) - truth, axis=2).mean()
        < 0.6 * np.linalg.norm(found - truth, axis=2).mean()
    )


def test_right_points_or_none_change_nothing():
    _, truth = faces(100, 1)
    assert np.allclose(fit_shape(truth, truth), np.eye(20))
    assert np.allclose(fit_shape(truth[:0], truth[:0]), np.eye(20))


def test_a_recipe_writes_one_into_its_bundle(toy_data, tmp_path):
    settings = [
        "sources={a=['faces']}",
        "model.landmarks=68",
        "options.shape={a=1}",
        "export=false",
        "batch=4",
    ]
    settings += ["phase=[{steps=1,rate=1e-6}]"]
    train(load_recipe("fine-tune", settings), toy_data, tmp_path / "a", "cpu")
    assert read_shape(open_bundle(tmp_path / "a"))
    matrix = np.load(tmp_path / "a/shape.npy")
    assert np.allclose(matrix.sum(1), 1, atol=1e-5) and not np.allclose(matrix, np.eye(68), atol=1e-3)
    stretched = load_recipe("fine-tune", [*settings, "options.crop={rule='stretch',margin=0.1}"])
    with pytest.raises(InputError, match="needs the square crop"):
        train(stretched, toy_data, tmp_path / "b", "cpu")
