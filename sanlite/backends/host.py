"""The part that is common to backends which crop on the CPU and hand plain arrays to their networks."""

from abc import abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np

from sanlite.backends.base import Backend, Located, View, read_once
from sanlite.backends.peaks import Peak
from sanlite.backends.shutdown import finished_before_exit
from sanlite.image.frame import Frame, in_host_memory
from sanlite.image.sampling import crop_frame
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
        affine, width, height, padded_width, padded_height, _ = view
        padded = np.empty((1, padded_height, padded_width, 3), np.uint8)
        padded[0, height:] = padded[0, :height, width:] = 0
        crop_frame(in_host_memory(frame, self.name), affine, width, height, padded[0, :height, :width])
        return self.run_finder(padded)[0]

    @finished_before_exit
    def peaks(self, frame: Frame, views: Sequence[View], floor: float) -> list[list[Peak]]:
        return super().peaks(*read_once(in_host_memory(frame, self.name), views, crop_frame), floor)

    @finished_before_exit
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
            crop_frame(in_host_memory(frame, self.name), affines[index], size, size, crops[index])
        return crops

    @finished_before_exit
    def warmup(self) -> None:
        self.run_finder(np.zeros((1, 256, 320, 3), np.uint8))
        self.run_landmarks(np.zeros((1, self.size, self.size, 3), np.uint8))
