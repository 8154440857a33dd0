import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from sanlite import Detector, SanliteError
from sanlite.cli.main import main
from sanlite.cli.train import command
from sanlite.errors import InputError
from sanlite.formats.pts import read_pts, write_pts
from sanlite.model.bundle import open_bundle
from sanlite.nets.load import read_weights
from sanlite.train.landmarks import LandmarkTask
from sanlite.train.loop import train
from sanlite.train.recipe import load_recipe, scaled


def log(folder):
    return [json.loads(line) for line in (folder / "training/log.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_training_learns_and_writes_a_bundle_that_predicts(toy_data, toy_recipe, tmp_path):
    plain = "options.augment={occlude=0,blur=0,styles=0,colour=0,flip=0,loose=0,wide=0,roll=0}"
    settings = ["--set", "export=true", "--set", plain, "--set", "batch=8", "--scale", "10"]
    arguments = [str(toy_recipe), "--data", str(toy_data), "--out", str(tmp_path), "--device", "cpu"]
    result = CliRunner().invoke(command, arguments + settings)
    assert result.exit_code == 0, result.output
    assert [entry["step"] for entry in log(tmp_path)] == [40, 80]
    truth = read_pts(toy_data / "faces/face3.pts")
    with Detector(tmp_path) as detector:
        points = detector.predict(
            toy_data / "faces/face3.png", boxes=[[*truth.min(0), *truth.max(0)]]
        ).points[0]
    # An untrained network is off by about the whole distance between the eyes.
    assert np.linalg.norm(points - truth, axis=1).mean() < 0.25 * np.linalg.norm(truth[36] - truth[45])


def test_a_killed_run_resumes_from_its_checkpoint(toy_data, toy_recipe, tmp_path, monkeypatch):
    real, calls = LandmarkTask.loss, []

    def counted(task):
        calls.append(task.net.stages[1].head[-1].weight.clone())
        if len(calls) == 7:
            raise KeyboardInterrupt
        return real(task)

    monkeypatch.setattr(LandmarkTask, "loss", counted)
    with pytest.raises(KeyboardInterrupt):
        train(load_recipe(toy_recipe), toy_data, tmp_path, "cpu")
    assert not (tmp_path / "model.json").exists()
    train(load_recipe(toy_recipe), toy_data, tmp_path, "cpu")
    assert len(calls) == 7 + 4  # steps 5 to 8
    assert torch.equal(calls[7], calls[4])
    assert open_bundle(tmp_path).meta["training"]["recipe"]["phases"][0]["steps"] == 8


def test_a_run_resumes_from_its_own_recipe_once_the_shipped_one_is_edited_or_gone(
    toy_data, toy_recipe, tmp_path, monkeypatch
):
    shipped, out = tmp_path / "recipes", tmp_path / "out"
    shipped.mkdir()
    monkeypatch.setattr("sanlite.train.recipe.RECIPES", shipped)
    shutil.copy(toy_recipe, shipped)
    train(load_recipe("toy", ["seed=3"]), toy_data, out, "cpu")
    digest = open_bundle(out).digest
    (shipped / "toy.toml").write_text(
        toy_recipe.read_text().replace("steps = 8", "steps = 9").replace("stem = 8", "stem = 16")
    )
    train(load_recipe("toy", ["seed=3"]), toy_data, out, "cpu")
    with pytest.raises(InputError, match="other scale, seed"):
        train(scaled(load_recipe("toy"), 2), toy_data, out, "cpu")
    (shipped / "toy.toml").unlink()
    assert command_line("toy", toy_data, out).exit_code == 0
    assert open_bundle(out).digest == digest and log(out)[-1]["step"] == 8


def test_keep_start_mixes_the_starting_weights_back_in(toy_data, toy_recipe, tmp_path):
    train(load_recipe(toy_recipe), toy_data, tmp_path / "first", "cpu")
    tuning = [f"start='{tmp_path / 'first'}'", "seed=1"]
    train(load_recipe(toy_recipe, tuning), toy_data, tmp_path / "tuned", "cpu")
    first, tuned = (read_weights(open_bundle(tmp_path / name)) for name in ("first", "tuned"))
    # A finished run takes another share without another step.
    train(load_recipe(toy_recipe, [*tuning, "keep_start=0.75"]), toy_data, tmp_path / "tuned", "cpu")
    mixed = read_weights(open_bundle(tmp_path / "tuned"))
    names = [name for name in first if name.endswith(".weight")]
    assert max((first[name] - tuned[name]).abs().max() for name in names) > 5e-3
    for name in names:
        torch.testing.assert_close(mixed[name], 0.75 * first[name] + 0.25 * tuned[name], atol=1e-3, rtol=0)


@pytest.mark.slow
def test_a_recipe_repeats_its_weights(toy_data, toy_recipe, tmp_path):
    for name in "ab":
        train(load_recipe(toy_recipe), toy_data, tmp_path / name, "cpu")
    assert open_bundle(tmp_path / "a").digest == open_bundle(tmp_path / "b").digest


@pytest.mark.slow
def test_other_files_and_other_runs_are_never_overwritten(toy_data, toy_recipe, tmp_path):
    with pytest.raises(InputError, match="not a training run"):
        train(load_recipe(toy_recipe), toy_data, toy_data, "cpu")
    train(load_recipe(toy_recipe), toy_data, tmp_path, "cpu")
    with pytest.raises(InputError, match="other batch"):
        train(load_recipe(toy_recipe, ["batch=6"]), toy_data, tmp_path, "cpu")
    (tmp_path / "training/checkpoint.pt").write_bytes(b"cut off")
    with pytest.raises(InputError, match=r"checkpoint\.pt: damaged"):
        train(load_recipe(toy_recipe), toy_data, tmp_path, "cpu")


def command_line(recipe, data, out):
    words = ["train", recipe, "--data", data, "--out", out, "--device", "cpu"]
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["faces", "faces.jsonl"])
def test_a_finished_run_takes_its_data_from_anywhere_and_no_other(toy_data, toy_recipe, tmp_path, source):
    first, out = shutil.copytree(toy_data, tmp_path / "first"), tmp_path / "out"
    faces = [(path.stem, read_pts(path).tolist()) for path in sorted(first.glob("faces/*.pts"))]
    lines = [json.dumps({"image": f"faces/{stem}.png", "faces": [{"points": xy}]}) for stem, xy in faces]
    (first / "faces.jsonl").write_text("\n".join(lines))
    recipe = load_recipe(toy_recipe, [f"sources.faces=['{source}']", "phase.0.steps=2"])
    train(recipe, first, out, "cpu")
    digest = open_bundle(out).digest

    moved = first.rename(tmp_path / "moved")
    (moved / "notes.txt").touch()
    train(recipe, moved, out, "cpu")
    picture, labels = (shutil.copytree(moved, tmp_path / name) for name in ("picture", "labels"))
    shutil.copy(picture / "faces/face1.png", picture / "faces/face0.png")
    shutil.copy(labels / "faces/face1.pts", labels / "faces/face0.pts")
    (labels / "faces.jsonl").write_text("\n".join(lines[1:]))
    for other in (picture, labels):
        with pytest.raises(InputError, match=f"other data than {other / source}"):
            train(recipe, other, out, "cpu")
    assert open_bundle(out).digest == digest


@pytest.mark.slow
def test_a_second_run_in_one_folder_is_refused(toy_data, toy_recipe, tmp_path, monkeypatch):
    second = []

    def validate(task, net):
        monkeypatch.undo()
        second.append(command_line(toy_recipe, toy_data, tmp_path))
        return task.validate(net)

    monkeypatch.setattr(LandmarkTask, "validate", validate)
    train(load_recipe(toy_recipe), toy_data, tmp_path, "cpu")
    assert second[0].exit_code == 1 and "another job is writing it" in second[0].stderr
    assert [entry["step"] for entry in log(tmp_path)] == [4, 8]


@pytest.mark.slow
def test_a_full_disk_is_one_line_and_the_run_resumes(toy_data, toy_recipe, tmp_path):
    """A limit on file size stands in for it, from the second checkpoint on."""
    script = (
        "import resource\nfrom sanlite.cli.main import main\nfrom sanlite.train.loop import Checkpoint\n"
        "def save(*given, save=Checkpoint.save):\n"
        "    save(*given)\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
        "Checkpoint.save = save\nmain()"
    )
    words = ["train", toy_recipe, "--data", toy_data, "--out", tmp_path, "--device", "cpu"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONDONTWRITEBYTECODE": "1"}
    run = subprocess.run(
        [sys.executable, "-c", script, *words], env=environment, capture_output=True, text=True
    )
    (line,) = (line for line in run.stderr.splitlines() if line.strip() and not line.startswith("toy 1/1"))
    assert run.returncode == 1 and "training/checkpoint.pt" in line and "free some space" in line
    (first,) = log(tmp_path)
    assert command_line(toy_recipe, toy_data, tmp_path).exit_code == 0
    assert log(tmp_path)[0] == first and [entry["step"] for entry in log(tmp_path)] == [4, 8]
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("device", ["mps", "cuda:x", "gpu"])
def test_an_unknown_device_is_named(toy_data, toy_recipe, tmp_path, device):
    with pytest.raises(InputError, match=device):
        train(load_recipe(toy_recipe), toy_data, tmp_path, device)


def test_divergence_is_an_error(toy_data, toy_recipe, tmp_path, monkeypatch):
    real = LandmarkTask.loss
    monkeypatch.setattr(LandmarkTask, "loss", lambda task: real(task) * torch.nan)
    with pytest.raises(SanliteError, match="lower the rate"):
        train(load_recipe(toy_recipe), toy_data, tmp_path, "cpu")


@pytest.mark.slow
def test_a_shipped_model_fine_tunes_to_five_points(toy_data, tmp_path):
    (tmp_path / "five").mkdir()
    for path in (toy_data / "faces").glob("*.pts"):
        write_pts(tmp_path / "five" / path.name, read_pts(path)[[36, 45, 30, 48, 54]])
        (tmp_path / "five" / f"{path.stem}.png").write_bytes(path.with_suffix(".png").read_bytes())
    settings = [
        "model.landmarks=5",
        "sources={five=['five']}",
        "batch=4",
        "phase.0.steps=2",
        "phase.0.rate=1e-6",
    ]
    train(load_recipe("fine-tune", settings), tmp_path, tmp_path / "out", "cpu")
    name = "features.1.0.weight"
    assert torch.allclose(
        *(read_weights(open_bundle(model))[name] for model in ("san-tiny", tmp_path / "out")), atol=1e-3
    )
    with Detector(tmp_path / "out") as detector:
        assert detector.predict(toy_data / "faces/face0.png").points.shape == (1, 5, 2)


@pytest.mark.slow
def test_torchrun_shares_gradients_and_writes_one_bundle(toy_data, toy_recipe, tmp_path):
    script = tmp_path / "ranks.py"
    script.write_text(
        "import os, sys, torch\nfrom pathlib import Path\nfrom sanlite.train import loop\n"
        "from sanlite.train.recipe import load_recipe, scaled\nreal = loop._run_phase\n"
        "def run(task, *rest, leader):\n"
        "    real(task, *rest, leader=leader)\n"
        "    torch.save((list(task.parameters()), task.rows(16)), f'{sys.argv[3]}.{os.environ[\"RANK\"]}')\n"
        "loop._run_phase = run\n"
        "loop.train(load_recipe(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), 'cpu')\n"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launch += ["--run-path", "--start-method=fork"]  # so that torch is imported once
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [*launch, script, toy_recipe, toy_data, tmp_path / "out"], check=True, env=environment, timeout=240
    )
    (first, first_rows), (second, second_rows) = (torch.load(tmp_path / f"out.{rank}") for rank in (0, 1))
    assert not torch.equal(first_rows, second_rows)
    assert all(torch.equal(a, b) for a, b in zip(first, second, strict=True))
    assert len(log(tmp_path / "out")) == 2 and open_bundle(tmp_path / "out").kind == "san"


@pytest.mark.gpu
def test_a_cuda_graph_trains(toy_data, toy_recipe, tmp_path):
    train(
        load_recipe(toy_recipe, ["phase.0.steps=300", "batch=16", "validations=6"]),
        toy_data,
        tmp_path,
        "cuda",
    )
    errors = [entry["validation"] for entry in log(tmp_path)]
    assert errors[-1] < min(errors[0], 15)
