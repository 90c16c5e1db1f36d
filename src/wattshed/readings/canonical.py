"""One shard's raw rows to canonical readings: one per meter and interval, in time order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from wattshed.core.arrays import Bools, Floats, Ints
from wattshed.core.errors import InputError
from wattshed.core.jit import kernel
from wattshed.readings.dealing import Keep, MeterRows, by_meter
from wattshed.readings.raw import RawRows, read_only
from wattshed.readings.scratch import Stored

# This many equal steps in a row show an interval; fewer may be readings that happen to be missing.
STEADY_STEPS = 12
LONGEST_INTERVAL_MINUTES = 60

RUN = np.dtype([("meter", np.int64), ("start_s", np.int64), ("minutes", np.int64), ("count", np.int64)])


@dataclass(frozen=True)
class Readings:
    """Runs of back-to-back readings, by meter and time. `values` holds each reading's `kwh` (NaN where only an
    export was read) and, where the shard has any, `export_kwh` and `estimated`."""

    meter_ids: pl.Series
    duplicates: Ints
    conflicts: Ints
    runs: Stored
    values: dict[str, Stored]

    def kept(self, keep: Keep) -> "Readings":
        return replace(self, runs=keep(self.runs[:]), values={name: keep(v[:]) for name, v in self.values.items()})

    def table(self) -> pl.DataFrame:
        """The canonical table."""
        runs = self.runs[:]
        run = np.repeat(np.arange(len(runs)), runs["count"])
        step = np.arange(len(run)) - (np.cumsum(runs["count"]) - runs["count"])[run]
        start_us = (runs["start_s"][run] + 60 * runs["minutes"][run] * step) * 1_000_000
        values = {name: pl.Series(column[:], nan_to_null=True) for name, column in self.values.items()}
        return pl.select(
            meter_id=self.meter_ids.gather(runs["meter"][run]),
            timestamp=pl.Series(start_us).cast(pl.Datetime("us", "UTC")),
            minutes=pl.Series(runs["minutes"][run], dtype=pl.Int32),
            kwh=values["kwh"].cast(pl.Float64),
            export_kwh=pl.lit(values.get("export_kwh", 0.0)).cast(pl.Float64).fill_null(0.0),
            estimated=values.get("estimated", False),
        )


def canonical_readings(parts: Sequence[MeterRows], source_names: Sequence[str]) -> Readings:
    shard, starts = by_meter(parts)
    rows = _in_time_order(shard.rows, starts)
    meter, stamp_s = read_only(rows["meter"]), read_only(rows["stamp_s"])

    minutes = rows["minutes"].copy()
    _infer_minutes(stamp_s, starts, minutes)
    if not minutes.all():
        known = minutes[minutes > 0]
        steps = np.diff(stamp_s)[np.diff(meter) == 0] // 60
        if not len(known) and not steps.any():
            raise InputError(f"{source_names[rows['source'][0]]}: no meter has two readings, so no interval shows.")
        minutes[minutes == 0] = np.bincount(known).argmax() if len(known) else steps[steps > 0].min()

    values = {"kwh": rows["kwh"]}
    if rows.columns["export_kwh"].ndim:
        values["export_kwh"] = rows["export_kwh"]
    if rows.columns["estimated"].any():
        values["estimated"] = rows["estimated"]
    duplicates, conflicts = np.zeros((2, len(shard.meter_ids)), np.int64)
    repeated = (stamp_s[1:] == stamp_s[:-1]) & (meter[1:] == meter[:-1])
    unread = np.isnan(values["kwh"])
    if repeated.any() or unread.any():
        chosen = {
            name: _resolve_repeats(
                meter, stamp_s, read_only(rows[name], np.float64), read_only(rows["estimated"]), duplicates, conflicts
            )
            for name in values.keys() - {"estimated"}
        }
        main = np.where(chosen["kwh"] >= 0, chosen["kwh"], chosen.get("export_kwh", -1))
        read = main >= 0
        values = {
            name: column[np.where(chosen.get(name, main) >= 0, chosen.get(name, main), main)[read]]
            for name, column in values.items()
        }
        meter, stamp_s, minutes = read_only(meter[main[read]]), read_only(stamp_s[main[read]]), minutes[main[read]]

    firsts = np.flatnonzero(_starts_run(meter, stamp_s, minutes))
    runs = np.empty(len(firsts), RUN)
    runs["meter"], runs["start_s"], runs["minutes"] = meter[firsts], stamp_s[firsts], minutes[firsts]
    runs["count"] = np.diff(firsts, append=len(meter))
    return Readings(shard.meter_ids, duplicates, conflicts, runs, dict(values))


def _in_time_order(rows: RawRows, starts: Ints) -> RawRows:
    """Sort each meter's rows by time; rows at one time stay in the order read."""
    stamp_s, meter = rows["stamp_s"], rows["meter"]
    backwards = (stamp_s[1:] < stamp_s[:-1]) & (meter[1:] == meter[:-1])
    if not backwards.any():
        return rows
    keys = stamp_s.astype(np.uint64) << np.uint64(32) | np.arange(len(rows), dtype=np.uint64)
    for unsorted in np.flatnonzero(np.bincount(meter[1:][backwards])).tolist():
        keys[starts[unsorted] : starts[unsorted + 1]].sort()
    return rows.take(keys.astype(np.uint32))


@kernel()
def _infer_minutes(stamp_s: Ints, starts: Ints, minutes: Ints) -> None:
    """Where `minutes` is 0, set it to the step of the steady stretch that the row is in, or follows, or precedes."""
    for group in range(len(starts) - 1):
        first, end = starts[group], starts[group + 1]
        steady_s, step_s, steps, stretch_start, done = 0, 0, 0, first, first
        for row in range(first + 1, end):
            gap_s = int(stamp_s[row] - stamp_s[row - 1])
            if gap_s == 0:
                continue
            if gap_s != step_s:
                step_s, steps, stretch_start = gap_s, 0, row - 1
            steps += 1
            if steps == STEADY_STEPS and step_s != steady_s:
                if steady_s:
                    for earlier in range(done, stretch_start):
                        minutes[earlier] = minutes[earlier] or steady_s // 60
                    done = stretch_start
                steady_s = step_s
        for row in range(done, end):
            minutes[row] = minutes[row] or steady_s // 60


@kernel()
def _resolve_repeats(
    meter: Ints, stamp_s: Ints, energy_kwh: Floats, estimated: Bools, duplicates: Ints, conflicts: Ints
) -> Ints:
    """For the first row of each meter and time, the row that wins, else -1: actual over estimated, then the later."""
    chosen = np.full(len(meter), -1, np.int64)
    first = 0
    for row in range(len(meter)):
        if meter[row] != meter[first] or stamp_s[row] != stamp_s[first]:
            first = row
        if np.isnan(energy_kwh[row]):
            continue
        rival = chosen[first]
        if rival >= 0:
            if energy_kwh[row] == energy_kwh[rival]:
                duplicates[meter[row]] += 1
            else:
                conflicts[meter[row]] += 1
        if rival < 0 or estimated[rival] or not estimated[row]:
            chosen[first] = row
    return chosen


@kernel()
def _starts_run(meter: Ints, stamp_s: Ints, minutes: Ints) -> Bools:
    starts = np.ones(len(meter), np.bool_)
    for row in range(1, len(meter)):
        starts[row] = (
            (meter[row] != meter[row - 1])
            | (minutes[row] != minutes[row - 1])
            | (stamp_s[row] != stamp_s[row - 1] + 60 * minutes[row])
        )
    return starts
