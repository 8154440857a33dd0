"""What every benchmark shares: its arguments, its table and its results file."""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sanlite.assets import PORTRAIT
from sanlite.backends.machine import hardware, versions
from sanlite.evaluation.tables import table as table
from sanlite.image import read_image

ROOT = Path(__file__).resolve().parent.parent
RESULTS = Path(os.environ.get("SANLITE_RESULTS", ROOT / "benchmarks" / "results"))
DATA = Path(os.environ.get("SANLITE_DATA", ROOT.parent / "shared" / "data"))
MODELS = ["san", "san-tiny", "san-open"]


def parser(description: str | None) -> argparse.ArgumentParser:
    """A parser that already takes `--data DIR`."""
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--data", type=Path, default=DATA, help="the data folder (default: $SANLITE_DATA)")
    return made


def read_clips(data: Path) -> list[list[np.ndarray]]:
    """The frames of each 640x480 webcam clip, which every latency is measured on."""
    clips = []
    for path in sorted((data / "video").glob("*.mkv")):
        capture = cv2.VideoCapture(str(path))
        clips.append([])
        while (frame := capture.read()[1]) is not None:
            clips[-1].append(frame)
    if not clips or not all(clips):
        raise SystemExit(f"no readable .mkv clips in {data / 'video'}; pass --data")
    return clips


def crowd(width: int, height: int, count: int) -> np.ndarray:
    """A gray frame with rows of copies of the portrait's head."""
    head = cv2.resize(read_image(PORTRAIT)[35:215, 134:314], (108, 108), interpolation=cv2.INTER_AREA)
    frame = np.full((height, width, 3), 110, np.uint8)
    for index in range(count):
        x, y = index % 17 * 108, index // 17 * 108
        frame[y : y + 108, x : x + 108] = head
    return frame


def least_ms(*calls: Callable[[], object], repeats: int) -> list[float]:
    """Each call's shortest time, taking them in turn."""

    def timed(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return 1e3 * (time.perf_counter() - start)

    return np.min([[timed(call) for call in calls] for _ in range(repeats)], axis=0).tolist()


def base_requirements() -> list[str]:
    """What a plain `pip install .` asks for."""
    text = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    return re.findall(r'"(.+?)"', text.split("\ndependencies = [")[1].split("\n]")[0])


def save(name: str, result: Any) -> Path:
    """Write results/NAME.json: `result` with the command, hardware and versions that gave it."""
    record = {"command": _command(name), "hardware": hardware(), "versions": versions(), "result": result}
    text = json.dumps(record, indent=1, default=_plain)
    RESULTS.mkdir(parents=True, exist_ok=True)
    path = RESULTS / f"{name}.json"
    path.write_text(text + "\n", encoding="utf-8")
    return path


def _plain(value: Any) -> Any:
    return value.name if isinstance(value, Path) else value.tolist()


def _command(name: str) -> str:
    spec = sys.modules["__main__"].__spec__
    module = spec.name.removesuffix(".__main__") if spec else f"benchmarks.{name}"
    # Absolute paths belong to one machine, and the results are published.
    words = [Path(word).name.upper() if os.path.isabs(word) else word for word in sys.argv[1:]]
    return shlex.join(["python", "-m", module, *words])
