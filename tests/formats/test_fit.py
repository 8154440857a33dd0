"""Labels that were made for another size or turn of their image are refused."""

import json

import numpy as np
import pytest
from PIL import Image

from sanlite import InputError
from sanlite.formats import read_annotations
from sanlite.formats.pts import write_pts
from sanlite.formats.record import Origin, Record
from sanlite.jobs.inputs import ImageTask
from sanlite.jobs.outputs import Output

UPRIGHT = np.linspace((5, 20), (25, 22), 68)  # the eye corners lie left to right


def photo(path, orientation=1):
    """Stored as 64x48."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", (64, 48)).save(path, exif=exif)
    return str(path)


def labels(path, image, size):
    face = {"box": [1, 2, 30, 40], "confidence": 1, "points": UPRIGHT.tolist()}
    Output(path).write([(ImageTask(image, "a"), Record(image, *size, json.dumps([face])))], Origin("san", 68))
    return path


@pytest.mark.parametrize("suffix", ["jsonl", "json", "xml"])
@pytest.mark.parametrize(
    ("orientation", "right", "wrong", "cause"),
    [
        (1, (64, 48), (512, 384), r"labelled as 512x384, but .*a.jpg is 64x48; scale"),
        (6, (48, 64), (64, 48), r"labelled as 64x48, but .*a.jpg is 48x64; its EXIF orientation"),
    ],
)
def test_a_stated_size_must_be_the_upright_images(tmp_path, suffix, orientation, right, wrong, cause):
    image = photo(tmp_path / "a.jpg", orientation)
    for name, size in ("right", right), ("unstated", (0, 0)):
        assert len(read_annotations(labels(tmp_path / f"{name}.{suffix}", image, size))) == 1
    with pytest.raises(InputError, match=f"wrong.{suffix}.*{cause}"):
        read_annotations(labels(tmp_path / f"wrong.{suffix}", image, wrong))


@pytest.mark.parametrize(("orientation", "stored"), [(3, 47 - UPRIGHT), (6, UPRIGHT[:, ::-1])])
def test_with_no_size_to_tell_fallen_faces_do(tmp_path, orientation, stored):
    for name in "abc":
        photo(tmp_path / f"{name}.jpg", orientation)
        write_pts(tmp_path / f"{name}.pts", stored if name == "a" else UPRIGHT)
    assert len(read_annotations(tmp_path)) == 3  # one person lies down
    write_pts(tmp_path / "b.pts", stored)
    with pytest.raises(InputError, match=r"not upright.*a\.jpg.*stored pixels"):
        read_annotations(tmp_path)
    for name in "abc":
        photo(tmp_path / f"{name}.jpg")
    assert len(read_annotations(tmp_path)) == 3
