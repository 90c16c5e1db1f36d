"""A fleet's readings, read once and then worked on a shard of meters at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TypeVar

import polars as pl

from wattshed.core.errors import InputError
from wattshed.core.progress import log, track
from wattshed.core.threads import single_threaded_blas
from wattshed.readings.budget import Budget
from wattshed.readings.canonical import Readings
from wattshed.readings.dealing import share_out
from wattshed.readings.grid import TimeGrid
from wattshed.readings.machine import Machines, ThisMachine
from wattshed.readings.options import FleetOptions, Sources
from wattshed.readings.shard import Shard, lay_out
from wattshed.readings.sources import ReadingPlan, plan_reading
from wattshed.readings.survey import Survey, choose_grid

R = TypeVar("R")


@dataclass(frozen=True)
class Fleet:
    """Made by `open_fleet`. Functions given to `map` may run on other machines, so they and their results pickle."""

    plan: ReadingPlan
    surveys: Sequence[Survey]
    machines: Machines
    budget: Budget
    net: bool

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.plan.inputs

    @property
    def name(self) -> str:
        """The sources, briefly, for a message or a report."""
        first, *others = self.plan.source_names
        return Path(first).name + (f" and {len(others):,} more" if others else "")

    @property
    def readings(self) -> int:
        return sum(survey.readings for survey in self.surveys)

    @cached_property
    def meter_ids(self) -> pl.Series:
        """Every meter, in the order in which `map` meets them."""
        return pl.concat([survey.meter_ids for survey in self.surveys], rechunk=True)

    @cached_property
    def grid(self) -> TimeGrid:
        return choose_grid(self.surveys, self.plan.tz, self.name)

    def map(self, function: Callable[[Shard], R], step: str, per_meter: pl.DataFrame | None = None) -> Iterator[R]:
        """Yield `function` of each shard, in a fixed order. Fold the results as they come, to keep memory flat.

        `step` names the work in the progress display. `per_meter` has one row per `meter_id`; its other columns
        arrive in `Shard.meters`, null for a meter that it lacks.
        """
        if per_meter is not None:
            ids = self.meter_ids.to_frame()
            per_meter = ids.join(per_meter, "meter_id", "left", validate="m:1", maintain_order="left").drop("meter_id")
        tasks, first_meter = [], 0
        for survey in self.surveys:
            own = None if per_meter is None else per_meter.slice(first_meter, len(survey.meter_ids))
            tasks.append(partial(_on_grid, function, self.grid, self.net, first_meter, own))
            first_meter += len(survey.meter_ids)
        return chain.from_iterable(track(self.machines.run(tasks), step, len(tasks)))

    def map_readings(self, function: Callable[[Readings], R], step: str) -> Iterator[R]:
        """As `map`, on canonical readings at their own intervals."""
        return track(self.machines.run([function] * len(self.surveys)), step, len(self.surveys))


@single_threaded_blas()
def _on_grid(
    function: Callable[[Shard], R],
    grid: TimeGrid,
    net: bool,
    first_meter: int,
    per_meter: pl.DataFrame | None,
    readings: Readings,
) -> list[R]:
    return list(map(function, lay_out(readings, grid, net, first_meter, per_meter)))


@contextmanager
def open_fleet(sources: Sources, options: FleetOptions, *, exact: bool = False) -> Iterator[Fleet]:
    """Read `sources` into shards, which last as long as the block. `exact` keeps energy in double precision."""
    if unknown := options.keys() - FleetOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if (load := options.get("load", "net")) not in ("net", "import"):
        raise InputError(f"--load is {load!r}; use 'net' or 'import'.")
    budget = Budget.of(options.get("memory"))
    with closing(_machines(options.get("scheduler"), budget)) as machines:
        plan = plan_reading(sources, options)
        surveys = machines.load(share_out(plan.pieces, plan.source_names, exact), plan.source_names)
        fleet = Fleet(plan, surveys, machines, budget, net=load == "net")
        if not fleet.readings:
            raise InputError(f"{fleet.name}: there are no readings. Check that the download holds interval data.")
        if conflicts := sum(survey.conflicts for survey in surveys):
            log.warning(
                "%s readings disagree with another for the same meter and time. Actual readings were kept over "
                "estimates, then later over earlier.",
                f"{conflicts:,}",
            )
        yield fleet


def _machines(scheduler: str | None, budget: Budget) -> Machines:
    if scheduler is None:
        return ThisMachine(budget)
    if not find_spec("distributed"):
        raise InputError("--scheduler needs Dask. Install wattshed with its `dask` extra.")
    from wattshed.readings.cluster import DaskCluster

    return DaskCluster(scheduler)
