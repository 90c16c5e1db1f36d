"""What past events say about the next one, found by replaying each with the meters that the others would pick."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wattshed.core.arrays import Bools, Floats
from wattshed.response.population import ERROR_CORRELATION, Population, Record, fit_population

SAMPLE_METERS = 20_000
PICKED_SHARE = 0.5
"""A replay picks the best meters until they hold this share of the predicted response."""
_SHARPNESS = 4
_PRIOR_STRENGTH_SD, _PRIOR_STRENGTH_LOG_SD = 0.12, 0.6
_PRIOR_FADE_SD_PER_HOUR = 0.15


class Replay(NamedTuple):
    """One past event, summed over the meters picked."""

    forecast_kw: float
    delivered_kw: float
    noise_kw2: float
    forecast_kw_per_hour: float
    delivered_kw_per_hour: float


@dataclass(frozen=True)
class Lessons:
    population: Population
    measured: Bools
    """The past events in which some meter was seen."""
    forecast_kw: Floats
    """For each past event, what the others predicted of the best responders."""
    delivered_kw: Floats
    level: float
    """The factor that makes such predictions right on average."""
    strength_sds: Floats
    """Equally likely values of the spread of the next event's strength."""
    fade_per_hour: float
    fade_sd_per_hour: float
    middle_hours: float
    """How far into the past events their middle lay."""


def learn(record: Record, false_kw: Sequence[Floats], lengths: Floats, hours: float) -> Lessons:
    """At least one meter must have been seen.

    `false_kw` is each event's portfolio error on similar days, and `lengths` its intervals, each of `hours`.
    """
    seen = record.known
    sampled = seen & (np.cumsum(seen) % -(-seen.sum() // SAMPLE_METERS) == 0)
    sample, scale = record.of_meters(sampled), seen.sum() / sampled.sum()
    population = fit_population(sample)
    replays = [
        _replay(population, sample, event, _shared_error(record, event, each)) for event, each in enumerate(false_kw)
    ]
    forecast_kw, delivered_kw, noise_kw2, forecast_slope, delivered_slope = np.array(replays, np.float64).T
    level, strength_sds = _next_strength(forecast_kw, delivered_kw, noise_kw2)
    sloped = (level * forecast_kw > 0) & (lengths > 1)
    fade = _fade((delivered_slope - level * forecast_slope)[sloped] / (level * forecast_kw[sloped]))
    measured = np.count_nonzero(sample.seen, axis=1) > 0
    middle_hours = float(hours * lengths[measured].mean() / 2)
    return Lessons(
        population, measured, scale * forecast_kw, scale * delivered_kw, level, strength_sds, *fade, middle_hours
    )


def _shared_error(record: Record, event: int, false_kw: Floats) -> float:
    """The variance of the baseline error that all meters share, relative to the square of their load."""
    load_kw = float(record.drivers[:, event].sum())
    shared_kw2 = (false_kw**2).mean() - record.noise_kw2[event].sum() if load_kw else 0
    return float(shared_kw2 / load_kw**2) if shared_kw2 > 0 else 0.0


def _replay(population: Population, record: Record, event: int, shared_error: float) -> Replay:
    def forecast(past: Record) -> tuple[Floats, Floats]:
        typical_kw = population.typical_kw(past.drivers, past)[event] * past.seen[event]
        return typical_kw, population.keenness(past, leave_out=event)[0]

    typical_kw, keenness = forecast(record)
    forecast_kw = np.sort(typical_kw * keenness)[::-1].astype(np.float64)
    bar_kw = forecast_kw[np.searchsorted(forecast_kw.cumsum(), PICKED_SHARE * forecast_kw.sum())]
    if not bar_kw:
        return Replay(0, 0, 0, 0, 0)

    def picked(typical_kw: Floats, keenness: Floats) -> Floats:
        """From 0 well below the bar to 1 well above it."""
        weight: Floats = 1 - 1 / (1 + (typical_kw * keenness / bar_kw) ** _SHARPNESS)
        return weight

    # A meter whose days of comparison happened to be high is likelier to be picked, and seems to deliver more in
    # every event. By Stein's lemma, that luck is the error's variance times the slope of the picking against it.
    error_kw = np.sqrt(ERROR_CORRELATION * record.noise_kw2)
    higher, lower = (picked(*forecast(record.with_error(sign * error_kw))) for sign in (1, -1))
    luck_kw = error_kw[event] @ (higher - lower) / 2

    weight, slopes = picked(typical_kw, keenness), record.slopes[:, event]
    own_kw2 = population.whim_variance * typical_kw**2 + population.noise_share * record.noise_kw2[event]
    return Replay(
        float(weight @ (typical_kw * keenness)),
        weight @ record.reduction_kw[event] - luck_kw,
        weight**2 @ own_kw2 + shared_error * (weight @ record.drivers[:, event].sum(0)) ** 2,
        float(weight @ (keenness * population.elasticity * population.shed_kw(slopes[1:]))),
        weight @ slopes[0],
    )


def _next_strength(forecast_kw: Floats, delivered_kw: Floats, noise_kw2: Floats) -> tuple[float, Floats]:
    """A random-effects model of delivered over forecast: its mean, and quantiles of the next event's spread."""
    kept = forecast_kw > 0
    level = max(delivered_kw[kept].sum() / forecast_kw[kept].sum(), 0) if kept.any() else 0
    if not level:
        return 0.0, np.zeros(1)
    ratio, noise = delivered_kw[kept] / (level * forecast_kw[kept]), noise_kw2[kept] / (level * forecast_kw[kept]) ** 2
    deviates = np.linspace(-3, 5, 81)
    sd = _PRIOR_STRENGTH_SD * np.exp(_PRIOR_STRENGTH_LOG_SD * deviates)
    weight = 1 / (sd[:, None] ** 2 + noise)
    mean = weight @ ratio / weight.sum(1)
    misfit = (weight * (ratio - mean[:, None]) ** 2 - np.log(weight)).sum(1) + np.log(weight.sum(1)) + deviates**2
    belief = np.cumsum(np.exp((misfit.min() - misfit) / 2))
    quantiles = np.searchsorted(belief, belief[-1] * np.linspace(0.005, 0.995, 100))
    return float(level), np.sqrt(sd**2 + 1 / weight.sum(1))[quantiles]


def _fade(slopes: Floats) -> tuple[float, float]:
    """The posterior mean and deviation of how the response changes for each hour into an event."""
    if not len(slopes):
        return 0.0, _PRIOR_FADE_SD_PER_HOUR
    prior = _PRIOR_FADE_SD_PER_HOUR**2
    error = (prior / len(slopes) + slopes.var()) / len(slopes)
    return float(slopes.mean() * prior / (prior + error)), float((1 / prior + 1 / error) ** -0.5)
