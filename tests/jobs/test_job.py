import csv
import json
import ntpath
import os
import posixpath
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from sanlite import BackendError, BundleError, Detector, InputError, SanliteError, align, camera_matrix
from sanlite.analysis.values import named_values, to_dicts
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.cli.main import main
from sanlite.formats import read_annotations
from sanlite.jobs import job as jobs
from sanlite.jobs import local
from sanlite.jobs.inputs import ImageTask, find_images
from sanlite.jobs.job import Counts, run_job
from sanlite.jobs.journal import open_journal
from sanlite.jobs.labeller import Request
from sanlite.jobs.outputs import Output
from sanlite.jobs.ray_data import _private_environment, plan_actors
from sanlite.model.bundle import open_bundle, write_meta

ROOT = Path(__file__).resolve().parents[2]
SETTINGS = {"model": "san-tiny", "device": "cpu"}
PHOTOS, OUT = Path("photos"), Path("out.jsonl")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, portrait):
    """Six photos, each with the face somewhere else."""
    monkeypatch.chdir(tmp_path)
    PHOTOS.mkdir()
    for index in range(6):
        cv2.imwrite(f"photos/{index}.jpg", portrait[:300, 10 * index : 400])


def add_copies(count):
    for index in range(count):
        os.link(f"photos/{index % 6}.jpg", f"photos/copy{index:04}.jpg")


def job(out=OUT, format=None, overwrite=False, draw=None, inputs=(PHOTOS,), workers=2, **settings):
    request = Request({**SETTINGS, **settings}, drawings=draw and Path(draw))
    return run_job(inputs, request, Output(out and Path(out), format, overwrite), workers)


def start(*arguments, preexec_fn=None):
    command = [sys.executable, "-m", "sanlite", "predict", "photos", "--model", "san-tiny", "--device", "cpu"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "RAY_ADDRESS": ""}
    if preexec_fn:  # a limit on file size would cut bytecode files short
        environment["PYTHONDONTWRITEBYTECODE"] = "1"
    return subprocess.Popen(
        [*command, *arguments], stderr=subprocess.PIPE, text=True, env=environment, preexec_fn=preexec_fn
    )


@pytest.fixture
def stop_after_three(monkeypatch):
    """Runs a job that is interrupted at its fourth image, and then lists the images that are read."""
    label = local.label

    def run(*arguments, **settings):
        def interrupting(detector, request, task):
            if task.name == "3.jpg":
                raise KeyboardInterrupt
            return label(detector, request, task)

        monkeypatch.setattr(local, "label", interrupting)
        with pytest.raises(KeyboardInterrupt):
            job(*arguments, **settings)
        read = []
        monkeypatch.setattr(local, "label", lambda *given: read.append(given[-1].name) or label(*given))
        return read

    return run


def test_inputs_keep_their_order_and_get_names_that_cannot_clash():
    for name in (
        "b/x.jpg",
        "b/x.pts",
        "b/.hidden.jpg",
        "b/no-suffix",
        "b/drawn/x.jpg",
        "b/out.txt",
        "a/x.jpg",
    ):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    tasks = find_images([Path("b"), Path("a/x.jpg")], [Path("b/drawn"), Path("b/out.txt")])
    assert [task.name for task in tasks] == ["b/no-suffix", "b/x.jpg", "a/x.jpg"]
    assert list(find_images([Path("a")])) == [ImageTask("a/x.jpg", "x.jpg")]


def test_results_are_the_detectors_in_order_and_once_each(tiny):
    assert job(inputs=[PHOTOS, PHOTOS / "0.jpg"]) == Counts(6, 0, 0)
    records = [json.loads(line) for line in OUT.read_text().splitlines()]
    assert [record["image"] for record in records] == [f"photos/{index}.jpg" for index in range(6)]
    for record in records:
        points = [face["points"] for face in record["faces"]]
        np.testing.assert_allclose(points, tiny.predict(record["image"]).points, atol=1e-3)
    assert sorted(os.listdir()) == ["out.jsonl", "photos"]


def test_a_folder_that_cannot_be_listed_is_named_and_the_rest_are_done(monkeypatch, capfd):
    """Root may read any folder, so the refusal is made here."""

    def guarded(function):
        def call(path, *rest):
            if os.fspath(path).endswith("lost+found"):
                raise PermissionError(13, "Permission denied", path)
            return function(path, *rest)

        return call

    os.mkdir("photos/lost+found")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded(os.scandir))
        patch.setattr("sanlite.image.files.open", guarded(open), raising=False)
        assert job() == Counts(7, 0, 1)
    assert "photos/lost+found: Permission denied" in capfd.readouterr().err


def test_only_a_few_images_are_ever_in_hand(tiny):
    taken = []
    tasks = (taken.append(index) or ImageTask("photos/0.jpg", "0.jpg") for index in range(10_000))
    outcomes = local.in_threads(tiny, Request(SETTINGS), tasks, 2)
    next(outcomes)
    outcomes.close()
    assert len(taken) <= 8


@pytest.mark.slow
def test_processes_give_what_threads_give(monkeypatch):
    add_copies(20)
    job("threads.jsonl")
    monkeypatch.setattr(local, "MAX_THREADS", 1)
    monkeypatch.setattr(local, "IMAGES_TO_PAY_FOR_PROCESSES", 1)
    monkeypatch.delattr(local, "in_threads")
    job()
    assert OUT.read_bytes() == Path("threads.jsonl").read_bytes()


def test_a_resumed_job_does_only_what_is_left_new_or_changed(stop_after_three):
    read = stop_after_three()
    assert not OUT.exists()
    os.remove("photos/0.jpg")
    shutil.copy("photos/5.jpg", "photos/1.jpg")
    shutil.copy("photos/5.jpg", "photos/00.jpg")
    assert job() == Counts(6, 1, 0)
    assert sorted(read) == ["00.jpg", "1.jpg", "3.jpg", "4.jpg", "5.jpg"]
    job("whole.jsonl")
    assert OUT.read_bytes() == Path("whole.jsonl").read_bytes()


def test_other_settings_never_mix_with_a_stopped_job(stop_after_three):
    stop_after_three()
    with pytest.raises(InputError, match="another --max-faces"):
        job(max_faces=1)
    assert job(max_faces=1, overwrite=True).resumed == 0


@pytest.mark.slow
def test_another_finder_never_mixes_with_a_stopped_job_and_reaches_its_processes(
    stop_after_three, blind_finder, monkeypatch
):
    stop_after_three()
    with pytest.raises(InputError, match="another --finder"):
        job(finder=blind_finder)
    add_copies(20)
    monkeypatch.setattr(local, "MAX_THREADS", 1)
    monkeypatch.setattr(local, "IMAGES_TO_PAY_FOR_PROCESSES", 1)
    job(finder=blind_finder, overwrite=True)
    assert OUT.read_text().count('"faces":[]') == 26


def test_a_job_that_began_with_an_earlier_releases_weights_starts_again(stop_after_three, monkeypatch):
    read = stop_after_three(draw="drawn")
    with closing(sqlite3.connect("out.jsonl.journal")) as journal, journal:
        settings = json.loads(journal.execute("SELECT json FROM settings").fetchone()[0])
        del settings["finder"]
        journal.execute("UPDATE settings SET json = ?", [json.dumps({**settings, "model": "earlier"})])
    monkeypatch.setitem(jobs._EARLIER_MODELS, "earlier", "san-tiny")
    with pytest.raises(InputError, match="another --model"):
        job(draw="drawn", model="san")
    assert job(draw="drawn") == Counts(6, 0, 0) and len(read) == 6


def test_a_job_of_an_earlier_releases_finder_starts_again(stop_after_three, monkeypatch):
    read = stop_after_three()
    with closing(sqlite3.connect("out.jsonl.journal")) as journal, journal:
        journal.execute("UPDATE settings SET json = json_remove(json, '$.finder')")
    monkeypatch.setattr(jobs, "_EARLIER_FINDER", "earlier")
    monkeypatch.setitem(jobs._EARLIER_MODELS, "earlier", "finder")
    assert job() == Counts(6, 0, 0) and len(read) == 6


def test_new_weights_in_the_models_own_folder_never_join_a_job(stop_after_three):
    folder = Path(shutil.copytree(open_bundle("san-tiny").folder, "mine"))
    before = open_bundle(folder)
    stop_after_three(model=folder)
    np.save(folder / "shape.npy", np.eye(before.landmarks.outputs, dtype=np.complex64))
    write_meta(folder, before.meta)
    with pytest.raises(InputError, match="another --model"):
        job(model=folder)
    with pytest.raises(BundleError, match="the job began with"):  # as a worker that starts late
        Request({"model": folder}, digests={"model": before.digest}).detector()
    assert job(model=folder, overwrite=True).resumed == 0


def predict(*words):
    return CliRunner().invoke(main, ["predict", "--model", "san-tiny", "--device", "cpu", *map(str, words)])


def test_further_values_go_into_json_lines_and_after_a_csvs_columns():
    cv2.imwrite("photos/none.png", np.zeros((9, 9), np.uint8))
    faces, camera = Detector("san-open", device="cpu").predict("photos/0.jpg"), camera_matrix(400, 300, 40)
    extras = ["readings", "position", "pupils", "gaze", "expressions", "depth"]
    words = [
        PHOTOS,
        "--model",
        "san-open",
        "--field-of-view",
        40,
        *(f"--with={name}" for name in [*extras, "scores"]),
    ]
    assert predict(*words, "--out", OUT).exit_code == predict(*words, "--out", "a.csv").exit_code == 0
    assert json.loads(OUT.read_text().splitlines()[0])["faces"] == to_dicts(faces, *extras, camera=camera)
    header, first, *_, faceless = csv.reader(Path("a.csv").read_text("utf-8-sig").splitlines())
    values, own = named_values(faces, extras, camera), 7 + 3 * 68
    assert tuple(header[own:]) == values.names and len(faceless) == len(header)
    np.testing.assert_allclose([float(cell or "nan") for cell in first[own:]], values.rows[0], atol=0.06)
    assert len(read_annotations("a.csv")) == 6


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--with", "readings", "--out", "a.xml"], "no place for --with"),
        (["--with", "pupils", "--model", "agents", "--out", OUT], "no pupils"),
        (["--crops", "crops", "--landmarks", "36"], "leave out --landmarks"),
        (["--crops", "crop.png"], "takes a folder"),
        (["--crops", "photos"], "taken for photos"),
        (["https://host/a.jpg?token=SECRET"], "https://host: no such file"),
    ],
)
def test_what_cannot_be_given_is_refused_before_any_work(words, cause):
    result = predict(PHOTOS, *words)
    assert result.exit_code == 1 and cause in result.output and os.listdir() == ["photos"]


def test_crops_are_aligned_faces_and_replace_nothing_unasked(tiny, portrait):
    large = cv2.resize(np.hstack([portrait[:300, 80:380]] * 2), None, fx=5, fy=5)
    cv2.imwrite("photos/0.jpg", large)
    assert predict(PHOTOS, "--crops", "photos/crops").exit_code == 0
    crops = [cv2.imread(f"photos/crops/0.jpg.face{n}.png") for n in (1, 2)]
    assert abs(np.int16(crops) - align(large, tiny.predict("photos/0.jpg"))).mean() < 2
    os.rename("photos/crops/0.jpg.face1.png", "first.png")
    assert "0.jpg.face2.png exists" in predict("photos/0.jpg", "--crops", "photos/crops").output
    assert predict(PHOTOS, "--crops", "photos/crops", "--max-faces", 1, "--overwrite").exit_code == 0
    assert sorted(os.listdir("photos/crops")) == [f"{index}.jpg.face1.png" for index in range(6)]


def test_windows_gets_no_more_processes_than_it_can_wait_on(monkeypatch):
    sizes = []
    monkeypatch.setattr(local, "ProcessPoolExecutor", lambda n, *_: sizes.append(n) or ThreadPoolExecutor(1))
    monkeypatch.setattr(local, "sys", SimpleNamespace(platform="win32"))
    assert not list(local.in_processes(Request(SETTINGS), [], 128)) and sizes == [61]


@pytest.mark.parametrize("system", [posixpath, ntpath])
def test_a_private_rays_home_has_the_file_that_stops_it_calling_out(system):
    with _private_environment():
        assert Path(system.expanduser("~/ray_bootstrap_config.yaml")).is_file()


def twin_of_photos(name):
    """Other pictures with the same names, sizes and times. JPEG readers ignore the padding."""
    Path(name).mkdir()
    for index, photo in enumerate(sorted(PHOTOS.iterdir())):
        photo.write_bytes(photo.read_bytes().ljust(80_000, b"\0"))
        os.utime(photo, (1e9, 1e9))
        shutil.copy2(photo, f"{name}/{5 - index}.jpg")


@pytest.mark.parametrize("swapped", [False, True])
def test_a_job_resumed_on_a_twin_folder_gives_that_folders_results(stop_after_three, swapped):
    twin_of_photos("twin")
    stop_after_three()
    if swapped:  # as a second memory card is, at the same path
        PHOTOS.rename("first")
        Path("twin").rename(PHOTOS)
    inputs = [PHOTOS if swapped else Path("twin")]
    assert job(inputs=inputs).resumed == 0
    job("whole.jsonl", inputs=inputs)
    assert OUT.read_bytes() == Path("whole.jsonl").read_bytes()


def test_a_job_resumes_on_a_copy_of_its_folder(stop_after_three):
    read = stop_after_three()
    assert job(inputs=[shutil.copytree(PHOTOS, Path("moved"))]).resumed == 3
    assert sorted(read) == ["3.jpg", "4.jpg", "5.jpg"]


@pytest.mark.parametrize("empty_folder_stays", [False, True])
def test_a_folder_that_vanishes_costs_neither_the_old_file_nor_the_work(monkeypatch, empty_folder_stays):
    def unplug(detector, request, task, label=local.label):
        if task.name == "3.jpg":
            PHOTOS.rename("away")
            if empty_folder_stays:  # as a mount point does
                PHOTOS.mkdir()
        return label(detector, request, task)

    OUT.write_text("old")
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"3 of .* photos/3\.jpg, vanished"):
        patch.setattr(local, "label", unplug)
        job(overwrite=True, workers=1)
    with pytest.raises(InputError, match=r"no such file|found no images"):
        job(overwrite=True)
    assert OUT.read_text() == "old"
    Path("away").rename(PHOTOS)
    assert job(overwrite=True) == Counts(6, 3, 0)
    assert len(OUT.read_text().splitlines()) == 6


def test_a_broken_link_is_only_a_bad_file():
    Path("photos/link.jpg").symlink_to("nowhere")
    assert job() == Counts(7, 0, 1) and OUT.exists()


def exhaust_onnxruntime():
    from onnx import parser

    text = "g (float[1] x, int64[1] n) => (float[?] y) { y = Expand(x, n) }"
    graph = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}').SerializeToString()
    Session(graph, 1).run(None, {"x": np.zeros(1, np.float32), "n": np.array([2**58])})


@pytest.mark.parametrize(
    "exhaust",
    [
        lambda: np.empty(2**60, np.uint8),
        lambda: cv2.resize(np.zeros((2, 2), np.uint8), (2**30, 2**30)),
        exhaust_onnxruntime,
        lambda: pytest.importorskip("torch").empty(2**58),
    ],
    ids=["numpy", "opencv", "onnxruntime", "torch"],
)
def test_each_librarys_lack_of_memory_costs_one_photo(monkeypatch, capfd, exhaust):
    def predict(detector, image, predict=Detector.predict, **settings):
        return exhaust() if image.width == 380 else predict(detector, image, **settings)

    monkeypatch.setattr(Detector, "predict", predict)
    assert job(workers=1) == Counts(6, 0, 1)
    assert "photos/2.jpg: out of memory" in capfd.readouterr().err
    assert len(OUT.read_text().splitlines()) == 5


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_a_photo_too_large_for_the_memory_is_named_and_the_rest_are_done():
    Image.new("1", (12_000, 12_000)).save("photos/2-large.png")
    script = (
        "import resource, sys\nfrom sanlite.cli.main import main\nfrom sanlite.jobs import local\n"
        "def label(*given, label=local.label):\n"
        "    used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "    resource.setrlimit(resource.RLIMIT_AS, (used + 300_000_000, resource.RLIM_INFINITY))\n"
        "    return label(*given)\n"
        "local.label = label\nmain()"
    )
    words = ["predict", "photos", "--out", OUT, "--model", "san-tiny", "--device", "cpu", "--workers", "1"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    run = subprocess.run(
        [sys.executable, "-c", script, *words], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 1 and run.stderr.startswith("photos/2-large.png: out of memory"), run.stderr
    assert len(OUT.read_text().splitlines()) == 6


@pytest.mark.parametrize(
    "names",
    [
        ("a.jfif", "a.gif"),
        ("a.jpg", "a.gif"),
        ("a.jpg", "a"),
        ("a.jpg", "a.face2.jpg"),
        ("a.jpg", "a.png", "a.jpg.png"),
    ],
)
def test_images_of_one_stem_each_get_labels_that_read_back(names, tiny, capfd):
    Path("clash").mkdir()
    for index, name in enumerate(names):
        Image.open(f"photos/{index}.jpg").save(f"clash/{name}", "GIF" if name.endswith("gif") else "PNG")
    assert job("clash", "pts", inputs=[Path("clash")]).failed == 0
    assert "shares its stem with another file" in capfd.readouterr().err
    faces = read_annotations("clash")
    assert sorted(face.image.name for face in faces) == sorted(names)
    for face in faces:
        np.testing.assert_allclose(face.points, tiny.predict(face.image).points[0], atol=2e-3)
    assert CliRunner().invoke(main, ["eval", "clash", "--model", "san-tiny"]).exit_code == 0


def test_a_file_beside_a_photo_does_not_rename_its_labels():
    os.rename("photos/1.jpg", "photos/1.jfif")
    for name in ("0.mov", "0.txt", "1.txt"):
        (PHOTOS / name).write_text("no image")
    job("photos", "pts")
    assert sorted(path.name for path in PHOTOS.glob("*.pts")) == [f"{index}.pts" for index in range(6)]
    assert [face.image.name for face in read_annotations(PHOTOS)[:2]] == ["0.jpg", "1.jfif"]


def test_a_second_job_on_one_output_is_refused():
    with open_journal(Path("out.jsonl.journal")):
        with pytest.raises(SanliteError, match="another job"):
            job()
        assert Path("out.jsonl.journal").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGHUP, 129)]
)
def test_a_killed_job_resumes_to_the_same_file(stop, status):
    add_copies(94)
    with start("--out", OUT, "--draw", "drawn", "--workers", "1") as process:
        while not Path("drawn/copy0005.jpg").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert not OUT.exists()
    assert 5 <= job(draw="drawn").resumed < 100
    assert len(list(Path("drawn").glob("[!.]*"))) == 100
    job("whole.jsonl")
    assert OUT.read_bytes() == Path("whole.jsonl").read_bytes()
    assert not list(Path().rglob(".*"))


@pytest.mark.slow
def test_running_out_of_room_loses_nothing():
    """A limit on file size stands in for a full disk."""
    add_copies(40)
    with start(
        "--out", OUT, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000,) * 2)
    ) as run:
        (line,) = run.communicate()[1].splitlines()
    assert run.returncode == 1 and "out.jsonl.journal" in line and "free some space" in line
    assert not OUT.exists()
    assert job().resumed > 0
    assert len(OUT.read_text().splitlines()) == 46


def test_a_failure_while_writing_keeps_the_old_file_and_the_work(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    OUT.write_text("old")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full)
        job(overwrite=True)
    assert OUT.read_text() == "old"
    assert sorted(os.listdir()) == ["out.jsonl", "out.jsonl.journal", "photos"]
    assert job(overwrite=True).resumed == 6


@pytest.mark.parametrize(
    "arguments",
    [
        {"draw": "photos"},
        {"draw": "link"},
        {"draw": ".", "inputs": [Path("link/0.jpg"), Path("photos/1.jpg")]},
        {"out": "photos/0.jpg"},
        {"out": "photos/photo.dat", "format": "csv", "inputs": [Path("link/photo.dat")]},
    ],
)
def test_no_input_is_overwritten_even_when_asked(arguments):
    Path("link").symlink_to("photos")
    shutil.copy("photos/0.jpg", "photos/photo.dat")
    before = {path: path.read_bytes() for path in PHOTOS.iterdir()}
    with pytest.raises(InputError, match=r"is an input|takes the labels"):
        job(overwrite=True, **arguments)
    assert {path: path.read_bytes() for path in PHOTOS.iterdir()} == before


@pytest.mark.parametrize(
    ("existing", "arguments"),
    [("out.jsonl", {}), ("3.jpg", {"draw": "."}), ("photos/3.pts", {"out": "photos", "format": "pts"})],
)
def test_an_output_that_exists_is_replaced_only_when_asked(existing, arguments):
    Path(existing).write_text("corrected by hand")
    before = sorted(Path().rglob("*"))
    with pytest.raises(InputError, match=f"{existing} exists.*--overwrite"):
        job(**arguments)
    assert sorted(Path().rglob("*")) == before
    job(overwrite=True, **arguments)
    assert Path(existing).read_bytes() != b"corrected by hand"


def test_pts_beside_the_photos_with_two_faces_and_two_photos_of_one_stem(portrait, tiny):
    cv2.imwrite("photos/0.png", np.hstack([portrait[:300, 80:380]] * 2))
    job("photos", "pts")
    assert sorted(path.name for path in PHOTOS.glob("0*.pts")) == [
        "0.jpg.pts",
        "0.png.face2.pts",
        "0.png.pts",
    ]
    pair = [face.points for face in read_annotations(PHOTOS) if face.image.suffix == ".png"]
    np.testing.assert_allclose(pair, tiny.predict("photos/0.png").points, atol=2e-3)
    job("photos", "pts", overwrite=True, max_faces=1)
    assert len(read_annotations(PHOTOS)) == 7


@pytest.mark.parametrize(("out", "failed"), [("a.jsonl", 0), ("a.json", 0), ("a.csv", 1), ("a.xml", 1)])
def test_a_name_that_is_not_text_is_kept_or_named(out, failed, capfd):
    os.rename("photos/0.jpg", b"photos/caf\xe9.jpg")
    assert job(out).failed == failed
    assert len({face.image for face in read_annotations(out)}) == 6 - failed
    assert ("rename it" in capfd.readouterr().err) == bool(failed)


@pytest.mark.slow
def test_a_real_local_ray_resumes_a_local_job_to_the_same_file(stop_after_three):
    pytest.importorskip("ray")
    add_copies(34)  # more than one block
    Path("photos/empty.jpg").touch()
    job("local.jsonl")
    stop_after_three()
    with start("--out", OUT, "--ray") as process:
        messages = process.communicate(timeout=300)[1]
    assert "empty.jpg: empty" in messages and "40 images (3 from an earlier run)" in messages
    assert process.returncode == 1
    assert OUT.read_bytes() == Path("local.jsonl").read_bytes()


@pytest.mark.slow
def test_a_finder_reaches_rays_actors(blind_finder):
    pytest.importorskip("ray")
    with start("--out", OUT, "--ray", "--finder", os.path.relpath(blind_finder)) as process:
        process.communicate(timeout=300)
    assert OUT.read_text().count('"faces":[]') == 6


def test_a_cluster_is_shared_out_whole():
    cluster = {"CPU": 12.0, "GPU": 2.0}
    assert plan_actors(cluster, False, None) == (12, 1, 0)
    assert plan_actors(cluster, True, None) == (2, 6, 1)
    assert plan_actors(cluster, True, 3) == (3, 4, 0.5)
    with pytest.raises(BackendError, match="no GPU"):
        plan_actors({"CPU": 2.0}, True, None)
