"""Cameras, skeletons, and readers for depth recordings, calibrations and annotations."""
