"""Points for the clustering benchmarks, and their cost."""

from pathlib import Path

import numpy as np
import polars as pl

HOUSEHOLD_TYPES = 30


def load_shapes(count: int, intervals: int, seed: int = 0) -> np.ndarray:
    """Quarter-hourly shapes of mean 1: unevenly common daily routines, under skewed noise that hides them."""
    rng = np.random.default_rng(seed)
    angle = 2 * np.pi * np.arange(intervals) / 96
    routines = np.full((HOUSEHOLD_TYPES, intervals), 0.25, np.float32)
    for _ in range(4):
        size, time, sharpness = rng.uniform([0.1, 0, 2], [1.5, 2 * np.pi, 25], (HOUSEHOLD_TYPES, 3)).T[..., None]
        routines += size * np.exp(sharpness * (np.cos(angle - time) - 1))
    shapes = rng.standard_normal((count, intervals), np.float32)
    np.exp(0.5 * shapes, out=shapes)
    shapes *= routines[(HOUSEHOLD_TYPES * rng.random(count) ** 1.5).astype(int)]
    shapes /= shapes.mean(1, keepdims=True)
    return shapes


def fleet_table(data: Path, fleet: str) -> np.ndarray:
    """kWh by meter, day (UTC) and interval, with NaN where there is no reading."""
    readings = pl.read_parquet(data / "fleets" / f"{fleet}.parquet")
    seconds = readings["timestamp"].dt.epoch("s").to_numpy()
    step = np.diff(np.unique(seconds)).min()
    meters = readings["meter_id"].rank("dense").to_numpy() - 1
    days, offsets = np.divmod(seconds, 86_400)
    table = np.full((meters.max() + 1, np.ptp(days) + 1, 86_400 // step), np.nan, np.float32)
    table[meters, days - days.min(), offsets // step] = readings["kwh"].to_numpy()
    return table


def daily_shapes(data: Path, fleet: str) -> np.ndarray:
    """Each complete day on which a meter drew energy and exported none, scaled to mean 1."""
    days = np.concatenate(fleet_table(data, fleet))
    days = days[(days >= 0).all(1) & days.any(1)]
    return days / days.mean(1, keepdims=True)


def full_cost(points: np.ndarray, centers: np.ndarray) -> float:
    """The k-means cost of all the points in float64, by code that none of the contestants shares."""
    centers, total = centers.astype(float), 0.0
    for start in range(0, len(points), 4096):
        rows = points[start : start + 4096].astype(float)
        gaps = rows - centers[(rows @ centers.T - (centers**2).sum(1) / 2).argmax(1)]
        total += np.vdot(gaps, gaps)
    return float(total)
