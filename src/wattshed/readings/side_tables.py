"""The small tables that go with readings: weather, events, labels and lists of meters."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from wattshed.core.tables import unescape_formulas
from wattshed.readings.options import Sources


@dataclass(frozen=True)
class SideTable:
    table: pl.DataFrame
    inputs: tuple[Path, ...]


def read_weather(source: Sources, tz: str) -> SideTable:
    """`timestamp` (UTC) and `temperature_c`, in time order, without blanks."""
    table, inputs = _read(source)
    stamps = pl.col("timestamp").dt.cast_time_unit("us")
    return SideTable(
        table.select(stamps, pl.col("temperature_c").cast(pl.Float64)).drop_nulls().sort("timestamp"), inputs
    )


def read_events(source: Sources, tz: str) -> SideTable:
    """`event_id` (text; numbered from 1 where not given), `start`, `end` (UTC) and `direction`, in time order."""
    table, inputs = _read(source)
    defaults = {"event_id": pl.int_range(1, pl.len() + 1), "direction": pl.lit("down")}
    table = table.sort("start").with_columns(**{name: value for name, value in defaults.items() if name not in table})
    return SideTable(table.select(pl.col("event_id").cast(pl.String), "start", "end", "direction"), inputs)


def read_labels(source: Sources) -> SideTable:
    """`meter_id` and `segment`, both as text, one row per meter. `source` may be the folder that holds `labels`."""
    if isinstance(source, str | Path) and Path(source).is_dir():
        source = next(Path(source).glob("labels.*"))
    table, inputs = _read(source)
    return SideTable(table.select(pl.col("meter_id", "segment").cast(pl.String)), inputs)


def read_meter_list(source: Sources) -> SideTable:
    """`meter_id` and, where given, `event_id`, both as text and without repeats."""
    table, inputs = _read(source)
    kept = [name for name in ("meter_id", "event_id") if name in table]
    return SideTable(table.select(pl.col(kept).cast(pl.String)).unique(maintain_order=True), inputs)


def _read(source: Sources) -> tuple[pl.DataFrame, tuple[Path, ...]]:
    if isinstance(source, pl.DataFrame):
        return source, ()
    path = Path(source)
    if path.suffix == ".parquet":
        return pl.read_parquet(path), (path,)
    table = pl.read_csv(path, infer_schema=False)
    stamps = pl.selectors.by_name("timestamp", "start", "end", require_all=False)
    table = table.with_columns(unescape_formulas(pl.all()))
    return table.with_columns(stamps.str.to_datetime(time_zone="UTC", time_unit="us")), (path,)
