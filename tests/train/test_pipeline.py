import json
import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import save_file

from sanlite import Detector
from sanlite.cli.main import main
from sanlite.errors import InputError
from sanlite.model.bundle import open_bundle
from sanlite.nets.load import read_weights
from sanlite.nets.paper import paper_features
from sanlite.styles.cyclegan import CycleGanTask
from sanlite.styles.discovery import DiscoveryTask
from sanlite.train import pipeline
from sanlite.train.landmarks import LandmarkTask
from sanlite.train.loop import train
from sanlite.train.recipe import load_recipe, scaled
from sanlite.train.step import Stepper
from tests.train.test_tasks import HostTraffic

CPU = torch.device("cpu")
MINE = "sources={mine=['faces']}"


@pytest.mark.slow
def test_one_command_runs_every_step_and_resumes(toy_data, toy_recipe, tmp_path, portrait, monkeypatch):
    short, streams = "phase=[{steps=4,rate=1e-4}]", "model.streams=['original','aggregate']"
    settings = {
        "styles": ["options.folder=faces"],
        "discovery": [MINE, "options={size=32,clusters=2}", "batch=8", short],
        "generators": ["options.size=32", "options.critic_width=4", "batch=2", short],
        str(toy_recipe): [streams, "options.generators={runs}/generators", "export=true", short],
    }
    text = (
        f'name = "all"\ntask = "pipeline"\n[options]\nsteps = {json.dumps(list(settings))}\n[options.set]\n'
    )
    text += "".join(f"{json.dumps(step)} = {json.dumps(each)}\n" for step, each in settings.items())
    (tmp_path / "all.toml").write_text(text)
    out, started = tmp_path / "runs", []

    def stop_once(recipe, *rest):
        started.append(recipe.name)
        if len(started) == 3:
            raise KeyboardInterrupt
        train(recipe, *rest)

    def run():
        words = [
            "train",
            tmp_path / "all.toml",
            "--data",
            toy_data,
            "--out",
            out,
            "--device",
            "cpu",
            "--scale",
            0.5,
        ]
        return CliRunner().invoke(main, list(map(str, words)))

    monkeypatch.setattr(pipeline, "train", stop_once)
    assert run().exit_code == 1
    result = run()
    assert result.exit_code == 0, result.output
    assert run().exit_code == 0
    assert started == ["styles", "discovery", "generators", "generators", "toy"]
    assert len(list(out.glob("styles/*/*.png"))) == 36
    model = open_bundle(out / "toy")
    assert model.meta["training"]["recipe"]["phases"][0]["steps"] == 2
    weights = read_weights(model)
    for name, tensor in read_weights(open_bundle(out / "generators")).items():
        assert torch.equal(weights[f"generators.{name}"], tensor)  # they stayed frozen
    with Detector(out / "toy", device="cpu") as detector:
        assert np.isfinite(detector.predict(portrait, boxes=[[178, 62, 270, 178]]).points).all()
    other = shutil.copytree(toy_data, tmp_path / "other")
    (other / "faces/face0.pts").unlink()
    with pytest.raises(InputError, match="other data"):
        train(scaled(load_recipe(tmp_path / "all.toml"), 0.5), other, out, "cpu")
    shutil.rmtree(out / "generators")
    assert run().exit_code == 1  # the detector was trained on the generators that are gone
    assert len(started) == 5


@pytest.mark.parametrize(
    "setting, cause",
    [
        ("options.steps=['styles','sann']", "sann"),
        ("options.steps=['styles','pipeline']", "is a pipeline"),
        ("options.steps=['discovery','discovery']", "name of its own"),
        ("options.set.sann=['batch=2']", "one of the steps"),
        ("options.set.san=['bach=2']", "bach"),
        ("batch=8", "a pipeline has no batch"),
    ],
)
def test_a_mistake_in_any_step_shows_before_the_first_runs(toy_data, tmp_path, setting, cause):
    with pytest.raises(InputError, match=cause):
        train(load_recipe("pipeline", [setting]), toy_data, tmp_path / "runs", "cpu")
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_the_papers_three_recipes_take_a_step_at_full_width(toy_data, tmp_path):
    """On small crops, and without the ImageNet downloads."""

    def step(kind, name, *settings):
        (table,) = (
            one
            for one in load_recipe("san-paper-pipeline").options["steps"]
            if name in (one.get("name"), one.get("base"))
        )
        recipe = load_recipe(table, ["options.size=32", "export=false", *settings])
        task = kind(recipe, toy_data, tmp_path / recipe.name, CPU)
        task.begin(recipe.phases[0])
        first = next(parameter for parameter in task.net.parameters() if parameter.requires_grad)
        before = first.clone()
        assert Stepper(task)(recipe.phases[0].rate).isfinite()
        assert not torch.equal(first, before)
        return task

    step(DiscoveryTask, "discovery", MINE, "options.pretrained=''", "batch=4")
    generators = step(CycleGanTask, "generators", "sources={a=['faces'],b=['faces']}", "batch=2")
    generators.save(generators.out, "generators", {})
    vgg = paper_features().state_dict()  # a stand-in for VGG-16's file, whose first layer sees red alone
    vgg["features.0.weight"][:, 1:] = 0
    save_file(vgg, tmp_path / "vgg.safetensors")
    detector = step(
        LandmarkTask, "san-paper", MINE, f"options.pretrained={tmp_path}/vgg.safetensors", "batch=2"
    )
    blue, _, red = detector.net.features.features[0].weight.abs().mean((0, 2, 3))
    assert red > 100 * blue
    assert sum(parameter.numel() for parameter in detector.net.parameters()) == 34_430_485


@pytest.mark.parametrize(
    "kind, name, settings",
    [
        (DiscoveryTask, "discovery", [MINE, "options.pretrained=''"]),
        (CycleGanTask, "generators", ["sources={a=['faces'],b=['faces']}"]),
    ],
)
def test_a_style_step_does_nothing_that_a_cuda_graph_forbids(toy_data, tmp_path, kind, name, settings):
    task = kind(load_recipe(name, [*settings, "options.size=32", "batch=4"]), toy_data, tmp_path, CPU)
    task.examples.bank.pack()
    task.begin(task.recipe.phases[0])
    with HostTraffic() as traffic:
        task.loss().backward()
    assert not traffic.seen
    assert all(parameter.grad is not None for parameter in task.parameters())
