"""What each shipped model gives on pictures made from the included portrait.

Backends are tested against each other, so only stored outputs catch a fault that they all share.
After a change of weights, or an intended change of results, rewrite them with OpenCV 5 installed:

    python -m tests.reference.outputs
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from sanlite import Detector, Tracker
from sanlite.assets import PORTRAIT
from sanlite.image import load_image, read_image

FOLDER = Path(__file__).parent
MODELS = ("san", "san-tiny", "san-open", "agents")
EXACT = {"backend": "onnxruntime", "precision": "fp32"}
NOSE = np.array([225, 125])  # in the portrait


def scene(width, height, *heads):
    """Gray, with the portrait's head at each (x, y, scale, degrees). Pillow resamples alike on every CPU."""
    with Image.open(PORTRAIT) as file:
        portrait = file.convert("RGB")
    mask = Image.new("L", portrait.size)
    mask.paste(255, (125, 0, 325, 250))
    picture = Image.new("RGB", (width, height), (110, 120, 130))
    for x, y, scale, degrees in heads:
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        linear = np.array([[cos, sin], [-sin, cos]]) / scale
        affine = np.column_stack([linear, NOSE - linear @ (x, y)]).round(6).ravel().tolist()
        head, where = (
            image.transform(picture.size, Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC)
            for image in (portrait, mask)
        )
        picture.paste(head, mask=where)
    return np.ascontiguousarray(np.asarray(picture)[..., ::-1])


@cache
def stills():
    """Each case's picture, given boxes and Detector settings."""
    plain = scene(480, 360, (225, 150, 1, 0))
    rolled = scene(400, 400, (200, 200, 1.1, 28))
    crowd = scene(
        1400, 700, (300, 330, 2.4, -6), (720, 180, 1, 10), (1000, 450, 0.6, 0), (1250, 150, 0.4, -8)
    )
    return {
        "plain": (plain, None, {}),
        "tight box": (plain, [[179, 109, 270, 200]], {}),
        "rolled": (rolled, None, {}),  # this and the next need the second pass
        "loose box": (plain, [[165, 75, 305, 220]], {}),
        "crowd": (crowd, None, {"min_face": 20}),  # two tiles, and two levels
        "any rotation": (
            scene(560, 300, (150, 150, 1, 95), (420, 150, 1, 180)),
            None,
            {"any_rotation": True},
        ),
        "no face": (read_image(PORTRAIT)[260:], None, {}),
    }


@cache
def video():
    """A face drifts and turns; a second one comes in; then the first leaves."""
    frames = []
    for index in range(8):
        first = [(130 + 4 * index, 150 + index, 0.9, 2 * index)] if index < 7 else []
        second = [(380, 140, 0.8, -5)] if index >= 3 else []
        frames.append(scene(480, 300, *first, *second))
    return frames


def _fields(faces):
    return {name: value for name, value in vars(faces).items() if isinstance(value, np.ndarray)}


def run_still(model, case, **runtime):
    picture, boxes, settings = stills()[case]
    with Detector(model, device="cpu", threads=1, **runtime, **settings) as detector:
        outputs = _fields(detector.predict(picture, boxes))
        if boxes is None:
            candidates = detector.pipeline.find(load_image(picture))
            outputs["candidate logits"] = np.array([candidate.logit for candidate in candidates])
            outputs["candidate boxes"] = np.array([candidate.box for candidate in candidates])
    return outputs


def run_video(model, **runtime):
    with Detector(model, device="cpu", threads=1, **runtime) as detector:
        tracker = Tracker(detector, find_every=0.15)
        return [_fields(tracker.update(frame, index / 25)) for index, frame in enumerate(video())]


@cache
def stored(model):
    """Case to field to array. The file has a line for each field, so that a diff shows what changed."""
    cases = {}
    for line in (FOLDER / f"{model}.jsonl").read_text().splitlines():
        case, field, values = json.loads(line)
        cases.setdefault(case, {})[field] = np.array(values)
    return cases


def rewrite(model):
    cases = {case: run_still(model, case, **EXACT) for case in stills()}
    cases |= {f"frame {index}": outputs for index, outputs in enumerate(run_video(model, **EXACT))}
    with (FOLDER / f"{model}.jsonl").open("w") as file:
        for case, outputs in cases.items():
            for field, values in outputs.items():
                rounded = values if field == "ids" else values.astype(float).round(4)
                print(json.dumps([case, field, rounded.tolist()], separators=(",", ":")), file=file)


if __name__ == "__main__":
    for name in MODELS:
        rewrite(name)
