"""Loading of pickled dictionaries and numeric arrays without executing code."""

import io
import pickle
import pickletools
from pathlib import Path
from typing import Any

import numpy as np


def load_pickle(path: Path) -> dict[str, Any]:
    """Return the dictionary pickled at `path`. Arrays use stubs, since NumPy's can construct objects."""
    data = path.read_bytes()
    # The unpickler allocates memory for a declared length or memo index before it reads the data.
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name.endswith("PUT") and (argument or 0) > len(data):
            raise pickle.UnpicklingError(f"its memo index {argument} exceeds its size of {len(data)} bytes")
    values = _RestrictedUnpickler(io.BytesIO(data), encoding="latin1").load()
    return {key: value.array if isinstance(value, _ArrayStub) else value for key, value in values.items()}


class _DtypeStub:
    def __init__(self, code: str, *_: Any) -> None:
        self.code = code
        self.order: Any = "<"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def decode(self, data: bytes | str) -> Any:
        # Python 2 pickled bytes as text. frombuffer rejects object arrays.
        raw = data.encode("latin1") if isinstance(data, str) else data
        return np.frombuffer(raw, np.dtype(self.code).newbyteorder(self.order))


class _ArrayStub:
    def __init__(self, *_: Any) -> None:
        self.array: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran_order, data = state[-4:]
        self.array = dtype.decode(data).reshape(shape, order="F" if is_fortran_order else "C")


_STUBS = {
    "ndarray": _ArrayStub,
    "_reconstruct": _ArrayStub,
    "dtype": _DtypeStub,
    "scalar": lambda dtype, data: dtype.decode(data)[0],
    "_frombuffer": lambda data, dtype, shape, order: dtype.decode(data).reshape(shape, order=order),
    "encode": lambda text, _encoding: text.encode("latin1"),
    "bytes": lambda: b"",
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _STUBS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}, and only plain arrays are allowed")
        return _STUBS[name]
