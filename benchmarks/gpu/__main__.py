"""Run the gpu-marked tests and compute-sanitizer, then time the GPU paths.

Writes gpu.json and gpu.log. Each job has a process of its own, so a failure loses nothing else. Checks and
set-up run side by side; timing then has the GPU to itself.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import common
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.tensorrt.library import why_no_tensorrt
from sanlite.errors import SanliteError

SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
#: Job, measure, figure, and the bound on it.
TARGETS = (
    ("decode", "fp32", "speedup", ">=", 20),
    ("san-tiny/*/fp16", "one_box", "median_ms", "<=", 0.3),
    ("san-tiny/*/fp16", "against_eager", "speedup", ">=", 5),
    ("san-tiny/*/fp16", "batches", "one_frame_faces_per_s", ">=", 50_000),
)


class Child:
    """A command whose output goes to a file."""

    def __init__(self, name: str, command: list[str], folder: Path) -> None:
        self.name, self.stem = name, folder / name.replace("/", "_").replace(".", "_")
        environment = {
            **os.environ,
            "OMP_NUM_THREADS": "2",
            "PYTHONUNBUFFERED": "1",
            "PYTHONFAULTHANDLER": "1",
        }
        with self.stem.with_suffix(".log").open("wb") as log:
            self.process = subprocess.Popen(
                [word.replace("{stem}", str(self.stem)) for word in command],
                cwd=common.ROOT,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def has(self, suffix: str) -> bool:
        return self.stem.with_suffix(suffix).exists()

    def busy(self) -> bool:
        """Running, and not just waiting for its turn."""
        return self.process.poll() is None and not self.has(".ready")

    def send(self, number: int) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def stop(self) -> None:
        self.send(signal.SIGABRT)  # Python then prints where it was
        self.send(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(0.3)
        self.send(signal.SIGKILL)

    def take_turn(self, deadline: float) -> dict[str, Any]:
        """Let a job measure, and give what it measured by the deadline."""
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")
        wait_while(lambda: self.process.poll() is None and not self.has(".done"), deadline)
        measured = json.loads(self.stem.with_suffix(".json").read_bytes()) if self.has(".json") else {}
        if not self.has(".done"):
            self.stop()
            measured["stopped"] = {"error": "it ended early; see gpu.log"}
        return measured

    @property
    def output(self) -> str:
        return self.stem.with_suffix(".log").read_text(errors="replace").strip()


def wait_while(condition: Callable[[], bool], deadline: float) -> None:
    while condition() and time.monotonic() < deadline:
        time.sleep(0.02)


def check_commands() -> dict[str, list[str]]:
    commands = {}
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-m",
        "gpu",
        "-q",
        "--tb=short",
        "-rPfEs",
        "-p",
        "no:cacheprovider",
    ]
    for path in sorted((common.ROOT / "tests").rglob("test_*.py")):
        if "pytest.mark.gpu" in path.read_text(encoding="utf-8"):
            name = str(path.relative_to(common.ROOT))
            commands[name] = [*pytest, "--durations=3", name]
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    for tool in SANITIZERS if sanitizer else ():
        options = ["--tool", tool, "--error-exitcode", "9", "--print-limit", "5"]
        # The bindings probe the driver for functions that it may lack, and we check our own calls.
        options += ["--report-api-errors", "no"] if tool == "memcheck" else []
        commands[f"sanitizer/{tool}"] = [
            str(sanitizer),
            *options,
            sys.executable,
            "-m",
            "benchmarks.gpu.sanitize",
        ]
    return commands


def job_names(tensorrt: bool) -> list[str]:
    backends = ["torch"] if find_spec("torch") else []
    if tensorrt:
        backends.append("tensorrt")
    import onnxruntime

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        backends.append("onnxruntime")
    names = [f"{model}/{backend}/fp16" for model in ("san-tiny", "san") for backend in backends]
    names += ["san-tiny/tensorrt/int8"] * ("tensorrt" in backends)
    return ["decode", *names, "san-tiny/torch/fp32", "alternatives"] if "torch" in backends else names


def verdicts(timings: dict[str, Any]) -> list[dict[str, Any]]:
    rows = []
    for pattern, measure, figure, sign, bound in TARGETS:
        for job, results in timings.items():
            if Path(job).match(pattern):
                value = results.get(measure, {}).get(figure)
                met = value is not None and (value >= bound if sign == ">=" else value <= bound)
                row = {"job": job, "measure": f"{measure} {figure}", "value": value}
                rows.append({**row, "target": f"{sign} {bound}", "met": met})
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=common.RESULTS, help="where gpu.json and gpu.log go")
    parser.add_argument("--only", nargs="+", default=[""], help="run what has one of these in its name")
    parser.add_argument("--skip", nargs="+", default=[], help="leave out what has one of these in its name")
    parser.add_argument("--seconds", type=float, default=900, help="stop by then, keeping what is done")
    options = parser.parse_args()
    start = time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the children are stopped too
    try:
        with open_device(0) as device:
            result: dict[str, Any] = {"card": device.name, "checks": {}, "timings": {}}
            result["tensorrt_left_out"] = why_no_tensorrt(device)
    except SanliteError as error:
        raise SystemExit(str(error)) from None
    common.RESULTS = options.out
    options.out.mkdir(parents=True, exist_ok=True)

    def wanted(name: str) -> bool:
        return any(part in name for part in options.only) and not any(part in name for part in options.skip)

    def finish(child: Child) -> None:
        if child in jobs:
            now = time.monotonic()
            result["timings"][child.name] = child.take_turn(now + (start + options.seconds - now) / 2)
        else:
            last = child.output.rpartition("\n")[2].strip("= ")[:100]
            result["checks"][child.name] = {"passed": child.process.returncode == 0, "summary": last}
        seconds = time.monotonic() - start
        log.write(
            f"===== {child.name}: status {child.process.poll()}, at {seconds:.0f} s\n{child.output}\n\n"
        )
        log.flush()
        result["targets"] = verdicts(result["timings"])
        common.save("gpu", result)

    with (
        tempfile.TemporaryDirectory() as scratch,
        (options.out / "gpu.log").open("w", encoding="utf-8") as log,
    ):
        folder, worker = Path(scratch), [sys.executable, "-m", "benchmarks.gpu.worker"]
        checks = [Child(name, command, folder) for name, command in check_commands().items() if wanted(name)]
        names = filter(wanted, job_names(tensorrt=not result["tensorrt_left_out"]))
        jobs = [Child(name, [*worker, name, "{stem}"], folder) for name in names]
        waiting = children = checks + jobs
        try:
            # Whatever is slow to get ready pauses while the rest is timed, then has a second chance.
            for share in (0.5, 0.9, 1):
                wait_while(lambda: any(child.busy() for child in children), start + share * options.seconds)
                late = [child for child in waiting if child.busy()]
                for child in late:
                    child.stop() if share == 1 else child.send(signal.SIGSTOP)
                for child in waiting:
                    if share == 1 or child not in late:
                        finish(child)
                for child in late:
                    child.send(signal.SIGCONT)
                waiting = late
        finally:
            for child in children:
                child.send(signal.SIGKILL)
    return report(result, time.monotonic() - start)


def report(result: dict[str, Any], seconds: float) -> int:
    failed = not all(check["passed"] for check in result["checks"].values())
    for job, measures in result["timings"].items():
        for measure, figures in measures.items():
            failed |= "error" in figures
            if measure != "kernels" or "error" in figures:
                print(job, measure, *(f"{name}={value}" for name, value in figures.items()))
    print(f"\n{result['card']}, {seconds:.0f} s")
    if not any(name.startswith("sanitizer") for name in result["checks"]):
        print("compute-sanitizer was not run")
    if result["tensorrt_left_out"]:
        print(f"TensorRT was not run: {result['tensorrt_left_out']}")
    print(common.table({"check": name, **check} for name, check in result["checks"].items()))
    print(common.table(result.get("targets", [])))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
