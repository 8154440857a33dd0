import pytest

from sanlite import InputError
from sanlite.formats import read_annotations
from sanlite.formats.wider import is_wider, read_wider

COORDINATES = " ".join(map(str, range(196)))


@pytest.fixture
def listing(tmp_path):
    for name in ("a.jpg", "my zoë.jpg", "WFLW_images/0--Parade/p 1.jpg", "WIDER_val/images/0--Parade/w.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def write(text, name="list.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("\ufeff" + text, encoding="utf-8", newline="\r\n")
        return tmp_path / name

    return write


def test_wflw_short_list(listing):
    (face,) = read_annotations(listing(f"{COORDINATES} 0--Parade/p 1.jpg\n\n"))
    assert (face.image.name, face.points[97].tolist(), face.box) == ("p 1.jpg", [194, 195], None)


def test_wflw_full_list_where_its_download_puts_it(listing):
    line = f"{COORDINATES} 1 2 30 40 0 0 1 0 0 0 0--Parade\\p 1.jpg"
    (face,) = read_annotations(listing(line, "WFLW_annotations/list_98pt_rect_attr_train_test/test.txt"))
    assert face.image.is_file()
    assert (face.points.shape, face.box.tolist()) == ((98, 2), [1, 2, 30, 40])


def test_boxes_with_a_name_as_macos_spells_it(listing):
    (face,) = read_annotations(listing("my zoe\u0308.jpg\t1 2 30.5 40"))
    assert (face.image.is_file(), face.points, face.box.tolist()) == (True, None, [1, 2, 30.5, 40])


def test_a_score_may_follow_a_box(listing):
    faces = read_annotations(listing("a.jpg 1.5 2 30 40 0.98\nmy zoë.jpg 1.5 2 30 40"))
    assert [face.box.tolist() for face in faces] == [[1.5, 2, 30, 40]] * 2


def test_the_original_sans_list_with_each_kind_of_annotation(listing):
    listing("1 1\n2 2\n3 3", "a.pts")
    listing("1 10 20 True\n2 30 60 True", "rows.txt")
    text = "a.jpg a.pts 1 2 30 40\nmy zoë.jpg rows.txt 1 2 30 40 33.5\na.jpg None 5 6 70 80"
    whole, partial, unlabelled = read_annotations(listing(text, "300w.test.GTB"))
    assert (whole.points.tolist(), whole.visible, whole.face_size) == ([[0, 0], [1, 1], [2, 2]], None, None)
    assert partial.points.tolist() == [[10, 20], [30, 60], [20, 40]]
    assert (partial.visible.tolist(), partial.face_size) == ([True, True, False], 33.5)
    assert (unlabelled.points, unlabelled.box.tolist()) == (None, [5, 6, 70, 80])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no labelled faces"),
        ("a.jpg 1 2 3 4\nb.jpg 1 2 3 4", "line 2: found no file 'b.jpg'"),
        ("a.jpg 50 50 20 20", "x0, y0, x1, y1.*inverted"),
        ("a.jpg 1,5 2 3 4", "'1,5'"),
        ("a.jpg 1 2 3", "expected 'image x0 y0 x1 y1'"),
        ("a.jpg None 1 2 3 4 0", "face size"),
        (f"{COORDINATES} a.jpg\n1 2 3", "line 2: expected 196 numbers"),
    ],
)
def test_a_bad_list_names_the_cause(listing, text, cause):
    with pytest.raises(InputError, match=cause):
        read_annotations(listing(text))


def test_wider_with_faceless_photos_and_invalid_boxes(listing):
    rows = "1 2 30 40 0 0 0 0 2 0 \n1 2 30 40 0 0 0 1 0 0\n1 2 0 40 0 0 0 0 0 0"
    text = f"a.jpg\n0\n0 0 0 0 0 0 0 0 0 0\na.jpg\n0\n0--Parade/w.jpg\n3\n{rows}\n"
    path = listing(text, "wider_face_split/wider_face_val_bbx_gt.txt")
    with pytest.raises(InputError, match="line 1: found no file"):
        read_wider(path)
    path = listing(text.replace("a.jpg", "0--Parade/w.jpg"), path)
    first, second, third = read_wider(path)
    assert is_wider(path) and not is_wider(listing("a.jpg 1 2 3 4\na.jpg 1 2 3 4"))
    assert first.boxes.shape == second.boxes.shape == (0, 4)
    assert (third.boxes[0].tolist(), third.valid.tolist()) == ([1, 2, 31, 42], [True, False, False])


def test_a_wider_file_that_is_cut_off(listing):
    with pytest.raises(InputError, match="ends after 1 of this image's 2 boxes"):
        read_wider(listing("a.jpg\n2\n1 2 3 4"))
