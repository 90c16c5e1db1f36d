"""90% bands from the errors that the same forecaster made on the same series in the past."""

from typing import NamedTuple

import numpy as np

from wattshed.core.arrays import Floats
from wattshed.forecasting.scaling import Scale
from wattshed.forecasting.timeline import Paths, Stage, Timeline

TAILS = (0.05, 0.95)
NORMAL_TAILS = np.array([[-1.645], [1.645]])
ERROR_MEMORY_DAYS = 21.0
# Errors grow with the load, but not in proportion.
BAND_KNEE_SHARE = 1.0
FEWEST_ERROR_DAYS = 1.5
# Neighbouring leads share their errors, over this many of the tried leads plus this share of the way from the first.
LEADS_SHARED, LEADS_SHARED_GROWTH = 0.5, 0.25
# The forecaster was fitted on these errors, so those to come are larger: by this, plus this many days over those tried.
OPTIMISM, OPTIMISM_DAYS = 0.03, 2.0
SMALLEST_ERROR = 1e-9


class Band(NamedTuple):
    low_kwh: Floats
    high_kwh: Floats
    calibrated: bool
    """False where some of it rests on the spread of the history, for want of past errors."""


def band(history_kwh: Floats, paths: list[Paths], timeline: Timeline) -> Band:
    scale = Scale.of(history_kwh, BAND_KNEE_SHARE)
    values = scale.compress(history_kwh)
    parts, calibrated = [], True
    for stage, path in zip(timeline.stages, paths, strict=True):
        errors = timeline.outcomes(values, stage.trials) - scale.compress(path.tried_kwh)
        margins = _margins(errors, stage, timeline)
        if margins is None:
            # Two values of a series differ by root two times its deviation.
            margins, calibrated = NORMAL_TAILS * np.sqrt(2) * np.nanstd(values), False
        parts.append(scale.expand(scale.compress(path.wanted_kwh) + margins))
    low_kwh, high_kwh = np.hstack(parts)
    return Band(low_kwh, high_kwh, calibrated)


def _margins(errors: Floats, stage: Stage, timeline: Timeline) -> Floats | None:
    """(2, wanted leads). An error's size is a factor for its lead times one for its time of day."""
    trials, wanted, seen = stage.trials, stage.wanted, ~np.isnan(errors)
    origins_per_day = len(trials.origins) * timeline.slots / max(timeline.known - timeline.origins[0], 1)
    days = seen.sum() / len(trials.leads) / max(origins_per_day, 1)
    if days < FEWEST_ERROR_DAYS:
        return None
    weights = timeline.recency(trials, ERROR_MEMORY_DAYS) * seen
    sizes = weights * np.abs(np.nan_to_num(errors))
    place = np.arange(len(trials.leads))
    near = np.exp(-np.abs(place - place[:, None]) / (LEADS_SHARED + LEADS_SHARED_GROWTH * (place + trials.leads[0])))
    by_lead = (sizes.sum(0) @ near) / (weights.sum(0) @ near) + SMALLEST_ERROR

    slot = timeline.grid.slot[trials.targets]
    found, expected = (
        np.bincount(slot.ravel(), part.ravel(), timeline.slots) @ timeline.smoother + SMALLEST_ERROR
        for part in (sizes, weights * by_lead)
    )
    by_slot = found / expected
    tails = _weighted_quantiles((errors / (by_lead * by_slot[slot]))[seen], weights[seen])
    size = np.interp(wanted.leads, trials.leads, by_lead) * by_slot[timeline.grid.slot[wanted.targets[0]]]
    days_ahead = 1 + trials.leads[0] / timeline.slots
    margins: Floats = tails[:, None] * size * (1 + OPTIMISM + OPTIMISM_DAYS * np.sqrt(days_ahead) / days)
    return margins


def _weighted_quantiles(values: Floats, weights: Floats) -> Floats:
    order = np.argsort(values)
    below = np.cumsum(weights[order])
    tails: Floats = values[order[np.searchsorted(below, np.array(TAILS) * below[-1])]]
    return tails
