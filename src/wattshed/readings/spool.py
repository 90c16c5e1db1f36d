"""A table that grows with the fleet: compressed, and on disk once it is large."""

import weakref
from collections.abc import Iterator

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from wattshed.readings.scratch import Scratch, Stored

_MEMORY_BYTES = 32 * 10**6


def pack(rows: pl.DataFrame) -> bytes:
    """Rows in the form that `Spool.add` takes."""
    return rows.write_ipc(None, compression="lz4").getvalue()


class Spool:
    def __init__(self, schema: pl.Schema) -> None:
        self._schema = schema
        self._scratch = Scratch(_MEMORY_BYTES)
        self._parts: list[Stored] = []
        weakref.finalize(self, self._scratch.close)

    def add(self, packed: bytes) -> None:
        self._parts.append(self._scratch.put(np.frombuffer(packed, np.uint8)))

    def collect(self) -> pl.DataFrame:
        return pl.concat([self._schema.to_frame(), *self._batches()])

    def stream(self) -> pl.LazyFrame:
        """Every row, for writing. A filter or a selection on it would be ignored."""
        return register_io_source(self._batches, schema=self._schema)

    def _batches(self, *_pushed_down: object) -> Iterator[pl.DataFrame]:
        return (pl.read_ipc(part[:].tobytes()) for part in self._parts)
