"""The long way to canonical readings, for rows that are not already one energy per interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from wattshed.core.errors import InputError
from wattshed.readings.intervals import coarser_downloads, first_too_frequent, snapped, with_minutes
from wattshed.readings.overlaps import Tally, summed, without_overlaps, without_repeats
from wattshed.readings.raw import Kind, RawRows
from wattshed.readings.registers import differenced

CONVERSIONS = Kind.END | Kind.POWER | Kind.REGISTER

# Past these, one file's conflicts are not corrections but series that the reader has failed to tell apart.
_MOST_CONFLICTS_IN_FILE, _MOST_CONFLICT_SHARE = 12, 0.15
_NOT_READ = np.array(np.nan, np.float32)


@dataclass(frozen=True)
class Names:
    """For messages."""

    meter_ids: pl.Series
    sources: Sequence[str]

    def of(self, rows: RawRows, row: int) -> str:
        return f"{self.sources[rows['source'][row]]}: meter {self.meter_ids[int(rows['meter'][row])]}"


def reconciled(rows: RawRows, tally: Tally, names: Names) -> RawRows:
    """From rows by meter and time, one row for each meter and interval, none overlapping."""
    if fast := first_too_frequent(rows):
        raise InputError(
            f"{names.of(rows, fast[0])} is read every {fast[1]} s, but intervals of a minute or more are needed. "
            "Sum it to minutes first; or, for one home's power, use `wattshed disaggregate`."
        )
    given = rows = _a_row_per_direction(snapped(rows))
    rows = rows.replace(conversion=rows.columns["kind"] & CONVERSIONS.value)
    rows = _in_series(rows, "export", "conversion", "family", "channel")
    if rows.any_is(Kind.SUM_REPEATS):
        occurrence = rows.frame("series", "stamp_s", "source").select(
            pl.int_range(pl.len(), dtype=pl.UInt32).over("series", "stamp_s", "source")
        )
        rows = rows.replace(channel=rows["channel"] + occurrence.to_series().to_numpy() * rows.are(Kind.SUM_REPEATS))
        rows = _in_series(rows, "export", "conversion", "family", "channel")
    if rows.varies("source") and (marks := coarser_downloads(rows)).any():
        rows = _in_series(rows.replace(family=rows["family"] ^ marks), "export", "conversion", "family", "channel")

    rows = with_minutes(rows)
    if not rows["minutes"].all():
        raise InputError(f"{names.of(rows, 0)} has a single reading, so no interval shows. Give --interval-minutes.")
    rows = without_overlaps(differenced(without_repeats(_as_energy_from_start(rows), tally)), tally)
    _refuse_unexplained_conflicts(given, tally, names)
    if rows.varies("channel"):
        rows = summed(_in_series(rows, "export", "conversion", "family"), ("kwh",))
    if rows.varies("family") or rows.varies("conversion"):
        rows = without_overlaps(without_repeats(_in_series(rows, "export"), tally), tally)
    if not rows["export"].any():
        return rows
    export, kwh = rows["export"], rows["kwh"]
    rows = rows.replace(kwh=np.where(export, _NOT_READ, kwh), export_kwh=np.where(export, kwh, _NOT_READ))
    return summed(_in_series(rows), ("kwh", "export_kwh"))


def _a_row_per_direction(rows: RawRows) -> RawRows:
    """Every energy as `kwh`, with `export` to say which way it went."""
    directions = [
        rows.replace(kwh=rows[name], export=np.array(name != "kwh"), export_kwh=_NOT_READ).where(~np.isnan(rows[name]))
        for name in ("kwh", "export_kwh")
        if rows.columns[name].ndim
    ]
    return RawRows.concat(directions)


def _in_series(rows: RawRows, *keys: str) -> RawRows:
    """With a `series` for each meter and combination of `keys`; in order of series, time, and then as read."""
    series = rows["meter"].astype(np.int64)
    for key in filter(rows.varies, keys):
        ranks = pl.Series(rows[key]).rank("dense").to_numpy()
        series = pl.Series(series * (int(ranks.max()) + 1) + ranks).rank("dense").to_numpy().astype(np.int64)
    return _in_order(rows.replace(series=series))


def _in_order(rows: RawRows) -> RawRows:
    place = rows["series"] << 32 | rows["stamp_s"]
    if rows.varies("source"):
        return rows.take(np.lexsort((rows["source"], place)))
    return rows if (place[1:] >= place[:-1]).all() else rows.take(np.argsort(place, kind="stable"))


def _as_energy_from_start(rows: RawRows) -> RawRows:
    if rows.any_is(Kind.POWER):
        rows = rows.replace(
            kwh=rows["kwh"] * np.where(rows.are(Kind.POWER), rows["minutes"] / 60, 1).astype(rows["kwh"].dtype)
        )
    if rows.any_is(Kind.END):
        length_s = 60 * rows["minutes"].astype(np.int64) * (rows.are(Kind.END) & ~rows.are(Kind.REGISTER))
        rows = _in_order(rows.replace(stamp_s=np.maximum(rows["stamp_s"] - length_s, 0).astype(np.uint32)))
    return rows


def _refuse_unexplained_conflicts(given: RawRows, tally: Tally, names: Names) -> None:
    found = [part for part in tally.within_files if len(part)]
    tally.within_files.clear()
    if not found:
        return
    conflicts = RawRows.concat(found)
    counts = (
        conflicts.frame("source", "meter")
        .with_row_index("row")
        .group_by("source", "meter")
        .agg(pl.len(), pl.first("row"))
    )
    readings = given.frame("source", "meter").filter(given["kwh"] != 0).group_by(pl.all()).len("readings")
    many = counts.join(readings, ["source", "meter"]).filter(
        pl.col("len") > _MOST_CONFLICTS_IN_FILE, pl.col("len") > _MOST_CONFLICT_SHARE * pl.col("readings")
    )
    if len(many):
        count, row = many.sort("row")["len", "row"].row(0)
        raise InputError(
            f"{names.of(conflicts, row)} has {count:,} readings for times that already have another, from "
            f"{datetime.fromtimestamp(conflicts['stamp_s'][row], UTC):%F %H:%M} UTC. If a column tells them apart, "
            "name it with --column meter=NAME or --column channel=NAME. If not, give --repeats sum or --repeats last."
        )
