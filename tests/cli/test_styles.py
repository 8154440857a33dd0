import cv2
import numpy as np
import pillow_heif
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from sanlite.cli import styles as cli
from sanlite.cli.main import main
from sanlite.formats import read_annotations
from sanlite.formats.pts import write_pts
from sanlite.image import read_image
from sanlite.styles.datasets import apply_filter
from sanlite.train.filters import FILTERS, in_style


@pytest.fixture
def source(tmp_path, portrait):
    folder = tmp_path / "faces" / "tëst"
    folder.mkdir(parents=True)
    Image.fromarray(portrait[60:160, 180:260, ::-1]).save(folder / "a.PNG")
    write_pts(folder / "a.pts", np.arange(10.0).reshape(5, 2))
    return folder.parent


def styles(source, out, *more):
    return CliRunner().invoke(main, ["styles", str(source), "--out", str(out), *more])


def test_a_heic_photo_is_styled_under_its_own_name(source, tmp_path):
    photo = source / "b.heic"
    pillow_heif.register_heif_opener()
    Image.open(source / "tëst" / "a.PNG").save(photo)
    assert styles(source, tmp_path / "out").exit_code == 0
    expected = apply_filter(read_image(photo), FILTERS["gray"])
    assert cv2.absdiff(read_image(tmp_path / "out" / "gray" / "b.heic"), expected).mean() < 2


def test_each_style_is_a_data_set_with_the_same_labels(source, tmp_path):
    assert styles(source, tmp_path / "out").exit_code == 0
    assert (
        sorted(path.name for path in (tmp_path / "out").iterdir()) == sorted(FILTERS) == sorted(cli._STYLES)
    )
    (original,) = read_annotations(source)
    for style in FILTERS:
        (face,) = read_annotations(tmp_path / "out" / style)
        np.testing.assert_array_equal(face.points, original.points)
        np.testing.assert_array_equal(
            read_image(face.image), apply_filter(read_image(original.image), FILTERS[style])
        )


def test_a_turned_photo_stays_under_its_labels(source, tmp_path, portrait):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(portrait[:200, :300, ::-1])).save(source / "turned.jpg", exif=exif, quality=95)
    styles(source, tmp_path / "out", "--style", "gray")
    written = read_image(tmp_path / "out/gray/turned.jpg")
    assert np.abs(written - apply_filter(portrait[:200, :300], FILTERS["gray"]).astype(int)).mean() < 3


def test_strips_leave_no_seam(portrait):
    tall = cv2.resize(portrait, (30, 1203))
    whole = in_style(torch.from_numpy(tall).permute(2, 0, 1)[None] / 255, "sketch")[0].permute(1, 2, 0) * 255
    assert np.abs(apply_filter(tall, FILTERS["sketch"]) - whole.numpy()).max() < 0.51


def test_a_bad_file_is_named_and_a_second_run_does_only_what_is_missing(source, tmp_path):
    (source / "broken.jpg").write_bytes(b"")
    result = styles(source, tmp_path / "out")
    assert result.exit_code == 1 and "broken.jpg" in result.output
    done, lost = tmp_path / "out/gray/tëst/a.PNG", tmp_path / "out/light/tëst/a.PNG"
    inode = done.stat().st_ino
    lost.unlink()
    (source / "broken.jpg").unlink()
    assert styles(source, tmp_path / "out").exit_code == 0
    assert lost.exists() and done.stat().st_ino == inode
    assert not list((tmp_path / "out").rglob("broken*"))


def test_the_source_is_never_written_to(source, tmp_path):
    gray = source.rename(tmp_path / "gray")
    before = {path: path.read_bytes() for path in gray.rglob("*.*")}
    for out in (tmp_path, gray, gray / "styled"):
        result = styles(gray, out)
        assert result.exit_code == 1 and "overlaps" in result.output
    assert {path: path.read_bytes() for path in gray.rglob("*.*")} == before


def test_nothing_to_style_is_an_error(tmp_path):
    (tmp_path / "empty").mkdir()
    assert "holds no images" in styles(tmp_path / "empty", tmp_path / "out").output
    assert "not a folder" in styles(tmp_path / "missing", tmp_path / "out").output


def test_an_older_source_with_the_same_names_replaces_the_first_ones_pictures(source, tmp_path, portrait):
    other = tmp_path / "other" / "tëst"
    other.mkdir(parents=True)
    Image.fromarray(portrait[:50, :70]).save(other / "a.PNG")
    write_pts(other / "a.pts", np.ones((5, 2)))
    for folder in (source, other.parent):
        assert styles(folder, tmp_path / "out", "--style", "gray").exit_code == 0
    (face,) = read_annotations(tmp_path / "out/gray")
    assert read_image(face.image).shape == (50, 70, 3)
    np.testing.assert_array_equal(face.points, np.ones((5, 2)))
