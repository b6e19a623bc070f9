"""Procedural hands, scenes and sensors, for the demo and for pretraining."""
