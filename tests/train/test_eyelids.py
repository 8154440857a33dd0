"""Shut eyes, tight cuts and dim light."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sanlite import eye_openness
from sanlite.errors import InputError
from sanlite.model.bundle import open_bundle
from sanlite.nets.load import read_weights
from sanlite.schemes import COFW29, IBUG68, WFLW98, scheme_for
from sanlite.train.augment import Augment, change_look, draw_batch
from sanlite.train.data import Face, read_sources, with_pupils
from sanlite.train.examples import Examples, Row
from sanlite.train.eyelids import Donors, close_lids, eyes_of, gap_error
from sanlite.train.loop import train
from sanlite.train.pipeline import load_steps
from sanlite.train.recipe import Phase, load_recipe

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
    closed = close_lids(points, torch.ones(3, 2, dtype=torch.bool), eyes)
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


def test_dark_glasses_and_shut_lids_hide_what_is_behind_them(points, tmp_path):
    scheme = with_pupils(IBUG68)
    eyes = eyes_of(scheme)
    face = np.concatenate([points, points[:, 36:48].reshape(2, 2, 6, 2).mean(2)], axis=1)
    wink = close_lids(torch.from_numpy(face), torch.tensor([[True, False]] * 2), eyes).numpy()
    skin = np.full((400, 400, 3), 200, np.uint8)
    glasses = skin.copy()
    glasses[: int(face[0, 29, 1])] = 20
    rows = [
        Row("a", Face(tmp_path / f"{index}", labels, np.ones((2, 70), bool), None), picture)
        for index, (labels, picture) in enumerate([(face, skin), (wink, skin), (face, glasses)])
    ]
    examples, chosen = Examples(rows, 70, CPU), torch.arange(3).repeat(8)
    settings = Augment(sunglasses=0.25, flip=0, **PLAIN)
    batch = draw_batch(examples, chosen, SQUARE, 128, settings, donors=Donors(None, eyes))
    x, y = batch.points[:, 68].round().long().unbind(1)
    dark = (batch.images[torch.arange(24), :, y, x].mean(1) < 0.7).tolist()
    assert 8 < sum(dark) <= 14
    for row, is_dark, hidden in zip(chosen.tolist(), dark, batch.hidden, strict=True):
        assert hidden.nonzero()[:, 0].tolist() == ([*range(36, 48), 68, 69] if is_dark else [68] * (row == 1))

    batches = []
    for settings in Augment(flip=0, **PLAIN), Augment(glasses=1.0, flip=0, **PLAIN):
        torch.manual_seed(0)
        batches.append(draw_batch(examples, chosen * 0, SQUARE, 128, settings, donors=Donors(None, eyes)))
    bare, clear = batches
    x, y = clear.points[:, 68].round().long().unbind(1)
    assert (clear.images - bare.images).abs().amax((1, 2, 3)).median() > 0.3  # the frames show
    assert clear.images[torch.arange(24), :, y, x].mean() > 0.6 and not clear.hidden.any()


def test_a_swapped_eye_brings_its_pixels_and_its_labels(points, tmp_path):
    """The donor has shut lids, a dark spot on one point of each, and twice the light."""
    shut = close_lids(torch.from_numpy(points), torch.ones(2, 2, dtype=torch.bool), EYES).numpy()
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
    assert ((batch.images == 0).float().mean((1, 2, 3)) > 0.1).sum() in range(4, 13)
    x, y = batch.points[:, 27:48].round().long().unbind(2)
    assert batch.images[torch.arange(16)[:, None], 0, y, x].min() == 1


def test_dim_light_darkens_its_share_and_adds_a_few_levels_of_noise():
    images = change_look(torch.ones(64, 3, 16, 16), Augment(dim=0.5, **PLAIN))
    level, noise = images.mean((1, 2, 3)), images.std((1, 2, 3)) * 255
    assert (level == 1).sum() == 32 and 0.025 < level.min() < 0.05 and level[level < 1].max() < 0.21
    assert 2.5 < noise.max() < 4.5


@pytest.mark.slow
def test_the_finishing_recipes_run(toy_data, tmp_path):
    settings = ["sources={300w=['faces']}", "options.teacher=san-tiny", "options.shut_eyes=faces"]
    settings += ["options.scenes=scenes.txt", "options.views=3"]
    train(load_recipe("labels", settings), toy_data, tmp_path / "labels", "cpu")
    labels = {name: [f"{{runs}}/labels/{name}.npz"] for name in ("300w", "shut-eyes")}
    sources = read_sources(labels, 68, toy_data, tmp_path / "out")
    assert all(eye_openness(face.points[0]).min() > 0.1 for face in sources["300w"])
    assert sources["shut-eyes"] and all(
        eye_openness(face.points[0]).max() == 0 for face in sources["shut-eyes"]
    )

    (step,) = (one for one in load_steps(load_recipe("finish")) if one.name == one.start == "san-tiny")
    options = step.options | {"scenes": "scenes.txt", "finder": "", "shape": {}, "donors": {}, "readout": ""}
    recipe = replace(step, sources=labels, options=options, export=False, batch=4, phases=(Phase(2, 1e-3),))
    train(recipe, toy_data, tmp_path / "out", "cpu")
    before, after = (read_weights(open_bundle(model)) for model in ("san-tiny", tmp_path / "out"))
    changed = {
        name.rpartition(".")[2]
        for name in before
        if before[name].shape == after[name].shape and not torch.allclose(before[name], after[name])
    }
    assert changed == {"weight", "bias"}  # and no batch norm's statistics


def test_a_folder_without_pictures_is_named(toy_data, tmp_path):
    settings = ["sources={300w=['faces']}", "options.teacher=san-tiny", "options.shut_eyes=gone"]
    settings.append("options.scenes=''")
    with pytest.raises(InputError, match="gone: not a folder with pictures"):
        train(load_recipe("labels", settings), toy_data, tmp_path, "cpu")
