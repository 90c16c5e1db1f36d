"""`simulate`: made-up readings whose truth is known."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal
from zoneinfo import available_timezones

import polars as pl
from polars.io.plugins import register_io_source

from wattshed.core.errors import InputError
from wattshed.core.output import OutputFolder
from wattshed.jobs.result import Result
from wattshed.report import wording
from wattshed.simulation.fleet import FleetBlock, simulate_blocks
from wattshed.simulation.fleet_world import FIRST_DAY, World, event_days, make_world

INTERVAL_MINUTES = (5, 10, 15, 30, 60)
MOST_METERS, MOST_DAYS = 10_000_000, 3660


@dataclass(frozen=True, repr=False)
class SimulatedFleet(Result):
    """The tables are made when first used. `save` streams instead, so that a fleet need not fit in memory."""

    world: World
    meters: int

    @property
    def tz(self) -> str:
        return self.world.grid.tz

    @cached_property
    def readings(self) -> pl.DataFrame:
        return pl.concat(block.readings() for block in self._blocks())

    @property
    def weather(self) -> pl.DataFrame:
        """Hourly temperature, to a week past the readings."""
        return self.world.weather

    @property
    def events(self) -> pl.DataFrame:
        return self.world.events_table()

    @property
    def participants(self) -> pl.DataFrame:
        """The meters that were called in every event."""
        return _participants(self.truth_meters)

    @cached_property
    def truth_meters(self) -> pl.DataFrame:
        """Each meter's habit, equipment, willingness and fault."""
        return pl.concat(block.meters for block in self._blocks())

    @cached_property
    def truth_responses(self) -> pl.DataFrame:
        """Each participant's true reduction and rebound in each event."""
        return pl.concat(block.responses for block in self._blocks())

    def summary(self) -> str:
        grid = self.world.grid
        return (
            f"Simulated {wording.count(self.meters, 'meter')} for {wording.count(len(grid.day_starts) - 1, 'day')} "
            f"from {wording.day(FIRST_DAY)}, read every {grid.minutes} minutes in {grid.tz}, with "
            f"{wording.count(len(self.world.events), 'demand-response event')}."
        )

    def write(self, folder: OutputFolder) -> None:
        meters, responses = [], []

        def stream(*_: object) -> Iterator[pl.DataFrame]:
            for block in self._blocks():
                meters.append(block.meters)
                responses.append(block.responses)
                yield block.readings()

        energy = dict.fromkeys(["kwh", "export_kwh"], pl.Float64)
        schema = pl.Schema({"meter_id": pl.String, "timestamp": pl.Datetime("us", self.tz), **energy})
        folder.table("readings", register_io_source(stream, schema=schema), self.tz)
        folder.table("weather", self.weather, self.tz)
        folder.table("events", self.events, self.tz)
        folder.table("participants", _participants(pl.concat(meters)))
        folder.table("truth_meters", pl.concat(meters))
        folder.table("truth_responses", pl.concat(responses))

    def _blocks(self) -> Iterator[FleetBlock]:
        return simulate_blocks(self.world, self.meters)


def simulate(kind: Literal["fleet"], **settings: Any) -> SimulatedFleet:
    """Make up a `fleet` (`meters`, `days`, `minutes`, `events`, `tz`, `seed`), with its ground truth."""
    if kind != "fleet":
        raise InputError(f"There is no simulation of {kind!r}; use 'fleet' or 'home'.")
    return _simulate_fleet(**settings)


def _simulate_fleet(
    meters: int = 240,
    days: int = 56,
    minutes: int = 30,
    events: int | None = None,
    tz: str = "Europe/London",
    seed: int = 0,
) -> SimulatedFleet:
    _require_between("--meters", meters, 1, MOST_METERS)
    _require_between("--days", days, 1, MOST_DAYS)
    _require_between("--events", events or 0, 0, len(event_days(days)))
    if minutes not in INTERVAL_MINUTES:
        raise InputError(f"--minutes is {minutes}; use one of {', '.join(map(str, INTERVAL_MINUTES))}.")
    if tz != "Europe/London" and tz not in available_timezones():
        raise InputError(f"--tz {tz} is not a known time zone. Use a name such as Europe/London.")
    return SimulatedFleet(make_world(days, minutes, events, tz, seed), meters)


def _participants(meters: pl.DataFrame) -> pl.DataFrame:
    return meters.filter("enrolled").select("meter_id")


def _require_between(option: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise InputError(f"{option} is {value}; use a number from {least} to {most:,}.")
