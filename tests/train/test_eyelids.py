"""Shut eyes, tight cuts and dim light."""

import numpy as np
import pytest
import torch

from sanlite import eye_openness
from sanlite.errors import InputError
from sanlite.model.bundle import open_bundle
from sanlite.nets.load import read_weights
from sanlite.schemes import COFW29, IBUG68, WFLW98, scheme_for
from sanlite.train.augment import Augment, change_look, draw_batch
from sanlite.train.data import Face, read_sources
from sanlite.train.examples import Examples, Row
from sanlite.train.eyelids import Donors, close_lids, eyes_of, gap_error, has_narrow_eye
from sanlite.train.loop import train
from sanlite.train.recipe import load_recipe

CPU = torch.device("cpu")
SQUARE = {"rule": "square", "scale": 1.3}
EYES = eyes_of(IBUG68)
PLAIN = {"occlude": 0, "blur": 0, "styles": 0, "colour": 0}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def points(toy_data):
    """One face and its mirror image, 200 pixels wide."""
    both = read_sources({"faces": ["faces/face0.pts"]}, 68, toy_data, toy_data)["faces"][0].points
    return (both - both[0].min(0)) * 200 / np.ptp(both[0], axis=0).max() + 100


@pytest.mark.parametrize("scheme", [IBUG68, WFLW98])
def test_closing_moves_only_the_lids(scheme):
    points, eyes = torch.rand(3, scheme.count, 2) * 100, eyes_of(scheme)
    closed = close_lids(points, eyes)
    assert eye_openness(closed.numpy()).max() == 0 < eye_openness(points.numpy()).max()
    assert (closed != points).any(2).sum(1).tolist() == [2 * (eyes[0].length - 2)] * 3


@pytest.mark.parametrize("scheme", [COFW29, scheme_for(19), scheme_for(7)])
def test_a_scheme_without_lids_in_order_is_refused(scheme):
    with pytest.raises(InputError, match="eyelids numbered in order"):
        eyes_of(scheme)


def test_the_gap_error_ignores_a_shared_shift_and_unlabelled_lids():
    offsets, visible = torch.ones(1, 68, 2), torch.ones(1, 68, dtype=torch.bool)
    assert gap_error(offsets, visible, EYES) < 0.011
    offsets[0, 37, 1] += 2
    assert gap_error(offsets, visible, EYES) == pytest.approx(0.5, abs=0.01)
    visible[0, 41] = False
    assert gap_error(offsets, visible, EYES) < 0.011


def test_one_shut_eye_makes_a_face_narrow_eyed(points):
    face = torch.from_numpy(points[:1])
    faces = torch.cat([face, close_lids(face, EYES[:1]), close_lids(face, EYES[1:])])
    assert has_narrow_eye(faces, EYES).tolist() == [False, True, True]


def test_a_swapped_eye_brings_its_pixels_and_its_labels(points, tmp_path):
    """The donor has shut lids, a dark spot on one point of each, and twice the light."""
    shut = close_lids(torch.from_numpy(points), EYES).numpy()
    spotted, (rows, columns) = np.full((400, 400, 3), 200, np.uint8), np.mgrid[:400, :400]
    for x, y in shut[0, [37, 44]]:
        spotted[np.hypot(columns - x, rows - y) < 3] = 0
    known = np.ones((2, 68), bool)
    plain = Row("open", Face(tmp_path / "a", points, known, None), np.full((400, 400, 3), 100, np.uint8))
    unlabelled = Row(
        "open", Face(tmp_path / "b", None, None, np.array([100.0, 100, 300, 300])), plain.picture
    )
    rows = [plain, Row("shut", Face(tmp_path / "c", shut, known, None), spotted), unlabelled]
    examples = Examples(rows, 68, CPU)
    donors = Donors(lambda count: torch.ones(count, dtype=torch.long), EYES)
    chosen = torch.tensor([0] * 30 + [2, 2])
    batch = draw_batch(
        examples, chosen, SQUARE, 128, Augment(swap=1, wide=0, loose=0, **PLAIN), donors=donors
    )
    swapped = eye_openness(batch.points[:30].numpy()) < 0.01
    assert {tuple(pair) for pair in swapped.tolist()} == {(True, True), (True, False), (False, True)}
    x, y = batch.points[:30, [37, 44]].round().long().unbind(2)
    assert np.array_equal(batch.images[torch.arange(30)[:, None], 0, y, x].numpy() < 0.25, swapped)
    assert batch.images.max() < 110 / 255 and batch.images[30:].min() > 99 / 255


def test_a_tight_cut_blacks_out_the_surroundings_and_not_the_features(points, tmp_path):
    face = Face(tmp_path / "a.png", points, np.ones((2, 68), bool), None)
    examples = Examples([Row("a", face, np.full((400, 400, 3), 255, np.uint8))], 68, CPU)
    settings = Augment(cut=0.5, loose=0, wide=0, **PLAIN)
    batch = draw_batch(examples, torch.zeros(16, dtype=torch.long), SQUARE | {"scale": 1.5}, 64, settings)
    assert ((batch.images == 0).float().mean((1, 2, 3)) > 0.1).sum() == 8
    x, y = batch.points[:, 27:48].round().long().unbind(2)
    assert batch.images[torch.arange(16)[:, None], 0, y, x].min() == 1


def test_dim_light_darkens_its_share_and_adds_a_few_levels_of_noise():
    images = change_look(torch.ones(64, 3, 16, 16), Augment(dim=0.5, **PLAIN))
    level, noise = images.mean((1, 2, 3)), images.std((1, 2, 3)) * 255
    assert (level == 1).sum() == 32 and 0.06 < level.min() < 0.12 and level[level < 1].max() < 0.51
    assert 2.5 < noise.max() < 4.5


@pytest.mark.slow
def test_the_finishing_recipes_run(toy_data, tmp_path):
    settings = ["sources={300w=['faces']}", "options.teacher=san-tiny", "options.shut_eyes=faces"]
    settings += ["options.scenes=scenes.txt", "options.views=3"]
    train(load_recipe("finish-labels", settings), toy_data, tmp_path / "finish-labels", "cpu")
    labels = {name: [f"{{runs}}/finish-labels/{name}.npz"] for name in ("300w", "shut-eyes")}
    sources = read_sources(labels, 68, toy_data, tmp_path / "out")
    assert all(eye_openness(face.points[0]).min() > 0.1 for face in sources["300w"])
    assert sources["shut-eyes"] and all(
        eye_openness(face.points[0]).max() == 0 for face in sources["shut-eyes"]
    )

    settings = [
        "sources={}",
        *(f"sources.{name}={paths}" for name, paths in labels.items()),
        "start=san-tiny",
    ]
    settings += ["options.scenes=scenes.txt", "options.finder=''", "options.shape={}", "export=false"]
    settings += ["options.donors.narrow-eyes=0"]
    recipe = load_recipe("san-tiny-finish", [*settings, "batch=4", "phase=[{steps=2,rate=1e-3}]"])
    train(recipe, toy_data, tmp_path / "out", "cpu")
    before, after = (read_weights(open_bundle(model)) for model in ("san-tiny", tmp_path / "out"))
    changed = {name.rpartition(".")[2] for name in before if not torch.allclose(before[name], after[name])}
    assert changed == {"weight", "bias"}  # and no batch norm's statistics


def test_a_folder_without_pictures_is_named(toy_data, tmp_path):
    settings = ["sources={300w=['faces']}", "options.teacher=san-tiny", "options.shut_eyes=gone"]
    with pytest.raises(InputError, match="gone: not a folder with pictures"):
        train(load_recipe("eyes-labels", settings), toy_data, tmp_path, "cpu")
