"""Names for array types, and the one form in which kernels take their input."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def read_only(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A contiguous, read-only view, so that a kernel compiles once whoever lent the memory."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
