"""`sanlite track`: faces with ids from a video, as JSON Lines and an annotated video."""

import itertools
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import click
import cv2
from tqdm import tqdm

from sanlite.analysis.draw import draw
from sanlite.cli.options import detector_options
from sanlite.detector import Detector
from sanlite.errors import InputError
from sanlite.files import atomic, check_free
from sanlite.formats.record import compact_json, face_records
from sanlite.tracking.tracker import Tracker
from sanlite.tracking.video import CODECS, VideoReader, codec_for, video_writer

_FILE = click.Path(dir_okay=False, path_type=Path)
_LINES = ("", ".jsonl", ".ndjson")


@click.command()
@click.argument("source")
@click.option("--out", type=_FILE, help="Write the JSON Lines here, not to standard output.")
@click.option("--draw", "drawing", type=_FILE, help=f"Write an annotated video: {', '.join(CODECS)}.")
@click.option("--colour", type=click.Choice(["region", "score"]), default="region", help="For --draw.")
@click.option("--smooth/--no-smooth", default=True, help="Steady the points over time.")
@click.option("--max-frames", type=click.IntRange(min=1), metavar="N", help="Stop after N frames.")
@click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
@detector_options
def command(
    source: str,
    out: Path | None,
    drawing: Path | None,
    colour: str,
    smooth: bool,
    max_frames: int | None,
    overwrite: bool,
    settings: dict[str, Any],
) -> None:
    """Follow faces through SOURCE: a video file, a camera's number, a URL or a GStreamer pipeline.

    Writes one JSON line a frame. Ctrl-C stops it and keeps what is done.
    """
    _check_outputs(Path(source), out, drawing, overwrite)
    _quieten_opencv()
    cut_off = None
    with ExitStack() as stack:
        reader = stack.enter_context(closing(VideoReader(source)))
        detector = stack.enter_context(Detector(**settings))
        detector.warmup()
        tracker = Tracker(detector, smooth=smooth)
        # Only now, so that Ctrl-C stops an engine's build at once, and until the files are finished.
        signals = stack.enter_context(_held_signals())
        lines = sys.stdout
        write_frame = stack.enter_context(video_writer(drawing, reader.rate)) if drawing else None
        if out:
            lines = stack.enter_context(stack.enter_context(atomic(out)).open("w", encoding="utf-8"))
        total = min(filter(None, (reader.length, max_frames)), default=None)
        progress = stack.enter_context(tqdm(total=total, unit="frame", disable=None, leave=False))

        done, ids = 0, 0
        try:
            for seconds, frame in itertools.islice(reader, max_frames):
                faces = tracker.update(frame, seconds)
                record = {"frame": done, "time": round(seconds, 4), "faces": face_records(faces)}
                print(compact_json(record), file=lines, flush=True)
                if write_frame:
                    write_frame(draw(frame, faces, colour))
                done += 1
                if faces.ids is not None:
                    ids = max(ids, faces.ids.max(initial=-1) + 1)
                progress.update()
                if signals:
                    break
        except InputError as error:
            if not done:
                raise
            cut_off = error  # the frames before the damage are worth keeping

    if cut_off and not signals:
        raise InputError(f"{cut_off}. The first {done} frames are written")
    click.echo(f"{'stopped after ' if signals else ''}{done} frames, faces seen: {ids}", err=True)
    if signals:
        sys.exit(128 + signals[0])


def _check_outputs(source: Path, out: Path | None, drawing: Path | None, overwrite: bool) -> None:
    for path in filter(None, (out, drawing)):
        check_free(path, overwrite, [source])
    if out and drawing and out.resolve() == drawing.resolve():
        raise InputError(f"--out and --draw both name {out}")
    if out and out.suffix.lower() not in _LINES:
        raise InputError(f"--out writes JSON Lines, so name it .jsonl, not {out.name}; --draw writes a video")
    if drawing:
        codec_for(drawing)


def _quieten_opencv() -> None:
    """Keep a failure to one line, ours, unless the user has asked OpenCV for its logs."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if "OPENCV_LOG_LEVEL" not in os.environ:
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # the function moved during OpenCV 4


@contextmanager
def _held_signals() -> Iterator[list[int]]:
    """Collect requests to stop in a list, so that the loop ends between two frames."""
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda caught, _: received.append(caught))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
