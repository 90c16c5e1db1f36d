"""Bounds on a reduction, from the baseline's errors on days when there was none."""

import numpy as np
from scipy.special import stdtrit

from wattshed.core.arrays import Floats, Ints
from wattshed.response.measuring import FEWEST_TRIALS
from wattshed.response.windows import MOST_TRIAL_DAYS

LEVEL = 0.9
# Events draw on many of the same days, so their errors are correlated at least this much.
LEAST_CORRELATION = 0.2
_STUDENT = stdtrit(np.arange(MOST_TRIAL_DAYS + 1), (1 + LEVEL) / 2)


def margin(standard_error: Floats | float, trials: Ints | int) -> Floats:
    """Half the width of Student's interval, given the root mean square of that many errors; NaN if too few."""
    return np.where(np.asarray(trials) >= FEWEST_TRIALS, standard_error * _STUDENT[trials], np.nan)


def margin_of_sum(margins: Floats, correlation: float = LEAST_CORRELATION) -> Floats:
    """The margin of a sum over the first axis, whose terms' errors are equally correlated."""
    total: Floats = np.sqrt((1 - correlation) * (margins**2).sum(0) + correlation * margins.sum(0) ** 2)
    return total
