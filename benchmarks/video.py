"""The Tracker's jitter and lag, in % of the outer eye distance, its ids, and how consistent head pose is."""

import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, pairwise, permutations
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

NOISE, HEAVY_NOISE = 4, 12  # standard deviation, in 8-bit levels
FRAMES, SETTLING = 120, 30
DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1))
SWAYS = [  # the amplitude, Hz, and frames a second
    *((30, hertz, 30) for hertz in (1, 2, 3)),
    *((30, 2, rate) for rate in (10, 120, "uneven")),
    *((amplitude, 5, rate) for amplitude in (5, 2) for rate in (30, 120)),
]
ROLLS = (-30, -15, 15, 30)
# Where each person's head stays, as shares of the frame: x0, y0, x1, y1. Model-labelled, from the frames.
PEOPLE: dict[str, dict[str, tuple[float, ...]]] = {
    "bird.mkv": {"signer": (0.3, 0, 0.7, 0.36), "half out of frame": (0.85, 0.1, 1.1, 0.7)},
    "book.mkv": {"signer": (0.3, 0, 0.7, 0.36)},
    "yes.mkv": {"signer": (0.3, 0, 0.7, 0.36)},
    "two-faces.gif": {"left": (0, 0.1, 0.45, 0.7), "right": (0.55, 0.1, 1, 0.7)},
}
Row = dict[str, Any]
Clip = Iterable[tuple[float, np.ndarray]]


def read_clip(path: Path) -> list[tuple[float, np.ndarray]]:
    with closing(VideoReader(str(path))) as reader:
        return list(reader)


def noisy(images: Iterable[np.ndarray], level: int = NOISE, seed: int = 0) -> Iterator[np.ndarray]:
    cv2.setRNGSeed(seed)
    for image in images:
        noise = cv2.randn(np.empty((len(image), image[0].size), np.int16), 0, level).reshape(image.shape)
        yield cv2.add(image, noise, dtype=cv2.CV_8U)


def moved(image: np.ndarray, x: float, y: float = 0) -> np.ndarray:
    shift = np.array([[1, 0, x], [0, 1, y]], float)
    return cv2.warpAffine(image, shift, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def eye_distance(points: np.ndarray) -> float:
    return float(np.linalg.norm(points[45] - points[36]))


def first_face(faces: Faces) -> np.ndarray:
    return faces.points[0] if len(faces) else np.full(faces.points.shape[1:], np.nan)


def jitter(detector: Detector, name: str, image: np.ndarray, level: int, peers_python: str | None) -> Row:
    """Root mean square of a point's move from one frame to the next, and of its distance from its mean."""
    frames = np.array(list(noisy([image] * FRAMES, level)))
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
    row: Row = {"still": name, "noise": level}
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


def both_ways(detector: Detector, clip: Clip) -> tuple[np.ndarray, np.ndarray]:
    """The smoothed and the raw points of every face in every frame."""
    trackers = Tracker(detector), Tracker(detector, smooth=False)
    results = [[tracker.update(frame, seconds).points for tracker in trackers] for seconds, frame in clip]
    smoothed, raw = map(np.concatenate, zip(*results, strict=True))
    return smoothed, raw


def distance_row(smoothed: np.ndarray, raw: np.ndarray) -> Row:
    """A frame's distance is the mean of its points'."""
    distances = 100 * np.linalg.norm(smoothed - raw, axis=2).mean(axis=1) / list(map(eye_distance, raw))
    return {"mean": float(distances.mean()), "worst frame": float(distances.max())}


def sway(detector: Detector, image: np.ndarray, amplitude: int, hertz: int, rate: int | str) -> Row:
    """A still that swings sideways, and the share of its motion that is reported."""
    steps = (
        np.random.default_rng(0).uniform(1 / 120, 1 / 10, 60) if rate == "uneven" else [1 / int(rate)] * 60
    )
    times, unit = np.cumsum(steps), eye_distance(first_face(detector.predict(image))) / 100
    path = amplitude * unit * np.sin(2 * np.pi * hertz * times)
    smoothed, raw = both_ways(detector, zip(times, noisy(moved(image, x) for x in path), strict=True))
    head = {"amplitude": amplitude, "Hz": hertz, "frames a second": rate}
    return (
        head | distance_row(smoothed, raw) | {"reported": float(smoothed[..., 0].mean(1).std() / path.std())}
    )


def jump(detector: Detector, name: str, image: np.ndarray) -> Row:
    """Mean distance from the settled points, after the picture jumps by a fifth of the face.

    The worst of four directions.
    """
    image = cv2.copyMakeBorder(image, 32, 32, 32, 32, cv2.BORDER_REPLICATE)
    before, errors = list(noisy([image] * SETTLING)), []
    for direction in DIRECTIONS:
        tracker = Tracker(detector)
        settled = [first_face(tracker.update(frame)) for frame in before][-1]
        shift = np.multiply(direction, round(np.ptp(settled, axis=0).max() / 5))
        after = [first_face(tracker.update(frame)) for frame in noisy([moved(image, *shift)] * 3, seed=1)]
        errors.append(
            100 * np.linalg.norm(after - (settled + shift), axis=2).mean(axis=1) / eye_distance(settled)
        )
    worst = np.max(errors, axis=0).tolist()
    return {"still": name} | dict(zip(("first frame", "second", "third"), worst, strict=True))


def ids(detector: Detector, name: str, clip: Clip) -> list[Row]:
    people = PEOPLE[name]
    seen: dict[str, Counter[int]] = {person: Counter() for person in (*people, "no one")}
    tracker, frames = Tracker(detector), 0
    for seconds, frame in clip:
        faces, frames = tracker.update(frame, seconds), frames + 1
        assert faces.ids is not None
        for number, (x, y) in zip(faces.ids, faces.points.mean(axis=1) / frame.shape[1::-1], strict=True):
            there = (who for who, (x0, y0, x1, y1) in people.items() if x0 <= x <= x1 and y0 <= y <= y1)
            seen[next(there, "no one")][int(number)] += 1
    return [
        {"clip": name, "person": person, "ids": sorted(count), "frames": count.total(), "of": frames}
        for person, count in seen.items()
        if count or person in people
    ]


def centred(face: Annotation) -> np.ndarray:
    """A 320x240 frame with the face in the middle, 120 pixels across."""
    assert face.points is not None
    zoom = 120 / np.ptp(face.points, axis=0).max()
    affine = np.column_stack([zoom * np.eye(2), (160, 120) - zoom * face.points.mean(axis=0)])
    return cv2.warpAffine(read_image(face.image), affine, (320, 240), borderMode=cv2.BORDER_REPLICATE)


def cuts(detector: Detector, clips: list[list[np.ndarray]], photos: list[np.ndarray]) -> list[Row]:
    """How often an id outlasts an event. At a cut, the two faces are in one place."""

    def at(frame: np.ndarray) -> np.ndarray:
        return first_face(detector.predict(frame)).mean(axis=0)

    def keeps_id(frames: list[np.ndarray]) -> bool:
        first, *_, last = map(Tracker(detector).update, noisy(frames))
        return np.array_equal(first.ids, last.ids)

    shots = [[clip[start : start + 4] for start in (0, 20, 40)] for clip in clips]
    splices = [pair for one, other in permutations(shots, 2) for pair in zip(one, other, strict=True)]
    events = {
        "cut, in one room": [[*a, moved(b[0], *(at(a[-1]) - at(b[0])))] for a, b in splices],
        "cut, between photos": [[a, a, b] for a, b in pairwise(photos)],
    }
    for a, b, c, d in [*chain(*shots), *([photo] * 4 for photo in photos[::4])]:
        step = a.shape[1] // 16
        for name, frames in {
            "flash": [a, b, cv2.convertScaleAbs(c, None, 3), d],
            "light": [a // 5, b // 5, c],
            "pan": [a, b, cv2.blur(moved(c, -step), (step // 2, 1)), moved(d, -2 * step)],
        }.items():
            events.setdefault(name, []).append(frames)
    return [
        {"event": name, "cases": len(one), "id kept": sum(map(keeps_id, one))} for name, one in events.items()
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
    clips = {name: read_clip(data / "video" / name) for name in PEOPLE}
    webcam = {name: [frame for _, frame in clip] for name, clip in clips.items() if name.endswith(".mkv")}
    images = {"portrait": read_image(PORTRAIT)} | {name: frames[0] for name, frames in webcam.items()}
    test_sets = read_test_sets(data)
    with Detector(arguments.model, max_faces=1) as one, Detector(arguments.model) as every:
        poses = [pose_row("roll, tracked", "portrait", full_turn(one, images["portrait"]))]
        for name, faces in zip(("common", "challenging"), test_sets, strict=True):
            errors = pose(every, faces, arguments.pose_faces)
            poses += [pose_row(what, name, values) for what, values in errors.items()]
        result = {
            "jitter": [
                jitter(one, name, image, level, arguments.peers)
                for level in (NOISE, HEAVY_NOISE)
                for name, image in images.items()
            ],
            "distance from the raw points": [
                {"clip": name, "every": step} | distance_row(*both_ways(every, clip[::step]))
                for name, clip in clips.items()
                for step in (1, 3)
            ],
            "sway": [sway(one, images["book.mkv"], *case) for case in SWAYS],
            "jump": [jump(one, name, image) for name, image in images.items()],
            "ids": [row for name, clip in clips.items() for row in ids(every, name, clip)],
            "cuts": cuts(one, list(webcam.values()), list(map(centred, test_sets[0][::5]))),
            "pose": poses,
        }
        for title, rows in result.items():
            print(f"{title}\n\n{table(rows)}\n")
        save("video", {"detector": repr(every), **result})


if __name__ == "__main__":
    main()
