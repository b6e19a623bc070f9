"""The `propagate` and `refresh` commands."""
