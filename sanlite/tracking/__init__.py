"""Faces through video: the Tracker, its filter, and video in and out."""
