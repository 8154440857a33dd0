"""Photos enlarged to 12 megapixels: does a JPEG that is decoded small give the faces of the whole picture?"""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import parser, save, table
from sanlite import Detector, Faces
from sanlite.evaluation import metrics
from sanlite.formats import read_annotations
from sanlite.formats.wider import read_wider
from sanlite.geometry import iou, tight_boxes
from sanlite.image import read_image

PIXELS = 12e6


def three_ways(detector: Detector, path: Path) -> dict[str, Faces]:
    """The faces of a photo as it is stored, and enlarged as an array and as a JPEG, all in stored pixels."""
    stored = read_image(path)
    zoom = (PIXELS / stored[..., 0].size) ** 0.5
    content = cv2.imencode(
        ".jpg", cv2.resize(stored, None, None, zoom, zoom), [cv2.IMWRITE_JPEG_QUALITY, 90]
    )[1]
    large = {"12 MP array": cv2.imdecode(content, cv2.IMREAD_COLOR), "12 MP file": content.tobytes()}
    found = {way: detector.predict(image) for way, image in large.items()}
    for faces in found.values():
        for array in faces.points, faces.boxes:
            array[:] = (array + 0.5) / zoom - 0.5
    return {"as stored": detector.predict(stored), **found}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--model", default="san")
    options.add_argument("--every", type=int, default=4, help="take every Nth photo")
    given = options.parse_args()
    errors, hits, false = defaultdict(list), defaultdict(int), defaultdict(int)
    with Detector(given.model, device="cpu") as detector:
        for face in read_annotations(given.data / "validation")[:: given.every]:
            for way, faces in three_ways(detector, face.image).items():
                overlaps = iou(tight_boxes(face.points[None]), faces.boxes)[0]
                found = overlaps.max(initial=0) >= 0.3
                errors[way].append(
                    metrics.nme(faces.points[overlaps.argmax()], face.points) if found else np.nan
                )
        scenes = [scene for scene in read_wider(given.data / "scenes/test_bbx_gt.txt") if len(scene.boxes)]
        for scene in scenes[:: given.every]:
            for way, faces in three_ways(detector, scene.image).items():
                hit = metrics.match_boxes(faces.boxes, faces.confidence, scene.boxes, scene.valid, 0).hit
                hits[way] += int(hit.sum())
                false[way] += int((~hit).sum())
    by_all = np.isfinite(list(errors.values())).all(axis=0)
    rows = [
        {
            "photo": way,
            "validation faces found": f"{np.isfinite(values).sum()} of {len(values)}",
            "NME of those that all find": f"{np.mean(values, where=by_all):.3f}",
            "scene faces found": hits[way],
            "false faces": false[way],
        }
        for way, values in errors.items()
    ]
    print(table(rows))
    save("large_photos", rows)


if __name__ == "__main__":
    main()
