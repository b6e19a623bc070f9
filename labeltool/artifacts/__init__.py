"""The types and storage layouts of computed data. `engine.pipeline` decides when it is written."""
