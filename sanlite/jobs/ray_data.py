"""The same job on Ray Data. Every node must see the images, output folders and model at the same paths."""

import logging
import math
import os
import pickle
import site
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2

from sanlite.detector import Detector
from sanlite.errors import BackendError, InputError, SanliteError, require
from sanlite.jobs.inputs import ImageTask
from sanlite.jobs.labeller import ImageOutcome, Request
from sanlite.jobs.local import batches, in_threads
from sanlite.model.bundle import portable_name

BLOCK = 32  # images in a Ray task
DATASET_SIZE = 200_000  # images in a dataset, which bounds the driver's memory
DECODERS_PER_GPU = 8


def run_on_ray(
    request: Request, tasks: Iterable[ImageTask], workers: int | None
) -> Generator[ImageOutcome, None, None]:
    """An actor for each CPU of the cluster, or for each GPU where the request is for one."""
    settings = dict(request.settings)
    on_gpu = settings.get("device", "").startswith("cuda") or settings.get("backend") == "tensorrt"
    if on_gpu and ":" in settings.get("device", ""):
        raise InputError("Ray hands out the GPUs, so give --device cuda without a number")
    settings["device"] = "cuda" if on_gpu else "cpu"
    settings |= {name: portable_name(settings[name]) for name in ("model", "finder") if name in settings}
    drawings, crops = (folder and folder.absolute() for folder in (request.drawings, request.crops))
    request = replace(request, settings=settings, drawings=drawings, crops=crops)
    with connected() as ray:
        actors, cpus, gpus = plan_actors(ray.cluster_resources(), on_gpu, workers)
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        for part in batches(tasks, DATASET_SIZE):
            # A row is a pickled block of tasks, since Arrow's text cannot hold every file name.
            blocks = list(batches(part, BLOCK))
            rows = [{"tasks": pickle.dumps([_absolute(task) for task in block])} for block in blocks]
            dataset = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
                _Actor,
                fn_constructor_args=(request, max(cpus, 1)),
                compute=ray.data.ActorPoolStrategy(size=min(actors, len(rows))),
                num_cpus=cpus,
                num_gpus=gpus,
            )
            try:
                done = (
                    batch["results"][0] for batch in dataset.iter_batches(batch_size=1, prefetch_batches=0)
                )
                for block, pickled in zip(blocks, done, strict=True):
                    results = pickle.loads(pickled)
                    if isinstance(results, Exception):
                        raise results
                    yield from (ImageOutcome(task, *rest) for task, rest in zip(block, results, strict=True))
            except ray.exceptions.RayError as error:
                raise BackendError(f"Ray stopped the job: {str(error).strip().splitlines()[-1]}") from error


def plan_actors(resources: dict[str, float], on_gpu: bool, workers: int | None) -> tuple[int, int, float]:
    """How many actors to start, and the CPUs and GPUs that each holds."""
    cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
    if not on_gpu:
        return workers or max(cpus, 1), 1, 0
    if not gpus:
        raise BackendError("the Ray cluster has no GPU; add one, or give --device cpu")
    actors = workers or gpus
    return actors, min(cpus // actors, DECODERS_PER_GPU), 1 / math.ceil(actors / gpus)


def _absolute(task: ImageTask) -> ImageTask:
    return task._replace(path=os.path.join(os.getcwd(), task.path))


class _Actor:
    def __init__(self, request: Request, threads: int) -> None:
        self.request, self.threads = request, threads
        self.detector: Detector | None = None  # opened on first use: Ray would restart a failed constructor
        cv2.setNumThreads(1)

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        try:
            self.detector = self.detector or self.request.detector()
            outcomes = in_threads(self.detector, self.request, pickle.loads(row["tasks"]), self.threads)
            return {"results": pickle.dumps([outcome[1:] for outcome in outcomes])}
        except (SanliteError, OSError) as error:  # sent back whole, so the driver reports it as its own
            return {"results": pickle.dumps(error)}


@contextmanager
def connected() -> Iterator[Any]:
    """Ray, connected to the cluster that RAY_ADDRESS names, else to a private one that is started here."""
    private = not os.environ.get("RAY_ADDRESS")
    with _private_environment() if private else nullcontext():
        ray = require("ray", "ray")
        require("ray.data", "ray")
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        try:
            ray.init(
                "local" if private else None,
                include_dashboard=False if private else None,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def _private_environment() -> Iterator[None]:
    """Variables, read on import, that keep Ray on the loopback address and stop it calling out."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as home:
        # Even with statistics off, Ray asks the clouds' metadata addresses where it is running, unless its
        # home holds a cluster file. So it gets a home with an empty one, and keeps our packages and cache.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
        os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
        os.environ.update(
            HOME=home,
            USERPROFILE=home,  # the home on Windows
            PYTHONUSERBASE=site.getuserbase(),
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_USAGE_STATS_ENABLED="0",
        )
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
