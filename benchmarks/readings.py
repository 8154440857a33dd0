"""Head pose against AFLW2000, openness as the head turns, readings that are withheld, and blinks."""

import csv
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

from benchmarks.accuracy import read_test_sets
from benchmarks.common import parser, read_clips, save, table
from benchmarks.video import FRAMES, SETTLING, Row, eye_distance, first_face, noisy, stills
from sanlite import Detector, Faces, Tracker, eye_openness, head_pose, mouth_openness, readings
from sanlite.geometry import tight_boxes
from sanlite.image import read_image

PITCH_OFFSET = (
    5.0  # degrees between AFLW2000's level head and ours, as published with the data; not fitted here
)
YAWS = {"0 to 15": (0, 15), "15 to 45": (15, 45), "over 45": (45, 180)}
BLINK = 0.08  # a dip this far under an eye's median


def turn(axis: int, degrees: float) -> np.ndarray:
    return cv2.Rodrigues(np.eye(3)[axis] * np.radians(degrees))[0]


def in_aflw_order(angles: np.ndarray, offset: float = 0.0) -> np.ndarray:
    """Our angles as those of Rx(-pitch) @ Ry(-yaw) @ Rz(roll), with the head lowered by `offset`."""
    r = np.array([turn(2, roll) @ turn(0, -pitch) @ turn(1, -yaw) for yaw, pitch, roll in angles])
    r = r @ turn(0, offset)
    yaw, pitch = -np.arcsin(r[:, 0, 2].clip(-1, 1)), np.arctan2(r[:, 1, 2], r[:, 2, 2])
    return np.degrees(np.stack([yaw, pitch, np.arctan2(-r[:, 0, 1], r[:, 0, 0])], axis=1))


def joined(faces: list[Faces]) -> Faces:
    return Faces(
        *(
            np.concatenate([getattr(one, name) for one in faces])
            for name in ("points", "scores", "boxes", "confidence")
        )
    )


def central_faces(detector: Detector, folder: Path) -> tuple[Faces, np.ndarray, int]:
    """End to end: the face on each picture's centre where one is found, its true angles, and the misses."""
    with (folder / "pose.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    found, truth = [], []
    for row in rows:
        image = read_image(folder / row["image"])
        faces, centre = detector.predict(image), np.divide(image.shape[1::-1], 2)
        away = np.linalg.norm((faces.boxes[:, :2] + faces.boxes[:, 2:]) / 2 - centre, axis=1)
        if away.min(initial=np.inf) < centre.min() / 2:
            found.append(faces[int(away.argmin())])
            truth.append([float(row[name]) for name in ("yaw", "pitch", "roll")])
    return joined(found), np.array(truth), len(rows) - len(found)


def pose(faces: Faces, truth: np.ndarray, missed: int) -> Iterator[Row]:
    """Mean absolute error in degrees."""
    for offset in (0.0, PITCH_OFFSET):
        errors = np.abs((in_aflw_order(head_pose(faces), offset) - truth + 180) % 360 - 180)
        row: Row = {"pitch offset": offset, "faces": len(faces), "missed": missed}
        row |= dict(zip(("yaw", "pitch", "roll"), errors.mean(axis=0).tolist(), strict=True))
        yield row | {"mean": errors.mean(), "mean, yaw under 45": errors[np.abs(truth[:, 0]) < 45].mean()}


def openness(faces: Faces, truth: np.ndarray) -> Iterator[Row]:
    """By true yaw. Nothing is withheld here, except in the last two columns."""
    for name, (low, high) in YAWS.items():
        rows = (low <= np.abs(truth[:, 0])) & (np.abs(truth[:, 0]) < high)
        some, near = faces[rows], (truth[rows, 0] < 0).astype(int)
        row: Row = {"yaw": name, "faces": len(some)}
        for frontal, label in ((False, ", as pictured"), (True, "")):
            row[f"mouth over 0.5 %{label}"] = 100 * (mouth_openness(some, frontal) > 0.5).mean()
            row[f"median near eye{label}"] = float(
                np.median(eye_openness(some, frontal)[range(len(some)), near])
            )
        values = readings(some)
        far = np.where(near, values.right_eye, values.left_eye)
        yield row | {
            "far eye withheld %": 100 * np.isnan(far).mean(),
            "mouth withheld %": 100 * np.isnan(values.mouth).mean(),
        }


def withheld(detector: Detector, data: Path) -> Iterator[Row]:
    """On 300-W's common test faces: as they are, and under an oval of skin, a colour or background."""
    random, seen = np.random.default_rng(0), dict[str, list[Faces]]()
    for index, face in enumerate(read_test_sets(data)[0][::3]):
        assert face.points is not None
        image, points = read_image(face.image), face.points
        box, unit, (x, y) = tight_boxes(points[None]), eye_distance(points), points[29].astype(int)
        fill = (image[y, x], random.integers(0, 256, 3, np.uint8), np.roll(image, (y, x), (0, 1)))[index % 3]
        seen.setdefault("uncovered", []).append(detector.predict(image, box))
        for name, part, axes in (
            ("mouth", points[48:], (1.1, 0.7)),
            ("right eye", points[36:42], (0.6, 0.5)),
        ):
            oval = (part.mean(axis=0).tolist(), (unit * axes[0], unit * axes[1]), 0)
            mask = cv2.ellipse(np.zeros(image.shape[:2], np.uint8), oval, 1, -1)[..., None]
            seen.setdefault(f"{name} covered", []).append(detector.predict(np.where(mask, fill, image), box))
    shut = (detector.predict(path)[:1] for path in sorted((data / "shut_eyes/test").glob("*.webp")))
    for name, faces in (seen | {"eyes shut": list(shut)}).items():
        values = readings(joined(faces))._asdict()
        shares = {f"{part} %": 100 * np.isnan(values[part]).mean() for part in ("right_eye", "mouth", "yaw")}
        yield {"faces": name, "count": len(values["yaw"])} | shares


def three_ways(detector: Detector, frames: list[np.ndarray]) -> dict[str, np.ndarray]:
    with mock.patch("sanlite.tracking.tracker.eyes_of", return_value=()):
        plain = Tracker(detector)
    trackers = {
        "unsmoothed": Tracker(detector, smooth=False),
        "One Euro alone": plain,
        "Tracker": Tracker(detector),
    }
    return {
        way: np.array([first_face(one.update(frame)) for frame in frames]) for way, one in trackers.items()
    }


def blinks(detector: Detector, data: Path) -> Iterator[Row]:
    """Every dip of either eye in the webcam clips: its least openness."""
    for number, clip in enumerate(read_clips(data)):
        runs = {way: eye_openness(points) for way, points in three_ways(detector, clip).items()}
        raw = runs["unsmoothed"]
        for frame, eye in np.argwhere(raw < np.median(raw, axis=0) - BLINK).tolist():
            if raw[frame, eye] == raw[max(frame - 5, 0) : frame + 6, eye].min():
                row: Row = {"clip": number, "frame": frame, "eye": ("right", "left")[eye]}
                yield row | {way: float(run[frame : frame + 4, eye].min()) for way, run in runs.items()}


def jitter(detector: Detector, data: Path) -> Iterator[Row]:
    """A point's RMS move between frames of a still face under noise, in % of the eye distance."""
    for name, image in stills(data).items():
        runs = three_ways(detector, list(noisy(image, FRAMES)))
        unit = eye_distance(runs["Tracker"][-1]) / 100
        moves = {way: np.diff(points[SETTLING:], axis=0) for way, points in runs.items()}
        yield {"still": name} | {
            way: float(np.sqrt((move**2).sum(axis=2).mean()) / unit) for way, move in moves.items()
        }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=["san-tiny", "san"], help="blinks use the first")
    arguments = options.parse_args()
    data, result = arguments.data, dict[str, list[Row]]()
    for model in arguments.models:
        with Detector(model) as detector:
            faces, truth, missed = central_faces(detector, data / "pose")
            for title, rows in (
                ("pose", pose(faces, truth, missed)),
                ("openness", openness(faces, truth)),
                ("withheld", withheld(detector, data)),
            ):
                result.setdefault(title, []).extend({"model": model} | row for row in rows)
    with Detector(arguments.models[0], max_faces=1) as one:
        result |= {"blinks": list(blinks(one, data)), "jitter": list(jitter(one, data))}
    for title, found in result.items():
        print(f"{title}\n\n{table(found) if found else 'none'}\n")
    save("readings", result)


if __name__ == "__main__":
    main()
