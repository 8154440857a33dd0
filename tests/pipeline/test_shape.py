import shutil

import numpy as np
import pytest

from sanlite import Detector, Tracker
from sanlite.errors import BundleError
from sanlite.model.bundle import open_bundle, write_meta
from sanlite.pipeline.shape import SHAPE, ShapeModel, read_shape

FACE = [178, 85, 272, 178]


def as_complex(points):
    return points @ [1, 1j]


def with_shape(folder, save):
    """A copy of san-tiny whose shape file `save` writes."""
    tiny = open_bundle("san-tiny")
    shutil.copytree(tiny.folder, folder)
    (folder / SHAPE).unlink()
    save(folder / SHAPE)
    write_meta(folder, tiny.meta)
    return folder


def test_it_is_a_complex_product_and_each_face_is_its_own():
    random = np.random.default_rng(0)
    matrix, points = as_complex(random.normal(size=(5, 5, 2))), random.normal(size=(7, 5, 2)).astype("f")
    model = ShapeModel(matrix)
    assert model(points).dtype == np.float32
    assert np.allclose(as_complex(model(points)), as_complex(points) @ matrix.T, atol=1e-5)
    assert np.array_equal(model(points.astype(float)), model(points))
    assert np.array_equal(model(points)[3:4], model(points[3:4]))


@pytest.mark.parametrize("name", ["san", "san-tiny", "san-open"])
def test_a_shipped_one_follows_a_face_however_far_turned_or_large(name, tiny, portrait):
    model, face = read_shape(open_bundle(name)), tiny.predict(portrait, FACE).points
    face = np.hstack([face, face[:, [37, 44]]])

    def moved(points):
        there = as_complex(points) * 3 * np.exp(2j) + (20_000 + 9_000j)
        return np.stack([there.real, there.imag], axis=2).astype(np.float32)

    assert np.abs(model(moved(face)) - moved(model(face))).max() < 0.05


def test_every_way_to_points_goes_through_it_once(tmp_path, portrait):
    """This matrix swaps the nose's tip with the top of its bridge, which a second product would undo."""
    matrix = np.eye(70, dtype=np.complex64)
    matrix[[27, 30]] = matrix[[30, 27]]
    with Detector(with_shape(tmp_path / "model", lambda path: np.save(path, matrix))) as detector:
        loose = [150, 50, 310, 210]  # takes a second pass
        for faces in (detector.predict(portrait), Tracker(detector).update(portrait)):
            assert faces.points[0, 27, 1] > faces.points[0, 30, 1] + 10
        first, second = detector.predict(portrait, loose, landmarks=[27, 30]).points[0]
        assert first[1] > second[1] + 10


def test_a_bundle_without_one_gives_the_peaks(tmp_path, portrait):
    with Detector(with_shape(tmp_path / "model", lambda path: None)) as detector:
        affines = detector.bundle.landmarks.crop.affines([(225, 131, 94, 93, 0)])
        peaks = detector.backend.locate([portrait], affines).points
        assert np.array_equal(detector.pipeline.locate([portrait] * len(affines), affines).points, peaks)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"some text, long enough"),
        lambda path: np.save(path, np.array([{}])),
        lambda path: np.save(path, np.eye(70)),
        lambda path: np.save(path, np.eye(68, dtype=np.complex64)),
        lambda path: np.save(path, np.full((70, 70), np.nan, np.complex64)),
    ],
)
def test_a_wrong_file_is_named(tmp_path, save):
    with pytest.raises(BundleError, match=r"shape\.npy: damaged"):
        Detector(with_shape(tmp_path / "model", save))
