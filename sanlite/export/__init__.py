"""PyTorch to ONNX. What is in `graphs/` needs no torch."""
