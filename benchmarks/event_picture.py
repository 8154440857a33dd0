"""Draw docs/images/events.jpg: gaze and blinks in the two-person clip."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.common import ROOT, parser
from sanlite import Detector, Events, Tracker, VideoReader, draw, readings

SHOWN = 0, 28, 42  # frames


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--model", default="san-open")
    options.add_argument("--out", type=Path, default=ROOT / "docs/images/events.jpg")
    arguments = options.parse_args()

    tracker, watcher, clip = (
        Tracker(Detector(arguments.model)),
        Events(),
        arguments.data / "video/two-faces.gif",
    )
    figure, axes = plt.subplot_mosaic(
        [SHOWN, [-1] * 3, [-2] * 3], figsize=(10, 4.2), height_ratios=[2.4, 1, 1], layout="constrained"
    )
    events, eyes = [], dict[int, list[tuple[float, float]]]()
    for number, (seconds, frame) in enumerate(VideoReader(clip)):
        faces = tracker.update(frame, seconds)
        events += watcher.update(faces, seconds)
        values = readings(faces)
        for id_, eye in zip(faces.ids.tolist(), np.fmax(values.right_eye, values.left_eye), strict=True):
            eyes.setdefault(id_, []).append((seconds, eye))
        if number in SHOWN:
            axes[number].imshow(draw(frame, faces)[..., ::-1])
            axes[number].set(title=f"{seconds:.1f} s", xticks=[], yticks=[])
    for kind, id_, start, end in events + watcher.finish():
        axes[-1 - id_].axvspan(start, end, color="orange", alpha=0.4, linewidth=0)
        axes[-1 - id_].text((start + end) / 2, 0.4, kind, ha="center")
    for id_, series in eyes.items():
        axes[-1 - id_].plot(*np.transpose(series), ".-")
        axes[-1 - id_].set(ylabel=f"eyes of {id_}", ylim=(-0.02, 0.5))
    axes[-2].set(xlabel="seconds")
    figure.savefig(arguments.out, dpi=110)


if __name__ == "__main__":
    main()
