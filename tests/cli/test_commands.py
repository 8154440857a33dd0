"""The command group, and demo, predict and eval as a user runs them."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from click.testing import CliRunner
from PIL import Image

from sanlite.cli.main import COMMANDS, main
from sanlite.evaluation.degrade import SETTINGS
from sanlite.formats.pts import write_pts

TINY = ["--model", "san-tiny", "--device", "cpu"]


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch, portrait_path):
    monkeypatch.chdir(tmp_path)
    os.mkdir("photos")
    shutil.copy(portrait_path, "photos/a.jpg")


def sanlite(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report(*arguments):
    sanlite("eval", *arguments, "--out", "report.json", *TINY)
    return json.loads(Path("report.json").read_text())


def test_predict_counts_the_faces_and_the_images_without_one(portrait):
    assert sanlite("predict", "photos", *TINY).stderr == "Found 1 face.\n"
    cv2.imwrite("photos/{two}.png", np.hstack([portrait, portrait]))
    cv2.imwrite("photos/none.png", portrait[300:])
    said = sanlite("predict", "photos", "--out", "out.csv", *TINY).stderr
    assert "Found 3 faces. 1 image had none" in said and "--min-face" in said


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_listed_and_has_help(name):
    assert f"  {name} " in sanlite("--help").stdout
    assert "Options:" in sanlite(name, "--help").stdout


def test_demo_with_the_default_model_never_replaces_a_file(portrait):
    Path("sanlite-demo.jpg").write_text("mine")
    said = sanlite("demo").stdout
    assert "1 face with 68 points" in said and "NASA" in said
    assert Path("sanlite-demo.jpg").read_text() == "mine"
    changed = cv2.absdiff(cv2.imread("sanlite-demo-2.jpg"), portrait).max(axis=2) > 60
    assert changed[70:190, 170:280].sum() > max(200, 0.95 * changed.sum())


def test_predict_prints_json_lines_with_the_landmarks_asked_for(tiny):
    record = json.loads(sanlite("predict", "photos/a.jpg", "--landmarks", "45,36", *TINY).stdout)
    assert (record["image"], record["width"], record["height"]) == ("photos/a.jpg", 512, 512)
    (face,) = record["faces"]
    np.testing.assert_allclose(face["points"], tiny.predict("photos/a.jpg").points[0, [45, 36]], atol=1e-3)


def test_each_bad_file_is_named_and_the_rest_are_done(portrait_path):
    bad = {
        "cut.jpg": portrait_path.read_bytes()[:9000],
        "empty.png": b"",
        "text.jpg": b"hi",
        "notes.txt": b"hi",
    }
    for name, content in bad.items():
        Path("photos", name).write_bytes(content)
    os.mkfifo("photos/pipe.jpg")
    os.symlink("gone", "photos/link.jpg")
    cv2.imwrite("photos/wall.png", np.full((90, 90), 128, np.uint8))
    shutil.copy(portrait_path, "photos/z.wrong")
    result = sanlite("predict", "photos", "--draw", "photos/drawn", *TINY, status=1)
    assert [len(json.loads(line)["faces"]) for line in result.stdout.splitlines()] == [1, 0, 1]
    assert all(f"photos/{name}" in result.stderr for name in [*bad, "pipe.jpg", "link.jpg"])
    assert "6 of 9 files failed" in result.stderr
    assert sorted(os.listdir("photos/drawn")) == ["a.jpg", "wall.png", "z.wrong.jpg"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("predict nowhere --out a.csv", "nowhere: no such file"),
        ("predict empty", "no images"),
        ("predict photos --out a.xlsx", "give --format"),
        ("predict photos --format pts", "a folder as --out"),
        ("predict photos --out empty --overwrite", "not a regular file"),
        ("predict photos --out photos/a.jpg/x.csv", "photos/a.jpg: Not a directory"),
        ("predict photos --draw a.png", "--draw takes a folder"),
        ("predict photos --landmarks 68 --out a.csv", "0 to 67"),
        ("predict photos --device abacus --out a.csv", "abacus"),
        ("demo --out a.txt", "must end in"),
        ("eval photos", "no .pts files"),
        ("eval photos/a.jpg", "is an image"),
        ("eval photos --degrade rain", "blur:SIGMA"),
    ],
)
def test_bad_input_gives_one_line_and_leaves_nothing(arguments, cause):
    os.mkdir("empty")
    name, *rest = arguments.split()
    (line,) = sanlite(name, *TINY, *rest, status=1).stderr.splitlines()
    assert cause in line
    assert sorted(os.listdir()) == ["empty", "photos"]


@pytest.mark.parametrize("out", ["a.jsonl", "a.json", "a.csv", "a.xml", "labels --format pts"])
def test_eval_reads_back_what_predict_wrote(out):
    sanlite("predict", "photos", "--out", *out.split(), *TINY)
    images = ["--images", "photos"] if "pts" in out else []
    (row,) = report(out.split()[0], "--boxes", "finder", *images)["landmarks"]
    assert row["found"] == 1
    assert row["nme"] < (1.2 if "xml" in out else 0.02)  # dlib's whole pixels


@pytest.mark.slow
@pytest.mark.parametrize("plot", ["ced.png", "ced.svg"])
def test_eval_of_a_folder_whose_name_is_not_utf_8(tiny, plot):
    write_pts("photos/a.pts", tiny.predict("photos/a.jpg").points[0])
    folder = os.fsdecode(b"caf\xe9")
    os.rename("photos", folder)
    assert "caf" in sanlite("eval", folder, "--plot", plot, "--out", "report.json", *TINY).stdout
    assert json.loads(Path("report.json").read_text())["landmarks"][0]["data"] == folder
    assert "caf?, tight" in Path(plot).read_text() if "svg" in plot else cv2.imread(plot).std() > 0


def test_a_folder_job_takes_a_phones_heic_photos(tiny, portrait):
    exif = Image.Exif()
    exif[0x0112] = 6  # held upright, so stored on its side
    stored = Image.fromarray(np.rot90(portrait[:256, 100:356, ::-1]))
    pillow_heif.register_heif_opener()
    stored.save("photos/IMG_1.HEIC", exif=exif.tobytes(), quality=80, enc_params={"preset": "ultrafast"})
    record = json.loads(sanlite("predict", "photos", *TINY).stdout.splitlines()[0])
    assert record["image"] == "photos/IMG_1.HEIC"
    expected = tiny.predict(portrait).points[0] - (100, 0)
    assert np.abs(record["faces"][0]["points"] - expected).mean() < 1


@pytest.mark.slow
def test_eval_gives_a_known_error_by_landmark_and_plots_it(tiny):
    points = tiny.predict("photos/a.jpg").points[0]
    points[8, 1] += 0.68 * np.linalg.norm(points[36] - points[45])
    write_pts("photos/a.pts", points)
    os.rename("photos", "a|b")
    said = sanlite("eval", "a|b", "--per-landmark", "--plot", "ced.png", *TINY).stdout
    sets, landmarks = ([line.split()[1::2] for line in table.splitlines()] for table in said.split("\n\n"))
    assert sets[3][:4] == [r"a\|b", "finder", "1", "100.0%"]
    assert [float(cell) for cell in sets[3][4:6]] == pytest.approx([1, 0.875], abs=0.005)
    point, region, _, error = landmarks[2 + 8]
    assert (point, region, float(error)) == ("8", "jaw", pytest.approx(68, abs=0.01))
    assert cv2.imread("ced.png").std() > 0


def test_eval_degrades_with_every_setting(tiny):
    write_pts("photos/a.pts", tiny.predict("photos/a.jpg").points[0])
    rows = report("photos", "--boxes", "tight", "--degrade", "all")["landmarks"]
    assert tuple(row["degradation"] for row in rows) == SETTINGS
    assert len({row["nme"] for row in rows}) == len(SETTINGS)
    assert max(row["nme"] for row in rows) < 8


def test_a_damaged_model_gives_one_line(tiny):
    record = Path(shutil.copytree(tiny.bundle.folder, "mine"), "model.json")
    record.write_text(json.dumps(tiny.bundle.meta | {"input_size": 0}))
    (line,) = sanlite("predict", "photos", "--model", "mine", status=1).stderr.splitlines()
    assert "mine/model.json: damaged, input_size is 0" in line


def test_eval_never_overwrites_its_labels():
    sanlite("predict", "photos", "--out", "a.json", *TINY)
    assert "is an input" in sanlite("eval", "a.json", "--out", "./a.json", "--overwrite", status=1).stderr


def test_eval_measures_the_finder_on_scenes():
    """One of the two labelled faces is there. No box that is mostly outside the photo can be a chance hit."""
    cv2.imwrite("photos/wall.png", np.full((90, 90), 128, np.uint8))
    Path("scenes.txt").write_text("photos/a.jpg\n2\n178 62 94 116\n500 500 200 200\nphotos/wall.png\n0\n")
    (row,) = report("scenes.txt")["finder"]
    assert (row["ap_320"], row["ap_640"], row["found"], row["faceless_with_a_face"]) == (0.5, 0.5, 0.5, 0)
