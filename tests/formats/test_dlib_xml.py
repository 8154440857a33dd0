"""dlib's XML is not quite XML: it neither escapes nor unescapes a name, and copies the name's bytes."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from sanlite import InputError
from sanlite.formats import read_annotations
from sanlite.formats.record import Origin, Record
from sanlite.jobs.inputs import ImageTask
from sanlite.jobs.outputs import Output

BOX = b"<box top='2' left='1' width='3' height='3'>%s</box>"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dataset(name, encoding=b"ISO-8859-1", parts=b"", times=1):
    images = b"<image file='%s'>%s</image>\n" % (name, BOX % parts) * times
    head = b"<?xml version='1.0' encoding='%s'?>\n<dataset><name>R&D</name>" % encoding
    Path("a.xml").write_bytes(head + b"<images>" + images + b"</images></dataset>")
    return "a.xml"


@pytest.mark.parametrize(
    ("written", "encoding", "name"),
    [
        (b"Tom & Jerry.jpg", b"ISO-8859-1", "Tom & Jerry.jpg"),
        (b"a&b;c&copy.jpg", b"ISO-8859-1", "a&b;c&copy.jpg"),
        (b"a&amp;b.jpg", b"ISO-8859-1", "a&amp;b.jpg"),
        (b"a&amp;b&lt;&#10;&#x9854;.jpg", b"UTF-8", "a&b<\n顔.jpg"),
        (b"zo\xeb.jpg", b"ISO-8859-1", "zoë.jpg"),
        (b"zo\xeb.jpg", b"ISO-8859-1", os.fsdecode(b"zo\xeb.jpg")),
        (b"zo\xeb\x92s.jpg", b"windows-1252", "zoë\u2019s.jpg"),
        ("顔à.jpg".encode(), b"ISO-8859-1", "顔à.jpg"),
        ("zoë.jpg".encode(), b"no-such-encoding", "zoë.jpg"),
    ],
)
def test_names_as_dlib_and_as_xml_libraries_write_them(written, encoding, name):
    Path(name).touch()
    (face,) = read_annotations(dataset(written, encoding))
    assert (face.image.name, face.box.tolist()) == (name, [1, 2, 3, 4])


def test_an_escaped_name_means_what_it_did_in_the_release():
    Path("a&b.jpg").touch()
    Path("a&amp;b.jpg").touch()
    assert read_annotations(dataset(b"a&amp;b.jpg", b"UTF-8"))[0].image.name == "a&b.jpg"


def test_utf_16_is_refused_with_the_cure():
    Path("a.xml").write_text("<dataset/>", encoding="utf-16")
    with pytest.raises(InputError, match="not saved as UTF-8"):
        read_annotations("a.xml")


@pytest.mark.parametrize("name", ["Tom & Jerry.jpg", "O'Brien.jpg", 'the "one".jpg', "zoë 顔.jpg"])
def test_a_name_is_written_as_it_stands_and_reads_back(name):
    Path(name).touch()
    output, task = Output(Path("a.xml")), ImageTask(name, name)
    assert output.name_error(task) is None
    faces = '[{"box": [1, 2, 3, 4], "confidence": 1, "points": [[1, 2]]}]'
    output.write([(task, Record(name, 9, 9, faces))], Origin("san", 1))
    assert name.encode() in Path("a.xml").read_bytes()
    assert read_annotations("a.xml")[0].image.name == name


@pytest.mark.parametrize("name", ["a<b.jpg", "a>b.jpg", "a'b\"c.jpg", "a\nb.jpg", "a\rb.jpg", "a&amp;b.jpg"])
def test_a_name_that_dlib_would_misread_is_refused(name):
    assert f"{name!r}: dlib files cannot hold" in Output(Path("a.xml")).name_error(ImageTask(name, name))


@pytest.mark.slow
def test_a_large_file_is_streamed():
    Path("a.jpg").touch()
    parts = b"".join(b"      <part name='%02d' x='%d' y='300'/>\n" % (index, index) for index in range(68))
    path = dataset(b"a.jpg", parts=parts, times=400)
    tracemalloc.start()
    try:
        faces = read_annotations(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(faces) == 400 and np.array_equal(faces[-1].points[:, 0], range(68))
    assert peak < 3 * os.path.getsize(path)  # the whole tree would take over ten times
