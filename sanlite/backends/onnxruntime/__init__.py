"""ONNX Runtime, on the CPU and on a GPU."""

from sanlite.backends.cores import usable_cores
from sanlite.backends.onnxruntime.cpu import OnnxBackend, Session, session_options

__all__ = ["OnnxBackend", "Session", "session_options", "usable_cores"]
