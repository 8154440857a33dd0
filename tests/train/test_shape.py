import numpy as np
import pytest

from sanlite.errors import InputError
from sanlite.model.bundle import open_bundle
from sanlite.pipeline.shape import ShapeModel, read_shape
from sanlite.train import landmarks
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


TOY = ["sources={a=['faces']}", "model.landmarks=68", "options.shape={a=1}", "export=false", "batch=4"]
TOY += ["phase=[{steps=1,rate=1e-6}]"]


@pytest.mark.slow
def test_a_recipe_writes_one_that_helps(toy_data, tmp_path, monkeypatch):
    monkeypatch.setattr(
        landmarks.LandmarkTask, "validate", lambda task, net, shape=None: 1.0 if shape else 2.0
    )
    train(load_recipe("fine-tune", TOY), toy_data, tmp_path, "cpu")
    assert read_shape(open_bundle(tmp_path))
    matrix = np.load(tmp_path / "shape.npy")
    assert np.allclose(matrix.sum(1), 1, atol=1e-5) and not np.allclose(
        matrix, np.eye(len(matrix)), atol=1e-3
    )


@pytest.mark.slow
def test_one_that_harms_is_left_out_and_so_is_an_earlier_runs(toy_data, tmp_path, monkeypatch, caplog):
    (tmp_path / "training").mkdir()
    np.save(tmp_path / "shape.npy", np.eye(68, dtype=np.complex64))
    monkeypatch.setattr(landmarks, "fit_shape", lambda found, truth: np.eye(68, dtype=np.complex64)[::-1])
    train(load_recipe("fine-tune", TOY), toy_data, tmp_path, "cpu")
    assert read_shape(open_bundle(tmp_path)) is None and "shape model is left out" in caplog.text


def test_a_stretched_crop_is_refused(toy_data, tmp_path):
    stretched = load_recipe("fine-tune", [*TOY, "options.crop={rule='stretch',margin=0.1}"])
    with pytest.raises(InputError, match="needs the square crop"):
        train(stretched, toy_data, tmp_path, "cpu")
