"""Small videos, as other programs write them."""

from fractions import Fraction

import av
import numpy as np

OPTIONS = {"libx264": {"preset": "veryfast"}, "libvpx": {"deadline": "realtime", "cpu-used": "8", "b": "2M"}}
CLUSTERS = {"cluster_time_limit": "200"}
LAYOUTS = {".mp4": {"movflags": "+faststart"}, ".mkv": CLUSTERS, ".webm": CLUSTERS}


def noise(count):
    return np.random.default_rng(0).integers(0, 255, (count, 64, 96, 3), np.uint8)


def encode(
    path,
    frames,
    codec="libx264",
    times=None,
    sound=0,
    keyframes=10,
    pixel_shape=1,
    mirrored_turn=None,
    title=None,
    **more,
):
    """At 25 frames a second, or at `times`. `sound` is the seconds of a silent track."""
    with av.open(str(path), "w", container_options=LAYOUTS.get(path.suffix)) as container:
        if title:
            container.metadata["title"] = title
        if len(frames):
            picture = container.add_stream(codec, 25, {**OPTIONS.get(codec, {}), "g": str(keyframes), **more})
            picture.codec_context.height, picture.codec_context.width = frames[0].shape[:2]
            picture.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            picture.codec_context.sample_aspect_ratio = Fraction(pixel_shape)
            tick = picture.codec_context.time_base = Fraction(1, 25 if times is None else 1000)
            if mirrored_turn is not None:
                picture.set_display_rotation(mirrored_turn, hflip=True)
        if sound:
            audio = container.add_stream("libopus" if path.suffix == ".webm" else "aac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode())
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "bgr24")
            frame.pts, frame.time_base = index if times is None else round(1000 * times[index]), tick
            container.mux(picture.encode(frame))
        if len(frames):
            container.mux(picture.encode())
    return path


def encode_frames(path, frames, codec, **layout):
    """PyAV's frames at 25 a second, in their own pixel format and colours. `layout` is the container's."""
    steady = {"preset": "ultrafast", "g": "10"} if codec == "libx264" else {}
    with av.open(str(path), "w", container_options=layout) as container:
        stream, first = container.add_stream(codec, 25, steady), frames[0]
        stream.codec_context.pix_fmt = first.format.name
        for name in ("width", "height", "colorspace", "color_range", "color_trc", "color_primaries"):
            setattr(stream.codec_context, name, getattr(first, name))
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return path


def remux(source, path, start):
    """As `ffmpeg -ss START -i SOURCE -c copy` does: what comes before `start` is kept, at negative times."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in old.demux(video=0):
            if packet.size:
                shift = round(start / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
                new.mux(packet)
    return path
