"""The formats that go both ways: what we write reads back, and so does what other programs write."""

import csv
import json
import tracemalloc

import numpy as np
import pytest

from sanlite import Faces, InputError
from sanlite.analysis.values import to_json
from sanlite.formats import read_annotations
from sanlite.formats.record import Origin, Record
from sanlite.jobs.inputs import ImageTask
from sanlite.jobs.outputs import Output

NAMES = [
    "=1+1.jpg",
    "+a.jpg",
    "-a.jpg",
    "@a.jpg",
    " a.jpg",
    "a, \"b\"; 'c'.jpg",
    "<a>&amp;.jpg",
    "zoë\n顔.jpg",
]
POINTS = np.random.default_rng(0).uniform(-50, 2000, (2, 101, 2)).astype(np.float32)
FACES = Faces(POINTS, np.ones((2, 101)), np.float32([[-1.25, 2, 30, 40], [5, 6, 70, 80]]), np.ones(2))


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*NAMES, "a.jpg"]:
        (tmp_path / name).touch()


def write(path):
    found = {"a.jpg": FACES[:0], **dict.fromkeys(NAMES, FACES)}
    records = [Record(name, 9, 9, to_json(faces)) for name, faces in found.items()]
    Output(path).write(
        [(ImageTask(record.image, record.image), record) for record in records], Origin("san", 101)
    )
    return path


@pytest.mark.parametrize("folder", [".", "deep/down"])
@pytest.mark.parametrize(
    ("suffix", "within"), [("jsonl", 6e-4), ("json", 6e-4), ("csv", 6e-3), ("xml", 0.501)]
)
def test_what_is_written_reads_back_from_anywhere(tmp_path, monkeypatch, folder, suffix, within):
    path = write(tmp_path / folder / f"labels.{suffix}")
    monkeypatch.chdir(tmp_path.parent)
    faces = read_annotations(path)
    assert [face.image.resolve() for face in faces[::2]] == [tmp_path / name for name in NAMES]
    assert np.abs([face.points for face in faces[-2:]] - POINTS).max() <= within
    assert np.abs([face.box for face in faces[-2:]] - FACES.boxes).max() <= within
    assert "model-labelled" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["a\rb.jpg", "a\r\nb.jpg", "\ra.jpg"])
def test_a_carriage_return_in_a_name_reads_back_from_csv(tmp_path, name):
    (tmp_path / name).touch()
    record = Record(name, 9, 9, to_json(FACES[:1]))
    Output(tmp_path / "a.csv").write([(ImageTask(name, name), record)], Origin("san", 101))
    assert read_annotations("a.csv")[0].image.name == name


def test_a_name_that_ends_in_white_space_is_refused_for_csv(tmp_path):
    assert "cannot hold this name" in Output(tmp_path / "a.csv").name_error(ImageTask("a.jpg\r", "a.jpg\r"))


def test_no_csv_cell_of_text_starts_a_formula(tmp_path):
    with write(tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.reader(stream))
    assert [row[0] for row in rows[2:12:2]] == [f"./{name}" for name in NAMES[:5]]
    assert {len(row) for row in rows} == {7 + 3 * 101}


def test_dlib_parts_sort_as_text_and_hold_whole_numbers(tmp_path):
    text = write(tmp_path / "a.xml").read_text(encoding="utf-8")
    assert f"<part name='002' x='{round(POINTS[0, 2, 0])}' y='{round(POINTS[0, 2, 1])}'/>" in text


def test_coco_ids_and_areas(tmp_path):
    document = json.loads(write(tmp_path / "a.json").read_text())
    assert [face["id"] for face in document["annotations"]] == list(range(1, 17))
    last = document["annotations"][-1]
    assert (last["image_id"], last["bbox"], last["area"]) == (9, [5, 6, 65, 74], 65 * 74)
    assert len(document["categories"][0]["keypoints"]) == last["num_keypoints"] == 101


def coco(annotation, images=({"id": 7, "file_name": "a.jpg"},)):
    crowd = {"image_id": 7, "iscrowd": 1}
    return json.dumps({"images": images, "annotations": [crowd, {"image_id": 7, **annotation}]})


def dlib(parts, box="<box top='2' left='1' width='3' height='3'>"):
    ignored = "<box top='0' left='0' width='9' height='9' ignore='1'/>"
    return f"<dataset><images><image file='a.jpg'>{ignored}{box}{parts}</box></image></images></dataset>"


TRIPLES = [1.5, 2, 2, 0, 0, 0, 30, 40, 1]


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("csv", "image,x0,y0,x1,y1,x2,y2\r\na.jpg,1.5,2,,,30,40\r\n,,,,,,\r\n"),
        ("CSV", "\ufeffsep=;\nMy faces\n\nImage;X0;Y0;X1;Y1;X2;Y2;\n a.jpg ;1,5;2;;;30;40;\n"),
        ("csv", ",x_3,x_2,x_1,y_3,y_2,y_1,file name,note\n0,30,,1.5,40,,2,a.jpg,\n"),
        (
            "tsv",
            "image_name\tpart_0_x\tpart_0_y\tpart_1_x\tpart_1_y\tpart_2_x\tpart_2_y\na.jpg\t1.5\t2\t\t\t30\t40",
        ),
        ("json", coco({"keypoints": TRIPLES})),
        ("json", coco({"keypoints": [0] * 51, "face_kpts": TRIPLES, "face_valid": True})),
        ("jsonl", '{"image": "a.jpg", "faces": [{"points": [[1.5, 2], null, [30, 40]]}]}\n\n'),
        ("xml", dlib("<part name='02' x='30' y='40'/><part name='00' x='1.5' y='2'/>")),
        ("xml", dlib("<part name='1' x='1.5' y='2'/><part name='3' x='30' y='40'/>")),
    ],
)
def test_other_programs_files_with_an_unlabelled_point(tmp_path, suffix, text):
    (tmp_path / f"a.{suffix}").write_bytes(text.encode())
    (face,) = read_annotations(f"a.{suffix}")
    assert face.visible.tolist() == [True, False, True]
    assert face.points[face.visible].tolist() == [[1.5, 2], [30, 40]]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_long_file_is_never_in_memory_whole(tmp_path, suffix):
    results = [(ImageTask("a.jpg", "a.jpg"), Record("a.jpg", 9, 9, to_json(FACES)))] * 100
    Output(path := tmp_path / f"long.{suffix}").write(results, Origin("san", 101))
    read_annotations(write(tmp_path / f"short.{suffix}"))  # so that imports do not count
    tracemalloc.start()
    faces = read_annotations(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(faces) == 200 and peak < 1.5 * path.stat().st_size


def test_imglab_declares_latin_1_and_writes_utf_8(tmp_path):
    (tmp_path / "zoë.jpg").touch()
    text = "<?xml version='1.0' encoding='ISO-8859-1'?>" + dlib("").replace("a.jpg", "zoë.jpg")
    (tmp_path / "a.xml").write_bytes(text.encode())
    (face,) = read_annotations("a.xml")
    assert (face.image.name, face.box.tolist()) == ("zoë.jpg", [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        *[(suffix, "", "the file is empty") for suffix in ("csv", "json", "jsonl", "xml")],
        ("csv", "a.jpg,1,2", "no header row"),
        ("csv", "image,x0,y0,x1\na.jpg,1,2,3", "column y1 is missing"),
        ("csv", "image,x0,y0,x0\na.jpg,1,2,3", "two columns are named x0"),
        ("csv", "image,x0,y0\na.jpg,1,5,2,5", "line 2: the row has 5 cells"),
        ("csv", "image,x0,y0\na.jpg,1", "line 2: the row has 2 cells"),
        ("csv", "image,x0,y0\na.jpg,1,", "line 2: expected a number"),
        ("csv", "image;x0;y0\na.jpg;1,234;56", "'1,234' could hold a decimal comma or a thousands"),
        ("csv", "image;x0;y0\na.jpg;1.234;56,5", "decimal comma or a thousands"),
        ("csv", "image,x0,y0\n,1,2", "name is missing"),
        ("json", coco({"keypoints": [1, 2, 3, 4]}), "annotation 2.*triples"),
        ("json", coco({"keypoints": [10, 20, 30, 40, 50, 60]}), "flag is not"),
        ("json", coco({"image_id": 8}), "no image has the id 8"),
        ("json", coco({}, [{"id": 7, "file_name": "a.jpg"}] * 2), "same id"),
        ("json", coco({"keypoints": [float("nan"), 1, 2]}), "coordinate is nan"),
        ("json", "[]", "COCO object"),
        ("json", '{"image":"a.jpg"}', r"name it \.jsonl"),
        ("jsonl", '{"image": "a.jpg", "faces": [{"points": [[1, 2', "line 1: not valid JSON"),
        ("jsonl", '{"frame": 0, "faces": [{"points": [[1, 2]]}]}', "'image' is missing"),
        ("xml", dlib("")[:-5], "not well-formed"),
        ("xml", "<annotation/>", "got <annotation>"),
        ("xml", dlib("<part name='0' x='1' y='2'/>" * 2), "comes twice"),
        ("xml", dlib("<part name='99999999999' x='1' y='2'/>"), "up to 10000"),
        ("xml", dlib("", "<box top='1'>"), "lacks the attribute 'left'"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, suffix, text, cause):
    (tmp_path / f"a.{suffix}").write_text(text)
    with pytest.raises(InputError, match=f"a.{suffix}.*{cause}"):
        read_annotations(f"a.{suffix}")
