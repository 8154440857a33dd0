"""Speed, accuracy, start-up, memory and size of our models beside MediaPipe Face Mesh and dlib."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.common import MODELS, parser, save, table
from benchmarks.peers import accuracy, footprint, plot, speed
from benchmarks.peers.contestants import PEERS
from sanlite.backends.machine import hardware


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--peers",
        default=os.environ.get("SANLITE_PEERS"),
        metavar="PYTHON",
        help="the interpreter that has mediapipe and dlib (default: $SANLITE_PEERS)",
    )
    options.add_argument("--models", nargs="+", default=[*MODELS, "agents"])
    options.add_argument("--rounds", type=int, default=6, help="turns that each contestant takes at each job")
    given = options.parse_args()
    if not given.peers or not shutil.which(given.peers):
        options.error("--peers must name the Python of the peers' environment; see benchmarks/README.md")
    python, names = os.path.abspath(shutil.which(given.peers)), [*given.models, *PEERS]

    with tempfile.TemporaryDirectory() as scratch:
        clips = speed.prepare_clips(given.data, Path(scratch))
        counts = (1, 2)[: len(os.sched_getaffinity(0))]
        timed = [row for cores in counts for row in speed.measure(names, python, clips, cores, given.rounds)]
        result = {
            "speed": timed,
            "ratios": speed.ratios(timed),
            "footprint": [footprint.measure(name, python, Path(scratch)) for name in names],
            "accuracy": [accuracy.measure(name, python, given.data) for name in names],
        }
    print("\n\n".join(table(rows) for rows in result.values()))
    picture = save("peers", result).with_suffix(".png")
    plot.draw(timed, result["accuracy"], hardware()["cpu"], picture)


if __name__ == "__main__":
    main()
