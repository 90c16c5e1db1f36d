"""Shards kept and worked on by a Dask cluster, through the same functions as on one machine.

Every step is a task whose inputs the scheduler remembers, so it can redo what a lost worker held.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import polars as pl
from dask.sizeof import sizeof
from distributed import Client, Future

from wattshed.core.errors import InputError
from wattshed.core.progress import track
from wattshed.readings.canonical import Readings, canonical_readings
from wattshed.readings.dealing import BUCKETS, Dealt, DealtBatch, MeterRegister, MeterRows, Share, shard_buckets
from wattshed.readings.raw import RawRows
from wattshed.readings.survey import Survey

R = TypeVar("R")

CONNECT_TIMEOUT_S = 5
WORKER_TIMEOUT_S = 30
# Rows cross the network in at most this many parcels per share, each for shards that stay together.
MOST_PARCELS = 64


class DaskCluster:
    def __init__(self, address: str) -> None:
        try:
            self._client: Any = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Check the address, or leave out --scheduler."
            ) from error
        try:
            self._client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)
        except TimeoutError as error:
            self.close()
            raise InputError(f"The scheduler at {address} has no workers. Run `dask worker {address}`.") from error
        self._shards: list[tuple[Future[list[Readings]], int]] = []

    def load(self, shares: Sequence[Share], source_names: Sequence[str]) -> list[Survey]:
        dealt = [self._submit(_deal, share) for share in shares]
        counts = [self._submit(Dealt.rows_per_bucket, share) for share in dealt]
        cuts = shard_buckets(
            sum((count.result() for count in track(counts, "Reading", len(counts))), np.zeros(BUCKETS, np.int64))
        )
        names = self._submit(str.split, "\0".join(source_names), "\0")
        per_parcel = -(-len(cuts) // MOST_PARCELS) or 1
        for first in range(0, len(cuts), per_parcel):
            own = cuts[first : first + per_parcel]
            parcels = [self._submit(_parcel, share, own) for share in dealt]
            built = self._submit(_build, names, *parcels)
            self._shards += [(built, index) for index in range(len(own))]
        del dealt, counts  # lets the workers drop the raw rows once they are sorted
        surveys = [self._submit(_on_shard, Survey.of, *shard) for shard in self._shards]
        return [survey.result() for survey in track(surveys, "Sorting by meter", len(surveys))]

    def run(self, tasks: Sequence[Callable[[Readings], R]]) -> Iterator[R]:
        futures = (self._submit(_on_shard, task, *shard) for task, shard in zip(tasks, self._shards, strict=True))
        # Enough ahead to keep every thread busy, without piling results up on the workers.
        running = deque(islice(futures, 8 * max(1, sum(self._client.nthreads().values()))))
        while running:
            yield running.popleft().result()
            running.extend(islice(futures, 1))

    def close(self) -> None:
        self._client.close()

    def _submit(self, function: Callable[..., R], *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, pure=False)


def _deal(share: Share) -> Dealt:
    register = MeterRegister()
    return Dealt.of(share.deal(register, keep=lambda records: records), register)


def _parcel(dealt: Dealt, cuts: Sequence[range]) -> list[MeterRows | None]:
    return [dealt.extract(buckets) for buckets in cuts]


def _build(source_names: Sequence[str], *parcels: list[MeterRows | None]) -> list[Readings]:
    return [canonical_readings([rows for rows in parts if rows], source_names) for parts in zip(*parcels, strict=True)]


def _on_shard(task: Callable[[Readings], R], built: list[Readings], index: int) -> R:
    return task(built[index])


def _size_bytes(value: Any) -> int:
    """True sizes let Dask send each task to its data, and spill to disk in time."""
    if isinstance(value, pl.Series):
        return int(value.estimated_size())
    if is_dataclass(value):
        return sum(_size_bytes(getattr(value, field.name)) for field in fields(value))
    return int(sizeof(value))


sizeof.register((Dealt, DealtBatch, MeterRows, RawRows, Readings), _size_bytes)  # type: ignore[no-untyped-call]
