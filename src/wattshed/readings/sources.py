"""Files and frames as pieces that can be read apart from each other."""

import glob
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import polars as pl

from wattshed.readings.options import ReadOptions, Sources


class Piece(Protocol):
    """Part of one source, small enough for a worker to hold. It pickles, so that a worker can read it."""

    @property
    def source(self) -> int:
        """Which of the plan's `source_names` it comes from. In a conflict, the higher wins."""

    @property
    def rows(self) -> int:
        """Roughly how many readings it holds."""

    def batches(self, rows: int) -> Iterator[pl.DataFrame]:
        """Its readings in order, about `rows` at a time, in the columns that `RawRows.from_frame` takes."""


@dataclass(frozen=True)
class ReadingPlan:
    pieces: list[Piece]
    source_names: list[str]
    inputs: tuple[Path, ...]
    tz: str


@dataclass(frozen=True)
class _CanonicalPiece:
    source: int
    rows: int
    table: pl.LazyFrame

    def batches(self, rows: int) -> Iterator[pl.DataFrame]:
        for first in range(0, self.rows, rows):
            yield self.table.slice(first, rows).collect()


def plan_reading(sources: Sources, options: ReadOptions) -> ReadingPlan:
    """Find the files, work out how to read each, and cut them into pieces."""
    tables: list[tuple[str, pl.LazyFrame]] = []
    inputs: list[Path] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, pl.DataFrame):
            tables.append(("table", source.lazy()))
            continue
        pattern = str(Path(source) / "*") if Path(source).is_dir() else str(source)
        for path in map(Path, sorted(glob.glob(pattern))):  # noqa: PTH207
            inputs.append(path)
            if path.suffix == ".parquet":
                tables.append((str(path), pl.scan_parquet(path)))
            else:
                tables.append(
                    (str(path), pl.scan_csv(path, try_parse_dates=True, schema_overrides={"meter_id": pl.String}))
                )
    pieces: list[Piece] = [
        _CanonicalPiece(index, table.select(pl.len()).collect().item(), table)
        for index, (_, table) in enumerate(tables)
    ]
    return ReadingPlan(pieces, [name for name, _ in tables], tuple(inputs), options.get("tz") or "UTC")
