"""`sanlite track`: faces with ids from a video, as JSON Lines or CSV, and an annotated video."""

import itertools
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

import click
import cv2
from tqdm import tqdm

from sanlite.analysis.draw import draw
from sanlite.cli.options import claim_output, detector_options, width_and_height
from sanlite.cli.signals import on_stop
from sanlite.detector import Detector
from sanlite.errors import InputError
from sanlite.files import atomic
from sanlite.tracking.region import check_region
from sanlite.tracking.results import CsvWriter, JsonLinesWriter
from sanlite.tracking.tracker import KEEP, Tracker
from sanlite.tracking.video import ENCODERS, RECONNECT, VideoReader, codec_for, video_writer
from sanlite.tracking.video.sources import identify

_HANGUP = 1  # SIGHUP, which Windows has no name for
_FILE = click.Path(dir_okay=False, path_type=Path)
_RESULTS = ("", ".jsonl", ".ndjson", ".csv")


def _corners(text: str) -> tuple[float, ...]:
    try:
        return check_region([float(number) for number in text.split(",")])
    except ValueError:
        raise click.BadParameter(f"{text!r} is not X0,Y0,X1,Y1 in pixels, such as 160,0,480,360") from None


@click.command()
@click.argument("source")
@click.option("--out", type=_FILE, help="Write here, not to standard output: JSON Lines, or a .csv table.")
@click.option("--draw", "drawing", type=_FILE, help=f"Write an annotated video: {', '.join(ENCODERS)}.")
@click.option("--colour", type=click.Choice(["region", "score"]), default="region", help="For --draw.")
@click.option("--readings", is_flag=True, help="Add head pose and openness to the JSON Lines and to --draw.")
@click.option("--keep", type=click.Choice(KEEP), default="first", help="Which faces stay, with --max-faces.")
@click.option("--region", type=_corners, metavar="X0,Y0,X1,Y1", help="Follow only faces within these pixels.")
@click.option(
    "--find-every",
    type=click.FloatRange(min=0),
    default=0.5,
    metavar="SECONDS",
    help="Time between searches for new faces.",
)
@click.option("--smooth/--no-smooth", default=True, help="Steady the points over time.")
@click.option("--max-frames", type=click.IntRange(min=1), metavar="N", help="Stop after N frames.")
@click.option(
    "--live/--no-live",
    default=None,
    help="Drop frames to keep up. By default cameras and streams do, and files and pipes do not.",
)
@click.option(
    "--reconnect",
    type=click.FloatRange(min=0),
    default=RECONNECT,
    metavar="SECONDS",
    help="How long to try a broken camera or stream again.",
)
@click.option("--camera-size", type=width_and_height, metavar="WIDTHxHEIGHT", help="Ask a camera for this.")
@click.option("--camera-rate", type=float, metavar="FPS", help="Ask a camera for this.")
@click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
@detector_options
def command(
    source: str,
    out: Path | None,
    drawing: Path | None,
    colour: str,
    readings: bool,
    keep: str,
    region: tuple[float, ...] | None,
    find_every: float,
    smooth: bool,
    max_frames: int | None,
    live: bool | None,
    reconnect: float,
    camera_size: tuple[int, int] | None,
    camera_rate: float | None,
    overwrite: bool,
    settings: dict[str, Any],
) -> None:
    """Follow faces through SOURCE: a file, - for a pipe, a camera's number, a URL or a GStreamer pipeline.

    Writes a JSON line for each frame, or a CSV row for each face. Ctrl-C stops it and keeps what is done.
    """
    if keep == "largest" and settings.get("max_faces") is None:
        raise InputError("--keep largest chooses among faces, so say how many to keep, as with --max-faces 1")
    _claim_outputs(source, out, drawing, overwrite)
    _quieten_opencv()
    signals: list[int] = []
    damage = None
    with ExitStack() as stack:
        reader = stack.enter_context(VideoReader(source, live, reconnect, camera_size, camera_rate))
        detector = stack.enter_context(Detector(**settings))
        detector.warmup()
        tracker = Tracker(detector, smooth, find_every, keep=keep, region=region)
        frames = iter(reader)
        first = next(frames)

        def stop(number: int) -> None:
            signals.append(number)
            reader.stop()

        # From here a signal ends the loop between two frames. Until now it stopped everything at once.
        stack.enter_context(on_stop(stop))
        lines, to_terminal = sys.stdout, sys.stdout.isatty()
        write_frame = stack.enter_context(video_writer(drawing, reader.rate)) if drawing else None
        if out:
            lines = stack.enter_context(stack.enter_context(atomic(out)).open("w", encoding="utf-8"))
        if out and out.suffix.lower() == ".csv":
            results: CsvWriter | JsonLinesWriter = CsvWriter(lines, detector.bundle.landmarks.scheme.count)
        else:
            results = JsonLinesWriter(lines, readings)
        total = min(filter(None, (reader.length, max_frames)), default=None)
        progress = stack.enter_context(tqdm(total=total, unit="frame", disable=None, leave=False))

        done, ids = 0, 0
        try:
            for seconds, frame in itertools.islice(itertools.chain([first], frames), max_frames):
                faces = tracker.update(frame, seconds)
                if write_frame:
                    write_frame(draw(frame, faces, colour, readings), seconds, reader.duration)
                results.write(done, seconds, faces)
                done += 1
                if faces.ids is not None:
                    ids = max(ids, faces.ids.max(initial=-1) + 1)
                progress.update()
        except InputError as error:
            if not done:
                raise
            damage = error  # the frames that could be read are worth keeping
        except OSError:
            if out or not (signals or to_terminal):
                raise
            # A closed terminal fails a write before a shell passes its SIGHUP on. The drawing is still whole.
            signals.append(_HANGUP)
            _discard(lines)
        dropped = f", dropped: {reader.dropped}" if reader.live else ""

    if damage and not signals:
        raise InputError(f"{damage}. The {done} frames that could be read are written{dropped}")
    summary = f"{'stopped after ' if signals else ''}{done} frames, faces seen: {ids}{dropped}"
    try:
        click.echo(summary, err=True)
    except OSError:  # after SIGHUP there is no terminal
        _discard(sys.stderr)
    if signals:
        sys.exit(128 + signals[0])


def _discard(stream: TextIO) -> None:
    """Or Python's last flush would fail too, and change the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _claim_outputs(source: str, out: Path | None, drawing: Path | None, overwrite: bool) -> None:
    if out and drawing and out.resolve() == drawing.resolve():
        raise InputError(f"--out and --draw both name {out}")
    for path in filter(None, (out, drawing)):
        claim_output(path, overwrite, identify(source).files())
    if out and out.suffix.lower() not in _RESULTS:
        raise InputError(
            f"--out writes text, so name it .jsonl or .csv, not {out.name}; --draw writes a video"
        )
    if drawing:
        codec_for(drawing)


def _quieten_opencv() -> None:
    """Keep a camera's failure to one line, ours, unless the user has asked OpenCV for its logs."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if "OPENCV_LOG_LEVEL" not in os.environ:
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # the function moved during OpenCV 4
