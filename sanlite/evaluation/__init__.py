"""Measuring a Detector: its error, its robustness, its latency, and whether each backend agrees."""
