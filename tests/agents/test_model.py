"""The shipped agents, as users meet them."""

import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

from sanlite import (
    BackendError,
    BundleError,
    Detector,
    InputError,
    SanliteError,
    Tracker,
    draw_paths,
    geometry,
)
from sanlite.agents.export import record_inputs
from sanlite.agents.observation import Pyramid
from sanlite.cli.main import main
from sanlite.evaluation.evaluate import evaluate
from sanlite.evaluation.metrics import nme
from sanlite.formats import read_annotations
from sanlite.nets.load import load_net


@pytest.fixture(scope="module")
def agents():
    return Detector("agents", threads=1)


@pytest.fixture(scope="module")
def reference(tiny, portrait):
    """san-tiny's points on the portrait, and their box."""
    points = tiny.predict(portrait, boxes=[[178, 70, 270, 178]]).points
    return points, geometry.tight_boxes(points)


@pytest.fixture(scope="module")
def crops(agents, portrait, reference):
    boxes = reference[1] + np.random.default_rng(0).uniform(-8, 8, (6, 4))
    affines = geometry.box_affines(boxes, agents.bundle.meta["crop"], 128)
    return agents.backend.crops([portrait] * len(boxes), affines)


def test_the_portrait_gets_its_points_with_and_without_a_box(agents, portrait, reference):
    assert (agents.backend.name, agents.backend.device) == ("onnxruntime", "cpu")
    for faces in (agents.predict(portrait, reference[1]), agents.predict(portrait)[0]):
        assert faces.points.shape == (1, 68, 2) and faces.points.dtype == faces.scores.dtype == np.float32
        assert nme(faces.points, reference[0]) < 7
        assert ((faces.scores > 0) & (faces.scores <= 1)).all()


@pytest.mark.slow
def test_error_on_real_faces_and_scores_that_foretell_it(agents, data):
    result = evaluate(agents, read_annotations(data / "300w/lfpw/testset")[:60])
    assert result.errors.mean() < 7
    doubted = result.scores < np.quantile(result.scores, 0.1)
    assert result.point_errors[doubted].mean() > 1.2 * result.point_errors.mean()


def test_chosen_landmarks_are_those_of_a_full_search(agents, portrait, reference):
    wanted = [45, 8, 36, 8, 54]
    some, full = (
        agents.predict(portrait, reference[1], landmarks=wanted),
        agents.predict(portrait, reference[1]),
    )
    np.testing.assert_allclose(some.points, full.points[:, wanted], atol=1e-2)
    np.testing.assert_allclose(some.scores, full.scores[:, wanted], atol=1e-3)


def test_the_eye_corners_run_no_other_agent(agents, portrait, reference, monkeypatch):
    networks = agents.backend.search.networks
    for name in set(networks) - {"feat0", "coord0", "policy0"}:
        monkeypatch.delitem(networks, name)
    assert agents.predict(portrait, reference[1], landmarks=[36, 45]).points.shape == (1, 2, 2)


def test_a_crowd_gives_what_single_calls_give(agents, portrait, reference):
    boxes = reference[1] + np.random.default_rng(0).uniform(-8, 8, (40, 4))
    together = agents.predict(portrait, boxes, landmarks=[36, 30]).points
    with ThreadPoolExecutor(4) as pool:
        alone = pool.map(lambda box: agents.predict(portrait, [box], landmarks=[36, 30]).points[0], boxes)
    assert (np.abs(together - list(alone)).max(axis=2) < 1e-2).mean() > 0.97  # rounding may turn a hop


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_box_gives_finite_points_and_low_scores(agents, portrait, reference, level):
    blank = agents.predict(np.full_like(portrait, level), reference[1])
    assert np.isfinite(blank.points).all()
    assert blank.scores.mean() < agents.predict(portrait, reference[1]).scores.mean() - 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "pixels", "agreement"),
    [("fp32", 1e-3, 0.999), ("fp16", 0.05, 0.97), ("int8", 0.7, 0.8)],
)
def test_each_exported_network_matches_pytorch(agents, crops, tmp_path, precision, pixels, agreement):
    result = CliRunner().invoke(main, ["export", "agents", "--out", str(tmp_path), "--precision", precision])
    assert result.exit_code == 0, result.output
    nets = load_net(agents.bundle)
    for name, inputs in record_inputs(agents.backend.search, crops).items():
        (path,) = tmp_path.glob(f"{name}.*onnx")
        ours, theirs = onnxruntime.InferenceSession(path).run(None, inputs), nets.runner(name)(inputs)
        if name.startswith("policy"):
            assert (ours[0].argmax(1) == theirs[0].argmax(1)).mean() >= agreement, name
            continue
        assert np.linalg.norm(ours[0] - theirs[0], axis=1).mean() < pixels / 10, name
        assert np.abs(np.log(ours[1] / theirs[1])).mean() < pixels / 3, name
        if "coord" in name:
            assert np.linalg.norm(ours[2] - theirs[2], axis=1).mean() < pixels, name


@pytest.mark.parametrize(
    ("backend", "device"),
    [("torch", "cpu"), pytest.param("torch", "cuda", marks=pytest.mark.gpu)],
)
def test_the_reference_searches_alike(agents, portrait, reference, backend, device):
    with Detector("agents", backend, device, threads=1) as other:
        assert len(other.predict(portrait)) == len(agents.predict(portrait))
        gaps = np.abs(
            other.predict(portrait, reference[1]).points - agents.predict(portrait, reference[1]).points
        )
    assert (gaps.max(axis=2) < 1e-2).mean() > 0.95


def test_steps_stay_under_the_papers(agents, crops):
    assert 2 <= agents.backend.search.run(Pyramid(crops)).steps.mean() <= 12.77


@pytest.mark.slow
def test_it_pickles_tracks_and_imports_no_torch(agents, portrait, portrait_path):
    assert (
        pickle.loads(pickle.dumps(agents)).predict(portrait).points == agents.predict(portrait).points
    ).all()
    tracker = Tracker(agents)
    assert len({tracker.update(portrait).ids[0] for _ in range(5)}) == 1
    script = "import sys, sanlite; sanlite.Detector('agents').predict(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, portrait_path], text=True).split()
    assert "onnxruntime" in modules and not {"torch", "onnx"} & set(modules)


def test_paths_are_drawn_where_the_agents_went(agents, tiny, portrait, reference):
    picture = draw_paths(agents, portrait, reference[1], landmarks=[36])
    ((x, y),) = agents.predict(portrait, reference[1], landmarks=[36]).points[0]
    assert picture[round(y), round(x)].min() > 240
    rows, columns = np.nonzero((picture != portrait).any(axis=2))
    assert len(rows) > 20 and np.hypot(columns - x, rows - y).max() < 30
    with pytest.raises(InputError, match="only agents"):
        draw_paths(tiny, portrait)
    with pytest.raises(InputError, match="0 to 67"):
        draw_paths(agents, portrait, landmarks=[68])


def test_paths_are_drawn_for_the_faces_that_predict_gives(portrait):
    """Every turn of the picture proposes the face again."""
    with Detector("agents", threads=1, any_rotation=True) as detector:
        picture = draw_paths(detector, portrait, landmarks=[36])
        ((x, y),) = detector.predict(portrait, landmarks=[36]).points[0]
    rows, columns = np.nonzero((picture != portrait).any(axis=2))
    assert np.hypot(columns - x, rows - y).max() < 30
    with pytest.raises(SanliteError, match="closed"):
        draw_paths(detector, portrait, [[178, 70, 270, 178]])


@pytest.mark.parametrize(
    "damage",
    [
        lambda m: m.pop("search"),
        lambda m: m["search"]["t_up"].pop(),
        lambda m: m["architecture"]["core"].pop(),
        lambda m: m["architecture"].update(core=[99] * 68),
        lambda m: m["architecture"]["mean_shape"].pop(),
        lambda m: m["search"].update(hop_edges=[[1, 2, 3, 4, 5]] * 68),
    ],
)
def test_a_damaged_table_is_named(agents, tmp_path, damage):
    folder = shutil.copytree(agents.bundle.folder, tmp_path / "copy")
    meta = json.loads((folder / "model.json").read_text())
    damage(meta)
    (folder / "model.json").write_text(json.dumps(meta))
    with pytest.raises(BundleError, match=r"model\.json: damaged"):
        Detector(folder)


@pytest.mark.parametrize(
    "settings",
    [
        {"backend": "torch", "precision": "int8"},
        {"backend": "torch", "device": "cuda:99"},
        {"backend": "tensorrt", "device": "cpu"},
        {"device": "cuda:99"},
    ],
)
def test_a_choice_that_cannot_run_raises(settings):
    with pytest.raises(BackendError):
        Detector("agents", **settings)
