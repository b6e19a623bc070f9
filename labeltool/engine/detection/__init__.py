"""Detecting the hand in every frame of a recording."""
