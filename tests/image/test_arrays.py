"""Arrays, camera buffers and a decoder's pictures give the same frame as the BGR array."""

from fractions import Fraction

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from sanlite import InputError
from sanlite.image import DeviceFrame, load_image
from sanlite.image.frame import YuvFrame, to_bgr
from tests.image.layouts import LAYOUTS, in_layout


@pytest.fixture(scope="module")
def bgr(portrait):
    return portrait[40:200, 160:290].copy()


def assert_close(frame, expected):
    np.testing.assert_array_equal(to_bgr(frame), expected, strict=True)


def with_alpha(array, alpha):
    return np.dstack([array, np.full(array.shape[:2], alpha, array.dtype)])


ARRAYS = {
    "alpha": lambda a: with_alpha(a, 255),
    "uint16": lambda a: a.astype(np.uint16) * 257,
    "big-endian": lambda a: (a.astype(np.uint16) * 257).astype(">u2"),
    "12 bits": lambda a: np.rint(a * (4095 / 255)).astype(np.uint16),
    "bytes in uint16": lambda a: a.astype(np.uint16),
    "int64": lambda a: a.astype(np.int64),
    "float64 to 1": lambda a: a / 255,
    "float16 to 1": lambda a: (a / 255).astype(np.float16),
    "float32 to 255": lambda a: a.astype(np.float32),
    "float to 1, alpha to 255": lambda a: with_alpha(a / 255, 255),
    "strided": lambda a: np.repeat(a, 2, 1)[:, ::2],
    "reversed": lambda a: a[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
    "part of a larger one": lambda a: np.pad(a, ((2, 2), (2, 2), (0, 0)))[2:-2, 2:-2],
    "Fortran": np.asfortranarray,
    "Fortran floats": lambda a: np.asfortranarray(a / 255),
}


@pytest.mark.parametrize("make", ARRAYS.values(), ids=ARRAYS)
def test_arrays_of_any_type_and_layout(bgr, make):
    for channels, array in (("bgr", make(bgr)), ("rgb", make(bgr[..., ::-1]))):
        array.flags.writeable = False  # so any write to the caller's array raises
        assert_close(load_image(array, channels), bgr)


def test_gray_arrays(bgr):
    gray = cv2.cvtColor(bgr[..., 1], cv2.COLOR_GRAY2BGR)
    for array in (gray[..., 0], gray[..., :1], gray[..., 0] / 255, gray[..., :1].astype(np.uint16) * 257):
        assert_close(load_image(array), gray)


def test_floats_that_overshoot_white_are_clipped():
    assert load_image(np.array([[0, 0.2, 1.04]]))[0, :, 0].tolist() == [0, 51, 255]
    assert load_image(np.array([[0, 51, 260.0]]))[0, :, 0].tolist() == [0, 51, 255]


def test_tensors(bgr):
    tensor = torch.from_numpy(bgr)
    assert_close(load_image(tensor), bgr)
    assert_close(load_image((tensor / 255).requires_grad_()), bgr)


def test_a_frame_is_not_copied(bgr):
    assert load_image(bgr) is bgr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "None, as from a cv2.imread that failed; expected a path"),
        (np.full((8, 8, 3), -0.5), "from -0.5 to -0.5; expected floats in 0..1 or 0..255"),
        (np.array([[0.5, np.nan]]), "holds NaN; expected floats"),
        (np.array([[0.5, np.inf]]), "to inf; expected floats"),
        (np.array([[0, 65535.0]]), "to 65535; expected floats"),
        (np.array([[-3, 9]]), "from -3 to 9; expected integers"),
        (np.zeros((8, 8), bool), "dtype bool; expected integers or floats"),
        (np.zeros((3, 64, 48), np.uint8), r"\(3, 64, 48\); expected \(H, W\).*channels-first"),
        (torch.zeros(3, 64, 48), "channels-first"),
        (torch.zeros(8, 8, 3, dtype=torch.bfloat16), "cannot read the Tensor"),
        (np.zeros((2, 8, 8, 3), np.uint8), "use predict_batch"),
        (np.zeros((8, 8, 2), np.uint8), "C = 1, 3 or 4"),
        (np.zeros((0, 8, 3), np.uint8), r"empty, of shape \(0, 8, 3\)"),
        (np.array([]), r"shape \(0,\); expected"),
        (Image.new("RGB", (0, 0)), "empty"),
        (np.zeros((1, 40_000), np.uint8), "40000x1; the limit is"),
        (["a.jpg"], "is a list; expected a path"),
        (b"", "0 bytes given: empty"),
        ("missing.jpg", "cannot read missing.jpg: No such file"),
        (".", "cannot read .: Is a directory"),
    ],
)
def test_what_is_no_image_says_what_came_and_what_is_wanted(source, message):
    with pytest.raises(InputError, match=message):
        load_image(source)


def test_an_unknown_channel_order(bgr):
    with pytest.raises(InputError, match="'RGBA'; expected one of bgr, rgb, nv12"):
        load_image(bgr, "RGBA")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_bytes_in_any_layout_are_read_in_place(bgr, layout):
    array, channels, expected = in_layout(bgr, layout)
    frame = load_image(array, channels)
    assert all(
        np.shares_memory(plane, array) for plane in (frame[:3] if isinstance(frame, YuvFrame) else [frame])
    )
    assert frame.shape == bgr.shape and load_image(frame) is frame
    assert np.abs(to_bgr(frame).astype(int) - expected).max() <= (1 if isinstance(frame, YuvFrame) else 0)


@pytest.mark.parametrize(
    ("shape", "dtype", "channels", "message"),
    [
        ((6, 8, 3), np.uint8, "nv12", r"shape \(6, 8, 3\); nv12 is uint8 of shape \(H \* 3 / 2, W\)"),
        ((8, 8), np.uint8, "i420", "i420 is uint8 of shape"),
        ((6, 7), np.uint8, "nv12", "even W"),
        ((6, 8), np.uint16, "nv12", "is uint16"),
        ((72,), np.uint8, "nv12", r"shape \(72,\)"),
        ((0, 8), np.uint8, "nv12", "empty"),
        ((6, 8), np.uint8, "yuyv", r"\(H, W, 2\)"),
        ((6, 8, 2), np.uint8, "bgr", "pass channels='yuyv'"),
    ],
)
def test_a_camera_buffer_of_the_wrong_shape(shape, dtype, channels, message):
    with pytest.raises(InputError, match=message):
        load_image(np.zeros(shape, dtype), channels)


@pytest.mark.parametrize(
    "layout", ["yuv420p", "nv12", "yuyv422", "yuv422p", "yuv444p", "yuv420p10le", "nv21", "rgb24"]
)
@pytest.mark.parametrize(("space", "span"), [("ITU601", "MPEG"), ("ITU709", "MPEG"), ("ITU709", "JPEG")])
def test_a_video_frame_has_its_own_matrix_and_range(layout, space, span):
    av = pytest.importorskip("av")
    for colour in ((200, 30, 60), (20, 220, 40), (5, 10, 240)):
        picture = av.VideoFrame.from_ndarray(np.full((21, 35, 3), colour, np.uint8), "bgr24")
        frame = load_image(picture.reformat(format=layout, dst_colorspace=space, dst_color_range=span))
        assert frame.shape == (21, 35, 3) and np.abs(to_bgr(frame).astype(int) - colour).max() <= 3


@pytest.mark.parametrize("layout", ["gray16le", "rgb48le"])
def test_a_sensors_10_bits_in_a_16_bit_video_frame(bgr, layout):
    pixels = bgr[..., 1] if layout == "gray16le" else bgr[..., ::-1]
    stored = np.rint(pixels * (1023 / 255)).astype(np.uint16, order="C")
    frame = load_image(pytest.importorskip("av").VideoFrame.from_ndarray(stored, layout))
    assert_close(frame, to_bgr(load_image(pixels, "rgb")))


def test_a_video_frames_planes_are_read_in_place():
    picture = pytest.importorskip("av").VideoFrame(64, 48, "yuv420p")
    assert [plane.ctypes.data for plane in load_image(picture)[:3]] == [
        one.buffer_ptr for one in picture.planes
    ]


@pytest.mark.parametrize("layout", ["yuv420p", "nv12", "bgr24"])
def test_a_video_frame_that_is_stored_bottom_up(bgr, layout):
    av = pytest.importorskip("av")
    picture, graph = av.VideoFrame.from_ndarray(bgr, "bgr24").reformat(format=layout), av.filter.Graph()
    source = graph.add_buffer(width=130, height=160, format=layout, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("vflip"), graph.add("buffersink")).configure()
    graph.vpush(picture)
    flipped = graph.vpull()
    assert flipped.planes[0].line_size < 0
    assert_close(load_image(flipped), to_bgr(load_image(picture))[::-1])


def test_a_phones_video_frame_comes_upright(bgr, tmp_path):
    av = pytest.importorskip("av")
    with av.open(tmp_path / "turned.mp4", "w") as file:
        stream = file.add_stream("mpeg4", width=160, height=130, bit_rate=10**7)
        stream.set_display_rotation(-90)
        file.mux(
            [*stream.encode(av.VideoFrame.from_ndarray(np.rot90(bgr).copy(), "bgr24")), *stream.encode()]
        )
    with av.open(tmp_path / "turned.mp4") as file:
        assert np.abs(to_bgr(load_image(next(file.decode(video=0)))).astype(int) - bgr).mean() < 5


class StandInCudaArray:
    def __init__(self, shape, typestr="|u1", strides=None):
        self.__cuda_array_interface__ = dict(shape=shape, typestr=typestr, strides=strides, data=(512, False))


@pytest.mark.parametrize(
    ("shape", "given", "strides"),
    [
        ((6, 8, 3), None, (24, 3, 1)),
        ((6, 8, 4), None, (32, 4, 1)),
        ((6, 8), None, (8, 1, 0)),
        ((6, 8, 3), (8, 1, 48), (8, 1, 48)),
    ],
)
def test_a_cuda_array_is_described_not_read(shape, given, strides):
    array = StandInCudaArray(shape, strides=given)
    frame = load_image(array, "rgb")
    assert frame == DeviceFrame(512, (6, 8, 3), strides, "rgb", None, array)
    assert load_image(frame) is frame


def test_a_cuda_array_must_be_bytes_with_channels_last():
    with pytest.raises(InputError, match="float32; expected uint8"):
        load_image(StandInCudaArray((6, 8, 3), "<f4"))
    with pytest.raises(InputError, match="channels-first"):
        load_image(StandInCudaArray((3, 6, 8)))


def test_a_cuda_array_of_i420_cannot_have_padded_rows():
    assert load_image(StandInCudaArray((6, 8), strides=(16, 1)), "nv12").shape == (4, 8, 3)
    with pytest.raises(InputError, match="padded rows"):
        load_image(StandInCudaArray((6, 8), strides=(16, 1)), "i420")
