"""Concatenation and subsampling of arrays along their first axis."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def concatenate[T: tuple[Any, ...]](parts: Iterable[T]) -> T:
    """Concatenate `parts`, named tuples of arrays, field by field. Nested tuples are handled recursively."""
    first, *rest = parts
    fields = zip(first, *rest, strict=True)
    return type(first)(
        *(concatenate(field) if isinstance(field[0], tuple) else np.concatenate(field) for field in fields)
    )


def sample_evenly(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` rows of `values`, evenly spaced from the first to the last."""
    return values[np.linspace(0, len(values) - 1, min(max_count, len(values))).astype(int)]
