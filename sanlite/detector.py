"""The Detector: it checks what a caller passes, and hands it to the pipeline."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sanlite.analysis.readout import register_readout
from sanlite.backends.base import Backend
from sanlite.backends.select import open_backend
from sanlite.backends.shutdown import finished_before_exit
from sanlite.faces import Faces
from sanlite.files import StrPath
from sanlite.image import CHANNELS, DeviceFrame, load_image
from sanlite.image.files import Reduced, is_encoded, open_photo
from sanlite.model.bundle import DEFAULT_MODEL, open_bundle, open_finder, portable_name
from sanlite.pipeline.aggregate import Aggregator
from sanlite.pipeline.checks import check_batch, check_boxes, check_landmarks, check_settings
from sanlite.pipeline.pipeline import FrameCandidates, Pipeline
from sanlite.pipeline.reduced import in_full_picture, search_photo
from sanlite.pipeline.shape import read_shape

_HELD_PIXELS = 40_000_000  # `predict_batch` lets go of its frames whenever they pass this


class Detector:
    """Finds faces and their landmarks. It is safe to share between threads, and pickles as its settings.

    Args:
        model: "san", "san-tiny", "san-open", "agents", a bundle's folder, or what `sanlite build` wrote.
        backend: "native", "onnxruntime", "tensorrt" or "torch". "auto" takes the fastest that is ready.
        device: "cpu", "cuda" or "cuda:N".
        precision: "fp32", "fp16" or "int8".
        threads: CPU threads for the networks; by default the cores that the process may use, up to 4.
        min_face: The smallest face to find, in pixels; by default the finder sees the image at half size.
        max_faces: Keep only this many found faces, the most confident.
        any_rotation: Also find faces that are rolled by more than 45 degrees.
        cache_dir: Where GPU engines and kernels are kept.
        min_confidence: Keep found faces from this confidence; by default the model's own threshold.
        finder: The folder of your own face finder, in place of the model's.
    """

    def __init__(
        self,
        model: StrPath = DEFAULT_MODEL,
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        min_face: float | None = None,
        max_faces: int | None = None,
        any_rotation: bool = False,
        cache_dir: StrPath | None = None,
        min_confidence: float | None = None,
        finder: StrPath | None = None,
    ) -> None:
        check_settings(threads, min_face, max_faces, min_confidence)
        self.bundle = open_bundle(model)
        finder_bundle = open_finder(finder, self.bundle)
        records = self.bundle.landmarks, finder_bundle.finder, read_shape(self.bundle)
        readout = register_readout(self.bundle)
        cache = None if cache_dir is None else Path(cache_dir).expanduser().absolute()
        opened = open_backend(self.bundle, finder_bundle, backend, str(device), precision, threads, cache)
        self.pipeline = Pipeline(
            opened, *records, min_face, max_faces, any_rotation, min_confidence, readout=readout
        )
        self._aggregator: Aggregator | None = None
        self._count = self.bundle.landmarks.scheme.count
        self._settings = (
            *(portable_name(model), backend, device, precision, threads),
            *(min_face, max_faces, any_rotation, cache, min_confidence, finder and portable_name(finder)),
        )

    @property
    def backend(self) -> Backend:
        """What runs the networks. It has a `name`, a `device` and a `precision`."""
        return self.pipeline.backend

    @property
    def max_faces(self) -> int | None:
        return self.pipeline.max_faces

    @finished_before_exit
    def predict(
        self,
        image: Any,
        boxes: ArrayLike | None = None,
        channels: str = "bgr",
        landmarks: Sequence[int] | None = None,
    ) -> Faces:
        """The faces of an image, most confident first, or one for each of `boxes` in their order.

        Args:
            image: A path, encoded bytes, an open file, a PIL image, a PyAV frame, or an array or tensor,
                on the host or the GPU.
            boxes: Rows of x0, y0, x1, y1 from any face detector, in place of the built-in finder's.
            channels: The layout of an array or tensor: "bgr", "rgb", "nv12", "i420" or "yuyv".
            landmarks: Give only these points, in this order.
        """
        wanted = None if landmarks is None else check_landmarks(landmarks, self._count)
        seen, reduced = self._search(image, boxes, channels)
        return in_full_picture(self.pipeline.run([seen], wanted)[0], reduced)

    def predict_batch(
        self,
        images: Iterable[Any],
        boxes: Sequence[ArrayLike | None] | None = None,
        channels: str = "bgr",
        landmarks: Sequence[int] | None = None,
    ) -> list[Faces]:
        """What `predict` gives for each image, in shared batches. `boxes` has an entry for each image."""
        wanted = None if landmarks is None else check_landmarks(landmarks, self._count)
        results: list[Faces] = []
        held, reductions, pixels = [], [], 0
        streamed = not isinstance(images, list | tuple | np.ndarray)  # so it may refill one buffer
        for image, given in check_batch(images, boxes):
            seen, reduced = self._search(image, given, channels)
            borrowed = streamed and not reduced
            if borrowed and not isinstance(seen.frame, DeviceFrame):
                seen, borrowed = seen._replace(frame=seen.frame.copy()), False
            held.append(seen)
            reductions.append(reduced)
            pixels += seen.frame.shape[0] * seen.frame.shape[1]
            if borrowed or pixels > _HELD_PIXELS:
                results += map(in_full_picture, self.pipeline.run(held, wanted), reductions)
                held, reductions, pixels = [], [], 0
        return [*results, *map(in_full_picture, self.pipeline.run(held, wanted), reductions)]

    @finished_before_exit
    def aggregate(self, image: Any, boxes: ArrayLike | None = None, channels: str = "bgr") -> np.ndarray:
        """The style-aggregated crop of each face that `predict` gives, as uint8 BGR (N, size, size, 3)."""
        seen, _ = self._search(image, boxes, channels)
        points = self.pipeline.run([seen])[0].points
        self._aggregator = aggregator = self._aggregator or Aggregator(self.bundle)
        return aggregator(seen.frame, points)

    @finished_before_exit
    def _search(
        self, image: Any, boxes: ArrayLike | None, channels: str
    ) -> tuple[FrameCandidates, Reduced | None]:
        """A frame and where faces may be in it; for a file, also where that frame lies in the picture."""
        if type(image) is not np.ndarray and is_encoded(image) and channels in CHANNELS:
            photo = open_photo(image)
            given = None if boxes is None else check_boxes(boxes, photo.height, photo.width)
            reduced, candidates = search_photo(self.pipeline, photo, given)
            return FrameCandidates(reduced.frame, candidates, boxes is not None), reduced
        frame = load_image(image, channels)
        candidates = self.pipeline.find(frame) if boxes is None else check_boxes(boxes, *frame.shape[:2])
        return FrameCandidates(frame, candidates, boxes is not None), None

    def warmup(self) -> None:
        """Pay now for whatever a first call would build or capture."""
        try:
            self.pipeline.live_backend().warmup()
        except Exception:
            self.pipeline.live_backend()  # names the cause, if another thread closed it meanwhile
            raise

    def close(self) -> None:
        """Free the networks and any device memory."""
        self.pipeline.close()
        self._aggregator = None

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), self._settings

    def __repr__(self) -> str:
        backend = self.backend
        took = f"backend={backend.name!r}, device={backend.device!r}, precision={backend.precision!r}"
        return f"Detector({str(self._settings[0])!r}, {took})"
