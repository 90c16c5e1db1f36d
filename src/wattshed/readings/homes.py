"""A home's mains and sub-meters."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from wattshed.readings.options import ReadOptions, Sources


@dataclass(frozen=True)
class Home:
    name: str
    inputs: tuple[Path, ...]
    tz: str
    table: pl.LazyFrame
    """In time order: `timestamp` (UTC), `mains` (W), perhaps `mains_reactive` (var), then each sub-meter (W)."""


def read_home(sources: Sources, options: ReadOptions) -> Home:
    """Read one home from one or more files, or from a frame."""
    tz = options.get("tz") or "UTC"
    source = sources[0] if isinstance(sources, list | tuple) else sources
    if isinstance(source, pl.DataFrame):
        return Home("table", (), tz, source.lazy().sort("timestamp"))
    path = Path(source)
    table = pl.scan_parquet(path) if path.suffix == ".parquet" else pl.scan_csv(path, try_parse_dates=True)
    return Home(path.stem, (path,), tz, table.sort("timestamp"))
