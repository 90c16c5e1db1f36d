"""What the estimators are given, checked and read as blocks of floating-point rows."""

from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

from wattshed.core.arrays import Floats, read_only
from wattshed.core.errors import InputError
from wattshed.kmeans.assignment import slices, weights_or_ones

_FLOAT_TYPES = [np.float64, np.float32]
_CONVERTED_VALUES = 1 << 23
_WEIGHT_LIMIT = 1e20  # weights multiply float32 values


def as_points(estimator: Any, values: Any, *, reset: bool, min_points: int = 1) -> Floats:
    """A float32 or float64 array is not copied. NaN is left for the kernels to find, which saves a pass."""
    options = {"dtype": _FLOAT_TYPES, "ensure_all_finite": False, "ensure_min_samples": min_points}
    points: Floats = validate_data(estimator, values, reset=reset, **options)
    return points


def as_weights(sample_weight: Any, count: int | None) -> Floats:
    """One for each of `count` points, or any number of them if that is not known yet."""
    if sample_weight is None:
        return weights_or_ones(None, count or 0)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.ndim != 1 or count not in (None, len(weights)):
        raise InputError(f"sample_weight has shape {weights.shape}; give one weight per point.")
    if weights.min() < 0:
        raise InputError(f"sample_weight holds {weights.min()}; weights cannot be negative.")
    if weights.any() and not 1 / _WEIGHT_LIMIT < weights.max() < _WEIGHT_LIMIT:
        raise InputError(f"The largest sample_weight is {weights.max():g}; scale the weights to be nearer 1.")
    return read_only(weights)


def as_seed(random_state: Any) -> int:
    generator = check_random_state(random_state)
    return int(random_state if isinstance(random_state, Integral) else generator.randint(2**31))


def as_blocks(values: Any) -> Iterable[Any] | None:
    """The blocks of `values`, or None if it is one array. A memory map that needs converting goes by blocks."""
    if isinstance(values, np.memmap) and values.ndim == 2 and values.size and values.dtype not in _FLOAT_TYPES:
        return [values[part] for part in slices(len(values), _CONVERTED_VALUES // values.shape[1] + 1)]
    if hasattr(values, "shape") or hasattr(values, "__array__") or not isinstance(values, Iterable):
        return None
    if isinstance(values, Sequence) and not (len(values) and np.ndim(values[0]) == 2):
        return None
    return values


def read_blocks(
    estimator: Any, blocks: Iterable[Any], sample_weight: Any, *, reset: bool
) -> Iterator[tuple[Floats, Floats]]:
    """Each block with its stretch of `sample_weight`, which runs through all the blocks."""
    weights, done = None if sample_weight is None else as_weights(sample_weight, None), 0
    for block in blocks:
        points = as_points(estimator, block, reset=reset and not done, min_points=0)
        start, done = done, done + len(points)
        if weights is not None and done > len(weights):
            break
        yield points, weights_or_ones(None if weights is None else weights[start:done], len(points))
    if weights is not None and done and done != len(weights):
        raise InputError(f"sample_weight has {len(weights)} weights; give one per point of all the blocks.")
