"""The default network: its input, architecture, training and inference."""
