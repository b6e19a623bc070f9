"""Benchmark programs for other tools. They run in the environment that `make benchmark` creates."""
