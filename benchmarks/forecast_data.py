"""Virtual consumers for the forecast benchmarks."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

ZONES = {
    "swiss": "Europe/Zurich",
    "london": "Europe/London",
    "cambridge": "Europe/London",
    "quebec": "America/Toronto",
}
GROUPS, DAYS = 5, 70


def fleet_by_size(data: Path, fleet: str, days_back: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Ten weeks of the meters that were read throughout, and labels that split them in five by energy."""
    readings, stamp = pl.read_parquet(data / "fleets" / f"{fleet}.parquet"), pl.col("timestamp")
    end = readings["timestamp"].max() - timedelta(days=days_back)
    readings = readings.filter(stamp.is_between(end - timedelta(days=DAYS), end, closed="right"))
    readings = readings.filter(pl.len().over("meter_id") == stamp.n_unique())
    meters = readings.group_by("meter_id").agg(pl.col("kwh").cast(pl.Float64).sum()).sort("kwh", "meter_id")
    sizes = [len(part) for part in np.array_split(np.arange(len(meters)), GROUPS)]
    return readings, meters.select("meter_id", segment=np.repeat(np.arange(GROUPS), sizes))


def half_hourly_kwh(series: int, days: int) -> np.ndarray:
    """Sums of a few dozen homes each: two daily peaks, weekends, a wandering level and skewed noise."""
    rng = np.random.default_rng(0)
    hour, weekend = np.arange(48 * days) % 48 / 2, np.arange(48 * days) // 48 % 7 >= 5
    morning, evening = rng.uniform([6, 17], [9, 21], (series, 2)).T[..., None]
    shape = 0.5 + 0.5 * np.exp(-((hour - morning - 2 * weekend) ** 2) / 3) + np.exp(-((hour - evening) ** 2) / 8)
    level = rng.normal(0, 0.005, shape.shape).cumsum(1)
    noise = rng.normal(0, 0.1, shape.shape)
    return 10 * shape * np.exp(level + noise + 0.6 * np.roll(noise, 1, 1))
