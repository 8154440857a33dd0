"""Hard inputs: other detectors' boxes, swapped channels, turned and small faces, and large frames."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.common import MODELS, ROOT, crowd, least_ms, parser, save, table
from sanlite import Detector
from sanlite.evaluation.metrics import nme
from sanlite.formats import read_annotations
from sanlite.geometry import apply, iou, tight_boxes
from sanlite.image import read_image

Face = tuple[np.ndarray, np.ndarray]  # an image and its true points

# Runs in a new interpreter, so that the peak is this call's own.
PROBE = """
import json, sys, time
start = time.perf_counter()
import sanlite
model, path, min_face = json.loads(sys.argv[1])
detector = sanlite.Detector(model, device="cpu", min_face=min_face)
faces = detector.predict(path)
seconds = time.perf_counter() - start
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) / 1024
print(json.dumps({"seconds": seconds, "peak MB": peak, "torch imported": "torch" in sys.modules}))
"""


def loose_box(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """0.85 to 1.3 times the tight box, shifted by up to a tenth of it along each axis."""
    box = tight_boxes(points)
    size = box[2:] - box[:2]
    centre, half = box[:2] + size * random.uniform(0.4, 0.6, 2), size * random.uniform(0.85, 1.3) / 2
    return np.concatenate([centre - half, centre + half])


def turned(face: Face, degrees: float) -> Face:
    """Turned about the face, on a canvas of the same size."""
    image, points = face
    matrix = cv2.getRotationMatrix2D(points.mean(axis=0).tolist(), degrees, 1)
    return cv2.warpAffine(image, matrix, image.shape[1::-1], flags=cv2.INTER_CUBIC), apply(matrix, points)


def roll_of(points: np.ndarray) -> float:
    x, y = points[45] - points[36]
    return float(np.degrees(np.arctan2(y, x)))


def matched(found: np.ndarray, truth: np.ndarray) -> tuple[float, int]:
    """The NME of the face that overlaps the true one by half (else infinity), and how many lie on it."""
    overlaps = iou(tight_boxes(found), tight_boxes(truth[None]))[:, 0]
    if not (overlaps >= 0.5).any():
        return np.inf, 0
    return float(nme(found[overlaps.argmax()][None], truth[None])[0]), int((overlaps >= 0.3).sum())


def pasted(face: Face, side: int, background: np.ndarray, random: np.random.Generator) -> Face:
    """The photo, shrunk until the face's tight box is `side` pixels long, somewhere in a background."""
    (image, points), frame = face, background.copy()
    zoom = side / np.ptp(points, axis=0).max()
    small = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    x, y = random.integers(0, np.subtract(frame.shape[1::-1], small.shape[1::-1]))
    frame[y : y + small.shape[0], x : x + small.shape[1]] = small
    return frame, (points + 0.5) * zoom - 0.5 + (x, y)


def accuracy(model: str, faces: list[Face], photos: list[np.ndarray]) -> list[dict[str, Any]]:
    random = np.random.default_rng(0)
    plain = Detector(model, device="cpu", threads=1)
    turning = Detector(model, device="cpu", threads=1, any_rotation=True)
    small = Detector(model, device="cpu", threads=1, min_face=32)

    def given(image: np.ndarray, points: np.ndarray, box: np.ndarray) -> tuple[float, int]:
        return float(nme(plain.predict(image, box).points, points[None])[0]), 1

    def found(detector: Detector, face: Face) -> tuple[float, int]:
        return matched(detector.predict(face[0]).points, face[1])

    def shrunk(detector: Detector, side: int, *size: int, behind: Any = photos) -> list[tuple[float, int]]:
        """One to a frame, since a finder may take neighbours for a sign of small faces."""
        return [
            found(detector, pasted(face, side, cv2.resize(background, size), random))
            for face, background in zip(faces, cycle(behind))
        ]

    cases = {
        "tight boxes": [given(image, points, tight_boxes(points)) for image, points in faces],
        "other detectors' boxes": [
            given(image, points, loose_box(points, random)) for image, points in faces
        ],
        "upright": [found(plain, face) for face in faces],
        "RGB passed as BGR": [found(plain, (image[..., ::-1], points)) for image, points in faces],
        "rolled to 45 degrees": [
            found(plain, turned(face, roll_of(face[1]) + random.choice([-45, 45]))) for face in faces
        ],
        "random rotations, any_rotation": [
            found(turning, turned(face, random.uniform(0, 360))) for face in faces
        ],
        "32 pixels in a gray 640x480": shrunk(
            plain, 32, 640, 480, behind=[np.full((1, 1, 3), 110, np.uint8)]
        ),
        "32 pixels in 640x480": shrunk(plain, 32, 640, 480),
        "48 pixels in 640x480": shrunk(plain, 48, 640, 480),
        "64 pixels in 1080p": shrunk(plain, 64, 1920, 1080),
        "40 pixels in 1080p, min_face=32": shrunk(small, 40, 1920, 1080),
    }
    rows = []
    for case, results in cases.items():
        errors, counts = np.array(results).T
        row = {"found %": 100 * np.mean(counts > 0), "NME": errors[counts > 0].mean()}
        rows.append({"model": model, "case": case, **row, "given twice": int((counts > 1).sum())})
    return rows


def probe(model: str, path: Path, min_face: int | None = None) -> dict[str, Any]:
    command = [sys.executable, "-c", PROBE, json.dumps([model, str(path), min_face])]
    return json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)


def scaling(model: str, scratch: Path) -> list[dict[str, Any]]:
    """Time is for a decoded frame on one thread; memory is the peak of a process that reads the file."""
    detector = Detector(model, device="cpu", threads=1, min_face=32)
    rows = []
    for width, height, count in ((1920, 1080, 10), (1920, 1080, 100), (6072, 3415, 10)):
        frame = crowd(width, height, count)
        cv2.imwrite(str(scratch / "frame.bmp"), frame)
        row = {
            "model": model,
            "frame": f"{width}x{height}",
            "faces": count,
            "found": len(detector.predict(frame)),
        }
        row["ms"] = least_ms(partial(detector.predict, frame), repeats=5)[0]
        rows.append({**row, "peak MB": probe(model, scratch / "frame.bmp", 32)["peak MB"]})
    return rows


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--models", nargs="+", default=MODELS)
    options = arguments.parse_args()
    cv2.setNumThreads(1)
    annotations = read_annotations(options.data / "validation")
    faces = [(read_image(face.image), face.points) for face in annotations]
    photos = [read_image(path) for path in sorted(options.data.glob("scenes/test/noface_*"))]
    with tempfile.TemporaryDirectory() as scratch:
        result = {
            "validation faces": [row for model in options.models for row in accuracy(model, faces, photos)],
            "scaling, min_face=32": [
                row for model in options.models for row in scaling(model, Path(scratch))
            ],
        }
    for title, rows in result.items():
        print(f"{title}\n{table(rows)}\n")
    save("robustness", result)


if __name__ == "__main__":
    main()
