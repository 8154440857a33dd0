"""Every way to bring a picture gives the same frame, and so the same face."""

import io
import struct
import sys
import traceback
import warnings
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from sanlite import InputError
from sanlite.evaluation.metrics import nme
from sanlite.image import load_image
from sanlite.image.files import Photo, read_header

pillow_heif.register_heif_opener()  # to write such files


@pytest.fixture(scope="module")
def bgr(portrait):
    return portrait[40:200, 160:290].copy()


@pytest.fixture(scope="module")
def picture(bgr):
    return Image.fromarray(bgr[..., ::-1])


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def assert_close(frame, expected, tolerance=0):
    assert frame.shape == expected.shape and frame.dtype == np.uint8
    assert abs(frame.astype(int) - expected).mean() <= tolerance


def as_gray(bgr):
    return np.repeat(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)[..., None], 3, 2)


HEIC = {"quality": 90, "enc_params": {"preset": "ultrafast"}}
# What the file stores, by the EXIF standard's "the 0th row is the ..., the 0th column is the ...".
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a[:, ::-1].swapaxes(0, 1),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: a[::-1].swapaxes(0, 1),
}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_exif_orientation_comes_upright(bgr, tmp_path, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / "photo"
    options = HEIC if kind == "HEIF" else {}
    Image.fromarray(STORED[orientation](bgr[..., ::-1])).save(path, kind, exif=exif.tobytes(), **options)
    with Image.open(path) as opened:
        for source in (path, str(path), path.read_bytes(), opened, opened):
            assert_close(load_image(source), bgr, 4)
    assert read_header(path)[0] == (130, 160)


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage", b"Exif\0\0II*\0\x08\0\0\0\xff\xff", b"Exif\0\0"])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damaged_exif_does_not_cost_the_photo(bgr, picture, kind, exif):
    assert_close(load_image(encoded(picture, kind, exif=exif)), bgr, 4)


@pytest.mark.parametrize(
    ("kind", "mode", "tolerance"),
    [
        *[(kind, "RGB", 0) for kind in ("PNG", "TIFF", "BMP", "PPM", "JPEG2000")],
        *[(kind, "RGBA", 0) for kind in ("PNG", "TIFF", "BMP")],
        *[(kind, "L", 0.1) for kind in ("PNG", "TIFF", "BMP")],
        *[(kind, "P", 3) for kind in ("PNG", "TIFF", "BMP", "GIF")],
        *[(kind, mode, 4) for kind in ("JPEG", "WEBP") for mode in ("RGB", "L")],
        ("PNG", "LA", 0.1),
        ("TIFF", "LA", 0.1),
        ("WEBP", "RGBA", 4),
        ("JPEG", "CMYK", 4),
        ("TIFF", "CMYK", 0),
    ],
)
def test_file_formats_and_colour_modes(bgr, picture, kind, mode, tolerance):
    converted = picture.quantize() if mode == "P" else picture.convert(mode)
    for source in (encoded(converted, kind), converted):
        assert_close(load_image(source), as_gray(bgr) if mode[0] == "L" else bgr, tolerance)


@pytest.mark.parametrize(
    ("kind", "mode", "tolerance"),
    [
        ("PNG", "RGBA", 0.3),
        ("PNG", "LA", 0.3),
        ("TIFF", "RGBA", 0.3),
        ("WEBP", "RGBA", 3),
        ("AVIF", "RGBA", 3),
    ],
)
def test_transparent_pixels_show_white(bgr, picture, kind, mode, tolerance):
    alpha = np.repeat(np.uint8([0, 100, 200, 255]), 40)[:, None].repeat(130, 1)
    erased = picture.convert(mode)
    erased.putalpha(Image.fromarray(alpha))
    shown = 255 - (255 - (as_gray(bgr) if mode == "LA" else bgr)) * (alpha[..., None] / 255)
    for source in (encoded(erased, kind), erased):
        assert_close(load_image(source), shown, tolerance)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kind", "mode"), [("GIF", "P"), ("PNG", "P"), ("PNG", "L"), ("PNG", "I;16")])
def test_a_transparent_colour_shows_white(kind, mode):
    image = Image.fromarray(np.uint8([[0, 7, 90]])).convert(mode)
    assert load_image(encoded(image, kind, transparency=7))[0, :, 0].tolist() == [0, 255, 90]


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_transparent_16_bit_pixels_show_white(bgr, suffix):
    pixels, shown = with_alpha(sensor(bgr, 16), 65535), bgr.copy()
    pixels[:80, :, 3], shown[:80] = 0, 255
    content = cv2.imencode(suffix, pixels)[1].tobytes()
    if suffix == ".tiff":  # OpenCV does not say what the fourth channel is
        content = tiff_of(pixels[..., [2, 1, 0, 3]].copy(), {338: 2})
    assert_close(load_image(content), shown)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("depth", [1, 3, 4])
def test_16_bit_files(bgr, suffix, depth):
    expected = as_gray(bgr) if depth == 1 else bgr
    pixels = cv2.cvtColor(expected, cv2.COLOR_BGR2BGRA)[..., :depth].astype(np.uint16) * 257
    assert_close(load_image(cv2.imencode(suffix, pixels)[1].tobytes()), expected)


def with_alpha(array, alpha):
    return np.dstack([array, np.full(array.shape[:2], alpha, array.dtype)])


def sensor(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("depth", [1, 3, 4])
@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("hot", [False, True])
def test_a_sensors_bits_in_a_16_bit_file(bgr, suffix, depth, bits, hot):
    expected = as_gray(bgr) if depth == 1 else bgr.copy()
    pixels = cv2.cvtColor(sensor(expected, bits), cv2.COLOR_BGR2BGRA)[..., :depth].copy()
    if hot:
        pixels[0, 0], expected[0, 0] = 65535, 255
    assert_close(load_image(cv2.imencode(suffix, pixels)[1].tobytes()), expected)


@pytest.mark.parametrize("where", [np.s_[8, 8], np.s_[7:10, 7:10], np.s_[40], np.s_[:, 0], np.s_[::24, ::20]])
def test_hot_pixels_do_not_darken_the_picture(bgr, where):
    expected = bgr.copy()
    expected[where] = 255
    for pixels, hot in ((sensor(bgr, 10), 4095), (sensor(bgr, 10), 65535), (bgr / 255, 30)):
        pixels[where] = hot
        assert_close(load_image(pixels), expected)


def test_a_small_face_in_the_dark_is_no_hot_pixel(bgr):
    scene = np.pad(cv2.resize(bgr, (16, 20)), ((500, 500), (500, 500), (0, 0))) | 1
    assert_close(load_image(sensor(scene, 16)), scene)


@pytest.mark.parametrize("brightest", [300, 1023, 5000])
@pytest.mark.parametrize("lamp", [6, 30, 90])
def test_a_lamp_does_not_hide_a_dim_face(tiny, portrait, brightest, lamp):
    scene = np.rint(portrait * (brightest / 255)).astype(np.uint16)
    scene[:lamp, -lamp:] = 65535
    for source in (scene, cv2.imencode(".png", scene[..., 1], [cv2.IMWRITE_PNG_COMPRESSION, 0])[1].tobytes()):
        assert nme(tiny.predict(source).points, tiny.predict(portrait).points).item() < 3


def test_a_lit_face_in_a_noisy_night_is_found(tiny, portrait):
    scene = np.random.default_rng(0).integers(0, 400, (640, 640, 3), np.uint16)
    scene[200:320, 200:320] = sensor(cv2.resize(portrait[35:215, 134:314], (120, 120)), 16)
    assert len(tiny.predict(scene)) == 1


def test_brightness_takes_no_step_as_the_values_grow():
    highs = np.geomspace(250, 65535, 400).astype(np.uint16)
    shown = np.array([load_image(np.full((2, 2), high))[0, 0, 0] for high in highs], int)
    assert shown[0] == 250 and shown.min() >= 190 and abs(np.diff(shown)).max() <= 6


def tiff_of(pixels, more):
    """16-bit RGB or RGBA, which Pillow cannot write."""
    depth = pixels.shape[2]
    tags = {256: pixels.shape[1], 257: len(pixels), 262: 2, 273: 16, 277: depth, 279: pixels.nbytes, **more}
    entries = sorted([(258, 3, depth, 8), *((tag, 4, 1, value) for tag, value in tags.items())])
    head = struct.pack("<4sI4H", b"II*\0", 16 + pixels.nbytes, 16, 16, 16, 16)
    table = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return head + pixels.tobytes() + struct.pack("<H", len(entries)) + table + bytes(4)


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


@pytest.mark.parametrize("orientation", STORED)
def test_16_bit_colour_comes_upright(bgr, orientation):
    stored = sensor(STORED[orientation](bgr), 10)
    exif = Image.Exif()
    exif[0x0112] = orientation
    png = cv2.imencode(".png", stored)[1].tobytes()
    assert_close(load_image(png[:33] + png_chunk(b"eXIf", exif.tobytes()[6:]) + png[33:]), bgr)
    assert_close(load_image(tiff_of(stored[..., ::-1], {274: orientation})), bgr)


def test_16_bit_planes_are_refused_rather_than_scrambled(bgr):
    with pytest.raises(InputError, match="a plane for each colour"):
        load_image(tiff_of(sensor(bgr, 16), {284: 2}))


def test_cut_off_16_bit_colour_is_refused(bgr):
    with pytest.raises(InputError, match="cut-off 16-bit PNG"):
        load_image(cv2.imencode(".png", sensor(bgr, 16))[1].tobytes()[:-500])


def test_a_float_tiff_is_read_if_gray_and_else_told_why_not(bgr):
    gray = as_gray(bgr)
    assert_close(load_image(cv2.imencode(".tiff", np.float32(gray[..., 0] / 255))[1].tobytes()), gray)
    plain = [cv2.IMWRITE_TIFF_COMPRESSION, 1]
    with pytest.raises(InputError, match=r"a TIFF of floats.*save it in 8 or 16 bits"):
        load_image(cv2.imencode(".tiff", np.float32(bgr / 255), plain)[1].tobytes())


def test_10_bit_colour_in_a_16_bit_ppm(bgr):
    assert_close(load_image(cv2.imencode(".ppm", sensor(bgr, 10))[1].tobytes()), bgr, 1)


def test_a_10_bit_heic_in_tiles(bgr):
    file = io.BytesIO()
    pixels = sensor(bgr[..., ::-1], 16).tobytes()
    pillow_heif.from_bytes("RGB;16", (130, 160), pixels).save(file, tile_size=64, **HEIC)
    assert b"grid" in file.getvalue()
    assert_close(load_image(file.getvalue()), bgr, 4)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"optimize": True, "quality": 98}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_not_its_picture(picture, mode, options):
    for width in range(120, 130):  # the last block ends on different bits
        content = encoded(picture.crop((0, 0, width, 90)).convert(mode), "JPEG", **options)
        for missing in (1, 2):
            assert np.array_equal(load_image(content[:-missing]), load_image(content))
        with pytest.raises(InputError, match="truncated"):
            load_image(content[: -len(content) // 25])


def test_running_out_of_memory_is_not_called_a_bad_file(picture, monkeypatch):
    content = encoded(picture, "PNG")
    monkeypatch.setattr(Image.Image, "crop", lambda *_: bytearray(1 << 60))
    with pytest.raises(MemoryError):
        load_image(content)


def test_a_cut_off_progressive_jpeg_is_refused(picture):
    content = encoded(picture, "JPEG", progressive=True)
    after_a_coarse_scan = content.index(b"\xff\xc4", content.index(b"\xff\xda"))
    for size in (len(content) - 50, len(content) // 2, content.rindex(b"\xff\xda"), after_a_coarse_scan):
        with pytest.raises(InputError, match="truncated"):
            load_image(content[:size])


@pytest.mark.parametrize("name", ["PHOTO.JPG", "really-png.jpg", "no extension", "é 顔 🙂.png"])
def test_a_files_name_does_not_matter(bgr, picture, tmp_path, name):
    picture.save(tmp_path / name, "PNG")
    assert_close(load_image(tmp_path / name), bgr)
    assert_close(load_image(tmp_path / name, channels="rgb"), bgr)


def test_a_photo_of_several_bands(portrait):
    assert_close(load_image(Image.fromarray(portrait[:500, :, ::-1])), portrait[:500])


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (701, 333), (1203, 517)])  # up to five bands
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}, {"keep_rgb": True}])
def test_a_jpeg_has_pillows_own_pixels(picture, size, options):
    content = encoded(picture.resize(size), "JPEG", **options)
    frame = load_image(content)
    assert_close(frame, np.asarray(Image.open(io.BytesIO(content)))[..., ::-1])
    assert frame.flags.writeable


@pytest.fixture
def any_jpeg_is_large(monkeypatch):
    monkeypatch.setattr("sanlite.image.files._LARGE_PIXELS", 0)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize(("mode", "options"), [("RGB", {}), ("L", {"progressive": True}), ("CMYK", {})])
def test_a_reduced_jpeg_says_where_it_lies(any_jpeg_is_large, orientation, mode, options):
    y, x = np.mgrid[:203, :301]
    spot = np.uint8(255 * np.exp(-((x - 120.3) ** 2 + (y - 77.6) ** 2) / 400))
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORED[orientation](spot)).convert(mode)
    photo = Photo(encoded(stored, "JPEG", exif=exif.tobytes(), quality=98, **options))
    assert (photo.width, photo.height) == (301, 203)
    for step, expected in (20, 8), (7.9, 4), (2, 2), (4, 2), (0.5, 1):
        frame, scale, origin = photo.reduced(step)
        moments = cv2.moments(frame[..., 0])
        centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        assert scale == expected and abs(centre * scale + origin - (120.3, 77.6)).max() < 0.2


def test_a_cut_off_jpeg_is_refused_at_any_scale(any_jpeg_is_large, picture):
    with pytest.raises(InputError, match="truncated"):
        Photo(encoded(picture, "JPEG")[:-200]).reduced(8)


def test_a_phones_jpeg_with_a_second_picture_is_reduced_too(any_jpeg_is_large, picture):
    content = encoded(picture, "MPO", save_all=True, append_images=[picture.resize((9, 9))])
    assert Photo(content).reduced(2).frame.shape == (80, 65, 3)


def test_a_lossless_jpeg_is_decoded_whole(any_jpeg_is_large):
    head = bytes.fromhex(
        "ffd8 ffc3000b 08 0040 0040 01 011100 ffc40014 00 01" + "00" * 16 + "ffda0008 010100 010000"
    )
    assert_close(Photo(head + bytes(512) + b"\xff\xd9").reduced(8).frame, np.full((64, 64, 3), 128))


def test_open_files(bgr, picture, tmp_path):
    class Upload:  # as from a socket, which cannot seek
        read = io.BytesIO(encoded(picture, "PNG")).read

    just_written = io.BytesIO()
    picture.save(just_written, "PNG")
    picture.save(tmp_path / "a.png")
    with open(tmp_path / "a.png", "rb") as file:
        for source in (file, file, just_written, Upload()):
            assert_close(load_image(source), bgr)
    for source in (file, io.StringIO("a.png")):
        with pytest.raises(InputError, match="mode 'rb'"):
            load_image(source)


@pytest.mark.parametrize("tags", [{0xC612: b"\1\4\0\0"}, {254: 1}], ids=["DNG", "NEF"])
def test_a_raw_files_preview_is_not_taken_for_its_picture(picture, tags):
    with pytest.raises(InputError, match="RAW"):
        load_image(encoded(picture, "TIFF", tiffinfo=tags))


@pytest.mark.parametrize("start", [b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"])
def test_jpeg_xl_is_named(start):
    with pytest.raises(InputError, match="JPEG XL"):
        load_image(start + bytes(99))


def test_only_heic_needs_pillow_heif(bgr, picture, monkeypatch):
    content = encoded(picture, "HEIF", **HEIC)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert_close(load_image(encoded(picture, "AVIF")), bgr, 4)
    with pytest.raises(InputError, match=r"HEIC.*pip install.*pillow-heif"):
        load_image(content)


def test_a_url_is_not_shown():
    url = "https://host/a.jpg?token=SECRET"
    with pytest.raises(InputError, match="https://host") as caught:
        load_image(url)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_a_callers_jpeg_stays_usable(picture):
    content = encoded(picture, "JPEG")
    opened = Image.open(io.BytesIO(content))
    load_image(opened)
    assert opened.tobytes() == Image.open(io.BytesIO(content)).tobytes()


def test_a_damaged_jpeg_is_refused_whenever_pillow_refuses_it(picture):
    content, random, refused = encoded(picture, "JPEG"), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(2, 700, 3)] = random.integers(0, 256, 3)  # in the header
        try:
            expected = load_image(Image.open(io.BytesIO(damaged)))
        except (OSError, InputError, Image.DecompressionBombError):
            refused += 1
            with pytest.raises(InputError):
                load_image(damaged.tobytes())
        else:
            assert np.array_equal(load_image(damaged.tobytes()), expected)
    assert 0 < refused < 300


def test_a_damaged_jpeg_prints_nothing(picture, capfd):
    content = encoded(picture, "JPEG")
    assert load_image(content[:2000] + content[2500:]).shape == (160, 130, 3)
    assert capfd.readouterr() == ("", "")


def test_a_tag_of_the_wrong_type_does_not_stop_the_turning(bgr):
    # The orientation, then a resolution given as text.
    tags = struct.pack("<H" + "HHII" * 2 + "I", 2, 0x0112, 3, 1, 6, 0x011A, 2, 4, 0x636261, 0)
    stored = Image.fromarray(STORED[6](bgr[..., ::-1]))
    assert_close(load_image(encoded(stored, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)), bgr, 4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF"])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.95])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cut_off_file_is_named(picture, tmp_path, kind, share):
    content = encoded(picture, kind)
    (tmp_path / "cut.img").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match=r"cannot decode .*cut\.img: "):
        load_image(tmp_path / "cut.img")


def test_a_file_that_is_no_image_is_named(tmp_path):
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    with pytest.raises(InputError, match=r"page\.jpg: not an image"):
        load_image(tmp_path / "page.jpg")


def png_claiming(width, height):
    """A 1x1 file with another size in its header: decoding it would fail with a different message."""
    content = encoded(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize("size", [(13_000, 13_000), (30_000, 30_000), (40_000, 10)])
def test_an_image_past_the_limit_is_refused_before_decoding(size):
    with pytest.raises(InputError, match=r"too large.*160 megapixels"):
        load_image(png_claiming(*size))


def test_120_megapixels_reach_the_decoder_without_a_warning():
    with warnings.catch_warnings(record=True) as caught, pytest.raises(InputError, match="truncated"):
        warnings.simplefilter("always")
        load_image(png_claiming(12_000, 10_000)[:-20])
    assert not caught
