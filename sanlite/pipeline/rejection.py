"""Which candidates are faces: the finder's and the landmark network's opinions, weighed together."""

from collections.abc import Mapping, Sequence
from typing import Any

from sanlite.geometry import Placement
from sanlite.pipeline.finding import Candidate, distinct, sigmoid

DOUBT = 1.0  # how far below the threshold, as a logit, a second pass may still save a face


class Judge:
    def __init__(
        self, meta: Mapping[str, Any], finder_meta: Mapping[str, Any], min_confidence: float | None
    ) -> None:
        rejection = meta.get("rejection")  # None: the landmark network has no opinion
        self._weight: float = rejection["weight"] if rejection else 0.0
        default: float = (rejection or finder_meta)["threshold"]
        self._threshold = default if min_confidence is None else min_confidence

    def worth_a_look(self, candidates: list[Candidate]) -> list[Candidate]:
        """Without a second opinion to come, the finder's own settles it before any landmark is computed."""
        return candidates if self._weight else [c for c in candidates if sigmoid(c.logit) >= self._threshold]

    def choose(
        self,
        candidates: Sequence[Candidate],
        given: bool,
        face_logits: Sequence[float],
        fitted: Sequence[Placement],
        doubt: float = 0.0,
    ) -> tuple[Sequence[int], list[float]]:
        """What to keep, and its confidence: all that a caller gave, else each face once, best first.

        Those whose logit falls short by less than `doubt` are kept too.
        """
        weight = self._weight
        if given:
            return range(len(candidates)), [sigmoid(logit) if weight else 1.0 for logit in face_logits]
        logits = [
            (1 - weight) * candidate.logit + weight * logit
            for candidate, logit in zip(candidates, face_logits, strict=True)
        ]
        kept = [index for index, logit in enumerate(logits) if sigmoid(logit + doubt) >= self._threshold]
        if len(kept) > 1:
            # Seen at a wrong turn, a face keeps its box but not its points. Two boxes can also share points.
            for boxes in ([one.box for one in candidates], [_square(one) for one in fitted]):
                order = distinct([boxes[index] for index in kept], [logits[index] for index in kept])
                kept = [kept[index] for index in order]
        return kept, [sigmoid(logits[index]) for index in kept]


def _square(placement: Placement) -> tuple[float, float, float, float]:
    x, y, width, height, _ = placement
    half = (width + height) / 4
    return x - half, y - half, x + half, y + half
