"""The whole pipeline as one TensorRT engine, for programs that run it without sanlite."""

from dataclasses import dataclass
from typing import Any

from sanlite.backends.tensorrt.builder import Profile
from sanlite.backends.tensorrt.specs import EngineSpec
from sanlite.bundle import Bundle
from sanlite.export.pipeline import FIXED_FACES, check_pipeline, pipeline_graph


@dataclass(frozen=True, kw_only=True)
class PipelineEngineSpec(EngineSpec):
    finder: Bundle
    frame: tuple[int, int]  # width and height
    max_faces: int | None = None

    def __post_init__(self) -> None:
        check_pipeline(self.bundle, self.frame, self.max_faces)
        super().__post_init__()

    @property
    def role(self) -> str:
        return "pipeline"

    def profiles(self) -> list[Profile]:
        return [Profile(batch=(1, 1, 1))]  # no axis is free, so it holds the input's own shape

    def describe(self) -> dict[str, Any]:
        return {
            "finder": self.finder.digest,
            "input": "image",
            "shape": [self.frame[1], self.frame[0], 3],
            "max_faces": self.max_faces or FIXED_FACES,
            "outputs": ["points", "scores", "boxes", "confidence", "count"],
        }

    def graph(self) -> bytes:
        return pipeline_graph(
            self.bundle, self.finder, self.precision, "tensorrt", self.frame, self.max_faces
        )
