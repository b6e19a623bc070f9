"""The decorator that compiles all numba kernels with the same options."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba

# All fast-math flags except "nnan" and "ninf": kernels use NaN and infinity as sentinel values.
_FAST_MATH_FLAGS = {"nsz", "arcp", "contract", "afn", "reassoc"}
_JIT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": _FAST_MATH_FLAGS,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel[F: Callable[..., object]](function: F) -> F:
    """Compile `function` on first use and cache it on disk. The compiled function releases the GIL.

    In a kernel, assign to elements: assigning an array to a slice adds two seconds of compile time.
    """
    compiled = numba.njit(**_JIT_OPTIONS)(function)
    # numba caches next to the source or in the user's cache directory. In a container both may be read-only.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(F, compiled)
