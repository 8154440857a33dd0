import dataclasses

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sanlite.errors import InputError
from sanlite.formats.pts import read_pts
from sanlite.model.bundle import open_bundle
from sanlite.nets.load import load_generators, load_net
from sanlite.schemes import scheme_for
from sanlite.train.data import read_sources
from sanlite.train.finder import FinderTask
from sanlite.train.finder_loss import finder_loss
from sanlite.train.landmarks import LandmarkTask
from sanlite.train.loop import train
from sanlite.train.recipe import load_recipe
from tests.release.record import RELEASES

CPU = torch.device("cpu")
TEACHER = "model.trunk={stem=8,width=16,blocks=0,transformer={width=64,depth=2,drop=0.1}}"
FINDER = ["sources={portraits=['faces']}", "options.scenes=scenes.txt", "options.size=64", "batch=4"]
FINDER += [
    "model.widths=[8,8,8]",
    "phase=[{steps=2,rate=1e-3,mix={faces=2,anywhere=1,portraits=1,mistakes=1}}]",
]


class HostTraffic(TorchDispatchMode):
    """Records the operations that a CUDA graph cannot capture."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if any(
            name in str(operation) for name in ("_local_scalar", "lift_fresh", "nonzero", "masked_select")
        ):
            self.seen.add(str(operation))
        return operation(*args, **(kwargs or {}))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rejection", "eyes", "teacher", "squared", "finder", "mosaics"])
def test_a_step_reaches_every_weight_and_never_the_host(kind, toy_data, toy_recipe, tmp_path):
    settings = {
        "rejection": ["options.scenes=scenes.txt"],
        "eyes": [
            "start=san-tiny",
            "model={}",
            "options.lids=1",
            "options.augment={swap=0.5,cut=0.5,surround=0.5,sunglasses=0.5,glasses=0.5,masks=0.5,sharpen=0.5,dim=0.2,flat=0.2,tones=0.2}",
        ],
        "teacher": [TEACHER, "model.face_head=false"],
        "squared": ["options.loss=squared", "model.face_head=false"],
        "finder": [],
        "mosaics": ["options.size=128", "options.mosaics=0.5", "options.masks=0.5"],
    }
    finder = kind in ("finder", "mosaics")
    if finder:
        task = FinderTask(load_recipe("finder", FINDER + settings[kind]), toy_data, tmp_path, CPU)
    else:
        task = LandmarkTask(load_recipe(toy_recipe, settings[kind]), toy_data, tmp_path, CPU)
    (task if finder else task.examples).bank.pack()
    task.begin(task.recipe.phases[0])
    task.loss()
    with HostTraffic() as traffic:
        task.loss().backward()
    assert not traffic.seen
    assert all(p.grad is not None and p.grad.isfinite().all() for p in task.parameters())


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("fine-tune", "model.landmark=5", "unknown setting 'landmark'"),
        ("fine-tune", "model.trunk.widht=8", "unknown setting 'widht'"),
        ("fine-tune", "model.stages=[]", "at least one stage"),
        ("fine-tune", "model.streams=['original','aggregate']", "needs options.generators"),
        ("fine-tune", "phase.0.options.size=100", "a multiple of 32"),
        ("fine-tune", "options.crop={rule='stretch'}", "crop must be"),
        ("fine-tune", "options.augment.style=sepia", "one of original, light"),
        ("fine-tune", "options.augment.flip=50", "from 0 to 1"),
        ("fine-tune", "options.pretrained=some.safetensors", "needs the paper's size"),
        ("fine-tune", "options.finder=san-tiny", "expected finder"),
        ("fine-tune", "start=finder", "expected san"),
        ("finder", "model.widths=[8,8]", "three widths"),
        ("generators", "model.size=large", "one of compact, paper"),
    ],
)
def test_a_mistake_in_a_tasks_settings_is_named(toy_data, tmp_path, name, setting, message):
    settings = ["sources={a=['faces'],b=['faces']}", *["model.landmarks=68"] * (name == "fine-tune")]
    with pytest.raises(InputError, match=message):
        train(load_recipe(name, [*settings, setting]), toy_data, tmp_path, "cpu")


def test_a_fine_tune_keeps_its_starts_crop_and_can_borrow_shipped_generators(toy_data, toy_recipe, tmp_path):
    settings = ["options.generators=san", "model.streams=['original','aggregate']", "phase.0.steps=1"]
    train(
        load_recipe(toy_recipe, [*settings, "options.crop={rule='stretch',margin=0.1}"]),
        toy_data,
        tmp_path / "a",
        "cpu",
    )
    recipe = load_recipe("fine-tune", ["start={runs}/a", "model.landmarks=68", "sources={a=['faces']}"])
    task = LandmarkTask(recipe, toy_data, tmp_path / "b", CPU)
    assert (task.options.size, task.options.crop["rule"], task.options.factor) == (64, "stretch", 8)
    shipped = load_generators(open_bundle("san"))
    assert all(map(torch.equal, task.net.generators.parameters(), shipped.parameters()))


@pytest.mark.slow
def test_the_finder_trains_and_exports(toy_data, tmp_path):
    train(load_recipe("finder", FINDER), toy_data, tmp_path, "cpu")
    bundle = open_bundle(tmp_path)
    assert bundle.kind == "finder" and bundle.has("model.int8.onnx")


def test_a_stage_that_loses_a_block_keeps_its_last_layer(toy_data, toy_recipe, tmp_path):
    stages = open_bundle("san").meta["architecture"]["stages"]
    recipe = load_recipe(toy_recipe, ["start=san", "model={}"])
    recipe = dataclasses.replace(recipe, model={"stages": [*stages[:-1], {**stages[-1], "blocks": 0}]})
    heads = LandmarkTask(recipe, toy_data, tmp_path, CPU).net.stages[-1].head
    whole = load_net(open_bundle("san")).stages[-1].head
    assert len(heads) < len(whole) and torch.equal(heads[-1].weight, whole[-1].weight)


def test_finder_loss_is_least_for_the_true_box():
    centre, sides = torch.tensor([[[27.5, 35.5]]]), torch.tensor([[[16.0, 20.0]]])
    yes = torch.ones(1, 1, dtype=torch.bool)
    maps = torch.zeros(1, 5, 8, 8)
    maps[:, 0] = -12
    maps[0, 1], maps[0, 2] = 3 - torch.arange(8), 4 - torch.arange(8)[:, None]
    maps[0, 3], maps[0, 4] = np.log(16 / 32), np.log(20 / 32)
    maps[0, 0, 3:6, 2:5] = torch.logit(torch.tensor((1.9 - 8 / 5.2) / 0.9))  # the ring round the core
    maps[0, 0, 4, 3] = 12
    assert finder_loss(maps, centre, sides, yes, yes[0]) < 1e-3
    assert finder_loss(maps, centre + 2, sides, yes, yes[0]) > 0.3
    maps[0, 0, 0, 7] = 12  # a face far away: false in a scene, but perhaps true beside a portrait
    assert finder_loss(maps, centre, sides, yes, yes[0]) > 3
    assert finder_loss(maps, centre, sides, yes, ~yes[0]) < 1e-3


@pytest.mark.slow
def test_a_teacher_labels_faces_and_their_mirror_images(toy_data, toy_recipe, tmp_path):
    settings = ["sources={faces=['faces/face0.pts']}", "options.keep=['faces']", "options.teacher=san-tiny"]
    settings.append("options.shut_eyes=''")
    (toy_data / "one.txt").write_text("\n".join((toy_data / "scenes.txt").read_text().splitlines()[:3]))
    train(
        load_recipe("labels", [*settings, "options.scenes=one.txt", "options.least_score=0"]),
        toy_data,
        tmp_path / "labels",
        "cpu",
    )
    with pytest.raises(InputError, match="holds a run with other options"):  # it would keep the old labels
        train(load_recipe("labels", settings), toy_data, tmp_path / "labels", "cpu")
    names = {name: [f"{{runs}}/labels/{name}.npz"] for name in ("faces", "scenes")}
    sources = read_sources(names, 68, toy_data, tmp_path / "student")
    truth, (kept,), (boxed,) = read_pts(toy_data / "faces/face0.pts"), sources["faces"], sources["scenes"]
    eyes = np.linalg.norm(truth[36] - truth[45])
    assert kept.image == toy_data / "faces/face0.png" and kept.box is None and boxed.box is not None
    assert np.abs(kept.points[0] - truth).max() < 0.02
    assert np.linalg.norm(boxed.points[0] - truth, axis=1).mean() < 0.06 * eyes
    assert np.linalg.norm(kept.points[1] - truth[list(scheme_for(68).mirror)], axis=1).mean() < 0.06 * eyes
    # The .pts file has no pupils, so a model gave them. The mirror image numbers them the other way round.
    pupils, middles = (
        np.load(tmp_path / "labels/faces.npz")["points"][0, :, 68:],
        truth[36:48].reshape(2, 6, 2),
    )
    assert np.abs(pupils - [middles.mean(axis=1), middles.mean(axis=1)[::-1]]).max() < 0.06 * eyes
    with pytest.raises(InputError, match="has no pupils"):
        without = f"options.pupils={RELEASES / '0.2.0/bundle'}"
        train(load_recipe("labels", [*settings, without]), toy_data, tmp_path / "none", "cpu")


@pytest.mark.slow
def test_a_second_teacher_moves_all_but_the_eyes_halfway(toy_data, tmp_path):
    (toy_data / "first.txt").write_text("\n".join((toy_data / "scenes.txt").read_text().splitlines()[:3]))
    settings = ["sources={faces=['faces/face0.pts']}", "options.shut_eyes=''", "options.scenes=first.txt"]
    settings += ["options.least_score=0", "options.views=1"]
    found = []
    for run, (teacher, second) in enumerate([("san-tiny", "''"), ("san", "''"), ("san-tiny", "san")]):
        recipe = load_recipe("labels", [*settings, f"options.teacher={teacher}", f"options.second={second}"])
        train(recipe, toy_data, tmp_path / str(run), "cpu")
        found.append(np.load(tmp_path / str(run) / "scenes.npz")["points"][0, 0, :68])
    first, second, both = found
    assert np.array_equal(both[36:48], first[36:48]) and np.abs(first - second)[:36].mean() > 0.1
    assert np.median(np.abs(both - (first + second) / 2)[:36]) < 0.03


def test_the_landmark_stage_trains_on_the_finders_boxes(toy_data, toy_recipe, tmp_path):
    (toy_data / "two.txt").write_text("\n".join((toy_data / "scenes.txt").read_text().splitlines()[:6]))
    recipe = load_recipe(toy_recipe, ["options.finder=finder", "options.scenes=two.txt"])
    examples = LandmarkTask(recipe, toy_data, tmp_path, CPU).examples
    faces = torch.from_numpy(examples.sources == "faces")
    apart = (examples.found - examples.tight)[faces].abs().amax(1)
    assert (apart > 0).all() and (apart < 20).all()
    assert (examples.sources == "scene-faces").sum() > 2  # the labelled boxes, and the finder's
    assert not examples.is_face[torch.from_numpy(examples.sources == "background")].any()
