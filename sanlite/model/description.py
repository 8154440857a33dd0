"""model.json as typed records. Every check of its types and ranges is here."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sanlite.errors import BundleError
from sanlite.geometry import CropRule
from sanlite.model.kinds import KINDS, Kind, Size, size_of
from sanlite.schemes import Scheme, read_scheme


class Decode(NamedTuple):
    """How a heatmap becomes a point and a score."""

    factor: int  # of the bicubic upsampling
    score: str  # "sigmoid" of the peak over the temperature, or "clip" the peak to 0..1
    temperature: float


class Rejection(NamedTuple):
    """How the landmark network's face logit and the finder's decide together."""

    weight: float  # the landmark network's share
    threshold: float  # the least confidence of a face


class LandmarkModel(NamedTuple):
    scheme: Scheme
    crop: CropRule
    decode: Decode | None  # None without heatmaps
    rejection: Rejection | None  # None without a face head
    size: Size
    kind: Kind
    has_generators: bool
    has_pupils: bool  # two more heatmaps follow the scheme's: the person's right pupil, then the left
    finder: str  # the shipped one that it goes with

    @property
    def outputs(self) -> int:
        """The number of points that the network and the shape model give."""
        return self.scheme.count + 2 * self.has_pupils


class FinderModel(NamedTuple):
    candidate_threshold: float  # the least probability that is passed on to the landmark network
    threshold: float  # the least probability of a face, where that network has no face head
    landmark_shift: float  # from a box's centre down to the landmarks', in the box's height
    landmark_scale: float  # the landmarks' size over the box's


_Range = tuple[Any, str, Callable[[Any], bool]]  # the types, the range in words, and its test
_TEXT: _Range = str, "", lambda value: True
_TABLE: _Range = dict, "", lambda value: True
_COUNT: _Range = int, "at least 1", lambda value: value >= 1
_SIZE: _Range = int, "from 1 to 16384", lambda value: 1 <= value <= 16384
_AGENTS_SIZE: _Range = int, "128", lambda value: value == 128  # their steps and patches are in its pixels
_FINITE: _Range = (int, float), "finite", lambda value: -math.inf < value < math.inf
_POSITIVE: _Range = (int, float), "above 0 and finite", lambda value: 0 < value < math.inf
_MARGIN: _Range = (int, float), "above -0.5 and finite", lambda value: -0.5 < value < math.inf
_SHARE: _Range = (int, float), "from 0 to 1", lambda value: 0 <= value <= 1
_PROBABILITY: _Range = (int, float), "above 0 and below 1", lambda value: 0 < value < 1


def _one_of(*choices: str) -> _Range:
    return str, " or ".join(choices), choices.__contains__


def parse(meta: Mapping[str, Any], path: Path, newest_version: int) -> LandmarkModel | FinderModel | None:
    """Check the content of the model.json at `path`. Other kinds, such as the generators, have no record."""

    def field(name: str, allowed: _Range) -> Any:
        value: Any = meta
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        types, words, test = allowed
        if not isinstance(value, types):
            raise BundleError(f"{path}: damaged, {name} is missing or of the wrong type")
        if not test(value):
            raise BundleError(f"{path}: damaged, {name} is {value!r} and must be {words}")
        return value

    if (version := field("format_version", _COUNT)) > newest_version:
        raise BundleError(
            f"{path}: format version {version} is newer than this sanlite reads ({newest_version}); "
            "upgrade sanlite"
        )
    field("name", _TEXT)
    field("files", _TABLE)
    kind, architecture = field("kind", _TEXT), field("architecture", _TABLE)
    if kind == "finder":
        return FinderModel(
            field("candidate_threshold", _PROBABILITY),
            field("threshold", _SHARE),
            field("landmark_box.shift", _FINITE),
            field("landmark_box.scale", _POSITIVE),
        )
    if kind not in KINDS:
        return None

    square = field("crop.rule", _one_of("square", "stretch")) == "square"
    field(*(("crop.scale", _POSITIVE) if square else ("crop.margin", _MARGIN)))
    crop = CropRule.from_meta(meta["crop"], field("input_size", _SIZE if kind == "san" else _AGENTS_SIZE))
    decode = rejection = None
    if KINDS[kind].has_heatmaps:
        factor, score = field("decode.factor", _COUNT), field("decode.score", _one_of("sigmoid", "clip"))
        decode = Decode(factor, score, field("decode.temperature", _POSITIVE) if score == "sigmoid" else 1.0)
    if meta.get("rejection") is not None:
        rejection = Rejection(field("rejection.weight", _SHARE), field("rejection.threshold", _SHARE))
    finder = field("finder", _TEXT) if "finder" in meta else "finder"
    if "trunk" in architecture:
        field("architecture.trunk", _TABLE)
    field("landmarks.count", _SIZE)
    try:
        scheme = read_scheme(meta["landmarks"])
    except ValueError as error:
        raise BundleError(f"{path}: damaged, in landmarks {error}") from None
    generators, pupils = "aggregate" in architecture.get("streams", ()), bool(architecture.get("pupils"))
    return LandmarkModel(
        scheme, crop, decode, rejection, size_of(architecture), KINDS[kind], generators, pupils, finder
    )
