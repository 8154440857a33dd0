"""The PyTorch reference as a backend, on the CPU and on a GPU."""
