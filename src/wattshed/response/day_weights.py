"""How much each day says about another: a Gaussian-process regression over days, fitted by restricted likelihood.

The covariance of two days is a sum of fixed patterns (the same weekday, nearness in time, like weather). Only how
much each pattern counts is fitted, so that a few weeks are enough.
"""

import numpy as np

from wattshed.core.arrays import Floats, Ints
from wattshed.response.windows import Window

SPELL_DAYS, SEASON_DAYS = 3, 20
SIMILAR_WEATHER_C = 5.0
# A variance so large that each kind of day has a level of its own, and the weights sum to 1.
_FREE_LEVEL = 1e7
# The prior counts as one day's evidence, and the event's intervals, which move together, as two series.
_PRIOR_WEIGHT, _DATA_WEIGHT = 0.5, 2.0
_ITERATIONS, _STEP = 10, 0.8


def fit_covariance(window: Window, rows: Ints, load_kwh: Floats) -> Floats:
    """The covariance, up to a factor, of all the window's days, from the load of some `rows` in the event's hours."""
    prior, patterns = _patterns(window)
    same_kind = window.rest_day[:, None] == window.rest_day
    alike = same_kind[rows][:, rows] * 1.0
    anomaly = load_kwh - alike @ load_kwh / alike.sum(1, keepdims=True)
    variances = prior
    if np.abs(anomaly).max() > np.finfo(np.float32).eps * np.abs(load_kwh).max():
        anomaly /= np.sqrt(np.mean(anomaly**2))
        flat = patterns[:, rows][:, :, rows].reshape(len(prior), -1)
        for _ in range(_ITERATIONS):
            precision = np.linalg.inv(_FREE_LEVEL * alike + (variances @ flat).reshape(alike.shape))
            surprise = precision @ anomaly
            seen, expected = flat @ (surprise @ surprise.T).ravel() / anomaly.shape[1], flat @ precision.ravel()
            # The two sides of the posterior's gradient; they are equal at its maximum.
            rise = _DATA_WEIGHT * seen + _PRIOR_WEIGHT * prior / variances**2
            fall = _DATA_WEIGHT * expected + _PRIOR_WEIGHT / variances
            variances = variances * (rise / fall) ** _STEP
    covariance: Floats = _FREE_LEVEL * same_kind + np.tensordot(variances, patterns, 1)
    return covariance


def _patterns(window: Window) -> tuple[Floats, Floats]:
    """Each pattern's prior share of the variance, and the patterns as (patterns, days, days)."""
    rest_day, apart_days = window.rest_day, abs(window.days[:, None] - window.days)
    season = np.exp(-apart_days / SEASON_DAYS)
    patterns = [
        (0.3, np.diag(~rest_day)),
        (0.3, np.diag(rest_day)),
        (0.03, apart_days % 7 == 0),
        (0.1, np.exp(-apart_days / SPELL_DAYS)),
        (0.3, season),
        (0.05, season * (rest_day[:, None] == rest_day)),
    ]
    unknown = np.isnan(window.temperature_c.sum(1))
    if not unknown[0]:
        known_c = window.temperature_c[~unknown]
        now, lately = ((window.temperature_c - known_c.mean(0)) / np.maximum(known_c.std(0), 1)).T
        felt_c = window.temperature_c.mean(1)
        curve = np.exp(-0.5 * ((felt_c[:, None] - felt_c) / SIMILAR_WEATHER_C) ** 2)
        # A day of unknown weather is like no other, and so counts for less.
        for prior, pattern in (0.1, np.outer(now, now)), (0.1, np.outer(lately, lately)), (0.05, curve):
            patterns.append((prior, np.where(unknown[:, None] | unknown, np.diag(unknown), pattern)))
    return np.array([prior for prior, _ in patterns]), np.array([pattern for _, pattern in patterns], float)
