"""The style-aggregated face as a picture: the mean of what SAN's two generators make of a crop."""

import numpy as np

from sanlite.backends.onnxruntime.cpu import Session
from sanlite.errors import BundleError
from sanlite.geometry import box_affines, crop, tight_boxes
from sanlite.image import Frame, on_host
from sanlite.model.bundle import AGGREGATE_GRAPH, Bundle


def aggregate_faces(bundle: Bundle, frame: Frame, points: np.ndarray) -> np.ndarray:
    """uint8 BGR (N, S, S, 3) for the faces at (N, K, 2) points. It runs on the CPU, in fp32."""
    if not bundle.has(AGGREGATE_GRAPH):
        raise BundleError(
            f"{bundle.meta['name']} has no {AGGREGATE_GRAPH}; use a model with generators, such as 'san'"
        )
    frame = on_host(frame, "aggregate")
    size = bundle.landmarks.crop.size
    session = Session(bundle.read(AGGREGATE_GRAPH), threads=1)
    faces = np.empty((len(points), size, size, 3), np.uint8)
    for face, affine in zip(faces, box_affines(tight_boxes(points), bundle.meta["crop"], size), strict=True):
        face[:] = session.run(["image"], {"crops": crop(frame, affine, size, size)[None]})[0][0]
    return faces
