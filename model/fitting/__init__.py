"""Fitting the hand model to depth, labels and predictions. Nothing here imports torch."""
