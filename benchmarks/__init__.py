"""Benchmarks of labeltool and its peers. `python -m benchmarks --help` lists the sections."""
