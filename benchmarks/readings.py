"""What the points tell: pose, openness, pupils, gaze, depth, expressions and events, and for whom."""

import csv
import io
import math
import time
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import sanlite
from benchmarks.accuracy import read_test_sets
from benchmarks.common import parser, read_clips, save, table
from benchmarks.eyes_and_light import OPEN, SHUT, aspect_ratios, lights
from sanlite import Detector, Faces, Tracker, eye_openness, head_pose, mouth_openness, readings
from sanlite.geometry import tight_boxes
from sanlite.image import load_image, read_image
from sanlite.train.readout import other_side

YAWS = {"0 to 15": (0, 15), "15 to 45": (15, 45), "over 45": (45, 180)}
BIOID_OFFSET = 0.5  # pixels, by which its labels are off for every model
# Every event in the clips is a blink. These are their times, model-labelled from the frames. In book.mkv the
# signer glances down at her hands from 0.7 to 1.0 seconds, which is no event.
BLINKS = {
    "bird.mkv": [],
    "book.mkv": [],
    "yes.mkv": [1.9],
    "two-faces.gif": [0.67, 1.6, 2.33, 3.08, 3.55, 4.1],
}
TOLERANCE = 0.12  # seconds

Row = dict[str, Any]


def turn(axis: int, degrees: float) -> np.ndarray:
    return cv2.Rodrigues(np.eye(3)[axis] * np.radians(degrees))[0]


def in_aflw_order(angles: np.ndarray, offset: float = 0.0) -> np.ndarray:
    """Our angles as those of Rx(-pitch) @ Ry(-yaw) @ Rz(roll), with the head lowered by `offset`."""
    r = np.array([turn(2, roll) @ turn(0, -pitch) @ turn(1, -yaw) for yaw, pitch, roll in angles])
    r = r @ turn(0, offset)
    yaw, pitch = -np.arcsin(r[:, 0, 2].clip(-1, 1)), np.arctan2(r[:, 1, 2], r[:, 2, 2])
    return np.degrees(np.stack([yaw, pitch, np.arctan2(-r[:, 0, 1], r[:, 0, 0])], axis=1))


def joined(faces: list[Faces]) -> Faces:
    arrays = [name for name, value in vars(faces[0]).items() if isinstance(value, np.ndarray)]
    return replace(
        faces[0], **{name: np.concatenate([getattr(one, name) for one in faces]) for name in arrays}
    )


def central_faces(detector: Detector, images: Iterable[Any], reach: float = 0.5) -> tuple[Faces, np.ndarray]:
    """End to end: the face nearest each picture's centre, if within `reach` of the way to its edge.

    Also gives which pictures have one.
    """
    found, kept = [], []
    for image in map(load_image, images):
        faces, centre = detector.predict(image), np.divide(image.shape[1::-1], 2)
        away = np.linalg.norm((faces.boxes[:, :2] + faces.boxes[:, 2:]) / 2 - centre, axis=1)
        kept.append(away.min(initial=np.inf) < reach * centre.min())
        if kept[-1]:
            found.append(faces[int(away.argmin())])
    return joined(found), np.array(kept)


def read_labelled(path: Path) -> tuple[list[Path], np.ndarray]:
    """A CSV's first column as pictures, and the others as numbers."""
    _, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
    return [path.parent / row[0] for row in rows], np.array([row[1:] for row in rows], float)


def pose_tables(detector: Detector, data: Path) -> dict[str, Iterable[Row]]:
    images, truth = read_labelled(data / "pose/pose.csv")
    faces, found = central_faces(detector, images)
    return {"pose": pose(faces, truth[found], int((~found).sum())), "openness": openness(faces, truth[found])}


def pose(faces: Faces, truth: np.ndarray, missed: int) -> Iterator[Row]:
    """Mean absolute error in degrees. The steady offset is the median one in pitch, of frontal faces."""
    angles, yaws = head_pose(faces), np.abs(truth[:, 0])
    for offset in (0.0, float(np.median((in_aflw_order(angles) - truth)[yaws < 15, 1]))):
        errors = np.abs((in_aflw_order(angles, offset) - truth + 180) % 360 - 180)
        row: Row = {"pitch offset": offset, "faces": len(faces), "missed": missed}
        row |= dict(zip(("yaw", "pitch", "roll"), errors.mean(axis=0).tolist(), strict=True))
        yield row | {"mean": errors.mean(), "mean, yaw under 45": errors[yaws < 45].mean()}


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
        box, unit, (x, y) = (
            tight_boxes(points[None]),
            math.dist(points[36], points[45]),
            points[29].astype(int),
        )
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


def bioid(detector: Detector, data: Path) -> Iterator[Row]:
    """A face that is not found has its pupils wrong, and one with no gaze counts as looking away."""
    images, labels = read_labelled(data / "bioid/eyes.csv")
    faces, found = central_faces(detector, images, reach=math.inf)
    if faces.pupils is None:
        return
    truth = labels[found, :4].reshape(-1, 2, 2) - BIOID_OFFSET
    errors = np.linalg.norm(faces.pupils - truth, axis=2).max(axis=1)
    errors /= np.linalg.norm(truth[:, 0] - truth[:, 1], axis=1)
    row: Row = {"faces": len(found), "found": len(faces)}
    row |= {
        f"worse pupil within {limit}%": 100 * (errors <= limit / 100).sum() / len(found) for limit in (5, 2.5)
    }
    directions = {"head": head_pose(faces)[:, :2]} | ({"gaze": sanlite.gaze(faces)} if faces.readout else {})
    for name, angles in directions.items():
        away = np.full(len(found), 180.0)
        away[found] = np.nan_to_num(np.hypot(*angles.T), nan=180)
        looks = labels[:, 4] == 1
        row[f"looks at the camera, AUC of {name}"] = (
            1 + np.sign(away[~looks, None] - away[looks]).mean()
        ) / 2
    yield row


def open_tables(detector: Detector, data: Path) -> dict[str, Iterable[Row]]:
    """On the open test faces. Their points and expressions are model-labelled."""
    with zipfile.ZipFile(data / "open/faces.zip") as archive:
        labels = dict(np.load(io.BytesIO(archive.read("faces/labels.npz"))))
        names, rows = labels.pop("expression_names").tolist(), np.char.startswith(labels["image"], "test/")
        labels = {name: column[rows] for name, column in labels.items()}
        images = [archive.read(f"faces/{name}") for name in labels["image"]]
    faces, found = central_faces(detector, images)
    points = labels["points"][:, :68].astype(float)
    tables: dict[str, Iterable[Row]] = {"groups": groups(faces, found, points, labels)}
    if faces.readout:
        labelled = np.isfinite(points).all(axis=(1, 2))
        truth = dict(zip(names, labels["expressions"][found & labelled].T / 255, strict=True))
        tables |= agreement(faces[labelled[found]], points[found & labelled], truth)
        tables["mirror"] = mirror(detector, [images[row] for row in np.flatnonzero(labelled)[::5]])
    return tables


def groups(
    faces: Faces, found: np.ndarray, points: np.ndarray, labels: dict[str, np.ndarray]
) -> Iterator[Row]:
    """By FairFace's own labels. Open-eyed faces are those that were found, with both eyes labelled open."""
    open_eyed, shut = found & (aspect_ratios(points[..., :2]) >= OPEN).all(axis=1), np.zeros_like(found)
    shut[found] = aspect_ratios(faces.points).mean(axis=1) < SHUT
    for kind in ("race", "age", "gender"):
        for name in np.unique(labels[kind]).tolist():
            rows = labels[kind] == name
            row = {"group": f"{kind}: {name}", "faces": rows.sum(), "found": found[rows].sum()}
            row |= {"found %": 100 * found[rows].mean(), "open-eyed": open_eyed[rows].sum()}
            wrong = shut[rows & open_eyed]
            yield row | {"read as shut": wrong.sum(), "read as shut %": 100 * wrong.mean()}


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    known = np.isfinite(first + second)
    return float(np.corrcoef(first[known], second[known])[0, 1])


def agreement(faces: Faces, points: np.ndarray, truth: dict[str, np.ndarray]) -> dict[str, Iterable[Row]]:
    """A face's size is the longer side of its labelled points' box."""
    depth, size = points[..., 2] - points[..., 2].mean(axis=1, keepdims=True), np.ptp(points[..., :2], axis=1)
    errors = np.abs(sanlite.points_3d(faces)[..., 2] - depth).mean(axis=1) / size.max(axis=1)
    read, yaw = sanlite.expressions(faces), head_pose(faces)[:, 0]
    scores = {name: correlation(values, truth[name]) for name, values in read.items()}
    summary = {"faces": len(faces), "depth error, % of size": 100 * float(np.nanmean(errors))}
    summary |= {"expressions": len(scores), "over 0.8": sum(score > 0.8 for score in scores.values())}
    for source, values in (("", read), (", labels", truth)):
        winks = np.abs(values["eyeBlinkLeft"] - values["eyeBlinkRight"])[np.abs(yaw) > 20] > 0.25
        summary[f"turned heads that wink %{source}"] = 100 * winks.mean()
    rows = [
        {"name": name, "correlation": scores[name], "hidden %": 100 * np.isnan(read[name]).mean()}
        for name in read
    ]
    return {"readout": [summary], "expressions": rows}


def mirror(detector: Detector, images: list[bytes]) -> Iterator[Row]:
    """The median difference between a photo's answers and those of its mirror image, mirrored back."""
    pictures = [np.asarray(load_image(image)) for image in images]
    (plain, first), (flipped, second) = (
        central_faces(detector, (picture[:, ::step] for picture in pictures)) for step in (1, -1)
    )
    plain, flipped = plain[second[first]], flipped[first[second]]
    read, other = sanlite.expressions(plain), sanlite.expressions(flipped)
    apart = {"expressions": np.array([read[name] - other[other_side(name)] for name in read])}
    if plain.pupils is not None:
        apart["gaze, degrees"] = sanlite.gaze(plain) - sanlite.gaze(flipped) * (-1, 1)
    yield {name: float(np.nanmedian(np.abs(values))) for name, values in apart.items()}


def events(detector: Detector, data: Path) -> Iterator[Row]:
    """The webcam clips have 30 frames a second, and are also run at 15. The two people have 12."""
    clips = {name: list(sanlite.VideoReader(data / "video" / name)) for name in BLINKS}
    for light, change in lights().items():
        lit = {name: [(seconds, change(frame)) for seconds, frame in clip] for name, clip in clips.items()}
        for step in (1, 2):
            row: Row = {"light": light, "rate": 30 // step, "blinks": 0, "found": 0, "false": ""}
            for name, clip in lit.items():
                if step == 2 and not name.endswith(".mkv"):
                    continue
                tracker, watcher, due = Tracker(detector), sanlite.Events(), list(BLINKS[name])
                found = [
                    e for at, frame in clip[::step] for e in watcher.update(tracker.update(frame, at), at)
                ]
                for kind, _, start, end in found + watcher.finish():
                    near = [
                        at for at in due if kind == "blink" and start - TOLERANCE <= at <= end + TOLERANCE
                    ]
                    if near:
                        due.remove(near[0])
                    else:
                        row["false"] += f"{name} {kind} {start:.2f}; "
                row["blinks"] += len(BLINKS[name])
                row["found"] += len(BLINKS[name]) - len(due)
            yield row


def cost(detector: Detector, data: Path) -> Iterator[Row]:
    """Median milliseconds of a tracked frame, and of gaze, depth, expressions and events after it."""
    times = []
    for clip in read_clips(data):
        with Detector(detector.bundle.folder, threads=1, max_faces=1) as alone:
            tracker, watcher = Tracker(alone), sanlite.Events()
            for number, frame in enumerate(clip):
                start = time.perf_counter()
                faces = tracker.update(frame)
                tracked = time.perf_counter()
                if faces.readout is None or faces.pupils is None:
                    return
                sanlite.gaze(faces), sanlite.points_3d(faces), sanlite.expressions(faces)
                watcher.update(faces, number / 30)
                times.append((tracked - start, time.perf_counter() - tracked))
    tracking, added = 1e3 * np.median(times, axis=0)
    yield {"tracked frame, ms": tracking, "added, ms": added, "ratio": added / tracking}


PARTS = {
    "pose": pose_tables,
    "withheld": lambda *given: {"withheld": withheld(*given)},
    "bioid": lambda *given: {"bioid": bioid(*given)},
    "open": open_tables,
    "events": lambda *given: {"events": events(*given)},
    "cost": lambda *given: {"cost": cost(*given)},
}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=["san", "san-tiny", "san-open"])
    options.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    arguments = options.parse_args()
    result = dict[str, list[Row]]()
    for model in arguments.models:
        with Detector(model, threads=1) as detector:
            for part in arguments.parts:
                for title, rows in PARTS[part](detector, arguments.data).items():
                    result.setdefault(title, []).extend({"model": Path(model).name} | row for row in rows)
    for title, found in result.items():
        print(f"{title}\n\n{table(found) if found else 'none'}\n")
    save("readings", result)


if __name__ == "__main__":
    main()
