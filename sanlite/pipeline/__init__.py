"""From frames to Faces: find, crop, locate, second pass and score."""
