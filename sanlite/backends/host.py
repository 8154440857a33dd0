"""The part that is common to backends which crop on the CPU and hand plain arrays to their networks."""

from abc import abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np

from sanlite import geometry
from sanlite.backends.base import Backend, Located, View
from sanlite.image import Frame, on_host
from sanlite.model.bundle import Bundle


class HostBackend(Backend):
    """A subclass supplies the two networks, as `run_finder` and `run_landmarks`."""

    max_batch = 32  # faces a run: bounds the memory that a crowd takes

    def __init__(self, bundle: Bundle) -> None:
        self.size = bundle.landmarks.crop.size

    @abstractmethod
    def run_finder(self, frames: np.ndarray) -> np.ndarray:
        """Maps (1, 5, H/8, W/8) for uint8 (1, H, W, 3)."""

    @abstractmethod
    def run_landmarks(self, crops: np.ndarray) -> Sequence[np.ndarray]:
        """Points in crop pixels, scores and face logits for uint8 (N, S, S, 3)."""

    def find(self, frame: Frame, view: View) -> np.ndarray:
        pixels = on_host(frame, self.name)
        affine, width, height, padded_width, padded_height = view
        padded = np.empty((1, padded_height, padded_width, 3), np.uint8)
        padded[0, height:] = padded[0, :height, width:] = 0
        seen = padded[0, :height, :width]
        (step_x, _, _), (_, step_y, _) = affine.tolist()
        whole = abs(step_x * width - pixels.shape[1]) + abs(step_y * height - pixels.shape[0]) < 0.01
        if whole and min(step_x, step_y) >= 1:
            geometry.shrink(pixels, seen)
        else:
            geometry.crop(pixels, affine, width, height, seen)
        return self.run_finder(padded)[0]

    def locate(
        self, frames: Sequence[Frame], affines: np.ndarray, landmarks: Sequence[int] | None = None
    ) -> Located:
        most = self.max_batch
        if len(frames) > most:
            starts = range(0, len(frames), most)
            parts = [self.locate(frames[i : i + most], affines[i : i + most], landmarks) for i in starts]
            return Located(*map(np.concatenate, zip(*parts, strict=True)))
        points, scores, face_logit = self.run_landmarks(self.crops(frames, affines))
        if landmarks is not None:
            points, scores = points.take(landmarks, 1), scores.take(landmarks, 1)
        # `geometry.apply`, at half the cost when the network has just emptied the caches.
        points = np.ascontiguousarray(points)
        for index in range(len(points)):
            face = points[index : index + 1]
            cv2.transform(face, affines[index], face)
        return Located(points, scores, face_logit)

    def crops(self, frames: Sequence[Frame], affines: np.ndarray) -> np.ndarray:
        size = self.size
        crops = np.empty((len(frames), size, size, 3), np.uint8)
        for index, frame in enumerate(frames):
            geometry.crop(on_host(frame, self.name), affines[index], size, size, crops[index])
        return crops

    def warmup(self) -> None:
        self.run_finder(np.zeros((1, 256, 320, 3), np.uint8))
        self.run_landmarks(np.zeros((1, self.size, self.size, 3), np.uint8))
