"""Whether shut eyes read as shut and open ones as open, and what dim light costs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.accuracy import read_test_sets
from benchmarks.common import MODELS, parser, read_clips, save, table
from benchmarks.video import PEOPLE
from sanlite import Detector, Faces, Tracker, readings
from sanlite.evaluation.evaluate import evaluate
from sanlite.formats import Annotation, read_annotations
from sanlite.geometry import tight_boxes
from sanlite.image import read_image

SHUT, OPEN = 0.15, 0.2  # eye aspect ratios
LABELLED_SHUT = 0.12
BRIGHTNESS, NOISE = 0.12, 3  # the noise is a standard deviation, in 8-bit levels
CUT, RAISED = 1.2, 0.1  # a tight cut's side and how far above the landmarks it is centred, in their extent
# The clips' one blink, and with it the frames in which the lids move. Model-labelled, from the frames.
BLINK_CLIP, BLINK, MOVING = "yes.mkv", slice(56, 58), slice(55, 60)
DRIVER = "scenes/train/59_peopledrivingcar_peopledrivingcar_59_401.*"
DRIVERS_LEFT = 140  # the passenger, who wears no sunglasses, lies further left

Row = dict[str, Any]
Light = Callable[[np.ndarray], np.ndarray]


def aspect_ratios(points: np.ndarray) -> np.ndarray:
    """(..., 2) from 68 points: Soukupova and Cech's ratio. Unlike `eye_openness`, it counts a slide."""
    eyes = points[..., 36:48, :].reshape(*points.shape[:-2], 2, 6, 2)
    width, first, second = np.moveaxis(
        np.linalg.norm(eyes[..., :3, :] - eyes[..., (3, 5, 4), :], axis=-1), -1, 0
    )
    return (first + second) / (2 * width)


def first_ratio(faces: Faces) -> float:
    """The mean of the most confident face's eyes, or NaN, which is neither open nor shut."""
    return float(aspect_ratios(faces.points[0]).mean()) if len(faces) else np.nan


def lights() -> dict[str, Light]:
    random = np.random.default_rng(0)

    def dim(image: np.ndarray, noise: float) -> np.ndarray:
        gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) * BRIGHTNESS + random.normal(0, noise, image.shape[:2])
        return cv2.cvtColor(np.rint(gray).clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2BGR)

    return {
        "as it is": lambda image: image,
        "dim": lambda image: dim(image, 0),
        "dim and noisy": lambda image: dim(image, NOISE),
        "flat": lambda image: np.rint(image / 4 + 96).astype(np.uint8),
        "flat and noisy": lambda image: np.rint(image / 4 + random.normal(96, NOISE, image.shape)).astype(
            np.uint8
        ),
    }


def cut_tightly(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """As the shut-eyed faces are, so that a model which goes by the framing is caught."""
    extent = np.ptp(points, axis=0).max()
    centre = (points.min(axis=0) + points.max(axis=0)) / 2 - (0, RAISED * extent)
    (x0, y0), (x1, y1) = np.rint([centre - CUT * extent / 2, centre + CUT * extent / 2]).clip(0).astype(int)
    return image[y0:y1, x0:x1]


def shut_row(detector: Detector, folder: Path) -> Row:
    """End to end. A face that is not found counts against the shares."""
    ratios = np.array([first_ratio(detector.predict(path)) for path in sorted(folder.iterdir())])
    return {
        "faces": len(ratios),
        "found": int(np.isfinite(ratios).sum()),
        "% under 0.15": 100 * (ratios < SHUT).mean(),
        "% under 0.10": 100 * (ratios < 0.1).mean(),
    }


def labelled_row(detector: Detector, faces: list[Annotation]) -> Row:
    """A face is open-eyed if both its labelled eyes are. Whole pictures are given its box; cuts are not."""
    labelled, whole, cut = [], [], []
    for face in faces:
        assert face.points is not None
        image = read_image(face.image)
        labelled.append(aspect_ratios(face.points))
        whole.append(aspect_ratios(detector.predict(image, tight_boxes(face.points[None])).points[0]))
        cut.append(first_ratio(detector.predict(cut_tightly(image, face.points))))
    truth, read = np.array(labelled), np.array(whole)
    open_eyed, shut = (truth >= OPEN).all(axis=1), truth < LABELLED_SHUT
    return {
        "open-eyed faces": int(open_eyed.sum()),
        "% under 0.15": 100 * (read[open_eyed].mean(axis=1) < SHUT).mean(),
        "% under 0.15, cut tightly": 100 * (np.array(cut)[open_eyed] < SHUT).mean(),
        "eyes labelled under 0.12": int(shut.sum()),
        "% under 0.2": 100 * (read[shut] < OPEN).mean(),
    }


def with_sunglasses(image: np.ndarray, points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Two dark ellipses and a bar, drawn otherwise than those of training."""
    right, left = points[36:42].mean(axis=0), points[42:48].mean(axis=0)
    apart, angle = np.linalg.norm(left - right), np.degrees(np.arctan2(*(left - right)[::-1]))
    colour, axes = random.integers(5, 50, 3).tolist(), apart * random.uniform((0.75, 0.5), (0.95, 0.75))
    painted = cv2.line(image.copy(), right.astype(int).tolist(), left.astype(int).tolist(), colour, 2)
    for centre in (right, left):
        cv2.ellipse(painted, (centre.tolist(), axes.tolist(), angle), colour, -1, cv2.LINE_AA)
    return painted


def sunglasses_row(detector: Detector, data: Path) -> Row:
    """The validation faces that give a reading of either eye, and a real driver in sunglasses."""
    random, read = np.random.default_rng(0), []
    for face in read_annotations(data / "validation"):
        image, box = read_image(face.image), tight_boxes(face.points[None])
        both = (detector.predict(one, box) for one in (image, with_sunglasses(image, face.points, random)))
        read.append([np.isfinite(readings(faces)[3:5]).any() for faces in both])
    with Detector(detector.bundle.folder, device="cpu", threads=1) as of_all:
        people = of_all.predict(next(data.glob(DRIVER)))
    driver = people[people.boxes[:, 0] > DRIVERS_LEFT]
    return {
        **dict(
            zip(("% with a reading", "% in painted sunglasses"), 100 * np.mean(read, axis=0), strict=True)
        ),
        "the driver is found": len(driver) > 0,
        "the driver has a reading": bool(np.isfinite(readings(driver)[3:5]).any()),
    }


def light_row(detector: Detector, faces: list[Annotation]) -> Row:
    return {
        name: evaluate(
            detector, faces, transform=lambda image, face, light=light: (light(image), face)
        ).errors.mean()
        for name, light in lights().items()
    }


def clip_rows(detector: Detector, clips: dict[str, list[np.ndarray]]) -> list[Row]:
    """Tracked with default settings. A false blink is a frame under 0.15 away from the true one."""
    rows = []
    for name, light in lights().items():
        row: Row = {"light": name, "false blinks": 0}
        for clip, frames in clips.items():
            tracker, (x0, y0, x1, y1) = Tracker(detector), PEOPLE[clip]["signer"]
            followed = [tracker.update(light(frame)) for frame in frames]
            centres = [
                faces.points[0].mean(axis=0) / frames[0].shape[1::-1] for faces in followed if len(faces)
            ]
            on_face = sum(x0 <= x <= x1 and y0 <= y <= y1 for x, y in centres)
            row[f"% on the face, {clip}"] = 100 * on_face / len(frames)
            ratios = np.array([first_ratio(faces) for faces in followed])
            if clip == BLINK_CLIP:
                row["ratio in the blink"] = np.fmin.reduce(ratios[BLINK])
                ratios = np.delete(ratios, MOVING)
            row["false blinks"] += int((ratios < SHUT).sum())
        rows.append(row)
    return rows


def main() -> None:
    options = parser(__doc__)
    options.add_argument("models", nargs="*", default=MODELS, help="names or bundle folders")
    arguments = options.parse_args()
    data = arguments.data
    faces = [face for part in read_test_sets(data) for face in part]
    clips = dict(zip(sorted(path.name for path in data.glob("video/*.mkv")), read_clips(data), strict=True))
    tables: dict[str, list[Row]] = {}
    for model in arguments.models:
        with Detector(model, device="cpu", threads=1, max_faces=1) as detector:
            measured = {
                "shut eyes": [shut_row(detector, data / "shut_eyes" / "test")],
                "300-W's eyes": [labelled_row(detector, faces)],
                "300-W's NME, given boxes": [light_row(detector, faces[::3])],
                "sunglasses": [sunglasses_row(detector, data)],
                "clips": clip_rows(detector, clips),
            }
        for title, rows in measured.items():
            tables.setdefault(title, []).extend({"model": Path(model).name, **row} for row in rows)
    for title, rows in tables.items():
        print(f"{title}\n\n{table(rows)}\n")
    save("eyes_and_light", tables)


if __name__ == "__main__":
    main()
