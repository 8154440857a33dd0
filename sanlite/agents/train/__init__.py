"""Training and calibration of the landmark-search agents."""
