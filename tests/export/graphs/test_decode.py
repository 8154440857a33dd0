"""The graph decodes against F.interpolate and argmax."""

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from sanlite.export.graphs import variant
from sanlite.export.graphs.decode import add_decode
from sanlite.export.graphs.edit import Graph, describe
from sanlite.export.graphs.quick_decode import add_quick_decode
from sanlite.formats import read_annotations
from sanlite.geometry import box_affines, crop, tight_boxes
from sanlite.image import read_image
from sanlite.model.bundle import open_bundle
from sanlite.model.description import Decode
from sanlite.nets.decode import decode

EXACT = ["exact", "static"]
FORMS = [*EXACT, "quick"]
SIGMOID = {"factor": 16, "score": "sigmoid", "temperature": 4.0}


def decoder(maps, form, rule, size):
    heatmaps = describe("heatmaps", np.float32, ["batch", *maps.shape[1:]])
    graph = Graph([heatmaps], [heatmaps])
    model = open_bundle("san-tiny").landmarks
    model = model._replace(crop=model.crop._replace(size=size), decode=Decode(**{"temperature": 1.0, **rule}))
    if form == "quick":
        add_quick_decode(graph, model)
    else:
        add_decode(graph, model, static=form == "static")
    return graph


def run(graph, maps):
    return onnxruntime.InferenceSession(graph.serialise()).run(None, {"heatmaps": maps.astype(np.float32)})


def below_peak(maps, pixels, factor):
    """How far below the large map's maximum each pixel lies."""
    pixels = pixels.round().astype(int)
    assert (pixels >= 0).all() and (pixels < np.array(maps.shape[:1:-1]) * factor).all()
    gaps = []
    for face, (x, y) in zip(torch.tensor(maps).float(), pixels.transpose(0, 2, 1), strict=True):
        large = F.interpolate(face[None], scale_factor=factor, mode="bicubic")[0].numpy()
        gaps.append(large.max(axis=(1, 2)) - large[np.arange(len(large)), y, x])
    return np.array(gaps)


def shortfall(maps, form, factor=16):
    graph = decoder(maps, form, {"factor": factor, "score": "clip"}, maps.shape[3] * factor)
    return below_peak(maps, run(graph, maps)[0], factor)


def bumps(centres, across=0.4, along=0.4, angles=0.0):
    """Logit maps (N, 16, 16) that fall off round each (x, y) to a floor, as a trained network's do."""
    y, x = np.mgrid[:16, :16]
    dx, dy = x - centres[:, 0, None, None], y - centres[:, 1, None, None]
    cos, sin = (f(np.broadcast_to(angles, len(centres)))[:, None, None] for f in (np.cos, np.sin))
    distance = ((dx * cos + dy * sin) / along) ** 2 + ((dy * cos - dx * sin) / across) ** 2
    return 24 / (1 + distance / 8) - 12


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("form", EXACT)
@pytest.mark.parametrize(
    ("height", "width", "factor"), [(16, 16, 16), (16, 16, 8), (8, 8, 32), (7, 12, 5), (2, 2, 4), (4, 4, 1)]
)
def test_noise_gives_the_reference_peak(rng, form, height, width, factor):
    assert shortfall(rng.normal(size=(3, 20, height, width)), form, factor).max() < 1e-5


@pytest.mark.parametrize("form", FORMS)
def test_peaks_on_and_beyond_the_border(rng, form):
    centres = rng.uniform(-1, 16, (120, 2))
    centres[np.arange(120), rng.integers(2, size=120)] = rng.choice([-1, -0.3, 0.2, 14.8, 15.3, 16], 120)
    assert shortfall(bumps(centres)[None], form).max() < 1e-4


@pytest.mark.parametrize("form", EXACT)
def test_ridges(rng, form):
    maps = bumps(rng.uniform(2, 13, (120, 2)), along=6, angles=rng.uniform(0, np.pi, 120))
    assert shortfall(maps[None], form).max() < 1e-4


@pytest.mark.parametrize("factor", [4, 8, 16, 32])
def test_the_quick_form_is_exact_on_a_single_peak(rng, factor):
    assert shortfall(bumps(rng.uniform(0, 15, (60, 2))).reshape(3, 20, 16, 16), "quick", factor).max() < 1e-4


@pytest.mark.slow
def test_the_quick_form_differs_by_less_than_int8_does_on_real_faces(data):
    """Both are measured on the int8 network's surface: the quick search's peak, and the float network's."""
    bundle = open_bundle("san-tiny")
    faces = read_annotations(data / "300w" / "afw")[::24]
    affines = box_affines(tight_boxes(np.stack([face.points for face in faces])), bundle.meta["crop"], 128)
    crops = np.stack([crop(read_image(f.image), a, 128, 128) for f, a in zip(faces, affines, strict=True)])

    def first_output(precision, output):
        session = onnxruntime.InferenceSession(variant(bundle, precision, output))
        return session.run(None, {"crops": crops})[0]

    maps, factor = first_output("int8", "heatmaps"), bundle.meta["decode"]["factor"]
    pixels = [(first_output(precision, "points") + 0.5) * factor / 8 - 0.5 for precision in ("int8", "fp32")]
    searched, rounded = (below_peak(maps, chosen, factor) for chosen in pixels)
    assert (searched < 1e-4).mean() > 0.98
    assert searched.mean() < rounded.mean()
    step = np.diff(np.unique(maps)).min()
    assert (searched > step).mean() < 0.003


@pytest.mark.parametrize("form", FORMS)
def test_a_peak_between_cells_beats_a_higher_cell_far_away(form):
    maps = np.zeros((1, 1, 16, 16))
    maps[..., 2, 2], maps[..., 11:13, 11:13] = 1.0, 0.8
    points, _ = run(decoder(maps, form, SIGMOID, 16), maps)
    assert points[0, 0] == pytest.approx([11.5, 11.5], abs=0.04)


def test_the_exact_form_searches_as_many_patches_as_it_must(rng):
    """On a checkerboard every patch's bound is near the top, so no fixed number of them will do."""
    maps = np.indices((16, 16)).sum(0) % 2 + rng.normal(0, 1e-3, (1, 60, 16, 16))
    maps = np.pad(maps[..., 2:-2, 2:-2], [(0, 0), (0, 0), (2, 2), (2, 2)], constant_values=0.5)
    assert shortfall(maps, "exact").max() < 1e-5


@pytest.mark.parametrize(("level", "most"), [(None, 12), (0.0, 1), (-7.3, 1)])
def test_few_patches_are_upsampled(rng, level, most):
    maps = bumps(rng.uniform(0, 15, (68, 2)))[None] if level is None else np.full((1, 68, 16, 16), level)
    graph = decoder(maps, "exact", SIGMOID, 128)
    (chosen,) = (node.output[1] for node in graph.nodes if node.op_type == "TopK")
    graph.outputs = [describe(chosen, np.int64, None)]
    assert run(graph, maps)[0].shape[1] <= most


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rule", [SIGMOID, {"factor": 8, "score": "clip"}])
def test_points_and_scores_follow_the_bundles_rule(rng, form, rule):
    maps = bumps(rng.uniform(1, 14, (20, 2))).reshape(2, 10, 16, 16) * 0.1 + rng.uniform(-2, 1, (2, 10, 1, 1))
    points, scores = run(decoder(maps, form, rule, 128), maps)
    true_points, true_scores = decode(torch.tensor(maps), 128, rule)
    np.testing.assert_array_equal(points, true_points)
    np.testing.assert_allclose(scores, true_scores, atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_broken_map_spoils_no_other(rng, form, value):
    maps = bumps(rng.uniform(1, 14, (6, 2)))[None]
    graph = decoder(maps, form, SIGMOID, 128)
    clean = run(graph, maps)[0]
    maps[0, 2] = value
    points = run(graph, maps)[0]
    assert np.isfinite(points).all()
    np.testing.assert_array_equal(np.delete(points, 2, 1), np.delete(clean, 2, 1))
