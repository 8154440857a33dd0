"""TensorRT: building engines, keeping them on disk and running them. TensorRT is imported on first use."""

from sanlite.backends.tensorrt.backend import TensorRTBackend, has_engines

__all__ = ["TensorRTBackend", "has_engines"]
