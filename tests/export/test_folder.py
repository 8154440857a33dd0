"""`sanlite export`, as a user runs it."""

import errno
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner

from sanlite import Detector
from sanlite.cli.main import main
from sanlite.export.graphs import variant
from sanlite.model.bundle import OWN_FINDER, Bundle, open_bundle, open_finder
from tests.export.bundles import edited

pytestmark = pytest.mark.slow

FACE = [178, 85, 272, 178]


def export(*arguments):
    return CliRunner().invoke(main, ["export", *map(str, arguments)])


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_the_files_and_their_record_suffice_without_sanlite(tmp_path, portrait):
    """The separate networks, with nothing but OpenCV and ONNX Runtime."""
    (tmp_path / "notes.txt").write_text("mine")
    assert export("san-tiny", "--out", tmp_path).exit_code == 0
    record = json.loads((tmp_path / "export.json").read_text())
    graphs = {
        f"{part}.{kind}.onnx"
        for part in ("pipeline", "follow", "landmarks", "finder")
        for kind in ("fp32", "fp16", "int8")
    }
    assert set(record["files"]) == graphs
    assert names(tmp_path) == graphs | {"export.json", "notes.txt", "landmarks.shape.npy"}
    tiny = Detector("san-tiny", "onnxruntime", "cpu")
    truth = tiny.predict(portrait, FACE).points[0]
    size, rule = record["model"]["input_size"], record["finder"]["landmark_box"]

    for precision in ("fp32", "fp16", "int8"):
        finder = onnxruntime.InferenceSession(tmp_path / f"finder.{precision}.onnx")
        maps = finder.run(None, {"frames": cv2.resize(portrait, (256, 256))[None]})[0][0]
        row, column = np.unravel_index(maps[0].argmax(), maps[0].shape)
        _, dx, dy, log_w, log_h = maps[:, row, column]
        x, y = (8 * np.array([column + dx, row + dy]) + 3.5 + 0.5) * 2 - 0.5
        width, height = 32 * np.exp([log_w, log_h]) * 2
        y += rule["shift"] * height
        step = record["model"]["crop"]["scale"] * rule["scale"] * np.sqrt(width * height) / size
        origin = np.array([x, y]) - step * (size - 1) / 2
        affine = np.column_stack([step * np.eye(2), origin])
        crop = cv2.warpAffine(portrait, affine, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        name = f"landmarks.{precision}.onnx"
        assert record["files"][name]["inputs"] == {
            "crops": {"type": "uint8", "shape": ["batch", size, size, 3]}
        }
        points = onnxruntime.InferenceSession(tmp_path / name).run(
            ["points"], {"crops": np.stack([crop] * 3)}
        )[0]
        assert np.linalg.norm(points * step + origin - truth, axis=2).mean() < 0.02 * np.ptp(truth[:, 0])

    # On the same crop, the shape model is all that `Detector` adds.
    corrected = np.load(tmp_path / record["shape"]) @ ((points[0] * step + origin) @ [1, 1j])
    ours = tiny.pipeline.locate([portrait], affine[None].astype(np.float32)).points[0, :68] @ [1, 1j]
    assert (
        np.median(abs(corrected - ours)) < 0.1 < np.median(abs((points[0] * step + origin) @ [1, 1j] - ours))
    )


@pytest.mark.parametrize(
    ("options", "last_words"),
    [
        (["--precision", "int8", "--precision", "fp32"], "pipeline.fp32.onnx"),
        (["--precision", "int8", "--target", "portable"], "pipeline.int8.onnx"),
        (["--target", "tensorrt", "--frame", "64x48"], "pipeline.fp16.onnx"),
        (["--target", "tensorrt", "--precision", "fp16"], "add --frame 1280x720"),
    ],
)
def test_it_ends_by_naming_the_file_that_most_people_want(tmp_path, options, last_words):
    result = export("san-tiny", "--out", tmp_path, *options)
    assert result.stderr.strip().endswith(last_words)
    assert {Path(line).name for line in result.stdout.splitlines()} == names(tmp_path)


def test_the_pipeline_takes_a_frame_and_a_users_finder(tmp_path, portrait, blind_finder):
    options = ["--precision", "int8", "--frame", "512x300", "--max-faces", 1, "--out", tmp_path]
    for finder, faces in (("finder", 1), (blind_finder, 0)):
        assert export("san-tiny", *options, "--finder", finder).exit_code == 0
        session = onnxruntime.InferenceSession(tmp_path / "pipeline.int8.onnx")
        points, count = session.run(["points", "count"], {"image": portrait[:300]})
        assert points.shape == (1, 68, 2) and count.tolist() == [faces]
    result = export("san-tiny", "--out", tmp_path, "--frame", "720p")
    assert result.exit_code == 2 and "such as 1280x720" in result.output


def test_a_model_with_generators_comes_in_parts_too(tmp_path, toy):
    options = ["--precision", "fp16", "--target", "tensorrt", "--output", "heatmaps"]
    assert export(toy.folder, "--out", tmp_path, *options).exit_code == 0
    files = json.loads((tmp_path / "export.json").read_text())["files"]
    assert {name: (list(one["inputs"]), list(one["outputs"])) for name, one in files.items()} == {
        "finder.fp16.onnx": (["frames"], ["maps"]),
        "landmarks.fp16.onnx": (["crops"], ["heatmaps", "face_logit"]),
        "generator_a.fp16.onnx": (["crops"], ["styled_a", "image"]),
        "generator_b.fp16.onnx": (["crops"], ["styled_b", "image"]),
        "aggregator.fp16.onnx": (["crops"], ["aggregate", "image"]),
        "detector.fp16.onnx": (["crops", "aggregate"], ["heatmaps", "face_logit"]),
    }


@pytest.fixture
def weights(tmp_path, write_weights):
    return write_weights(tmp_path / "weights", {"streams": ["original"]})


def test_weights_alone_become_a_bundle_calibrated_on_photos(
    tmp_path, weights, portrait_path, portrait, caplog
):
    photos, out = tmp_path / "photos", tmp_path / "out"
    photos.mkdir()
    shutil.copy(portrait_path, photos / "portrait.JPG")
    (photos / "broken.jpg").touch()
    assert export(weights, "--out", out, "--precision", "int8", "--calibration", photos).exit_code == 0
    assert names(weights) == {"model.json", "weights.safetensors"} and "broken.jpg" in caplog.text
    with Detector(out, device="cpu") as detector:
        assert detector.backend.precision == "int8"
        assert detector.predict(portrait, FACE).points.shape == (1, 19, 2)


def test_a_new_calibration_keeps_the_shape_model(tmp_path, portrait_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(portrait_path, tmp_path / "photos")
    options = ["--precision", "int8", "--calibration", tmp_path / "photos"]
    assert export("san-tiny", "--out", tmp_path / "out", *options).exit_code == 0
    assert open_bundle(tmp_path / "out").read("shape.npy") == open_bundle("san-tiny").read("shape.npy")


def test_an_export_into_another_models_folder_leaves_that_model_whole(tmp_path):
    shutil.copytree(open_bundle("san-open").folder, tmp_path / "mine")
    assert export("san-tiny", "--out", tmp_path / "mine", "--precision", "fp32").exit_code == 0
    assert open_bundle(tmp_path / "mine").read("shape.npy") == open_bundle("san-open").read("shape.npy")


def test_a_folder_never_holds_two_models(tmp_path, blind_finder):
    out, other = tmp_path / "out", edited("san-tiny", tmp_path / "other", name="other")
    for precision in ("fp32", "int8"):
        assert export("san-tiny", "--out", out, "--precision", precision).exit_code == 0
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    assert set(json.loads(before["export.json"])["files"]) == {name for name in before if "onnx" in name}
    for model in ([other], ["san-tiny", "--finder", blind_finder]):
        result = export(*model, "--out", out, "--precision", "int8")
        assert (
            result.exit_code == 1 and "another model or finder, such as pipeline.fp32.onnx" in result.output
        )
        assert {path.name: path.read_bytes() for path in out.iterdir()} == before
    assert export(other, "--out", out, "--precision", "fp32", "--precision", "int8").exit_code == 0
    assert json.loads((out / "export.json").read_text())["model"]["name"] == "other"


@pytest.mark.parametrize("output", ["points", "heatmaps"])
def test_no_file_gives_the_pupils_among_the_points(tmp_path, with_readout, portrait, output):
    options = ["--precision", "int8", "--output", output, "--with", "expressions"]
    assert export(with_readout.folder, "--out", tmp_path, *options).exit_code == 0
    record, count = json.loads((tmp_path / "export.json").read_text()), with_readout.landmarks.scheme.count
    assert (
        record["expressions"] == ["smile", "blink"]
        and np.load(tmp_path / record["shape"]).shape == (count,) * 2
    )
    for part in ("pipeline", "follow"):
        outputs = record["files"][f"{part}.int8.onnx"]["outputs"]
        assert list(outputs)[4:] == ["expressions"] and outputs["points"]["shape"] == ["faces", count, 2]
    crops = {"crops": portrait[None, 70:198, 160:288]}
    ours = onnxruntime.InferenceSession(tmp_path / "landmarks.int8.onnx").run(None, crops)
    whole = onnxruntime.InferenceSession(variant(with_readout, "int8", output)).run(None, crops)
    for part, array in zip(ours, whole, strict=True):
        np.testing.assert_array_equal(part, array[:, :count] if array.ndim > 1 else array)


def test_a_model_is_exported_and_calibrated_with_its_own_finder_alone(tmp_path, portrait_path, monkeypatch):
    model, out = edited("san-tiny", tmp_path / "model", finder="own"), tmp_path / "new" / "out"
    finder = edited("finder", model / OWN_FINDER, name="own", licence="Its own.")
    (tmp_path / "photos").mkdir()
    shutil.copy(portrait_path, tmp_path / "photos")
    folders, read = set(), Bundle.read
    monkeypatch.setattr(Bundle, "read", lambda bundle, name: folders.add(bundle.folder) or read(bundle, name))
    options = ["--precision", "int8", "--calibration", tmp_path / "photos"]
    assert export(model, "--out", out, *options).exit_code == 0
    assert finder in folders and all(folder.is_relative_to(tmp_path) for folder in folders)
    assert json.loads((out / "export.json").read_text())["finder"]["licence"] == "Its own."
    assert open_finder(None, open_bundle(out)).name == "own"


def test_refusals_are_one_line_and_write_nothing(tmp_path, weights):
    out, empty = tmp_path / "out", tmp_path / "empty"
    empty.mkdir()
    before = (weights / "model.json").read_bytes()
    for arguments, cause in [
        (["nothing", "--out", out], "neither a folder nor a shipped model"),
        (["finder", "--out", out], "finder"),
        (["agents", "--out", out, "--output", "heatmaps"], "no heatmaps"),
        (["agents", "--out", out, "--frame", "640x480"], "cannot be one graph"),
        (["san", "--out", out, "--frame", "0x480"], "sides from 1 to 8192"),
        (["san", "--out", out, "--max-faces", 257], "1 to 256"),
        (["san", "--out", out, "--channels", "nv12"], "--frame with even sides"),
        (["san", "--out", out, "--channels", "nv12", "--frame", "641x480"], "--frame with even sides"),
        ([weights, "--out", out, "--with", "pupils"], "no pupils"),
        ([weights, "--out", out, "--with", "depth"], "no readout"),
        (["san", "--out", out, "--target", "tensorrt", "--max-faces", 2], "needs --frame"),
        ([weights, "--out", out, "--precision", "int8"], "--calibration"),
        ([weights, "--out", out, "--calibration", empty], "no face"),
        ([weights, "--out", weights], "already holds a model"),
    ]:
        result = export(*arguments)
        assert result.exit_code == 1 and cause in result.output and len(result.output.splitlines()) == 1
        assert not out.exists()
    assert names(weights) == {"model.json", "weights.safetensors"}
    assert (weights / "model.json").read_bytes() == before


def test_a_full_disk_names_the_folder_and_spares_an_earlier_export(tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "finder.fp32.onnx").write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", full)
    result = export("san-tiny", "--out", tmp_path)
    assert result.exit_code == 1 and f"{tmp_path}: No space left" in result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
