"""What is odd about each meter's readings, as coded findings with their evidence."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from wattshed.core.arrays import Bools, Floats, Ints
from wattshed.readings.cleaning import SPIKE, CleanShard

# A level shift is a change by this factor between the days to each side, and between all earlier and all later days.
SHIFT_FACTOR = 4.0
SHIFT_DAYS = 4

_EVIDENCE = {
    "gap": "{count:,} missing between its first and last reading, the first at {timestamp:%F %H:%M}",
    "zero_days": "zero all day on {count:,} of its days, the first on {timestamp:%F}",
    "duplicates": "{count:,} repeated exactly, and counted once",
    "conflicts": "{count:,} repeated with another value",
    "estimates": "{count:,} estimated, the first at {timestamp:%F %H:%M}",
    "flat_line": "one value all day on {count:,} of its days, the first on {timestamp:%F} at {value:.4g} kWh",
    "spike": "{count:,} far above its other days, the largest {value:.4g} kWh at {timestamp:%F %H:%M}",
    "level_shift": "use changes to {value:.2g} times its earlier level on {timestamp:%F} and stays there",
    "negative": "{count:,} below zero, the lowest {value:.4g} kWh at {timestamp:%F %H:%M}",
}
CODES = pl.Enum(list(_EVIDENCE))


def findings(shard: CleanShard) -> pl.DataFrame:
    """A row per meter and `code`, with a `count`, a local `timestamp` and a `value`, as `evidence` explains them."""
    raw, grid = shard.raw, shard.grid
    kwh, day_firsts = raw.kwh, grid.day_starts[:-1]

    def found(code: str, count: Ints, where: Ints | None = None, value: Floats | None = None) -> pl.DataFrame:
        meters = np.flatnonzero(count)
        blank = pl.Series([None] * len(meters), dtype=pl.Int64)
        return pl.DataFrame(
            {
                "meter_id": raw.meter_ids.gather(meters),
                "code": pl.Series([code] * len(meters), dtype=CODES),
                "count": pl.Series(count[meters], dtype=pl.Int64),
                "timestamp": grid.timestamps.gather(blank if where is None else where[meters]),
                "value": pl.Series(blank if value is None else value[meters]).cast(pl.Float64),
            }
        )

    def at(code: str, count: Ints, where: Ints) -> pl.DataFrame:
        return found(code, count, where, kwh[np.arange(len(kwh)), where])

    read = ~np.isnan(kwh)
    missing = _between_readings(read) & ~read
    spike, negative = shard.state == SPIKE, kwh < 0
    read_per_day = np.add.reduceat(read, day_firsts, axis=1, dtype=np.int32)
    lowest_kwh, highest_kwh = (extreme.reduceat(kwh, day_firsts, axis=1) for extreme in (np.fmin, np.fmax))
    steady = (lowest_kwh == highest_kwh) & (2 * read_per_day >= grid.slots_per_day)
    zero, flat = steady & (highest_kwh == 0), steady & (highest_kwh != 0)
    first_flat = flat.argmax(1)
    shift_day, shift_ratio = _level_shifts(shard)
    return pl.concat(
        [
            found("gap", missing.sum(1), missing.argmax(1)),
            found("zero_days", zero.sum(1), day_firsts[zero.argmax(1)]),
            found("duplicates", raw.meters["duplicates"].to_numpy()),
            found("conflicts", raw.meters["conflicts"].to_numpy()),
            found("estimates", raw.estimated.sum(1), raw.estimated.argmax(1)),
            found("flat_line", flat.sum(1), day_firsts[first_flat], highest_kwh[np.arange(len(kwh)), first_flat]),
            at("spike", spike.sum(1), np.where(spike, np.abs(kwh), 0).argmax(1)),
            found("level_shift", (shift_ratio != 1).astype(int), day_firsts[shift_day], shift_ratio),
            at("negative", negative.sum(1), np.where(negative, kwh, 0).argmin(1)),
        ]
    ).sort("meter_id", "code")


def evidence(finding: Mapping[str, Any]) -> str:
    """One row of `findings` in words."""
    return _EVIDENCE[finding["code"]].format_map(finding)


def _between_readings(read: Bools) -> Bools:
    index = np.arange(read.shape[1])
    first, last = read.argmax(1), len(index) - 1 - read[:, ::-1].argmax(1)
    inside: Bools = (index >= first[:, None]) & (index <= last[:, None]) & read.any(1, keepdims=True)
    return inside


def _level_shifts(shard: CleanShard) -> tuple[Ints, Floats]:
    """Each meter's day of greatest lasting change and its ratio, which is 1 where there is no level shift.

    Asking for both a sudden and a lasting change passes over seasons, which are gradual, and holidays, which end.
    """
    trusted, day_firsts = shard.state <= SPIKE, shard.grid.day_starts[:-1]
    meters, days = len(trusted), len(day_firsts)
    read = np.add.reduceat(trusted, day_firsts, axis=1, dtype=np.int32)
    use_kwh = np.add.reduceat(np.where(trusted, np.abs(shard.kwh), 0), day_firsts, axis=1)
    usable = (2 * read >= shard.grid.slots_per_day) & (use_kwh > 0)
    log_level = np.log(np.divide(use_kwh, read, out=np.ones((meters, days)), where=usable))
    log_sums, counts = (np.pad(values.cumsum(1), ((0, 0), (1, 0))) for values in (log_level, usable))

    def mean_log(first: Ints, end: Ints) -> Floats:
        seen = counts[:, end] - counts[:, first]
        total = log_sums[:, end] - log_sums[:, first]
        mean: Floats = np.divide(total, seen, out=np.full((meters, days), np.nan), where=seen >= SHIFT_DAYS - 1)
        return mean

    day = np.arange(days)
    sudden = mean_log(day, np.minimum(day + SHIFT_DAYS, days)) - mean_log(np.maximum(day - SHIFT_DAYS, 0), day)
    lasting = mean_log(day, np.full(days, days)) - mean_log(np.zeros(days, int), day)
    shifted = (sudden * lasting > 0) & (np.minimum(abs(sudden), abs(lasting)) >= np.log(SHIFT_FACTOR))
    shift_day = np.where(shifted, abs(sudden), 0).argmax(1)
    return shift_day, np.where(shifted.any(1), np.exp(lasting[np.arange(meters), shift_day]), 1.0)
