"""What landmarks tell, with no model: head pose, openness, alignment and drawing."""
