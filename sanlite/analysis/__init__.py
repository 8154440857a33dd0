"""What landmarks tell: head pose, openness, gaze, depth, expressions, events, alignment and drawing."""
