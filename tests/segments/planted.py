"""Small fleets whose habits are known."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

START = datetime(2026, 6, 1, tzinfo=UTC)  # a Monday
PEAK_HOURS = (2, 8, 12, 19)
NAMES = {"night peak", "morning peak", "midday peak", "evening peak"}


def habit_kw(peak_hours, days=14, minutes=60, seed=0):
    """(meters, intervals): a noisy daily peak at each meter's hour, at sizes that differ tenfold."""
    rng = np.random.default_rng(seed)
    hour = np.arange(days * 1440 // minutes) * minutes / 60 % 24
    away = (hour - np.asarray(peak_hours)[:, None] + 12) % 24 - 12
    power_kw = (0.3 + 1.5 * np.exp(-0.5 * (away / 1.5) ** 2)) * rng.uniform(0.3, 3, (len(away), 1))
    return power_kw * rng.gamma(20, 1 / 20, power_kw.shape)


def sunshine_kw(days=14):
    return np.maximum(np.cos((np.arange(24 * days) % 24 - 12) * np.pi / 13), 0)


def readings(power_kw, minutes=60, start=START, prefix="m"):
    meters, intervals = power_kw.shape
    step = timedelta(minutes=minutes)
    stamps = pl.datetime_range(start, start + step * (intervals - 1), step, eager=True)
    return pl.DataFrame(
        {
            "meter_id": np.repeat([f"{prefix}{meter:04}" for meter in range(meters)], intervals),
            "timestamp": pl.concat([stamps] * meters),
            "kwh": (power_kw * minutes / 60).round(4).ravel(),
        }
    ).drop_nans("kwh")


def habits(meters=60):
    return np.resize(PEAK_HOURS, meters)


def days(table, first, end):
    bounds = (START + timedelta(days=day) for day in (first, end))
    return table.filter(pl.col("timestamp").is_between(*bounds, closed="left"))


def same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))
