"""The style-aggregated face as a picture: the mean of what SAN's two generators make of a crop."""

import numpy as np

from sanlite.errors import BundleError
from sanlite.geometry import rotated_boxes
from sanlite.image.frame import Frame, in_host_memory
from sanlite.image.sampling import crop_frame
from sanlite.model.bundle import AGGREGATE_GRAPH, Bundle


class Aggregator:
    """A bundle's generators. They run on the CPU, in fp32."""

    def __init__(self, bundle: Bundle) -> None:
        if not bundle.has(AGGREGATE_GRAPH):
            raise BundleError(
                f"{bundle.name} has no {AGGREGATE_GRAPH}; use a model with generators, such as 'san'"
            )
        from sanlite.backends.onnxruntime.cpu import Session  # slow to import, and not needed to predict

        self._session, self._rule = Session(bundle.read(AGGREGATE_GRAPH), threads=1), bundle.landmarks.crop

    def __call__(self, frame: Frame, points: np.ndarray) -> np.ndarray:
        """uint8 BGR (N, S, S, 3) for the faces at (N, K, 2) points."""
        frame, size = in_host_memory(frame, "aggregate"), self._rule.size
        faces = np.empty((len(points), size, size, 3), np.uint8)
        for row, affine in enumerate(self._rule.affines(rotated_boxes(points, [0] * len(points)))):
            crop = crop_frame(frame, affine, size, size)
            faces[row] = self._session.run(["image"], {"crops": crop[None]})[0][0]
        return faces
