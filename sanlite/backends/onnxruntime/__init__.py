"""ONNX Runtime, on the CPU and on a GPU."""

from sanlite.backends.onnxruntime.cpu import OnnxBackend, Session, session_options, usable_cores

__all__ = ["OnnxBackend", "Session", "session_options", "usable_cores"]
