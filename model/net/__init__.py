"""The documented entry point for pretraining. The network itself is in `labeltool_model.network`."""
