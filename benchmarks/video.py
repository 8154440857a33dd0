"""The Tracker's jitter, lag and ids, in % of the outer eye distance, and how consistent head pose is."""

import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.accuracy import read_test_sets
from benchmarks.common import ROOT, parser, save, table
from sanlite import Detector, Faces, Tracker, head_pose
from sanlite.assets import PORTRAIT
from sanlite.formats import Annotation
from sanlite.geometry import iou, tight_boxes
from sanlite.image import read_image
from sanlite.tracking.video import VideoReader

NOISE = 4  # standard deviation, in 8-bit levels
FRAMES, SETTLING = 120, 30
DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1))
ROLLS = (-30, -15, 15, 30)
# Where each person's head stays, as shares of the frame: x0, y0, x1, y1. Model-labelled, from the frames.
PEOPLE: dict[str, dict[str, tuple[float, ...]]] = {
    "bird.mkv": {"signer": (0.3, 0, 0.7, 0.36), "half out of frame": (0.85, 0.1, 1.1, 0.7)},
    "book.mkv": {"signer": (0.3, 0, 0.7, 0.36)},
    "yes.mkv": {"signer": (0.3, 0, 0.7, 0.36)},
    "two-faces.gif": {"left": (0, 0.1, 0.45, 0.7), "right": (0.55, 0.1, 1, 0.7)},
}
Row = dict[str, Any]


def stills(data: Path) -> dict[str, np.ndarray]:
    found = {"portrait": read_image(PORTRAIT)}
    for name in ("bird.mkv", "book.mkv", "yes.mkv"):
        with closing(VideoReader(str(data / "video" / name))) as reader:
            found[name] = next(iter(reader))[1]
    return found


def noisy(image: np.ndarray, count: int, seed: int = 0) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    for _ in range(count):
        yield (
            np.rint(image + NOISE * random.standard_normal(image.shape, np.float32))
            .clip(0, 255)
            .astype(np.uint8)
        )


def eye_distance(points: np.ndarray) -> float:
    return float(np.linalg.norm(points[45] - points[36]))


def first_face(faces: Faces) -> np.ndarray:
    return faces.points[0] if len(faces) else np.full(faces.points.shape[1:], np.nan)


def jitter(detector: Detector, name: str, image: np.ndarray, peers_python: str | None) -> Row:
    """Root mean square of a point's move from one frame to the next, and of its distance from its mean."""
    frames = np.array(list(noisy(image, FRAMES)))
    smoothed, raw = Tracker(detector), Tracker(detector, smooth=False)
    ways: dict[str, Callable[[np.ndarray], Faces]] = {
        "predict": detector.predict,
        "unsmoothed": raw.update,
        "Tracker": smoothed.update,
    }
    runs = {way: np.array([first_face(step(frame)) for frame in frames]) for way, step in ways.items()}
    if peers_python:
        runs["MediaPipe"] = mediapipe(frames, peers_python)
    unit = eye_distance(np.nanmean(runs["predict"], axis=0)) / 100
    row: Row = {"still": name}
    for measure, spread in (
        ("move", lambda p: np.diff(p, axis=0)),
        ("scatter", lambda p: p - p.mean(axis=0)),
    ):
        for way, points in runs.items():  # NaN where a face was missed
            row[f"{measure}: {way}"] = float(
                np.sqrt((spread(points[SETTLING:]) ** 2).sum(axis=2).mean()) / unit
            )
    return row


def mediapipe(frames: np.ndarray, python: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        given, points = Path(folder, "frames.npy"), Path(folder, "points.npy")
        np.save(given, frames)
        command = [python, "-m", "benchmarks.mediapipe_track", str(given), str(points)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"MediaPipe failed:\n{done.stderr}")
        return np.load(points)


def sudden_shift(detector: Detector, name: str, image: np.ndarray) -> Row:
    """Mean distance from the settled points, moved as the picture was. The worst of four directions."""
    image = cv2.copyMakeBorder(image, 32, 32, 32, 32, cv2.BORDER_REPLICATE)
    before = list(noisy(image, SETTLING))
    errors = []
    for direction in DIRECTIONS:
        tracker = Tracker(detector)
        settled = [first_face(tracker.update(frame)) for frame in before][-1]
        shift = np.multiply(direction, round(np.ptp(settled, axis=0).max() / 5))
        after = [
            first_face(tracker.update(frame)) for frame in noisy(np.roll(image, shift, (1, 0)), 3, seed=1)
        ]
        errors.append(
            100 * np.linalg.norm(after - (settled + shift), axis=2).mean(axis=1) / eye_distance(settled)
        )
    return {"still": name} | {f"frame {n}": float(worst) for n, worst in enumerate(np.max(errors, axis=0), 1)}


def ids(detector: Detector, path: Path) -> list[Row]:
    people = PEOPLE[path.name]
    seen: dict[str, Counter[int]] = {person: Counter() for person in (*people, "no one")}
    tracker, frames = Tracker(detector), 0
    with closing(VideoReader(str(path))) as reader:
        for seconds, frame in reader:
            faces, frames = tracker.update(frame, seconds), frames + 1
            assert faces.ids is not None
            for number, (x, y) in zip(faces.ids, faces.points.mean(axis=1) / frame.shape[1::-1], strict=True):
                there = (who for who, (x0, y0, x1, y1) in people.items() if x0 <= x <= x1 and y0 <= y <= y1)
                seen[next(there, "no one")][int(number)] += 1
    return [
        {"clip": path.name, "person": person, "ids": sorted(count), "frames": count.total(), "of": frames}
        for person, count in seen.items()
        if count or person in people
    ]


def pose(detector: Detector, labelled: list[Annotation], most: int) -> dict[str, list[float]]:
    """End to end, finder included: how far roll is from a known turn, and yaw from its mirror image's."""

    def angles(image: np.ndarray, truth: np.ndarray) -> np.ndarray:
        faces = detector.predict(image)
        overlap = iou(tight_boxes(faces.points), tight_boxes(truth[None]))[:, 0]
        return head_pose(faces)[overlap.argmax()] if overlap.max(initial=0) > 0.5 else np.full(3, np.nan)

    errors: dict[str, list[float]] = {"roll": [], "mirrored yaw": []}
    for face in labelled[:: -(-len(labelled) // most)]:
        assert face.points is not None
        image, truth = read_image(face.image), face.points
        yaw, _, roll = angles(image, truth)
        mirrored = truth * (-1, 1) + (image.shape[1] - 1, 0)
        errors["mirrored yaw"].append(abs(yaw + angles(image[:, ::-1], mirrored)[0]))
        for degrees in ROLLS:
            turn = cv2.getRotationMatrix2D(truth.mean(axis=0).tolist(), -degrees, 1)
            turned = angles(
                cv2.warpAffine(image, turn, image.shape[1::-1]), cv2.transform(truth[None], turn)[0]
            )
            errors["roll"].append(abs(turned[2] - roll - degrees))
    return errors


def full_turn(detector: Detector, image: np.ndarray) -> list[float]:
    """The Tracker's roll error while the picture turns right round in six seconds."""
    centre = first_face(detector.predict(image)).mean(axis=0).tolist()
    tracker, rolls = Tracker(detector), []
    for degrees in range(0, 360, 2):
        turned = cv2.warpAffine(image, cv2.getRotationMatrix2D(centre, -degrees, 1), image.shape[1::-1])
        rolls.append(head_pose(first_face(tracker.update(turned)))[2] - degrees)
    return np.abs((np.array(rolls) - rolls[0] + 180) % 360 - 180).tolist()


def pose_row(what: str, faces: str, errors: list[float]) -> Row:
    found = np.array(errors)[np.isfinite(errors)]
    spread = {"mean": found.mean(), "p95": np.percentile(found, 95), "worst": found.max()}
    head = {"degrees off": what, "faces": faces, "cases": len(errors), "missed": len(errors) - len(found)}
    return head | {name: float(value) for name, value in spread.items()}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--model", default="san-tiny")
    options.add_argument(
        "--peers",
        default=os.environ.get("SANLITE_PEERS"),
        metavar="PYTHON",
        help="the interpreter that has mediapipe, to measure its jitter too (default: $SANLITE_PEERS)",
    )
    options.add_argument("--pose-faces", type=int, default=300, help="at most this many of each test set")
    arguments = options.parse_args()
    data = arguments.data
    images = stills(data)
    with Detector(arguments.model, max_faces=1) as one, Detector(arguments.model) as every:
        poses = [pose_row("roll, tracked", "portrait", full_turn(one, images["portrait"]))]
        for name, faces in zip(("common", "challenging"), read_test_sets(data), strict=True):
            errors = pose(every, faces, arguments.pose_faces)
            poses += [pose_row(what, name, values) for what, values in errors.items()]
        result = {
            "jitter": [jitter(one, name, image, arguments.peers) for name, image in images.items()],
            "sudden shift": [sudden_shift(one, name, image) for name, image in images.items()],
            "ids": [row for clip in PEOPLE for row in ids(every, data / "video" / clip)],
            "pose": poses,
        }
        for title, rows in result.items():
            print(f"{title}\n\n{table(rows)}\n")
        save("video", {"detector": repr(every), "noise": NOISE, **result})


if __name__ == "__main__":
    main()
