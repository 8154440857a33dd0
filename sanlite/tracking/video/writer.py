"""Writing a video file, of which nothing is lost however the program ends."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from sanlite.errors import InputError, SanliteError, redact, require
from sanlite.files import atomic
from sanlite.tracking.video.durable import new_partial, sync, synced
from sanlite.tracking.video.sources import check_rate

ENCODERS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".avi": "mjpeg", ".webm": "libvpx"}


def encoder_for(path: Path) -> str:
    if path.suffix.lower() not in ENCODERS:
        raise InputError(f"cannot write a video named {redact(path)}; expected one of {', '.join(ENCODERS)}")
    return ENCODERS[path.suffix.lower()]


@contextmanager
def video_writer(path: str | os.PathLike[str], rate: float) -> Iterator[Callable[..., None]]:
    """Yield `write(frame, seconds=None, duration=None)`. `path` appears once it is whole.

    Until then, and after any failure, the frames are in a playable NAME.partial.SUFFIX beside it.
    Frames are BGR, and are fitted into the first one's size. Those without a time follow at `rate`.
    """
    av = require("av", "video")
    from sanlite.tracking.video.encoding import Encoder, join_fragments

    path = Path(path)
    codec = encoder_for(path)
    check_rate(rate)
    partial, encoder, failure = new_partial(path), None, None

    @contextmanager
    def explained() -> Iterator[None]:
        nonlocal failure
        if failure:  # the file lacks a frame, even if the caller went on
            raise failure
        try:
            yield
        except av.FFmpegError as error:
            hint = "; is the disk full?" if isinstance(error, OSError) else "."
            failure = SanliteError(f"cannot write {path}: {error.strerror}{hint} Its start is in {partial}")
            raise failure from error

    def write(frame: np.ndarray, seconds: float | None = None, duration: float | None = None) -> None:
        nonlocal encoder
        with explained():
            encoder = encoder or Encoder(partial, codec, rate, frame)
            encoder.write(frame, seconds, duration)

    try:
        with synced(partial):
            yield write
            if encoder is None:
                raise InputError(f"cannot write {path}: it was given no frame")
            with explained():
                encoder.close()
    except BaseException:
        if encoder is None:
            partial.unlink()
        else:
            with suppress(av.FFmpegError):  # a full disk refuses this too
                encoder.close()
        raise
    if path.suffix.lower() in (".mp4", ".mov"):
        with suppress(av.FFmpegError, OSError):  # with no room for a copy, the fragments will do
            with atomic(path) as joined:
                join_fragments(partial, joined)
                sync(joined)
            partial.unlink()
            return
    os.replace(partial, path)
