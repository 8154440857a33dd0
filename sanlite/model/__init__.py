"""Bundles, and their typed records."""
