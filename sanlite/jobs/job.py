"""A labelling job from start to end: plan, check, run what is not done yet, write."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sanlite.backends.cores import usable_cores
from sanlite.detector import Detector
from sanlite.errors import InputError
from sanlite.files import check_free, clear_partials
from sanlite.formats.record import Origin, Record
from sanlite.image import IMAGE_SUFFIXES
from sanlite.jobs.inputs import ImageTask, find_images
from sanlite.jobs.journal import Journal, open_journal
from sanlite.jobs.labeller import ImageOutcome, Request
from sanlite.jobs.local import run_locally
from sanlite.jobs.outputs import Output
from sanlite.jobs.ray_data import run_on_ray
from sanlite.model.bundle import FIRST_FINDER, Bundle, open_bundle, open_finder
from sanlite.pipeline.checks import check_landmarks

_DEFAULTS = {name: parameter.default for name, parameter in inspect.signature(Detector).parameters.items()}
_WHERE_IT_RUNS = ("model", "finder", "backend", "device", "threads")  # free to change; bundles go by digest
# The shipped models' digests in earlier releases. An upgrade replaces their weights, but must not cost a job.
_EARLIER_MODELS = {
    "a1916511a9c5a915df1f73bc9444de4f06ea06248b7928500fb911aaf384399b": "san",
    "55e3db94c14b0f887e16306be488a726cb73c85ec19bac89267ea7450c135faf": "san-tiny",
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
    bundle = open_bundle(request.settings.get("model", _DEFAULTS["model"]))
    count = bundle.landmarks.scheme.count
    if request.landmarks is not None:
        count = len(check_landmarks(request.landmarks, count))
    written = [path for path in (request.drawings, output.format != "pts" and output.path) if path]
    with output.claim(), open_journal(output.journal) as journal, ExitStack() as stack:
        journal.plan(find_images(inputs, written))
        settings = _result_settings(bundle, request)
        if not output.overwrite and _only_upgraded(journal.settings, settings):
            name = bundle.meta["name"]
            print(f"The job began with an earlier release's {name}; its results stay.", file=sys.stderr)
            settings = journal.settings or settings
        fresh = journal.settings != settings
        _check(journal, inputs, request, output, settings)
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
            detector = stack.enter_context(Detector(**request.settings))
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
            output.write(_counting_faces(results, counts), Origin(bundle.meta["name"], count))
    return counts


def _result_settings(bundle: Bundle, request: Request) -> dict[str, Any]:
    """All that decides a job's results, as JSON values."""
    finder = open_finder(request.settings.get("finder"), bundle.folder).digest
    ours = open_bundle("finder").digest, open_bundle(FIRST_FINDER).digest
    return {
        **{
            name: value
            for name, value in (_DEFAULTS | request.settings).items()
            if name not in _WHERE_IT_RUNS
        },
        "model": bundle.digest,
        # Left out for a shipped one, as in the journals of version 0.1.0.
        **({} if finder in ours else {"finder": finder}),
        "landmarks": request.landmarks and list(request.landmarks),
        "draw": request.drawings and str(request.drawings.resolve()),
    }


def _only_upgraded(earlier: dict[str, Any] | None, settings: dict[str, Any]) -> bool:
    """Whether a stopped job differs only by the weights that a shipped model had then."""
    if not earlier or earlier == settings or earlier["model"] not in _EARLIER_MODELS:
        return False
    return {**earlier, "model": open_bundle(_EARLIER_MODELS[earlier["model"]]).digest} == settings


def _check(
    journal: Journal, inputs: Sequence[Path], request: Request, output: Output, settings: dict[str, Any]
) -> None:
    """Refuse before any work what would mix two jobs, overwrite an input, or replace a file unasked."""
    if not journal.counts()[0]:
        raise InputError(f"found no images in {', '.join(map(str, inputs))}")
    if request.drawings and request.drawings.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{request.drawings}: --draw takes a folder, and names each picture after its image")
    earlier = journal.settings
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
