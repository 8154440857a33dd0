"""The sources that PyAV does not read: cameras and pipelines by OpenCV, and animated images by Pillow."""

import logging
import os
import re
import sys
import time
from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
from PIL import Image, ImageSequence

from sanlite.errors import InputError
from sanlite.image import load_image
from sanlite.image.arrays import LIMIT, check_shape
from sanlite.image.frame import to_bgr
from sanlite.tracking.video.sources import Connection, Picture, Source, plausible_rate


class Capture(Connection):
    """A camera or a GStreamer pipeline."""

    def __init__(
        self, source: Source, live: bool | None, size: tuple[int, int] | None, rate: float | None
    ) -> None:
        self._camera = source.kind == "camera"
        if self._camera:
            # Where OpenCV has GStreamer, that would take the camera, and ignore a request for Motion JPEG.
            driver = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
            number = source.address.isdecimal()
            self._capture = cv2.VideoCapture(int(source.address) if number else source.address, driver)
            problem = f"cannot open {source.name}; is it connected, free and permitted?"
        else:
            self._capture = cv2.VideoCapture(source.address, cv2.CAP_GSTREAMER)
            problem = "cannot start the pipeline; it must end in appsink, and OpenCV must have GStreamer"
        if not self._capture.isOpened():
            raise InputError(problem)
        self._ask(source.name, size, rate)
        self.rate = plausible_rate(self._capture.get(cv2.CAP_PROP_FPS))
        recording = re.search(r"file(src|:)", source.address)
        self.live = not recording if live is None else live
        self.endless = not (recording or "num-buffers" in source.address)

    def _ask(self, name: str, size: tuple[int, int] | None, rate: float | None) -> None:
        keys = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS
        wanted = {key: value for key, value in zip(keys, (*(size or (0, 0)), rate), strict=True) if value}

        def granted() -> bool:
            for key, value in wanted.items():
                self._capture.set(key, value)
            return all(abs(self._capture.get(key) - value) < 0.5 for key, value in wanted.items())

        if not granted():
            # USB cameras reach their larger sizes and rates only as Motion JPEG.
            self._capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            if not granted():
                message = "%s has no such mode, and gives %dx%d at %g frames a second"
                logging.getLogger("sanlite").warning(message, name, *map(self._capture.get, keys))

    def __iter__(self) -> Iterator[Picture]:
        while (frame := self._capture.read()[1]) is not None:
            seconds = time.monotonic() if self._camera else self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield Picture(seconds, 1 / self.rate, partial(_as_it_is, frame))

    def close(self) -> None:
        self._capture.release()


class Animation(Connection):
    """A WebP or AVIF file. FFmpeg before version 9 reads no animated WebP, nor an AVIF's transparency."""

    def __init__(self, image: Image.Image, name: str, live: bool | None) -> None:
        check_shape((image.height, image.width), name)
        self._image, self._name, self.live = image, name, bool(live)
        self.length, self.rate = getattr(image, "n_frames", 1), plausible_rate(0)

    def __iter__(self) -> Iterator[Picture]:
        seconds = 0.0
        try:
            for image in ImageSequence.Iterator(self._image):
                frame = to_bgr(load_image(image.copy()))
                duration = image.info.get("duration", 0) / 1000 or 1 / self.rate  # known once it is loaded
                if not seconds:
                    self.rate = plausible_rate(1 / duration)
                yield Picture(seconds, duration, partial(_as_it_is, frame))
                seconds += duration
        except (OSError, RuntimeError, SyntaxError) as error:
            raise InputError(f"{self._name} is damaged at {seconds:.1f} s: {error}") from None

    def close(self) -> None:
        self._image.close()


def open_animation(source: Source, live: bool | None) -> Animation | None:
    if source.kind != "file":
        return None
    try:
        image = Image.open(source.address, formats=["WEBP", "AVIF"])
    except Image.DecompressionBombError:
        raise InputError(f"{source.name}: the image is too large; {LIMIT}") from None
    except (OSError, RuntimeError):  # FFmpeg's turn
        return None
    return Animation(image, source.name, live)


def quieten_opencv() -> None:
    """For a command: OpenCV's own lines would repeat our error, and may quote a pipeline's secrets."""
    if "OPENCV_LOG_LEVEL" not in os.environ:
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # the function moved during OpenCV 4


def _as_it_is(frame: np.ndarray, _: bool) -> np.ndarray:
    return frame
