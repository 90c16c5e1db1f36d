"""What each column of a table of readings means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from wattshed.core.errors import InputError
from wattshed.readings.files import words
from wattshed.readings.files.errors import NotReadingsError, other_commodity
from wattshed.readings.files.facts import Facts
from wattshed.readings.files.layouts import Layout, listed
from wattshed.readings.files.numbers import decimal_mark, is_blank
from wattshed.readings.files.tables import Table, as_written
from wattshed.readings.files.time_columns import Slots, find_numbered_slots, find_slots, find_timing
from wattshed.readings.files.timing import Timing

_PROBE_CELLS = 40
_MOST_LABELS = 50
# In a wider table, only the first columns are examined; the rest can only be meters or times of day.
_EXAMINED_COLUMNS = 60
# Nobody uses this many kWh in an interval without any fraction; it is more likely Wh.
_SUSPECT_WHOLE_KWH = 20
_NUMBER = re.compile(r"[-+(\"\N{MINUS SIGN}]*[\d.,'\s]*\d[.,]?(?:e[-+]?\d+)?[-)\"]*|[-+]?inf(?:inity)?", re.IGNORECASE)


@dataclass(frozen=True)
class Columns:
    timing: Timing
    meter: str | None = None
    drawn: tuple[str, ...] = ()
    """Summed, in a long table. Otherwise each is a meter or a time of day."""
    exported: tuple[str, ...] = ()
    wide: bool = False
    slots: Slots | None = None
    units: dict[str, words.Unit] = field(default_factory=dict)
    """By column. One that is absent has its unit in each row."""
    unit_assumed: bool = False
    unit: str | None = None
    minutes: str | None = None
    channels: tuple[str, ...] = ()
    quality: tuple[str, ...] = ()
    decimal: str | None = None

    @property
    def values(self) -> tuple[str, ...]:
        return self.drawn + self.exported

    @property
    def labels(self) -> list[str]:
        """The columns that describe a reading."""
        return list(filter(None, dict.fromkeys((self.meter, self.unit, self.minutes, *self.channels, *self.quality))))


def find_columns(tables: Sequence[Table], sample: pl.DataFrame, layout: Layout, facts: Facts) -> Columns:
    """`tables` share their columns, and `sample` is of the first."""
    table = tables[0]
    if facts.commodity:
        raise other_commodity(table.name, facts.commodity)
    slots = find_slots(table.names, layout)
    timing = find_timing(tables, sample, layout, slots=slots)
    if not slots and _is_daily(timing, sample) and (slots := find_numbered_slots(table.names)):
        timing = find_timing(tables, sample, layout, slots=slots)
    taken = {*timing.columns, *(slots.minute_of_day if slots else ())}
    taken.update(name for role in layout.columns for name in layout.named(role, table.names, table.name) or ())
    free = [name for name in table.names if name not in taken]

    def role(name: str, found: Sequence[str]) -> tuple[str, ...]:
        given = layout.named(name, table.names, table.name)
        return tuple(found if given is None else given)

    examined = free[:_EXAMINED_COLUMNS] + free[_EXAMINED_COLUMNS:][-2:]
    meter = next(iter(role("meter", meter_columns(examined, sample, timing))), None)
    text = [name for name in examined if name != meter and not holds_numbers(sample[name])]
    channels = role("channel", [name for name in examined if name != meter and _is_channel(sample[name], name in text)])
    quality = role("quality", [name for name in examined if name not in channels and _is_quality(name, name in text)])
    lengths = role(
        "minutes", [name for name in examined if words.MINUTES_NAME.fullmatch(words.plain(as_written(name)))]
    )
    units = role("unit", [name for name in text if words.UNIT_NAME.fullmatch(words.plain(as_written(name)))])
    columns = Columns(timing, meter, slots=slots, channels=channels, quality=quality)
    if slots:
        columns = replace(columns, drawn=tuple(slots.minute_of_day))
    else:
        described = {meter, *text, *channels, *quality, *lengths}
        columns = _with_values(columns, [name for name in free if name not in described], table, sample, layout)
    first = table.names.index((columns.values)[0])
    columns = replace(
        columns,
        unit=_nearest_after(units, first, table),
        minutes=None if slots or timing.periods else _nearest_after(lengths, first, table),
        decimal=layout.decimal or find_decimal(table, sample, columns.values),
    )
    return _with_units(columns, table, sample, layout, facts)


def holds_numbers(cells: pl.Series) -> bool:
    """Mostly numbers, or nothing but blanks."""
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric() or cells.dtype == pl.Null
    present = cells.drop_nulls()
    probe = present.gather_every(max(1, len(present) // _PROBE_CELLS))
    probe = probe.filter(~is_blank(probe))
    return 2 * sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in probe) >= len(probe)


def find_decimal(table: Table, sample: pl.DataFrame, names: Sequence[str]) -> str | None:
    text = [sample[name] for name in names[:_EXAMINED_COLUMNS] if sample[name].dtype == pl.String]
    return decimal_mark(pl.concat(text), table.semicolons, table.name) if text else None


def meter_columns(names: Sequence[str], sample: pl.DataFrame, timing: Timing | None = None) -> list[str]:
    """The likeliest first."""
    found = []
    for rank, pattern in enumerate(words.METER_NAMES):
        for name in names:
            if pattern.fullmatch(words.plain(name)):
                vague = rank >= words.VAGUE_METER_RANK - 1
                found += [] if vague and timing and _is_not_id(sample, name, timing) else [name]
    return found


def _is_not_id(sample: pl.DataFrame, name: str, timing: Timing) -> bool:
    """A column called `id` may number the rows, and one called `house` may hold its readings."""
    cells = sample[name].drop_nulls()
    if cells.is_empty() or cells.cast(pl.String).str.contains(r"^-?\d*[.,]\d*[1-9]\d*$").any():
        return True
    times = sample.select(pl.selectors.by_name(timing.columns, require_all=False)).n_unique()
    return holds_numbers(cells) and times == len(sample) and cells.n_unique() > len(sample) // 2 > 1


def _is_daily(timing: Timing, sample: pl.DataFrame) -> bool:
    if timing.columns != [timing.time]:
        return False
    start, _ = replace(timing, dates=timing.dates or "day-first").clocks(sample[timing.columns].unique())
    return bool((start["clock_us"] % (86_400 * 10**6) == 0).all())


def _is_channel(cells: pl.Series, is_text: bool) -> bool:
    """By its name, or by labels that all speak of a direction or a commodity."""
    name = words.plain(cells.name)
    if cells.dtype.is_nested() or not (is_text or words.CHANNEL_NAME.fullmatch(name)):
        return False
    counts = cells.drop_nulls().cast(pl.String).alias("label").value_counts()
    labels = [words.plain(label) for label, count in counts.head(_MOST_LABELS).rows() if 50 * count >= len(cells)]
    if words.CHANNEL_NAME.fullmatch(name):
        return is_text or (len(counts) < _MOST_LABELS and not counts["label"].str.contains(r"^\d*[.,]\d+$").any())
    if words.KIND_NAME.fullmatch(name):
        known = (words.IMPORT, words.EXPORT, words.ENERGY, words.REACTIVE, words.NET, words.NOT_LOAD)
        return bool(labels) and all(
            words.other_commodity_in(label) or any(pattern.search(label) for pattern in known) for label in labels
        )
    return bool(labels) and all(words.DIRECTION.fullmatch(label) for label in labels)


def _is_quality(name: str, is_text: bool) -> bool:
    named = words.plain(name)
    return bool(words.QUALITY_NAME.search(named)) and (
        is_text or not words.without(named, words.QUALITY_NAME, words.IS)
    )


def _names_a_value(name: str) -> bool:
    named = words.plain(as_written(name))
    patterns = (words.IMPORT, words.EXPORT, words.ENERGY, words.VALUE, words.POWER, words.NET, words.MAINS)
    money = re.search(r"(?i)[$£€]|(?:/|\bper )\s*[km]wh", name)
    spoken_of = words.unit_in(named) or any(pattern.search(named) for pattern in patterns)
    return bool(spoken_of) and not money and words.flow_of(named) != "other"


def _with_values(columns: Columns, numeric: list[str], table: Table, sample: pl.DataFrame, layout: Layout) -> Columns:
    drawn, exported = (layout.named(role, table.names, table.name) for role in ("value", "export"))
    drawn = layout.named("mains", table.names, table.name) or drawn
    if drawn or exported:
        return replace(columns, drawn=tuple(drawn or _drawn_among(numeric, sample)), exported=tuple(exported or ()))
    drawn = _drawn_among(numeric, sample)
    exported = _parts_or_whole([name for name in numeric if _flow(name) == "export"], sample)
    others = [name for name in numeric if name not in drawn + exported and _may_be_meter(name)]
    totals = all(words.TOTAL.search(words.plain(name)) for name in drawn)
    if not columns.meter and others and not columns.timing.end and totals and (len(others) > 1 or not drawn + exported):
        meters = [name for name in numeric if _may_be_meter(name)]
        return replace(columns, drawn=tuple(meters), wide=True)
    if not drawn and len(spoken_of := [name for name in numeric if _flow(name) == "import"]) == 1:
        drawn = spoken_of
    if not drawn + exported and len(numeric) == 1 and (layout.unit or not as_written(numeric[0])):
        drawn = numeric
    if not drawn + exported:
        raise _no_values(table, numeric, columns)
    # Net is import less export already.
    exported = [] if drawn and _flow(drawn[0]) == "net" else exported
    return replace(columns, drawn=tuple(drawn), exported=tuple(exported))


def _flow(name: str) -> words.Flow | None:
    return words.flow_of(as_written(name)) if _names_a_value(name) else None


def _drawn_among(numeric: Sequence[str], sample: pl.DataFrame) -> list[str]:
    if own := [name for name in numeric if words.plain(name) == "kwh"]:
        return own[:1]
    mains = [name for name in numeric if words.MAINS.search(words.plain(name)) and _flow(name)]
    if mains and len(mains) <= len("ABC"):
        return [name for name in mains if not words.without(words.residue(name), words.MAINS)][:1] or mains
    for flow in ("import", "net"):
        if found := _parts_or_whole([name for name in numeric if _flow(name) == flow], sample):
            return found
    return []


def _parts_or_whole(names: Sequence[str], sample: pl.DataFrame) -> list[str]:
    """Of columns for one direction: the one that holds it all, or else its tariffs or phases."""

    def rest(name: str) -> str:
        return words.without(words.residue(as_written(name)), words.EXPORT, words.NET)

    def merit(name: str) -> tuple[int, bool, bool, int]:
        unit = words.unit_in(name)
        sureness = 0 if unit is None else 1 if unit.power else 2
        filled = (~is_blank(sample[name])).sum()
        solar = bool(words.GROSS.search(words.plain(name)))
        return sureness * bool(filled), not solar, not words.REGISTER.search(words.plain(name)), int(filled)

    wholes = [name for name in names if not words.without(rest(name), words.TOTAL, words.REGISTER)]
    parts = [
        name for name in names if rest(name) and not words.without(rest(name), words.TARIFF, words.LEG, words.REGISTER)
    ]
    parts = [name for name in parts if name not in wholes]
    best = max(wholes + parts, key=lambda name: (merit(name)[:2], name in wholes, merit(name)), default=None)
    if best is None or best in parts:
        return [name for name in parts if best and words.unit_in(name) == words.unit_in(best)]
    # A controlled load is metered beside the general supply, not within it.
    return [best, *(name for name in parts if "controlled" in rest(name) and not words.TOTAL.search(rest(best)))]


def _may_be_meter(name: str) -> bool:
    named = words.plain(as_written(name))
    total = words.TOTAL.search(named) and not words.without(words.residue(name), words.TOTAL)
    return bool(named) and not (total or words.is_not_load(name) or words.CALENDAR.fullmatch(named))


def _no_values(table: Table, numeric: Sequence[str], columns: Columns) -> NotReadingsError:
    for name in numeric:
        if commodity := words.other_commodity_in(name):
            return other_commodity(table.name, commodity)
    weather = any(words.TEMPERATURE.search(words.plain(name)) for name in numeric)
    events = columns.timing.end and not columns.meter and not any(map(_names_a_value, table.names))
    return NotReadingsError(
        f"{table.name}: no one column holds the energy or power. It has {listed(table.names)}. "
        "Call that column kwh, or name it with --column value=NAME.",
        "weather" if weather else "events" if events else None,
    )


def _nearest_after(names: Sequence[str], position: int, table: Table) -> str | None:
    return min(names, key=lambda name: (table.names.index(name) - position) % len(table.names), default=None)


def _with_units(columns: Columns, table: Table, sample: pl.DataFrame, layout: Layout, facts: Facts) -> Columns:
    """From an option, the rows, the columns' names, or the lines above; and failing those, from what is evident."""
    if layout.unit:
        return replace(columns, units=dict.fromkeys(columns.values, layout.unit), unit=None)
    named = {name: unit for name in columns.values if (unit := _unit_of(name, columns))}
    unit = next(iter(named.values()), facts.unit)
    if len({unit.power for unit in named.values()}) > 1 or (columns.wide and len(set(named.values())) > 1):
        raise InputError(f"{table.name}: its columns are in different units. Give them one, or choose with --column.")
    labels = [label for name in columns.channels for label in sample[name].drop_nulls().unique().cast(pl.String)]
    in_rows = columns.unit or any(map(words.unit_in, labels))
    if facts.hinted_commodity and not columns.meter and not columns.wide:
        raise other_commodity(table.name, facts.hinted_commodity)
    if unit or in_rows:
        return replace(columns, units={name: named.get(name, unit) for name in columns.values} if unit else {})
    first = words.plain(columns.values[0])
    if words.MAINS.search(first):
        return replace(columns, units=dict.fromkeys(columns.values, words.WATT))
    if columns.wide or columns.slots:
        # Such a table has no place for a unit. Under wattshed's own column names it is kWh by definition.
        energy = {"timestamp", "meter id"} & set(map(words.plain, table.names))
    else:
        energy = not words.POWER.search(first) and any(
            p.search(first) for p in (words.IMPORT, words.EXPORT, words.ENERGY)
        )
    if not energy or _look_like_wh(sample[columns.values[0]]):
        raise InputError(
            f"{table.name}: nothing says whether {columns.values[0]!r} is energy or power, or in what unit. "
            "Give --unit kWh, Wh, MWh, kW, W or MW, or add the unit to the column's name."
        )
    return replace(columns, units=dict.fromkeys(columns.values, words.KWH), unit_assumed=True)


def _unit_of(name: str, columns: Columns) -> words.Unit | None:
    """A meter's name may hold a W or an MW by chance, so there only a unit at the end counts."""
    return words.unit_in(name.removeprefix(words.without_unit(name)) if columns.wide else as_written(name))


def _look_like_wh(cells: pl.Series) -> bool:
    numbers = cells.cast(pl.Float64, strict=False).drop_nulls().drop_nans()
    return 2 * len(numbers) > len(cells) and (numbers % 1 == 0).all() and (numbers > _SUSPECT_WHOLE_KWH).mean() > 0.5  # type: ignore[operator]
