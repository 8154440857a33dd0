"""A labelling job from start to end: plan, check, run what is not done yet, write."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from sanlite.analysis.camera import camera_matrix
from sanlite.analysis.measures import five_points
from sanlite.analysis.values import named_values
from sanlite.backends.cores import usable_cores
from sanlite.detector import Detector
from sanlite.errors import InputError
from sanlite.files import check_free, claim_folder, clear_partials
from sanlite.formats.record import Origin, Record
from sanlite.image import IMAGE_SUFFIXES
from sanlite.jobs.inputs import ImageTask, find_images
from sanlite.jobs.journal import Journal, open_journal
from sanlite.jobs.labeller import ImageOutcome, Request
from sanlite.jobs.local import run_locally
from sanlite.jobs.outputs import Output
from sanlite.jobs.ray_data import run_on_ray
from sanlite.model.bundle import MODELS, Bundle
from sanlite.pipeline.checks import check_landmarks

_DEFAULTS = {name: parameter.default for name, parameter in inspect.signature(Detector).parameters.items()}
_WHERE_IT_RUNS = ("model", "finder", "backend", "device", "threads")  # free to change; bundles go by digest
# The shipped bundles' digests in 0.1.0 and 0.2.0, by which a job that was stopped before an upgrade is known.
_EARLIER_FINDER = "6187d12c1340b8dbef449bf35ddb42e8dfc1b6555cdc8a8d504e3c8f0633dfdb"  # not in their journals
_EARLIER_MODELS = {
    _EARLIER_FINDER: "finder",
    "a1916511a9c5a915df1f73bc9444de4f06ea06248b7928500fb911aaf384399b": "san",
    "55e3db94c14b0f887e16306be488a726cb73c85ec19bac89267ea7450c135faf": "san-tiny",
    "91d7b31b950090af64f5b815d651496e466d4c6928eb4d29da845872576fa5a6": "san",
    "363f5d94dce9bf474b371db713b55ed21d0beb12b6ff1fec96b82f4ab8cde3ae": "san-tiny",
}


@dataclass
class Counts:
    images: int
    resumed: int
    failed: int = 0
    faces: int = field(default=0, compare=False)
    faceless: int = field(default=0, compare=False)  # images


def run_job(
    inputs: Sequence[Path], request: Request, output: Output, workers: int | None = None, ray: bool = False
) -> Counts:
    """Label every image of `inputs`. Files that cannot be read are named on standard error, and counted."""
    # With Ray no Detector is opened here, as this machine may lack the cluster's GPUs.
    bundles = request.bundles()
    request = replace(request, digests={role: bundle.digest for role, bundle in bundles.items()})
    origin = _origin(bundles["model"], request, output)
    written = [
        path for path in (request.drawings, request.crops, output.format != "pts" and output.path) if path
    ]
    with output.claim(), open_journal(output.journal) as journal, ExitStack() as stack:
        if request.crops and request.crops != output.path:
            stack.enter_context(claim_folder(request.crops))
        journal.plan(find_images(inputs, written))
        settings = _result_settings(request)
        earlier = journal.settings and {"finder": _EARLIER_FINDER, **journal.settings}
        fresh = earlier != settings
        if earlier and (upgraded := _upgraded(earlier, bundles)):
            earlier |= upgraded  # so that it is not refused as another model's job
            print("The job began with an earlier release's weights; all is done again.", file=sys.stderr)
        _check(journal, inputs, request, output, earlier, settings)
        if not fresh:
            journal.drop_foreign_results()
        if request.drawings:  # not claimed, so that jobs on different images may share the folder
            clear_partials(filter(None, map(request.drawing, journal.tasks())))
        planned, done = journal.counts()
        counts = Counts(planned, 0 if fresh else done)
        if planned > 1 and workers != 1:  # whole images share the cores better than one network's layers do
            request = replace(request, settings={"threads": 1, **request.settings})
        if ray:
            outcomes = run_on_ray(request, journal.pending(), workers)
        else:
            detector = stack.enter_context(request.detector())
            left = planned - counts.resumed
            outcomes = run_locally(detector, request, journal.pending(), left, workers or usable_cores())
        stack.enter_context(closing(outcomes))
        if fresh:
            journal.begin(settings)
        results = _successes(outcomes, journal, output, counts)
        if output.path:
            for _ in results:  # each is now in the journal
                pass
            results = journal.results()
        if counts.failed < counts.images:  # else an empty file would stand in the way of the next try
            output.write(_counting_faces(results, counts), origin)
    return counts


def _origin(bundle: Bundle, request: Request, output: Output) -> Origin:
    """What each face will have. What the model or the format cannot give is refused now."""
    count = bundle.landmarks.scheme.count
    if request.landmarks is not None:
        if request.extras or request.crops:
            raise InputError("--with and --crops need all of a face's points, so leave out --landmarks")
        count = len(check_landmarks(request.landmarks, count))
    if request.extras and output.format not in ("jsonl", "csv"):
        raise InputError(f"{output.format} files have no place for --with; write .jsonl or .csv")
    if not (request.extras or request.crops):
        return Origin(bundle.name, count)
    with Detector(bundle.folder, device="cpu", finder=request.settings.get("finder")) as detector:
        faces = detector.predict(np.zeros((1, 1), np.uint8), boxes=[])
    if request.crops:
        five_points(faces)
    extras = [name for name in request.extras if name != "scores"]  # which are always there
    names, decimals, _ = named_values(faces, extras, camera_matrix(1, 1, request.field_of_view))
    return Origin(bundle.name, count, tuple(zip(names, decimals, strict=True)))


def _result_settings(request: Request) -> dict[str, Any]:
    """All that decides a job's results, as JSON values."""
    settings = {
        name: value for name, value in (_DEFAULTS | request.settings).items() if name not in _WHERE_IT_RUNS
    }
    if_given = {
        "crops": request.crops and str(request.crops.resolve()),
        "with": sorted(set(request.extras)),
        "field_of_view": "position" in request.extras and request.field_of_view,
    }
    return {
        **settings,
        **request.digests,
        "landmarks": request.landmarks and list(request.landmarks),
        "draw": request.drawings and str(request.drawings.resolve()),
        **{name: value for name, value in if_given.items() if value},
    }


def _upgraded(earlier: dict[str, Any], bundles: dict[str, Bundle]) -> dict[str, str]:
    """The digest of each shipped bundle whose weights were an earlier release's when the job began."""
    return {
        role: bundle.digest
        for role, bundle in bundles.items()
        if MODELS in bundle.folder.parents
        and earlier[role] != bundle.digest
        and _EARLIER_MODELS.get(earlier[role]) == bundle.name
    }


def _check(
    journal: Journal,
    inputs: Sequence[Path],
    request: Request,
    output: Output,
    earlier: dict[str, Any] | None,
    settings: dict[str, Any],
) -> None:
    """Refuse before any work what would mix two jobs, overwrite an input, or replace a file unasked."""
    if not journal.counts()[0]:
        raise InputError(f"found no images in {', '.join(map(str, inputs))}")
    for option, folder in ("draw", request.drawings), ("crops", request.crops):
        if folder and folder.suffix.lower() in IMAGE_SUFFIXES:
            raise InputError(f"{folder}: --{option} takes a folder, and names each picture after its image")
    if request.crops and any(path.is_dir() for path in inputs):
        first = next(journal.tasks())
        if (request.crops / first.name).resolve() == Path(first.path).resolve():
            raise InputError(f"{request.crops}: crops there would be taken for photos; name a new folder")
    if earlier and earlier != settings and journal.has_results() and not output.overwrite:
        changed = [name for name in {**earlier, **settings} if earlier.get(name) != settings.get(name)]
        raise InputError(
            f"{output.journal} holds a stopped job with another --{changed[0].replace('_', '-')}; "
            "run it as before to resume, or give --overwrite to start again"
        )
    for path in _targets(journal, request, output):
        if path.exists():
            check_free(path, output.overwrite or earlier == settings, journal.inputs_at(path))


def _targets(journal: Journal, request: Request, output: Output) -> Iterator[Path]:
    if output.path and output.format != "pts":
        yield output.path
    if request.drawings or output.format == "pts":
        for task in journal.tasks():
            if drawing := request.drawing(task):
                yield drawing
            if output.format == "pts":
                yield output.pts_path(task)
    if request.crops:  # how many each image will have is not known yet
        for path in request.crops.rglob("*.face*.png"):
            if journal.is_planned(str(path.relative_to(request.crops)).rpartition(".face")[0]):
                yield path


def _successes(
    outcomes: Iterator[ImageOutcome], journal: Journal, output: Output, counts: Counts
) -> Iterator[tuple[ImageTask, Record]]:
    """Journal and yield each result, and name each failure."""
    hidden = not sys.stderr.isatty() or (output.path is None and sys.stdout.isatty())
    vanished, example = 0, ""
    with tqdm(total=counts.images, initial=counts.resumed, unit="image", leave=False, disable=hidden) as bar:
        for task, result, checksum in outcomes:
            bar.update()
            if isinstance(result, Record) and not output.name_error(task):
                if output.path:
                    journal.add(task, result, checksum)
                yield task, result
            elif output.path and journal.has_vanished(task):
                vanished, example = vanished + 1, example or task.path
            else:
                counts.failed += 1
                bar.write(output.name_error(task) or str(result), file=sys.stderr)
    if vanished:  # as when a drive is unplugged: a part must not take the place of the whole
        raise InputError(
            f"{vanished} of the images, such as {example}, vanished during the job, so {output.path} is not "
            "written. The same command resumes it, with the images that are there then"
        )


def _counting_faces(
    results: Iterator[tuple[ImageTask, Record]], counts: Counts
) -> Iterator[tuple[ImageTask, Record]]:
    for task, record in results:
        faces = record.encoded.count("{")  # one object for each face, and parsing them would slow the writer
        counts.faces += faces
        counts.faceless += not faces
        yield task, record
