"""Decided events as the tables that users get."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from wattshed.appliances.events import GAP_S
from wattshed.appliances.series import OTHER
from wattshed.appliances.tracking import Decided
from wattshed.core.arrays import Floats, Ints

_STAMP = pl.Datetime("us", "UTC")
_JOULES_PER_KWH = 3.6e6

EVENTS_SCHEMA = pl.Schema(
    {
        "timestamp": _STAMP,
        "appliance": pl.String(),
        "change": pl.String(),
        "from_state": pl.Int64(),
        "to_state": pl.Int64(),
        "before_w": pl.Float64(),
        "after_w": pl.Float64(),
    }
)


def stamps(time_s: Floats) -> pl.Series:
    return pl.Series("timestamp", np.rint(time_s * 1e6).astype(np.int64)).cast(_STAMP)


def watts_schema(names: Sequence[str]) -> pl.Schema:
    return pl.Schema({"timestamp": _STAMP, **dict.fromkeys([*names, OTHER], pl.Float32())})


def watts_table(names: Sequence[str], time_s: Floats, watts: Floats) -> pl.DataFrame:
    return pl.DataFrame([stamps(time_s), *map(pl.Series, [*names, OTHER], watts)])


class SwitchLog:
    """Lists the changes of state in one piece after another. What changed during a gap has no time, and is left out."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = pl.Series(names, dtype=pl.String)
        self._states: Ints = np.zeros((1, len(names)), int)
        self._watts: Floats = np.zeros((1, len(names)))

    def __call__(self, decided: Decided) -> pl.DataFrame:
        states, watts = np.vstack([self._states, decided.states]), np.vstack([self._watts, decided.span_watts.round(1)])
        self._states, self._watts = states[-1:], watts[-1:]
        event, appliance = np.nonzero((states[1:] != states[:-1]) & ~decided.spans.after_gap[:, None])
        before, after = (event, appliance), (event + 1, appliance)
        change = np.select([states[before] == 0, states[after] == 0], ["on", "off"], "level")
        columns = [stamps(decided.spans.start_s[event]), self._names.gather(appliance), change]
        columns += [states[before], states[after], watts[before], watts[after]]
        return pl.DataFrame(dict(zip(EVENTS_SCHEMA, columns, strict=True)), EVENTS_SCHEMA)


class Ledger:
    """Energy by the minute. A reading holds until the next, short of a gap: monitors slow down, or log only changes."""

    def __init__(self, step_s: float) -> None:
        self._step_s = step_s
        self.exported_kwh = 0.0
        self._minutes: list[Floats] = []
        self._sums: list[Floats] = []

    def add(self, decided: Decided) -> None:
        time_s = decided.mains.time_s
        held_s = np.diff(time_s, append=decided.spans.closed_s[-1])
        held_s[held_s > GAP_S] = self._step_s
        self.exported_kwh -= float(np.sum(np.minimum(decided.mains.power_w, 0) * held_s)) / _JOULES_PER_KWH
        minute = np.floor(time_s / 60)
        first = np.flatnonzero(np.diff(minute, prepend=-np.inf))
        energy_kwh = np.add.reduceat(decided.watts() * held_s, first, axis=1) / _JOULES_PER_KWH
        self._minutes.append(minute[first])
        self._sums.append(np.vstack([np.add.reduceat(held_s, first) / 3600, energy_kwh]))

    def by_minute(self, tz: str) -> pl.DataFrame:
        """`timestamp`, the `hours` covered, and the kWh of each appliance and the rest in columns `0`, `1`, ..."""
        minute, first = np.unique(np.concatenate(self._minutes), return_index=True)
        hours, *energy_kwh = np.add.reduceat(np.hstack(self._sums), first, axis=1)
        columns = {str(number): column for number, column in enumerate(energy_kwh)}
        return pl.DataFrame({"timestamp": stamps(minute * 60).dt.convert_time_zone(tz), "hours": hours, **columns})


def totals(by_minute: pl.DataFrame, period: pl.Expr) -> pl.DataFrame:
    """A `Ledger`'s table summed by a function of its timestamp, in order."""
    return by_minute.with_columns(timestamp=period).group_by("timestamp").sum().sort("timestamp")


def energy_by_day(by_minute: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """`date`, `appliance`, `kwh`, and the `hours` of that day that had readings."""
    days = totals(by_minute, pl.col("timestamp").dt.date())
    parts = [
        days.select(
            date="timestamp", appliance=pl.lit(name), kwh=pl.col(str(number)).round(6), hours=pl.col("hours").round(3)
        )
        for number, name in enumerate([*names, OTHER])
    ]
    return pl.concat(parts).sort("date", maintain_order=True)
