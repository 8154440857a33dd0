"""The native backend against the Python that defines each step, and when "auto" takes it."""

import copy
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from sanlite import BackendError, BundleError, Detector, SanliteError
from sanlite.backends import native
from sanlite.backends.base import Backend, View
from sanlite.evaluation.metrics import nme
from sanlite.export.graphs.layers import CONVOLVE, LAYER, NONE, PATCHES, read_layers
from sanlite.model.bundle import LAYERS, RANGES, open_bundle, write_meta
from sanlite.pipeline.views import plan_views
from sanlite.schemes import scheme_for

BOX = [179, 87, 271, 177]


@pytest.fixture(scope="module")
def crowd(portrait):
    return np.tile(cv2.resize(portrait[40:240, 125:325], (100, 100)), (2, 6, 1))


def variant(folder, without=(), **changes):
    bundle = open_bundle("san-tiny")
    shutil.copytree(bundle.folder, folder, ignore=shutil.ignore_patterns(*without))
    write_meta(folder, copy.deepcopy(bundle.meta) | changes)
    return folder


def test_a_view_is_padded_with_zeros(portrait):
    """Seen through a network that only copies each 4x4 patch."""
    rest = [NONE] * 3
    patches = (PATCHES, [0, *rest], NONE, 48, 0, 0, 0, 0, 0, 0, 0, 0)
    layers = np.array([patches, (CONVOLVE, [1, *rest], NONE, 48, 1, 1, 0, 0, NONE, 0, 0, 0)], LAYER)
    arrays = layers, np.eye(48, dtype=np.int8), np.zeros(48, np.int32), np.ones(48, np.float32)
    network, _ = native._core.open_network(*arrays, native.instruction_set(), 1)
    (values,), _ = native._core.run(network, portrait, View(np.eye(2, 3, dtype=np.float32), 61, 50, 64, 64))
    seen = np.frombuffer(values, np.float32).reshape(16, 16, 4, 12).swapaxes(1, 2).reshape(64, 64, 3)
    np.testing.assert_array_equal(seen, np.pad(portrait[:50, :61], ((0, 14), (0, 3), (0, 0))))


def test_the_peaks_are_those_of_the_python_decode(crowd):
    backend = Detector("san-tiny", "native").backend
    views, _ = plan_views(*crowd.shape[:2], 9, True)
    ours, expected = backend.peaks(crowd, views, -3.0), Backend.peaks(backend, crowd, views, -3.0)
    assert len(views) > 4 and sum(map(len, ours)) > 20
    for found, wanted in zip(ours, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "score"), [(16, "sigmoid"), (32, "sigmoid"), (7, "clip")])
def test_the_decode_is_pytorchs(tmp_path, portrait, factor, score):
    import torch

    from sanlite.nets.decode import decode

    rule = {"factor": factor, "score": score, "temperature": 4.0}
    backend = Detector(variant(tmp_path / "model", decode=rule), "native").backend
    for left in (160, 230, 380):  # a face, half a face, and none
        affine = np.array([[1, 0, left], [0, 1, 70]], np.float32)
        (cells, logit), _ = native._core.run(backend._networks[1], portrait, View(affine, 128, 128, 128, 128))
        heatmaps = torch.frombuffer(cells, dtype=torch.float32).view(1, 16, 16, -1).permute(0, 3, 1, 2)
        points, scores = decode(heatmaps, 128, rule)
        located = backend.locate([portrait], affine[None])
        # Where two pixels agree to rounding, either may be taken; the scores show that both are the maximum.
        assert (np.abs(located.points - points.numpy() - affine[:, 2]).max(2) < 1e-3).mean() > 0.97
        np.testing.assert_allclose(located.scores, scores, atol=1e-5)
        assert located.face_logit.tobytes() == logit


@pytest.mark.slow
@pytest.mark.parametrize("model", ["san", "san-tiny"])
def test_it_agrees_with_fp32(model, portrait, crowd):
    ours, exact = Detector(model, "native", min_face=32), Detector(model, precision="fp32", min_face=32)
    assert len(ours.predict(crowd)) == len(exact.predict(crowd)) == 12
    faces, wanted = ours.predict(portrait, [BOX]), exact.predict(portrait, [BOX])
    assert nme(faces.points, wanted.points).item() < 0.6
    errors = np.abs(faces.scores - wanted.scores)
    assert errors.mean() < 0.02 and errors.max() < 0.08


@pytest.mark.slow
@pytest.mark.parametrize("model", ["san", "san-tiny"])
def test_every_instruction_set_gives_the_same_faces(model, portrait, monkeypatch):
    results = []
    for name in native._core.instruction_sets():
        monkeypatch.setenv("SANLITE_ISA", name)
        detector = Detector(model, "native")
        faces = detector.predict(portrait)
        assert detector.backend.isa == name and len(faces) == 1
        results.append([array.tobytes() for array in (faces.points, faces.scores, faces.boxes)])
    assert all(result == results[0] for result in results)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["san", "san-tiny", "finder"])
def test_a_shipped_list_is_the_one_that_its_graph_gives(model):
    from sanlite.export.graphs.derive import folded_part
    from sanlite.export.graphs.native import to_layers

    bundle = open_bundle(model)
    graph = folded_part(bundle)
    made, stored = to_layers(graph, json.loads(bundle.read(RANGES))), read_layers(bundle)
    assert made.layers.tobytes() == stored.layers.tobytes()
    # A merged layer's product rounds with the CPU, which may tip a channel to its next scale.
    assert (made.weights != stored.weights).mean() < 1e-2
    np.testing.assert_allclose(made.scales, stored.scales, rtol=0.05)


def test_threads_change_nothing(crowd):
    alone = Detector("san-tiny", "native", threads=1, min_face=9).predict(crowd)
    shared = Detector("san-tiny", "native", threads=3, min_face=9)
    with ThreadPoolExecutor(3) as pool:
        for faces in pool.map(shared.predict, [crowd] * 3):
            assert len(faces) == 12 and np.array_equal(faces.points, alone.points)


def test_python_runs_during_a_call(portrait):
    """With no switch forced, the other thread can only run if the call lets go of the GIL."""
    backend, inside, seen = Detector("san-tiny", "native", threads=1).backend, [False], []
    go = threading.Event()
    watcher = threading.Thread(target=lambda: (go.wait(), seen.append(inside[0])))
    affines, interval = np.tile(np.eye(2, 3, dtype=np.float32), (300, 1, 1)), sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        watcher.start()
        inside[0] = True
        go.set()
        backend.locate([portrait] * len(affines), affines)
        inside[0] = False
    finally:
        sys.setswitchinterval(interval)
    watcher.join()
    assert seen == [True]


def test_closing_during_calls_gives_a_result_or_our_error(crowd):
    detector = Detector("san-tiny", "native", min_face=32)
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(detector.predict, crowd) for _ in range(8)]
        assert len(calls[0].result()) == 12
        detector.close()
    assert all(isinstance(call.exception(), SanliteError) or len(call.result()) == 12 for call in calls)


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (2, 2), (3, 32000), (32000, 3)])
def test_the_smallest_and_longest_frames(shape):
    frame, detector = np.full((*shape, 3), 200, np.uint8), Detector("san-tiny", "native")
    assert len(detector.predict(frame)) == 0
    assert np.isfinite(detector.predict(frame, [[-1, -1, 40, 40]]).points).all()


def test_locate_takes_any_layout_of_its_arrays(portrait):
    detector = Detector("san-tiny", "native")
    affines = np.array([[[1, 0, 160], [0, 1, 70]]], np.float32)
    strided = np.repeat(portrait, 2, axis=1)[:, ::2]
    expected = detector.backend.locate([portrait], affines).points
    assert np.array_equal(
        detector.backend.locate([strided], np.asfortranarray(affines, float)).points, expected
    )


@pytest.mark.parametrize(
    ("machine", "sets", "taken"),
    [
        ("x86_64", None, "native"),
        ("AMD64", None, "native"),
        ("x86_64", ["reference"], "onnxruntime"),
        ("aarch64", None, "onnxruntime"),
    ],
)
def test_auto_takes_it_on_x86_with_vector_kernels(monkeypatch, machine, sets, taken):
    monkeypatch.delenv("SANLITE_ISA", raising=False)
    monkeypatch.setattr("platform.machine", lambda: machine)
    if sets:
        monkeypatch.setattr(native._core, "instruction_sets", lambda: sets)
    assert Detector("san-tiny", device="cpu").backend.name == taken


def test_what_it_cannot_run_goes_to_onnxruntime_unless_it_was_asked_for(tmp_path):
    fine = {"factor": 128, "score": "clip"}
    for settings, cause in [
        ({"model": "san-tiny", "precision": "fp32"}, "int8 only"),
        ({"model": "agents"}, "onnxruntime"),
        ({"model": variant(tmp_path / "released", [LAYERS])}, "sanlite export"),
        ({"model": variant(tmp_path / "fine", decode=fine)}, "factors up to 64"),
    ]:
        assert Detector(**settings, device="cpu").backend.name == "onnxruntime"
        with pytest.raises(BackendError, match=cause):
            Detector(**settings, backend="native")
    with pytest.raises(BackendError, match="CPU only"):
        Detector("san-tiny", "native", "cuda")


def test_an_instruction_set_that_the_cpu_lacks_is_named(monkeypatch):
    monkeypatch.setenv("SANLITE_ISA", "mmx")
    with pytest.raises(BackendError, match=r"SANLITE_ISA is 'mmx'.*reference"):
        Detector("san-tiny", "native")


def test_a_description_of_another_network_is_refused(tmp_path):
    with pytest.raises(BundleError, match="input_size"):
        Detector(variant(tmp_path / "model", input_size=256), "native")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's page faults")
def test_a_steady_call_touches_no_new_memory():
    script = """if True:
        import resource, sanlite, sanlite.assets, sanlite.image
        detector, frame = sanlite.Detector("san", "native"), sanlite.image.read_image(sanlite.assets.PORTRAIT)
        for _ in range(2):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(20):
                detector.predict(frame)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    # With this limit, every large allocation is fresh pages from the system.
    command = ["env", "MALLOC_MMAP_THRESHOLD_=32768", sys.executable, "-c", script]
    assert int(subprocess.check_output(command)) < 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("landmarks", "size", "streams", "stages", "face_head", "backend"),
    [
        (1, 32, ["aggregate"], [[5, 6, 7], [19]], False, "native"),
        (21, 48, ["original", "aggregate"], [[17], [33, 5], [10]], True, "native"),
        (4, 16, ["original"], [[17], [21, 8]], True, "onnxruntime"),  # a 3x3 layer reads joined maps
    ],
)
def test_other_architectures_agree_with_pytorch_or_go_to_onnxruntime(
    tmp_path, portrait, landmarks, size, streams, stages, face_head, backend
):
    torch = pytest.importorskip("torch")
    from sanlite.export.bundles import add_graphs
    from sanlite.nets.load import save_net
    from sanlite.nets.san import SAN

    torch.manual_seed(0)
    architecture = {"landmarks": landmarks, "streams": streams, "face_head": face_head}
    architecture["trunk"] = {"stem": 7, "width": 17, "blocks": 1}
    architecture["stages"] = [{"widths": widths} for widths in stages]
    net = SAN(architecture).eval().requires_grad_(False)
    meta = {**open_bundle("san-tiny").meta, "architecture": architecture, "input_size": size}
    save_net(net, meta | {"landmarks": {"scheme": scheme_for(landmarks).name, "count": landmarks}}, tmp_path)
    crops = np.stack([cv2.resize(portrait[top : top + 256, 96:352], (size, size)) for top in (0, 20, 40)])
    add_graphs(tmp_path, crops)
    assert Detector(tmp_path).predict(portrait, BOX).points.shape == (1, landmarks, 2)
    assert open_bundle(tmp_path).has(LAYERS) == (backend == "native")
    if backend == "native":
        network = native.open_network(open_bundle(tmp_path), native.instruction_set())
        view = View(np.eye(2, 3, dtype=np.float32), size, size, size, size)
        (heatmaps, *_), _ = native._core.run(network, crops[0], view)
        wanted = net(torch.from_numpy(crops[:1]))[0][0].permute(1, 2, 0).numpy().ravel()
        assert np.abs(np.frombuffer(heatmaps, np.float32) - wanted).mean() < 0.2 * wanted.std()
