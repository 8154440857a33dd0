"""`sanlite track` beside decoding alone, the delay of a slowed live stream, and memory over a long video."""

import itertools
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from benchmarks.common import parser, read_clips, save, table
from sanlite import Detector, Tracker, VideoReader

RATE = 30
TRACK = [sys.executable, "-m", "sanlite", "track", "--model", "san-tiny", "--device", "cpu"]
DECODE = """
import sys, av
container = av.open(sys.argv[1])
container.streams.video[0].codec_context.thread_type = "AUTO"
for frame in container.decode(video=0):
    pass
"""
_BITS, _BLOCK = 10, 16  # a live frame carries its number as black and white squares


def encode(
    target: Any, frames: Iterable[np.ndarray], size: tuple[int, int], kind: str, **options: str
) -> None:
    with av.open(target, "w", kind, container_options={"flush_packets": "1"}) as container:
        stream = container.add_stream("libx264", RATE, {"preset": "veryfast", **options})
        stream.codec_context.width, stream.codec_context.height = size
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        container.mux(stream.encode())


def long_video(path: Path, frames: Sequence[np.ndarray], count: int, **options: str) -> Path:
    """The frames, encoded once, and then copied until there are at least `count`."""
    once = path.with_suffix(".once")
    encode(str(once), frames, frames[0].shape[1::-1], "mp4", **options)
    with av.open(once) as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for start in range(0, count, len(frames)):
            old.seek(0)
            for packet in old.demux():
                if packet.size:
                    shift = int(Fraction(start, RATE) / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    new.mux(packet)
    return path


def speed(folder: Path, clip: list[np.ndarray], count: int, repeats: int) -> list[dict[str, Any]]:
    """Whole processes on one core, start-up included, taking turns. The time of each is its least."""
    frames = [cv2.resize(frame[:360], (1920, 1080), interpolation=cv2.INTER_CUBIC) for frame in clip[:30]]
    video, out = (
        long_video(folder / "1080p.mp4", frames + frames[::-1], count, b="5M"),
        folder / "faces.jsonl",
    )
    commands = {"PyAV, decoding alone": [sys.executable, "-c", DECODE, video]}
    commands["sanlite track"] = [*TRACK, video, "--out", out, "--overwrite"]

    def one_core() -> None:
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    def timed(command: list[Any]) -> tuple[float, float]:
        before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, preexec_fn=one_core)
        return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    least = np.min([[timed(command) for command in commands.values()] for _ in range(repeats)], axis=0)
    found = [len(json.loads(line)["faces"]) for line in out.read_text().splitlines()]
    if len(found) < count or not all(found):
        raise SystemExit("the face was not tracked through every frame")
    return [
        {"program": name, "frames": len(found), "seconds": wall, "CPU seconds": cpu, "ratio": ratio}
        for name, (wall, cpu), ratio in zip(commands, least, least[:, 0] / least[0, 0], strict=True)
    ]


def delay(clip: list[np.ndarray], live: bool, seconds: float) -> dict[str, Any]:
    """From a frame's capture to its points: H.264 over local HTTP, tracked by a loop that sleeps 100 ms."""
    start = 0.0

    def camera() -> Iterable[np.ndarray]:
        nonlocal start
        start = time.monotonic()
        for number, frame in zip(range(2**_BITS), itertools.cycle(clip)):
            bits = 255 * (number >> np.arange(_BITS) & 1)
            frame = frame.copy()
            frame[:_BLOCK, : _BITS * _BLOCK] = bits.repeat(_BLOCK)[:, None]
            time.sleep(max(0, start + number / RATE - time.monotonic()))
            yield frame

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            with suppress(OSError, av.FFmpegError):  # the reader leaves
                size = clip[0].shape[1::-1]
                encode(self.wfile, camera(), size, "mpegts", preset="ultrafast", tune="zerolatency", g="30")

    delays = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server, Detector("san-tiny", device="cpu") as detector:
        threading.Thread(target=server.handle_request, daemon=True).start()
        tracker = Tracker(detector)
        with VideoReader(f"http://127.0.0.1:{server.server_port}", None if live else False) as reader:
            end = time.monotonic() + seconds
            for timestamp, frame in reader:
                tracker.update(frame, timestamp)
                bits = frame[_BLOCK // 2, _BLOCK // 2 : _BITS * _BLOCK : _BLOCK, 1] > 127
                delays.append(1e3 * (time.monotonic() - start - bits @ 2 ** np.arange(_BITS) / RATE))
                if time.monotonic() > end:
                    break
                time.sleep(0.1)
    thirds = zip(("first", "middle", "last"), np.array_split(delays, 3), strict=True)
    medians = {f"{name} third ms": float(np.median(part)) for name, part in thirds}
    return {"live": live, "seconds": seconds, "tracked": len(delays), "dropped": reader.dropped, **medians}


def memory(folder: Path, clip: list[np.ndarray], count: int, drawn: bool) -> list[dict[str, Any]]:
    """The command's resident memory along the way. The frames are small, to make it quick."""
    frames = [cv2.resize(frame, (320, 240), interpolation=cv2.INTER_AREA) for frame in clip]
    # Spare frames keep the command alive until its last reading.
    video = long_video(folder / "long.mp4", frames + frames[::-1], count + 1000)
    drawing = ["--draw", folder / "drawn.mp4"] if drawn else []
    rows, with_face = [], 0
    with subprocess.Popen([*TRACK, video, *drawing], stdout=subprocess.PIPE) as process:
        for done, line in enumerate(process.stdout, 1):
            with_face += b"points" in line
            if done in (count // 100, count // 10, count // 2, count):
                resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                rows.append({"frames": done, "with a face": with_face, "resident kB": int(resident[1])})
    if process.returncode:
        raise SystemExit(process.returncode)
    return rows


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", choices=["speed", "delay", "memory"], help="one part, which is not saved")
    options.add_argument("--frames", type=int, default=1800, help="of the 1080p video")
    options.add_argument("--repeats", type=int, default=2)
    options.add_argument("--long", type=int, default=20_000, help="frames of the memory run")
    options.add_argument("--draw", action="store_true", help="the memory run also writes a video")
    arguments = options.parse_args()
    clip, result = read_clips(arguments.data)[1], {}
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "speed": lambda: speed(Path(name), clip, arguments.frames, arguments.repeats),
            "delay": lambda: [delay(clip, True, 6.0), delay(clip, False, 3.0)],
            "memory": lambda: memory(Path(name), clip, arguments.long, arguments.draw),
        }
        for part in [arguments.only] if arguments.only else parts:
            result[part] = parts[part]()
            print(table(result[part]), end="\n\n", flush=True)
    if not arguments.only:
        save("sources", result)


if __name__ == "__main__":
    main()
