"""The PyTorch reference as a backend, on the CPU and on a GPU."""

from sanlite.backends.torch.cpu import TorchBackend, limited_threads

__all__ = ["TorchBackend", "limited_threads"]
