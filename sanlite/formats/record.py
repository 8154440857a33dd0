"""One image's predicted faces: what every writer takes."""

import json
from typing import Any, NamedTuple

import numpy as np

from sanlite.faces import Faces


def face_records(faces: Faces) -> list[dict[str, Any]]:
    """Each face as JSON values: box, confidence, points and scores, and its id where it is tracked."""
    fields = {
        "box": faces.boxes,
        "confidence": faces.confidence,
        "points": faces.points,
        "scores": faces.scores,
    }
    columns = {name: array.astype(np.float64).round(3).tolist() for name, array in fields.items()}
    if faces.ids is not None:
        columns = {"id": faces.ids.tolist(), **columns}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


class Record(NamedTuple):
    """`encoded` is what `to_json` gives. Workers encode it, so the single writer stays fast."""

    image: str
    width: int
    height: int
    encoded: str

    @property
    def faces(self) -> list[dict[str, Any]]:
        faces: list[dict[str, Any]] = json.loads(self.encoded)
        return faces


class Origin(NamedTuple):
    """The model that made a file's labels, how many points it gave each face, and what else."""

    model: str
    points: int
    extras: tuple[tuple[str, int], ...] = ()  # the name and decimals of each further column

    @property
    def credit(self) -> str:
        return f"model-labelled by sanlite ({self.model})"
