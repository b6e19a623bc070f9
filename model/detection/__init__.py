"""Detecting and tracking the hand in whole depth images."""
