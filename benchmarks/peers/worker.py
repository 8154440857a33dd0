"""One contestant in a process of its own, answering a JSON request a line: `worker NAME CORE...`."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.peers.contestants import Job, open_contestant

WARM_CALLS = 3


class Server:
    def __init__(self, name: str, threads: int) -> None:
        self._name, self._threads = name, threads

    @cached_property
    def _contestant(self) -> Any:
        return open_contestant(self._name, self._threads)

    @cached_property
    def _jobs(self) -> dict[str, Job]:
        return self._contestant.jobs()

    @cached_property
    def _raw_jobs(self) -> dict[str, Job]:
        return self._contestant.raw_jobs()

    def _copy(self, frame: Any) -> Any:
        """A fresh copy in the contestant's channel order, as warm in the cache as a decoder leaves it."""
        swapped = self._contestant.channels == "rgb" and frame.ndim == 3
        return (frame[..., ::-1] if swapped else frame).copy()

    def start(self, frame: str) -> dict[str, float]:
        """From before any import to the first result. It must be the first request."""
        begun = time.perf_counter()
        import numpy as np

        if not len(self._contestant.still(self._copy(np.load(frame)))):
            raise SystemExit("no face found, so there is no first result to time")
        seconds = time.perf_counter() - begun
        peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        return {"seconds": seconds, "megabytes": int(peak) * 1024 / 1e6}

    def jobs(self) -> list[str]:
        return list(self._jobs)

    def turn(
        self, job: str, frames: str, boxes: list[list[float]], seconds: float
    ) -> list[tuple[float, int]]:
        """Milliseconds and faces found for a clip's frames in order, until it or the time is over."""
        import numpy as np

        call, calls, spent = self._jobs.get(job) or self._raw_jobs[job], [], 0.0
        warm = 0 if job.startswith("batch") else WARM_CALLS  # a batch is its own warm-up
        for index, (stored, box) in enumerate(zip(np.load(frames, mmap_mode="r"), boxes, strict=True)):
            frame = self._copy(np.asarray(stored))
            begun = time.perf_counter()
            found = call(frame, box)
            taken = time.perf_counter() - begun
            if index >= warm:
                calls.append((1e3 * taken, len(found)))
                if (spent := spent + taken) > seconds:
                    break
        return calls

    def points(self, image: str) -> list[Any]:
        import cv2

        return self._contestant.points(self._copy(cv2.imread(image)))

    def version(self, package: str) -> str:
        return metadata.version(package)

    def size(self, requirements: list[str]) -> int:
        """Bytes of these packages and all that they require, as installed, less compiled Python."""
        from packaging.requirements import Requirement

        sizes, waiting = {}, list(map(Requirement, requirements))
        while waiting:
            wanted = waiting.pop()
            if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
                continue
            package = metadata.distribution(wanted.name)
            if package.name not in sizes:
                files = (Path(str(file.locate())) for file in package.files or [] if file.suffix != ".pyc")
                sizes[package.name] = sum(file.stat().st_size for file in files if file.is_file())
                waiting += map(Requirement, package.requires or [])
        return sum(sizes.values())


def main() -> None:
    name, *cores = sys.argv[1:]
    os.sched_setaffinity(0, set(map(int, cores)))  # before any import starts a thread
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints is not a reply
    server = Server(name, len(cores))
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        print(json.dumps(getattr(server, request)(*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    main()
