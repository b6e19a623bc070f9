"""Fitting the hand model to frames, and learning shapes and the keypoint definition from the fits."""
