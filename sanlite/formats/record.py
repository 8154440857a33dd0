"""One image's predicted faces: what every writer takes."""

import json
from typing import Any, NamedTuple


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
