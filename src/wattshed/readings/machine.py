"""Where shards are kept and worked on: here, on threads. `cluster` offers the same on Dask."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Protocol, TypeVar

from wattshed.core.progress import log, track
from wattshed.core.threads import ordered_map
from wattshed.readings.budget import Budget
from wattshed.readings.canonical import Readings, canonical_readings
from wattshed.readings.dealing import Dealt, MeterRegister, Share, shard_buckets
from wattshed.readings.scratch import Scratch
from wattshed.readings.survey import Survey

R = TypeVar("R")


class Machines(Protocol):
    def load(self, shares: Sequence[Share], source_names: Sequence[str]) -> list[Survey]:
        """Read the shares, shuffle their rows into shards of canonical readings, and keep those."""

    def run(self, tasks: Sequence[Callable[[Readings], R]]) -> Iterator[R]:
        """Call each task on the shard in the same position, and yield the results in order."""

    def close(self) -> None: ...


class ThisMachine:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._scratch = Scratch(budget.readings_bytes // 2)
        self._shards: list[Readings] = []

    def load(self, shares: Sequence[Share], source_names: Sequence[str]) -> list[Survey]:
        threads = self._budget.threads
        with closing(Scratch(self._budget.readings_bytes // 2)) as raw_scratch:
            register = MeterRegister()
            batches = ordered_map(lambda share: share.deal(register, raw_scratch.put), shares, threads)
            dealt = Dealt.of(list(chain.from_iterable(track(batches, "Reading", len(shares)))), register)

            def build(buckets: range) -> tuple[Readings, Survey]:
                rows = dealt.extract(buckets)
                assert rows, "a shard is never empty"
                readings = canonical_readings([rows], source_names)
                return readings.kept(self._scratch.put), Survey.of(readings)

            cuts = shard_buckets(dealt.rows_per_bucket())
            built = list(track(ordered_map(build, cuts, threads), "Sorting by meter", len(cuts)))
            log.debug("Scratch disk: %d bytes", raw_scratch.disk_bytes + self._scratch.disk_bytes)
        self._shards = [readings for readings, _ in built]
        return [survey for _, survey in built]

    def run(self, tasks: Sequence[Callable[[Readings], R]]) -> Iterator[R]:
        pairs = zip(tasks, self._shards, strict=True)
        return ordered_map(lambda pair: pair[0](pair[1]), pairs, self._budget.threads)

    def close(self) -> None:
        self._scratch.close()
