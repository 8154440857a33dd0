"""Reading frames from a file, pipe, camera or stream, and writing a video file.

PyAV is imported when a video is opened, so a program that only sees photos does not need it.
"""

from sanlite.tracking.video.reader import VideoReader
from sanlite.tracking.video.writer import video_writer

__all__ = ["VideoReader", "video_writer"]
