"""What a recipe may say of SAN's architecture and crop. A mistake shows before any picture is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from sanlite.errors import InputError
from sanlite.nets.transformer import HEAD_WIDTH
from sanlite.train.records import Count, Share, record

SQUARE: dict[str, Any] = {"rule": "square", "scale": 1.3}


def _is_crop(crop: Mapping[str, Any]) -> bool:
    rule = crop.get("rule")
    amount = crop.get("scale" if rule == "square" else "margin")
    return isinstance(amount, int | float) and (
        0 < amount < 10 if rule == "square" else rule == "stretch" and 0 <= amount < 10
    )


Crop = Annotated[
    dict[str, Any], '{rule = "square", scale = 1.3} or {rule = "stretch", margin = 0.2}', _is_crop
]
Size = Literal["compact", "paper"]


@dataclass(frozen=True)
class _Model:
    landmarks: Count
    streams: list[str]
    size: Size = "compact"
    trunk: dict[str, Any] = field(default_factory=dict)
    stages: list[Any] = field(default_factory=list)
    face_head: bool = True
    pupils: bool = False


@dataclass(frozen=True)
class _Trunk:
    stem: Count
    width: Count
    blocks: int
    transformer: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Transformer:
    width: Annotated[int, f"a multiple of {HEAD_WIDTH}", lambda width: width and not width % HEAD_WIDTH]
    depth: Count
    drop: Share


@dataclass(frozen=True)
class _Stage:
    widths: Annotated[list[Count], "a list of at least one width", bool]
    blocks: int = 0
    refine: bool = True


def coarsest_stride(architecture: Mapping[str, Any], where: str) -> int:
    """Check a [model] table, and return the number of pixels that a crop's size must be a multiple of."""
    model = record(_Model, architecture, where)
    if model.size == "paper":
        return 8
    if not model.stages:
        raise InputError(f'{where}: needs a trunk and at least one stage, or size = "paper"')
    levels = [len(record(_Stage, stage, f"{where}.stages").widths) for stage in model.stages]
    record(_Trunk, model.trunk, f"{where}.trunk")
    if "transformer" in model.trunk:
        record(_Transformer, model.trunk["transformer"], f"{where}.trunk.transformer")
        levels.append(2)
    return 4 << max(levels)
