"""The processing stages: hand detection, frame selection, training and pose fitting."""
