"""Every public function and command, through each kind of input, small and large, beside its floor.

A floor is the work that the call cannot avoid, such as the decoder alone. All runs on one core.
"""

from __future__ import annotations

import io
import os
import subprocess
import sys
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from click.testing import CliRunner
from PIL import Image

import sanlite
from benchmarks.common import ROOT, crowd, least_ms, parser, read_clips, save, table
from benchmarks.peers.client import contestant
from sanlite import Detector, Tracker, VideoReader
from sanlite.assets import PORTRAIT
from sanlite.cli.main import main as command_line
from sanlite.formats import read_annotations
from sanlite.geometry import tight_boxes
from sanlite.image import read_image
from sanlite.tracking.video import video_writer

Call = Callable[[], object]
SMALL, LARGE = (640, 480), (4000, 3000)
FRAMES = 20  # of each clip
OF_POINTS = (
    *("eye_openness", "mouth_openness", "five_points", "regions", "head_pose", "readings"),
    *("gaze", "points_3d", "expressions", "to_json", "to_pandas"),
)


class Case(NamedTuple):
    name: str
    size: str
    call: Call
    floor_name: str
    floor: Call
    repeats: int = 3


def photo(size: tuple[int, int]) -> np.ndarray:
    """The included portrait with a sensor's noise, so that at 12 megapixels its JPEG has 1.7 MB."""
    picture = cv2.resize(read_image(PORTRAIT)[:384], size, interpolation=cv2.INTER_CUBIC)
    noise = 3 * np.random.default_rng(0).standard_normal(size[::-1], np.float32)
    return cv2.add(picture, cv2.merge([noise] * 3), dtype=cv2.CV_8U)


def jpeg(picture: np.ndarray) -> np.ndarray:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 88])[1]


def nv12(picture: np.ndarray) -> np.ndarray:
    planes, height = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420), len(picture)
    return np.vstack([planes[:height], planes[height:].reshape(2, -1).T.reshape(height // 2, -1)])


def full_hd(frame: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(cv2.resize(frame, (1440, 1080)), 0, 0, 240, 240, cv2.BORDER_CONSTANT)


def picture_cases(detector: Detector, size: tuple[int, int], scratch: Path) -> Iterator[Case]:
    bgr, label = photo(size), "{}x{}".format(*size)
    rgb, i420 = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
    plain, faces = partial(detector.predict, bgr), detector.predict(bgr)

    def case(name: str, call: Call, floor_name: str = "predict BGR", floor: Call = plain) -> Case:
        return Case(name, label, call, floor_name, floor, 20 if size == SMALL else 3)

    def predict(name: str, image: Any, *floor: Any, channels: str = "bgr") -> Case:
        return case(f"predict {name}", partial(detector.predict, image, channels=channels), *floor)

    yield predict("RGB", rgb, channels="rgb")
    yield predict("reversed view", rgb[..., ::-1])
    yield predict("BGRA", cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA))
    yield predict("gray", i420[: size[1]])
    yield predict("NV12", nv12(bgr), channels="nv12")
    yield predict("I420", i420, channels="i420")
    yield predict("YUYV", cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_YUYV), channels="yuyv")
    yield predict("PyAV frame", av.VideoFrame.from_ndarray(i420, "yuv420p"))
    for array in bgr * np.uint16(257), bgr / np.float32(255):
        one_pass = partial(cv2.convertScaleAbs, array)
        yield predict(array.dtype.name, array, "one pass, predict BGR", lambda f=one_pass: (f(), plain()))
    image = Image.fromarray(rgb)
    yield predict("PIL image", image, "a copy, predict BGR", lambda: (image.copy(), plain()))
    content, path = jpeg(bgr), scratch / f"{label}.jpg"
    path.write_bytes(content.data)
    scale, words = (cv2.IMREAD_COLOR, "") if size == SMALL else (cv2.IMREAD_REDUCED_COLOR_4, " at a quarter")
    for name, source in ("bytes", content.tobytes()), ("path", path), ("open file", io.BytesIO(content.data)):
        yield predict(f"JPEG {name}", source, f"imdecode{words}", partial(cv2.imdecode, content, scale))
    for suffix in (".png", ".webp") if size == SMALL else (".png",):
        content = cv2.imencode(suffix, bgr)[1]
        yield predict(f"{suffix} bytes", content.data, "imdecode", partial(cv2.imdecode, content, 1))
    yield case("predict with a box", partial(detector.predict, bgr, tight_boxes(faces.points)))
    yield case("predict_batch", partial(detector.predict_batch, [bgr]))
    yield case("aggregate", partial(detector.aggregate, bgr))
    yield case("Tracker.update", partial(Tracker(detector).update, bgr))
    yield case("align", partial(sanlite.align, bgr, faces))
    yield case(
        "align a JPEG", partial(sanlite.align, path, faces), "predict it", partial(detector.predict, path)
    )
    yield case("draw", partial(sanlite.draw, bgr, faces), "a copy", bgr.copy)
    with Detector("agents", device="cpu", threads=1) as agents:
        floor = partial(agents.predict, bgr)
        yield case("draw_paths", partial(sanlite.draw_paths, agents, bgr), "predict with agents", floor)
    for backend in "onnxruntime", "torch":
        with Detector(backend=backend, device="cpu", threads=1) as other:
            yield case(f"predict on {backend}", partial(other.predict, bgr))._replace(repeats=3)


def point_cases(detector: Detector) -> Iterator[Case]:
    for frame in photo(SMALL), crowd(*SMALL, 5):
        tracker, clock, events = Tracker(detector), count(0, 1 / 30), sanlite.Events()
        faces = tracker.update(frame)
        calls = {name: partial(getattr(sanlite, name), faces) for name in OF_POINTS}
        calls["head_transform"] = partial(sanlite.head_transform, faces, sanlite.camera_matrix(*SMALL))
        calls["Events.update"] = lambda faces=faces, events=events, clock=clock: events.update(
            faces, next(clock)
        )
        for name, call in calls.items():
            if faces.readout or name not in ("gaze", "points_3d", "expressions"):
                yield Case(
                    name, f"{len(faces)} face(s)", call, "a tracked frame", partial(tracker.update, frame), 20
                )


def run(*words: Any) -> None:
    """A command without Python's start-up, which has a row of its own."""
    result = CliRunner().invoke(command_line, list(map(str, words)), catch_exceptions=False)
    if result.exit_code:
        raise SystemExit(result.output)


def decode_video(path: Path) -> None:
    with av.open(path) as container:
        deque(container.decode(video=0), 0)


def command_cases(detector: Detector, data: Path, scratch: Path) -> Iterator[Case]:
    def python(code: str) -> Call:
        return partial(subprocess.run, [sys.executable, "-c", code], cwd=ROOT, check=True)

    def predict_each(paths: list[Path]) -> Call:
        return lambda: [detector.predict(path) for path in paths]

    libraries = "their import", python("import numpy, cv2, PIL.Image")
    yield Case("import sanlite", "", python("import sanlite"), *libraries)
    yield Case(
        "a first result",
        "",
        python(f"import sanlite; sanlite.Detector().predict({str(PORTRAIT)!r})"),
        *libraries,
    )
    opening = "opening a Detector", partial(Detector, device="cpu")
    out = "--overwrite", "--device", "cpu", "--out"
    yield Case("sanlite demo", "", partial(run, "demo", *out, scratch / "demo.jpg"), *opening)
    exports = (scratch / f"export{index}" for index in count())
    yield Case("sanlite export", "", lambda: run("export", "san", "--out", next(exports)), *opening, 1)
    for size, copies in (SMALL, 100), (LARGE, 10):
        folder, content = scratch / f"photos{copies}", jpeg(photo(size))
        folder.mkdir()
        paths = [folder / f"{index}.jpg" for index in range(copies)]
        for path in paths:
            path.write_bytes(content.data)
        label, labels = "{} of {}x{}".format(copies, *size), scratch / "labels.csv"
        floor = "predict each", predict_each(paths), 2
        yield Case("sanlite predict", label, partial(run, "predict", folder, *out, labels), *floor)
        evaluate = partial(run, "eval", labels, "--device", "cpu")
        yield Case("sanlite eval, two kinds of box", label, evaluate, *floor)
    header, row = labels.read_text("utf-8").splitlines(keepends=True)[:2]
    labels.write_text(header + row * 1000, "utf-8")
    cells = partial(np.loadtxt, labels, delimiter=",", skiprows=1, usecols=range(2, row.count(",")))
    yield Case("reading a CSV", "1000 faces", partial(read_annotations, labels), "np.loadtxt", cells)
    clip = read_clips(data)[0]
    for label, enlarge in ("640x480", np.asarray), ("1920x1080", full_hd):
        video = scratch / f"{label}.mp4"
        with video_writer(video, 30) as write:
            for frame in clip:
                write(enlarge(frame))
        label, floor = f"{len(clip)} of {label}", ("decoding", partial(decode_video, video), 2)
        yield Case("VideoReader", label, lambda video=video: deque(VideoReader(video), 0), *floor)
        track = partial(run, "track", video, "--model", "san-tiny", *out, scratch / "track.csv")
        yield Case("sanlite track, san-tiny", label, track, *floor)


def timed(case: Case) -> dict[str, Any]:
    ms, floor = least_ms(case.call, case.floor, repeats=case.repeats)
    return {
        "call": case.name,
        "on": case.size,
        "ms": ms,
        "floor": case.floor_name,
        "its ms": floor,
        "ratio": ms / floor,
    }


def against_mediapipe(python: str, data: Path, scratch: Path) -> list[dict[str, Any]]:
    """The contestants take turns, each in a process of its own. Calls that find no face do not count."""
    clips, content = read_clips(data), jpeg(photo(LARGE))
    inputs: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
        f"a 12-megapixel JPEG of {len(content) / 1e6:.1f} MB": ("JPEG", lambda _: content),
        "a 1920x1440 still": ("still", lambda frame: cv2.resize(frame, (1920, 1440))),
        "a 640x480 still": ("still", np.asarray),
        "a tracked 1080p NV12 frame": ("tracking NV12", lambda frame: nv12(full_hd(frame))),
    }
    rows, frames = [], str(scratch / "frames.npy")
    with ExitStack() as stack:
        names = "mediapipe", "san", "san-tiny"
        workers = {name: stack.enter_context(contestant(name, python, 1)) for name in names}
        for label, (job, make) in inputs.items():
            times = defaultdict(list)
            for clip in clips:
                chosen = clip[:: 1 if job.startswith("tracking") else len(clip) // FRAMES][:FRAMES]
                np.save(frames, list(map(make, chosen)))
                for name, ask in workers.items():
                    times[name] += [
                        ms for ms, faces in ask("turn", job, frames, [[]] * FRAMES, 0.25) if faces
                    ]
            ms = {name: float(np.median(times[name])) for name in names}
            rows.append({"input": label} | {f"{name} ms": ms[name] for name in names})
            rows[-1] |= {f"{name}, times as fast": ms["mediapipe"] / ms[name] for name in names[1:]}
    return rows


def main() -> None:
    parts = "pictures", "points", "commands", "mediapipe"
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=parts, default=parts)
    options.add_argument(
        "--peers",
        default=os.environ.get("SANLITE_PEERS"),
        metavar="PYTHON",
        help="the interpreter that has mediapipe (default: $SANLITE_PEERS)",
    )
    given = options.parse_args()
    if "mediapipe" in given.only and not given.peers:
        options.error("--peers must name the Python of the peers' environment; see benchmarks/README.md")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)
    result = {}
    with tempfile.TemporaryDirectory() as folder, Detector(device="cpu", threads=1) as detector:
        scratch = Path(folder)
        cases = {
            "pictures": (case for size in (SMALL, LARGE) for case in picture_cases(detector, size, scratch)),
            "points": point_cases(detector),
            "commands": command_cases(detector, given.data, scratch),
        }
        for part in given.only:
            result[part] = (
                list(map(timed, cases[part]))
                if part in cases
                else against_mediapipe(given.peers, given.data, scratch)
            )
            print(table(result[part]), end="\n\n", flush=True)
    save("interfaces", result)


if __name__ == "__main__":
    main()
