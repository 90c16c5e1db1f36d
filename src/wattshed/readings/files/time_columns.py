"""Which columns of a table tell the time, judged by their cells first and their names second."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl

from wattshed.readings.files import words
from wattshed.readings.files.errors import NotReadingsError
from wattshed.readings.files.layouts import Layout, listed
from wattshed.readings.files.numbers import parse_numbers
from wattshed.readings.files.stamps import (
    DAY_US,
    MINUTE_US,
    date_order,
    looks_dated,
    parse_stamps,
    parse_times_of_day,
    split_ranges,
)
from wattshed.readings.files.tables import Table, as_written
from wattshed.readings.files.timing import Periods, Timing
from wattshed.readings.files.zones import zone_in_header

SLOT = "\0slot"
"""The column that holds each reading's minute of the day, once a table with a day per row has been made long."""

_EDGE_COLUMNS = 20
_PROBE_CELLS = 24
_LEAST_SLOTS = 12
_SCAN_ROWS = 1_000_000
# Periods in a usual day, by the number in the longest day.
_PERIODS_PER_DAY = {24: 24, 25: 24, 48: 48, 50: 48, 96: 96, 100: 96, 144: 144, 150: 144, 288: 288, 300: 288, 1440: 1440}
_CLOCK_LIKE = re.compile(r"\d[:h]\d\d|\d ?[ap]m\b", re.IGNORECASE)


@dataclass(frozen=True)
class _Candidate:
    name: str
    kind: str
    """`stamp`, `date` or `clock`."""
    ranged: bool
    distinct: int
    zoned: bool

    @property
    def is_end(self) -> bool:
        name = words.plain(self.name)
        return bool(words.END.search(name)) and not words.START.search(name) and not self.ranged


def find_timing(
    tables: Sequence[Table], sample: pl.DataFrame, layout: Layout, *, slots: "Slots | None" = None, events: bool = False
) -> Timing:
    """`tables` share their columns, and `sample` is of the first. `events` are spans that need not follow each other."""
    table = tables[0]
    given = {role: layout.named(role, table.names, table.name) for role in ("time", "date", "end", "end_date")}
    named = {role: names[0] for role, names in given.items() if names}
    edges = dict.fromkeys((*table.names[:_EDGE_COLUMNS], *table.names[-_EDGE_COLUMNS:], *named.values()))
    candidates = [
        candidate
        for name in edges
        if not (slots and name in slots.minute_of_day)
        and (candidate := _candidate(sample[name], vouched=name in named.values()))
    ]
    candidates = [c for c in candidates if not words.BOOKKEEPING.search(words.plain(c.name))] or candidates
    if slots and candidates:
        date = named.get("date") or max(candidates, key=lambda c: (c.kind != "clock", c.distinct)).name
        timing: Timing | None = Timing(SLOT, date, periods=Periods(0, 1, slots.elapsed))
    elif "time" in named:
        timing = _as_named(named, candidates, sample, layout)
    else:
        timing = _chosen(candidates, sample, layout, events)
    if timing is None:
        ids = [name for name in table.names if words.METER_NAMES[0].fullmatch(words.plain(name))]
        raise NotReadingsError(
            f"{table.name}: no column holds dates and times. It has {listed(table.names)}. "
            "Call that column timestamp, or name it with --column time=NAME.",
            "a list of meters" if ids and sample[ids[0]].is_unique().all() else None,
        )
    if not (events or timing.end or timing.ranged or timing.periods):
        timing = _with_ends_noticed(timing, sample, layout)
    header_zone = next(filter(None, map(zone_in_header, timing.columns)), None)
    dates = layout.dates or date_order(_date_cells(tables, sample, timing), table.name, unbroken=not events)
    return replace(timing, dates=dates, zone=layout.stamp_tz or header_zone or layout.tz)


def _candidate(cells: pl.Series, vouched: bool) -> _Candidate | None:
    present = cells.drop_nulls()
    timely = vouched or words.TIME.search(words.plain(cells.name))
    probe = [str(cell) for cell in present.gather_every(max(1, len(present) // _PROBE_CELLS))]
    unnamed_epoch = not as_written(cells.name) and all(re.fullmatch(r"1\d{9}(?:\d{3}|\.\d+)?", cell) for cell in probe)
    # Eight digits alone may as well be a meter's number.
    written = sum(bool(_CLOCK_LIKE.search(cell)) or (looks_dated(cell) and not cell.isdecimal()) for cell in probe)
    if not probe or cells.dtype.is_nested() or not (timely or unnamed_epoch or 2 * written > len(probe)):
        return None
    distinct = present.unique()
    some = present.gather_every(max(1, len(present) // 199)).append(present.head(_PROBE_CELLS))
    ranged = False
    if cells.dtype == pl.String and (starts := split_ranges(some)[0]).count() * 2 > len(some):
        some, ranged = starts, True
    clocks = parse_times_of_day(some)
    if 2 * clocks["clock_us"].count() > len(some):
        is_duration = words.MINUTES_NAME.fullmatch(words.plain(cells.name)) and len(distinct) < _LEAST_SLOTS
        return None if is_duration else _Candidate(cells.name, "clock", ranged, len(distinct), False)
    stamps = max(
        (parse_stamps(some, order) for order in ("day-first", "month-first")), key=lambda s: s["clock_us"].count()
    )
    if 2 * stamps["clock_us"].count() < len(some):
        return None
    kind = "stamp" if (stamps["clock_us"] % DAY_US != 0).any() or ranged else "date"
    return _Candidate(cells.name, kind, ranged, len(distinct), stamps["offset_s"].count() > 0)


def _best(candidates: Sequence[_Candidate], kind: str) -> _Candidate | None:
    """The column that tells most rows apart; one with a zone, if it comes close."""
    fitting = [candidate for candidate in candidates if candidate.kind == kind]
    most = max((candidate.distinct for candidate in fitting), default=0)
    return max(fitting, key=lambda c: (c.zoned and 2 * c.distinct > most, c.distinct), default=None)


def _chosen(candidates: Sequence[_Candidate], sample: pl.DataFrame, layout: Layout, events: bool) -> Timing | None:
    starts, ends = ([c for c in candidates if c.is_end == is_end] for is_end in (False, True))
    date = _best(starts, "date") or _best(ends, "date")

    def side(own: Sequence[_Candidate]) -> tuple[_Candidate | None, _Candidate | None]:
        stamp, clock = _best(own, "stamp"), _best(own, "clock")
        if clock and date and (not stamp or stamp.distinct < clock.distinct):
            return clock, _best(own, "date") or date
        return stamp or (clock if own is ends else None), None

    (start, start_date), (end, end_date) = side(starts), side(ends)
    if not start and date and not events and (numbered := _numbered(date.name, sample, layout)):
        return numbered
    if not start and end and not events and (end.kind == "stamp" or end_date):
        return Timing(end.name, end_date.name if end_date else None, marks_end=True)
    if not (start := start or date):
        return None
    timing = Timing(start.name, start_date.name if start_date else None, ranged=start.ranged)
    end = end or (_best(ends, "date") if events else None)
    if not end or end is start or (2 * end.distinct < start.distinct and not events):
        return timing
    return replace(timing, end=end.name, end_date=end_date.name if end_date and end_date is not start_date else None)


def _as_named(named: dict[str, str], candidates: Sequence[_Candidate], sample: pl.DataFrame, layout: Layout) -> Timing:
    time = next((candidate for candidate in candidates if candidate.name == named["time"]), None)
    date = named.get("date")
    if not date and (not time or time.kind == "clock") and (best := _best(candidates, "date")):
        date = best.name
    if date and not time and (numbered := _numbered(date, sample[[named["time"]]], layout, vouched=True)):
        return numbered
    ranged, marks_end = bool(time and time.ranged), bool(time and time.is_end and "end" not in named)
    return Timing(named["time"], date, named.get("end"), named.get("end_date"), ranged, marks_end=marks_end)


def _numbered(date: str, sample: pl.DataFrame, layout: Layout, vouched: bool = False) -> Timing | None:
    """A date beside the number of an hour or a settlement period."""
    for name in sample.columns[:_EDGE_COLUMNS]:
        hourly = words.HOUR_NAME.fullmatch(words.plain(name))
        if not (vouched or hourly or words.PERIOD_NAME.fullmatch(words.plain(name))):
            continue
        numbers = parse_numbers(sample[name], ".").drop_nulls().unique().sort()
        if len(numbers) < 2 or (numbers % 1 != 0).any():
            continue
        first = 1 if numbers[0] and (numbers[-1] >= 24 or not hourly or words.END.search(words.plain(name))) else 0
        per_day = 24 if hourly else _PERIODS_PER_DAY.get(int(numbers[-1]) + 1 - first)
        if minutes := layout.interval_minutes or (per_day and 1440 // per_day):
            return Timing(name, date, periods=Periods(first, minutes, elapsed=not hourly or numbers[-1] > 24))
    return None


def _with_ends_noticed(timing: Timing, sample: pl.DataFrame, layout: Layout) -> Timing:
    """A day that closes with 24:00, or with 00:00 under the same date, has stamps that mark ends."""
    cells = sample[timing.time]
    closes_at_24 = cells.dtype == pl.String and cells.str.contains(r"(?:^|[ T])24:00").any()
    closes_at_0 = False
    if timing.date:
        rows = pl.DataFrame({"date": sample[timing.date], "time": parse_times_of_day(cells)["clock_us"]}).drop_nulls()
        date, time = pl.col("date"), pl.col("time")
        rows = rows.filter(time.ne_missing(time.shift()))
        beside = [pl.when(date == date.shift(by)).then(time.shift(by)) for by in (1, -1)]
        late, early = (
            rows.filter((time == 0) & pl.any_horizontal(near.is_between(*span) for near in beside)).height
            for span in ((DAY_US - 60 * MINUTE_US, DAY_US), (1, 60 * MINUTE_US))
        )
        closes_at_0 = late > early and late >= 0.9 * (rows["time"] == 0).sum()
    marks_end = layout.stamps == "end" if layout.stamps else timing.marks_end or closes_at_24 or closes_at_0
    return replace(timing, marks_end=marks_end, midnight_ends_day=marks_end and closes_at_0)


def _date_cells(tables: Sequence[Table], sample: pl.DataFrame, timing: Timing) -> Iterator[pl.Series]:
    """The sample's dates, and then, for as long as they are asked for, all others."""
    name = timing.date or timing.time

    def dates(frame: pl.DataFrame) -> pl.Series:
        cells = frame[name].drop_nulls().unique(maintain_order=True)
        return split_ranges(cells)[0] if timing.ranged and not timing.date else cells

    yield dates(sample)
    for table in tables:
        for chunk in table.chunks(_SCAN_ROWS, table.as_text([name])):
            yield dates(chunk.frame)


@dataclass(frozen=True)
class Slots:
    """The columns of a table with a day per row."""

    minute_of_day: dict[str, int]
    """When each column's interval starts."""
    minutes: int
    elapsed: bool
    named_by_end: bool = False


def find_slots(names: Sequence[str], layout: Layout) -> Slots | None:
    """Columns named by the time of day, such as `0:30` or `00:00-00:30`."""
    timed = [name for name in names if _CLOCK_LIKE.search(name)]
    if len(timed) < _LEAST_SLOTS:
        return None
    cells = pl.Series([as_written(name) for name in timed]).str.replace(r"^[^\d]+", "")
    cells = cells.str.replace(r"(?i)[ _(\[]+[km]?wh?[)\]]?$", "")
    starts = split_ranges(cells)[0]
    times = parse_times_of_day(starts.fill_null(cells))["clock_us"] // MINUTE_US
    found = {name: minute for name, minute in zip(timed, times, strict=True) if minute is not None}
    minutes = list(found.values())
    if len(set(minutes)) < _LEAST_SLOTS:
        return None
    step = min(later - earlier for earlier, later in pairwise(sorted(set(minutes))))
    evident_ends = not starts.count() and (1440 in minutes or (minutes[0] == step and minutes[-1] == 0))
    if not (layout.stamps == "end" if layout.stamps else evident_ends):
        return Slots(found, step, elapsed=False)
    return Slots({name: (minute - step) % 1440 for name, minute in found.items()}, step, False, named_by_end=True)


def find_numbered_slots(names: Sequence[str]) -> Slots | None:
    """Columns that count the parts of a day, such as `hh_0` to `hh_47` or `HE1` to `HE24`."""
    by_stem: dict[str, dict[str, int]] = {}
    for name in names:
        if parts := re.fullmatch(r"(\D*)(\d{1,4})(\D*)", name):
            by_stem.setdefault(parts[1] + parts[3], {})[name] = int(parts[2])
    found = max(by_stem.values(), key=len, default={})
    first, per_day = min(found.values(), default=0), _PERIODS_PER_DAY.get(len(found))
    if not per_day or first > 1 or max(found.values()) - first + 1 != len(found):
        return None
    minutes = 1440 // per_day
    return Slots({name: (number - first) * minutes for name, number in found.items()}, minutes, len(found) > per_day)
