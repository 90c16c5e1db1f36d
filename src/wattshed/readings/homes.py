"""A home's mains and sub-meters."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import polars as pl

from wattshed.core.errors import InputError
from wattshed.core.progress import log
from wattshed.readings.files import words
from wattshed.readings.files.aligning import held, in_time_order, on_one_clock, usual_step_s
from wattshed.readings.files.blobs import Blob
from wattshed.readings.files.circuits import Circuits
from wattshed.readings.files.errors import NotReadingsError
from wattshed.readings.files.facts import stated_meter
from wattshed.readings.files.finding import Search, documents_in
from wattshed.readings.files.layouts import Instructions, Layout, listed
from wattshed.readings.files.mains import Wiring
from wattshed.readings.files.pieces import Understanding
from wattshed.readings.files.table_plans import named_zone, sample_offsets, stamp_zone
from wattshed.readings.files.tables import Chunk, Table, as_written
from wattshed.readings.files.text import Text
from wattshed.readings.files.unnamed import meter_id_from
from wattshed.readings.files.zones import zone_in_header, zone_with
from wattshed.readings.options import ReadOptions, Sources

_CHANNEL_FILE = re.compile(r"channel_(\d+)\.dat(?:\.gz)?")
_LABELS_FILE = "labels.dat"
# A lone series of power this fine is a home monitor's, not a utility's.
_LONGEST_HOME_STEP_S = 300
# A home's load passes this many watts at some time; numbers that never do are in kW.
_LEAST_PEAK_W = 30
_DOCUMENTS_TRIED = 8


@dataclass(frozen=True)
class Home:
    name: str
    inputs: tuple[Path, ...]
    tz: str
    table: pl.LazyFrame
    """In time order: `timestamp` (UTC), `mains` (W), perhaps `mains_reactive` (var), then each sub-meter (W)."""
    understanding: Understanding | None = None


@dataclass(frozen=True)
class _Part:
    circuits: Circuits
    renamed: dict[str, str]
    """A lone column takes the name of its file, where that is what tells it from others."""

    def watts(self) -> pl.LazyFrame:
        return self.circuits.watts().rename(self.renamed)


def read_home(sources: Sources, options: ReadOptions, *, need_mains: bool = True) -> Home:
    """Read one home from one or more files, or from a frame. Without `need_mains`, `mains` may be absent."""
    search = Search()
    parts = _named_by_file(list(_parts(sources, Instructions.of(options), search)))
    search.conclude(anything_read=bool(parts))
    first = parts[0].circuits
    zones = stamp_zone(first.table, first.timing), first.layout.tz, first.layout.stamp_tz
    if zones == ("UTC", None, None) and not any(map(zone_in_header, first.timing.columns)):
        log.info("%s: the times have no zone, so they are kept as they read. To set one, give --tz.", first.table.name)
    series = _entities(parts) if first.entity else _series(parts)
    blank = {name for part in parts for name in part.circuits.blank_columns()}
    empty = {name: _is_empty(rows, name, blank) for rows in series for name in rows.collect_schema().names()[1:]}
    names = [name for name in empty if not empty[name]]
    if unused := [
        name for name in empty if empty[name] and as_written(name) and not words.MAINS.search(words.plain(name))
    ]:
        log.warning("%s: left out %s, with no readings.", first.table.name, listed(unused, 6))
    wiring = Wiring.of(names, first.layout, need_mains)
    if need_mains and not wiring.mains:
        raise InputError(
            f"{first.table.name}: none of {listed(names) or 'its columns'} is plainly the mains, with readings. "
            "Call that column mains, or name it with --column mains=NAME."
        )
    table = _wired(series, wiring, first.layout)
    if wiring.mains:
        _check_mains(table, wiring, parts)

    tables = [part.circuits.table for part in parts]
    zone = (
        first.layout.tz or named_zone(first.table, first.timing) or zone_with(sample_offsets(tables[:1], first.timing))
    )
    name = PurePath(first.table.name).parent.name if len(tables) > 1 else ""
    return Home(
        name or meter_id_from("{file}", first.table.name),
        tuple(search.inputs),
        zone or "UTC",
        table,
        _account(parts, wiring),
    )


def holds_home(sources: Sources, options: ReadOptions) -> bool:
    """Whether the sources are one home's power rather than meters' readings, going by the first few."""
    instructions, verdicts = Instructions.of(options), []
    for document in Search().documents(sources):
        if not isinstance(document, Table):
            return False
        layout = instructions.for_columns(document.names)
        if layout.home is not None or _CHANNEL_FILE.fullmatch(PurePath(document.name).name):
            return layout.home is not False
        if (verdict := _is_home(document, layout)) is not None:
            verdicts.append(verdict)
        if len(verdicts) == _DOCUMENTS_TRIED or verdict is False:
            break
    return bool(verdicts) and all(verdicts)


def _is_home(table: Table, layout: Layout) -> bool | None:
    if "mains" in layout.columns or ("mains" in table.names and "meter_id" not in table.names):
        return True
    if "meter_id" in table.names or stated_meter(table) or len(table.names) > 200:
        return False
    try:
        circuits = Circuits.of(table, _on_any_clock(layout))
        step_s = usual_step_s(circuits.timing.read(Chunk(circuits.sample, str, whole=True)).lazy()) or 0
    except NotReadingsError:
        return None
    except InputError:
        return False
    if circuits.meter or not step_s:
        return False
    names = [words.plain(name) for name in circuits.units]
    power = all(
        unit.power if unit else not words.IMPORT.search(name)
        for name, unit in zip(names, circuits.units.values(), strict=True)
    )
    lone = len(names) == 1 or bool(Wiring.of(list(circuits.units), layout, True).mains)
    return step_s < 60 or (power and (any(map(words.MAINS.search, names)) or (lone and step_s <= _LONGEST_HOME_STEP_S)))


def _on_any_clock(layout: Layout) -> Layout:
    """Without a zone, a home's clock is taken as it reads."""
    return replace(layout, tz=layout.tz or "UTC")


def _parts(sources: Sources, instructions: Instructions, search: Search) -> Iterator[_Part]:
    found = list(search.blobs(sources))
    labels = _channel_labels([item for item in found if isinstance(item, Blob)], search)
    for item in found:
        channel = _CHANNEL_FILE.fullmatch(PurePath(item.name).name)
        if labels and not channel:
            continue
        try:
            for document in [item] if isinstance(item, Table) else documents_in(item):
                if not isinstance(document, Table):
                    raise NotReadingsError(f"{item.name} holds a utility's interval readings, not a home's power.")
                layout = instructions.for_columns(document.names)
                circuits = Circuits.of(document, layout)
                if not circuits.timing.zone:
                    circuits = replace(circuits, timing=replace(circuits.timing, zone="UTC"))
                label = channel and labels.get(channel[1], f"channel_{channel[1]}")
                yield _Part(circuits, {next(iter(circuits.units)): label} if label else {})
        except NotReadingsError as error:
            search.skip(item.name, error)


def _channel_labels(blobs: Sequence[Blob], search: Search) -> dict[str, str]:
    """The names of the channels in a REDD or UK-DALE folder, by number."""
    channels = [blob for blob in blobs if _CHANNEL_FILE.fullmatch(PurePath(blob.name).name)]
    if len(folders := {str(PurePath(blob.name).parent) for blob in channels}) > 1:
        raise InputError(f"{listed(sorted(folders), 3)} are different homes. Give one folder for each home.")
    listing = next((blob for blob in blobs if PurePath(blob.name).name == _LABELS_FILE), None)
    if not listing and len(channels) > 1 and (beside := channels[0].path.with_name(_LABELS_FILE)).is_file():
        search.inputs.append(beside)
        listing = Blob.of(beside)
    if not (listing and channels):
        return {}
    labels = dict(re.findall(r"(?m)^\W*(\d+)[ \t]+(\S.*?)\s*$", "".join(Text.sniff(listing)[1])))
    counts = Counter(labels.values())
    return {number: label if counts[label] == 1 else f"{label}_{number}" for number, label in labels.items()}


def _named_by_file(parts: list[_Part]) -> list[_Part]:
    """Files such as `mains.csv` and `fridge.csv`, each with a column of the same name."""
    stems = [meter_id_from("{file}", part.circuits.table.name) for part in parts]
    lone = all(len(part.circuits.units) == 1 and not (part.renamed or part.circuits.entity) for part in parts)
    circuits = [re.sub(r"[\W_]*\d{4}[-_\d]*", "", stem) for stem in stems]
    supplies = [bool(words.MAINS.search(words.plain(name)) or words.LEG.search(words.plain(name))) for name in circuits]
    if not lone or len(set(circuits)) < 2 or not any(supplies) or any("mains" in part.circuits.units for part in parts):
        return parts
    return [
        replace(part, renamed=dict.fromkeys(part.circuits.units, name))
        for part, name in zip(parts, circuits, strict=True)
    ]


def _series(parts: Sequence[_Part]) -> list[pl.LazyFrame]:
    """Files that share a column continue each other; the rest were logged side by side."""
    groups: list[tuple[set[str], list[tuple[str, pl.LazyFrame]]]] = []
    for part in parts:
        rows = part.watts()
        names, members = set(rows.collect_schema().names()[1:]), [(part.circuits.table.name, rows)]
        for group in [group for group in groups if group[0] & names]:
            groups.remove(group)
            names, members = names | group[0], group[1] + members
        groups.append((names, members))
    return [in_time_order(members) for _, members in groups]


def _entities(parts: Sequence[_Part]) -> list[pl.LazyFrame]:
    """A frame for each entity of long tables that may be power. A null is a time from which it was unavailable."""
    frames = [part.watts().collect() for part in parts]
    rows = pl.concat(frame.select("timestamp", value=pl.nth(1), entity=pl.nth(2)) for frame in frames).drop_nulls(
        "entity"
    )
    series, others = [], []
    for (entity,), changes in rows.sort("entity", "timestamp", maintain_order=True).group_by(
        "entity", maintain_order=True
    ):
        unit = words.unit_in(entity) or words.WATT
        if not unit.power or words.OTHER_SENSOR.search(words.plain(entity)) or not changes["value"].count():
            others.append(entity)
            continue
        scale = 1 if parts[0].circuits.layout.unit else 1000 / unit.per_kilo
        changes = changes.unique("timestamp", keep="last", maintain_order=True)
        series.append(changes.lazy().select("timestamp", (pl.col("value") * scale).alias(entity)))
    if others:
        log.info("Left out %s, as not power.", listed(others, 6))
    return series


def _is_empty(rows: pl.LazyFrame, name: str, blank_in_sample: set[str]) -> bool:
    return name in blank_in_sample and not rows.select(pl.selectors.by_name(name).count()).collect().item()


def _wired(series: Sequence[pl.LazyFrame], wiring: Wiring, layout: Layout) -> pl.LazyFrame:
    names = [rows.collect_schema().names() for rows in series]
    clock = next((index for index, own in enumerate(names) if wiring.mains and wiring.mains[0] in own), 0)
    if layout.held:
        changes = {own[1]: rows.collect() for own, rows in zip(names, series, strict=True)}
        rows = held(changes, wiring.mains or list(changes))
    else:
        rows = on_one_clock(series[clock], [*series[:clock], *series[clock + 1 :]])

    def total(legs: Sequence[str]) -> pl.Expr:
        columns = [pl.selectors.by_name(leg).as_expr() for leg in legs]
        return pl.sum_horizontal(columns, ignore_nulls=False) if len(legs) > 1 else columns[0]

    columns = {name: total([column]) for column, name in wiring.submeters.items()}
    if not wiring.mains:
        return rows.select("timestamp", **columns)
    mains = total(wiring.mains) - total(wiring.exported).abs().fill_null(0) if wiring.exported else total(wiring.mains)
    supply = {"mains": mains} | ({"mains_reactive": total(wiring.reactive)} if wiring.reactive else {})
    return rows.select("timestamp", *(value.alias(name) for name, value in (supply | columns).items())).drop_nulls(
        "mains"
    )


def _check_mains(table: pl.LazyFrame, wiring: Wiring, parts: Sequence[_Part]) -> None:
    leg, name = wiring.mains[0], parts[0].circuits.table.name
    if table.head(1).collect().is_empty():
        raise InputError(
            f"{name}: {leg!r} holds no readings. Export it again, or name the mains with --column mains=NAME."
        )
    if leg == "mains" or words.unit_in(leg) or any(any(part.circuits.units.values()) or part.renamed for part in parts):
        return
    energy = words.ENERGY.search(words.plain(leg)) and not words.POWER.search(words.plain(leg))
    if energy or 0 < table.select(pl.col("mains").abs().max()).collect(engine="streaming").item() < _LEAST_PEAK_W:
        raise InputError(f"{name}: {leg!r} has no unit, and does not look like watts. Give --unit W, kW, Wh or kWh.")


def _account(parts: Sequence[_Part], wiring: Wiring) -> Understanding:
    first = parts[0].circuits
    roles = {
        "time": " + ".join(first.timing.columns),
        "mains": " + ".join(wiring.mains) + "".join(f" - {name}" for name in wiring.exported),
        "reactive": " + ".join(wiring.reactive),
        "sub-meters": ", ".join(wiring.submeters.values()),
    }
    units = {unit.symbol if unit else "W" for part in parts for unit in part.circuits.units.values()}
    return Understanding(
        [part.circuits.table.name for part in parts],
        f"{first.table.format}, a home",
        {role: names for role, names in roles.items() if names},
        " and ".join(sorted(units)),
        "instant" if units <= {"W", "kW", "kvar"} else "end" if first.timing.marks_end else "start",
        stamp_zone(first.table, first.timing),
        first.timing.dates,
        first.layout.name,
    )
