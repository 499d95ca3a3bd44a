"""Reading CIFAR's pickles without running code: whatever they call is an inert stand-in."""

import io
import pickle
from typing import Any

import numpy as np


class _Inert:
    """Stands in for a NumPy array or dtype, and only remembers what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


_STAND_INS = {
    ("numpy.core.multiarray", "_reconstruct"): _Inert,
    ("numpy._core.multiarray", "_reconstruct"): _Inert,
    ("numpy", "ndarray"): _Inert,
    ("numpy", "dtype"): _Inert,
}


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _STAND_INS:
            raise pickle.UnpicklingError(f"a pickle in it asks to run {module}.{name}, which was refused")
        return _STAND_INS[module, name]


def read_batch(content: bytes) -> dict[str, Any]:
    """Returns a pickled dict of text, numbers, lists of those, and uint8 arrays."""
    batch = _Reader(io.BytesIO(content), encoding="bytes").load()
    return {_plain(key): _plain(value) for key, value in batch.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, _Inert):
        _, shape, dtype, fortran_order, values = value.state
        if _text(dtype.arguments[0]) != "u1":
            raise ValueError("an array in it is not of bytes")
        return np.frombuffer(values, np.uint8).reshape(shape, order="F" if fortran_order else "C")
    return list(map(_text, value)) if isinstance(value, list) else _text(value)


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value
