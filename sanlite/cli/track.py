"""`sanlite track`: faces with ids from videos, as JSON Lines or CSV, with events and annotated videos."""

import itertools
import math
import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import click
import numpy as np
from tqdm import tqdm

import sanlite
from sanlite.analysis.draw import draw
from sanlite.analysis.events import Events
from sanlite.cli.options import claim_output, detector_options, values_options, width_and_height
from sanlite.detector import Detector
from sanlite.errors import InputError, SanliteError, redact
from sanlite.files import claim
from sanlite.signals import Stopped, on_stop
from sanlite.tracking.region import check_region
from sanlite.tracking.results import EVENTS_HEADER, Csv, JsonLines, event_lines
from sanlite.tracking.tables import Job, table_of_one
from sanlite.tracking.tracker import KEEP, Tracker
from sanlite.tracking.video.capture import quieten_opencv
from sanlite.tracking.video.durable import Lines
from sanlite.tracking.video.folders import drawing_paths, find_videos
from sanlite.tracking.video.reader import RECONNECT, VideoReader
from sanlite.tracking.video.sources import identify
from sanlite.tracking.video.writer import ENCODERS, encoder_for, video_writer

_HANGUP = 1  # SIGHUP, which Windows has no name for
_FILE = click.Path(dir_okay=False, path_type=Path)
_RESULTS = ("", ".jsonl", ".ndjson", ".csv")
_SAME_ROWS = ("out", "overwrite", "model", "threads")  # options that may change when a job is resumed


def _corners(text: str) -> tuple[float, ...]:
    try:
        return check_region([float(number) for number in text.split(",")])
    except ValueError:
        raise click.BadParameter(f"{text!r} is not X0,Y0,X1,Y1 in pixels, such as 160,0,480,360") from None


def _seconds(text: str) -> float:
    if not re.fullmatch(r"([0-9]+:){0,2}([0-9]+\.?[0-9]*|\.[0-9]+)", text):
        raise click.BadParameter(f"{text!r} is not a time, such as 90, 1:30 or 0:01:30.5")
    return sum(float(part) * 60.0**place for place, part in enumerate(reversed(text.split(":"))))


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--out", type=_FILE, help="Write here, not to standard output: JSON Lines, or a .csv table.")
@click.option("--events", type=_FILE, help="Write blinks, shut eyes, yawns and looks away to this .csv.")
@click.option(
    "--draw",
    "drawing",
    type=click.Path(path_type=Path),
    help=f"Write an annotated video: {', '.join(ENCODERS)}. For several videos, a folder.",
)
@values_options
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
@click.option("--start", type=_seconds, default="0", metavar="TIME", help="Begin here: seconds, or [H:]M:S.")
@click.option("--stop", type=_seconds, metavar="TIME", help="End just before this time.")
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
def command(sources: tuple[str, ...], settings: dict[str, Any], **chosen: Any) -> None:
    """Follow faces through SOURCE: a file, - for a pipe, a camera's number, a URL or a GStreamer pipeline.

    Writes a JSON line for each frame, or a CSV row for each face. Ctrl-C stops it and keeps what is done.
    Several files or folders go into one --out, and running the command again skips those that are done.
    """
    options = SimpleNamespace(**chosen)
    several = len(sources) > 1 or os.path.isdir(sources[0])
    videos = find_videos(sources, options.drawing) if several else list(sources)
    _check(options, settings, several)
    inputs = videos if several else identify(sources[0]).files()
    for path in filter(None, (options.out, options.events)):
        claim_output(path, options.overwrite or bool(several and options.out), inputs)  # or the Job decides
    if options.drawing and not several:
        claim_output(options.drawing, options.overwrite, inputs)
    quieten_opencv()

    with Detector(**settings) as detector, ExitStack() as stack:
        run = _Run(detector, options)
        headers = {options.out: run.form.header, options.events: EVENTS_HEADER}
        headers.pop(None, None)
        job = None
        if several and options.out:
            used = {key: value for key, value in (chosen | settings).items() if key not in _SAME_ROWS}
            used |= {"model": detector.bundle.digest, "release": sanlite.__version__}
            job = Job(videos, headers, used, options.overwrite)
            tables = stack.enter_context(job.tables())
        else:
            tables = {path: stack.enter_context(table_of_one(path, headers[path])) for path in headers}
        run.rows, run.events = tables.get(options.out), tables.get(options.events)
        faults = run.each(videos, job) if several else [run.one(sources[0], options.drawing)]

    if run.signals:
        raise Stopped(run.signals[0])
    if any(faults):
        failed = sum(map(bool, faults))
        raise InputError(
            f"{failed} of {len(videos)} videos could not be read whole" if several else faults[0]
        )


class _Run:
    """Tracks sources into the outputs."""

    rows: Lines | None  # None for standard output
    events: Lines | None

    def __init__(self, detector: Detector, options: SimpleNamespace) -> None:
        self._detector, self._options = detector, options
        self.signals: list[int] = []
        detector.warmup()
        form = Csv if options.out and options.out.suffix.lower() == ".csv" else JsonLines
        extras = ("readings",) * options.readings + options.extras
        # What the model or the Tracker cannot do is refused on an empty frame, before any output is touched.
        self._new_tracker()
        blank = np.zeros((1, 1, 3), np.uint8)
        self.form = form(detector.predict(blank), extras, options.field_of_view)
        if options.events:
            Events().update(Tracker(detector).update(blank), 0)

    def _new_tracker(self) -> Tracker:
        options = self._options
        return Tracker(
            self._detector, options.smooth, options.find_every, keep=options.keep, region=options.region
        )

    def each(self, videos: Sequence[str], job: Job | None) -> list[str]:
        """Track the videos that are not done, and return what was wrong with each video."""
        done, faults = job.done if job else {}, []
        if done:
            click.echo(f"skipping {len(done)} of {len(videos)} videos, which are done", err=True)
        for video, drawing in zip(videos, drawing_paths(videos, self._options.drawing), strict=True):
            if (fault := done.get(video)) is None:
                overwrite = self._options.overwrite or bool(job and video in job.grown)
                with claim(drawing, overwrite, videos) if drawing else nullcontext():
                    try:
                        fault = self.one(video, drawing, f"{video}: ", resumable=bool(job))
                    except InputError as error:  # it gave no row, so the next run tries it again
                        fault = str(error)
                    else:
                        if job:
                            job.add(video, fault)
            if fault:
                click.echo(f"Error: {fault}", err=True)
            faults.append(fault)
            if self.signals:
                break
        return faults

    def one(self, source: str, drawing: Path | None, label: str = "", resumable: bool = False) -> str:
        """Track a source, and return what cut it short, if anything. Raises if no frame could be done."""
        options, tracker, events = self._options, self._new_tracker(), Events()
        camera = options.camera_size, options.camera_rate
        done, fault, to_terminal = 0, "", sys.stdout.isatty()
        ids: set[int] = set()
        with ExitStack() as stack:
            reader = VideoReader(source, options.live, options.reconnect, *camera, True, options.start)
            stack.enter_context(reader)
            frames = iter(reader)
            first = next(frames)

            def stop(number: int) -> None:
                self.signals.append(number)
                reader.stop()

            # From here a signal ends the loop between two frames. Until now it stopped everything at once.
            stack.enter_context(on_stop(stop))
            write_frame = stack.enter_context(video_writer(drawing, reader.rate)) if drawing else None
            ends = reader.length or math.inf, (options.stop or math.inf) * reader.rate
            total = min(min(ends) - reader.skipped, options.max_frames or math.inf)
            bar = tqdm(
                total=round(total) if total < math.inf else None, unit="frame", disable=None, leave=False
            )
            stack.enter_context(bar)
            try:
                for seconds, frame in itertools.islice(itertools.chain([first], frames), options.max_frames):
                    if options.stop and seconds >= options.stop - 1e-6:
                        break
                    faces, (height, width, _) = tracker.update(frame, seconds), frame.shape
                    ended = events.update(faces, seconds) if self.events else []
                    self._write(
                        self.form.lines(reader.name, reader.skipped + done, seconds, width, height, faces)
                    )
                    done += 1
                    ids.update(() if faces.ids is None else faces.ids.tolist())
                    if self.events and ended:
                        self.events.write(event_lines(reader.name, ended))
                    if write_frame:
                        drawn = draw(reader.bgr(), faces, options.colour, options.readings)
                        try:
                            write_frame(drawn, seconds, reader.duration)
                        except SanliteError as error:  # the rows matter more; closing it raises this again
                            click.echo(f"{error}. The tracking goes on.", err=True)
                            write_frame = None
                    bar.update()
                else:
                    fault = f"{reader.name} broke off" if reader.lost and done != options.max_frames else ""
                reader.check()
            except InputError as error:
                if not done:
                    raise
                fault = str(error)  # the frames that could be read are worth keeping
            except OSError:
                if options.out or not (self.signals or to_terminal):
                    raise
                # A closed terminal fails a write before a shell passes its SIGHUP on.
                self.signals.append(_HANGUP)
                _discard(sys.stdout)
            if self.events:
                self.events.write(event_lines(reader.name, events.finish()))
            if self.signals and resumable:  # the next run does this video again, so it takes no final name
                click.echo(f"stopped in {source}; run the command again to go on", err=True)
                raise Stopped(self.signals[0])

        dropped = f", dropped: {reader.dropped}" if reader.live else ""
        if fault and not self.signals:
            return f"{fault}. The {done} frames that could be read are written{dropped}"
        summary = f"{label}{'stopped after ' if self.signals else ''}{done} frames, faces seen: {len(ids)}"
        try:
            click.echo(summary + dropped, err=True)
        except OSError:  # after SIGHUP there is no terminal
            _discard(sys.stderr)
        return ""

    def _write(self, lines: str) -> None:
        if self.rows:
            self.rows.write(lines)
        else:
            print(lines, end="", flush=True)


def _discard(stream: TextIO) -> None:
    """Or Python's last flush would fail too, and change the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _check(options: SimpleNamespace, settings: dict[str, Any], several: bool) -> None:
    out, events, drawing = options.out, options.events, options.drawing
    if options.keep == "largest" and settings.get("max_faces") is None:
        raise InputError("--keep largest chooses among faces, so say how many to keep, as with --max-faces 1")
    if options.stop is not None and options.stop <= options.start:
        raise InputError("--stop must come after --start")
    named = [
        (flag, path) for flag, path in (("--out", out), ("--events", events), ("--draw", drawing)) if path
    ]
    for (flag, path), (other_flag, other) in itertools.combinations(named, 2):
        if path.resolve() == other.resolve():
            raise InputError(f"{flag} and {other_flag} both name {redact(path)}")
    if out and out.suffix.lower() not in _RESULTS:
        raise InputError(
            f"--out writes text, so name it .jsonl or .csv, not {redact(out)}; --draw writes a video"
        )
    if events and events.suffix.lower() != ".csv":
        raise InputError(f"--events writes a table, so name it .csv, not {redact(events)}")
    if drawing and not several:
        encoder_for(drawing)
    elif drawing and drawing.suffix.lower() in ENCODERS:
        raise InputError(f"several videos are drawn into a folder, so give --draw one, not {redact(drawing)}")
