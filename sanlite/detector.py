"""The whole way of an image: frame -> candidate boxes -> crops -> peaks -> points -> Faces."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sanlite.backends.base import Backend, Located
from sanlite.backends.select import open_backend
from sanlite.bundle import open_bundle, shipped
from sanlite.errors import SanliteError
from sanlite.faces import Faces
from sanlite.files import StrPath
from sanlite.image import Frame, load_image
from sanlite.pipeline.aggregate import aggregate_faces
from sanlite.pipeline.checks import check_batch, check_landmarks, check_model, check_settings
from sanlite.pipeline.finding import Candidate, Search
from sanlite.pipeline.placing import Placer, given_faces
from sanlite.pipeline.rejection import DOUBT, Judge
from sanlite.pipeline.shape import read_shape
from sanlite.pipeline.sightings import Choice, Sightings

_HELD_PIXELS = 40_000_000  # `predict_batch` lets go of its frames whenever they pass this


class Detector:
    """Finds faces and their landmarks. It is safe to share between threads, and pickles as its settings.

    Args:
        model: "san", "san-tiny", "agents", a bundle's folder, or a folder that `sanlite build` wrote.
        backend: "onnxruntime", "tensorrt" or "torch". "auto" takes the fastest that works without a build.
        device: "cpu", "cuda" or "cuda:N".
        precision: "fp32", "fp16" or "int8".
        threads: CPU threads for the networks; by default the cores that the process may use, up to 4.
        min_face: The smallest face to find, in pixels; by default a twentieth of the image's long side.
        max_faces: Keep only this many found faces, the most confident.
        any_rotation: Also find faces that are rolled by more than 45 degrees.
        cache_dir: Where GPU engines and kernels are kept.
        min_confidence: Keep found faces from this confidence; by default the model's own threshold.
    """

    def __init__(
        self,
        model: StrPath = "san",
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        min_face: float | None = None,
        max_faces: int | None = None,
        any_rotation: bool = False,
        cache_dir: StrPath | None = None,
        min_confidence: float | None = None,
    ) -> None:
        check_settings(threads, min_face, max_faces, min_confidence)
        self.bundle, finder = check_model(open_bundle(model)), open_bundle("finder")
        self.max_faces = max_faces
        self._count: int = self.bundle.meta["landmarks"]["count"]
        self._search = Search(finder.meta, min_face, any_rotation, min_confidence)
        self.placer = Placer(self.bundle.meta)
        self._shape = read_shape(self.bundle)
        self.judge = Judge(self.bundle.meta, finder.meta, min_confidence)
        # Agents compute only the points asked for, and those need not show where the whole face is.
        self._one_pass = self.bundle.kind == "agents"
        cache = None if cache_dir is None else Path(cache_dir).expanduser().absolute()
        self.backend = open_backend(self.bundle, finder, backend, str(device), precision, threads, cache)
        self._closed = False
        # A shipped model goes by its name, since another machine keeps it elsewhere.
        where = model if model in shipped() else self.bundle.folder.absolute()
        runtime = (backend, device, precision, threads)
        self._settings = (where, *runtime, min_face, max_faces, any_rotation, cache, min_confidence)

    def predict(
        self,
        image: Any,
        boxes: ArrayLike | None = None,
        channels: str = "bgr",
        landmarks: Sequence[int] | None = None,
    ) -> Faces:
        """The faces of an image, most confident first, or one for each of `boxes` in their order.

        Args:
            image: A path, encoded bytes, a PIL image, or an array or tensor, on the host or the GPU.
            boxes: Rows of x0, y0, x1, y1 from any face detector, in place of the built-in finder's.
            channels: "bgr" or "rgb": the order in an array or tensor.
            landmarks: Give only these points, in this order.
        """
        wanted = None if landmarks is None else check_landmarks(landmarks, self._count)
        frame = load_image(image, channels)
        return self._finish([(frame, self.candidates(frame, boxes), boxes is not None)], wanted)[0]

    def predict_batch(
        self,
        images: Iterable[Any],
        boxes: Sequence[ArrayLike | None] | None = None,
        channels: str = "bgr",
        landmarks: Sequence[int] | None = None,
    ) -> list[Faces]:
        """What `predict` gives for each image, in shared batches. `boxes` has an entry for each image."""
        wanted = None if landmarks is None else check_landmarks(landmarks, self._count)
        results, held, pixels = [], [], 0
        for image, given in check_batch(images, boxes):
            frame = load_image(image, channels)
            held.append((frame, self.candidates(frame, given), given is not None))
            pixels += frame.shape[0] * frame.shape[1]
            if pixels > _HELD_PIXELS:
                results += self._finish(held, wanted)
                held, pixels = [], 0
        return results + self._finish(held, wanted)

    def aggregate(self, image: Any, boxes: ArrayLike | None = None, channels: str = "bgr") -> np.ndarray:
        """The style-aggregated crop of each face that `predict` gives, as uint8 BGR (N, size, size, 3)."""
        frame = load_image(image, channels)
        return aggregate_faces(self.bundle, frame, self.predict(frame, boxes).points)

    def refine(self, frame: Frame, affines: np.ndarray) -> Located:
        """One unchecked pass over (N, 2, 3) crops of a frame from `load_image`: the Tracker's way in."""
        return self._locate([frame] * len(affines), affines)

    def candidates(self, frame: Frame, boxes: ArrayLike | None) -> list[Candidate]:
        """Where faces may be in a frame from `load_image`, or the caller's boxes. Tracking starts here."""
        if boxes is not None:
            return given_faces(boxes, frame.shape[0], frame.shape[1])
        return self.judge.worth_a_look(self._search.candidates(self._open_backend(), frame))

    def _finish(
        self, images: Sequence[tuple[Frame, list[Candidate], bool]], wanted: list[int] | None
    ) -> list[Faces]:
        """From each image's frame, its candidates, and whether the caller gave them, to its faces."""
        self._open_backend()  # closed is an error, faces or none
        frames: list[Frame] = []
        candidates: list[Candidate] = []
        choices = []
        for frame, own, given in images:
            choices.append(Choice(range(len(frames), len(frames) + len(own)), given))
            frames += [frame] * len(own)
            candidates += own
        if not candidates:
            return [Faces.empty(len(wanted) if wanted else self._count) for _ in images]

        affines = self.placer.affines([candidate.placement for candidate in candidates])
        if self._one_pass:
            seen, wanted = Sightings(candidates, self._locate(frames, affines, wanted), None), None
        else:
            seen = Sightings(candidates, self._locate(frames, affines), self.placer)
        choices = [seen.judged(choice, self.judge, DOUBT) for choice in choices]

        if again := seen.poor(choices):  # centred, scaled and turned upright by what the first pass saw
            affines = self.placer.affines([seen.fitted[row] for row in again])
            seen.merge(again, self._locate([frames[row] for row in again], affines))
        return [seen.faces(seen.judged(choice, self.judge), self.max_faces, wanted) for choice in choices]

    def _locate(self, frames: list[Frame], affines: np.ndarray, wanted: list[int] | None = None) -> Located:
        points, scores, logits = self._open_backend().locate(frames, affines, wanted)
        return Located(self._shape(points) if self._shape else points, scores, logits)

    def _open_backend(self) -> Backend:
        if self._closed:
            raise SanliteError("this Detector is closed; make a new one")
        return self.backend

    def warmup(self) -> None:
        """Pay now for whatever a first call would build or capture."""
        self._open_backend().warmup()

    def close(self) -> None:
        """Free the networks and any device memory."""
        self._closed = True
        self.backend.close()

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
