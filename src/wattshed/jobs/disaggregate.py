"""`disaggregate`: a home's mains, split by appliance."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, overload
from zoneinfo import ZoneInfo

import polars as pl
from polars.io.plugins import register_io_source

from wattshed.appliances.accounts import Account, account_for
from wattshed.appliances.feed import arrivals
from wattshed.appliances.live import LiveDisaggregator, Update
from wattshed.appliances.model import SLOWEST_STEP_S, ApplianceModel
from wattshed.appliances.series import appliance_columns, as_given
from wattshed.appliances.storage import MODEL_FILE, ModelSource, load_model, model_file, write_appliance_model
from wattshed.appliances.tables import energy_by_day, watts_schema
from wattshed.core.errors import InputError
from wattshed.core.output import OutputFolder, PathLike
from wattshed.core.progress import log
from wattshed.core.tables import TableFormat
from wattshed.core.times import zone_name
from wattshed.jobs.result import Result
from wattshed.readings.homes import Home, holds_home, read_home
from wattshed.readings.options import FleetOptions, ReadOptions, Sources
from wattshed.report.appliances import appliance_findings, appliance_page

if TYPE_CHECKING:
    from wattshed.jobs.flexible import FlexibleLoad


@dataclass(frozen=True, repr=False)
class Disaggregation(Result):
    account: Account
    discovered: bool = False
    """Whether the model was found from these mains, in which case `save` writes it too."""

    @property
    def model(self) -> ApplianceModel:
        return self.account.model

    @cached_property
    def appliances(self) -> pl.DataFrame:
        """Watts of each appliance and `other` at each reading. `save` streams this instead of building it."""
        return pl.concat(self.account.watts_blocks())

    @property
    def events(self) -> pl.DataFrame:
        """Each change of an appliance's state."""
        return self.account.events

    @cached_property
    def energy(self) -> pl.DataFrame:
        """kWh by local day and appliance."""
        return energy_by_day(self.account.by_minute, self.model.names)

    def summary(self) -> str:
        return "\n".join(appliance_findings(self.account))

    def write(self, folder: OutputFolder) -> None:
        tz = self.account.tz
        watts = register_io_source(lambda *_: self.account.watts_blocks(), schema=watts_schema(self.model.names))
        folder.table("appliances", watts, tz)
        folder.table("events", self.events, tz)
        folder.table("energy", self.energy)
        folder.text("report.html", appliance_page(self.account).html())
        if self.discovered:
            write_appliance_model(self.model, folder.path(MODEL_FILE))

    def save(self, out: PathLike, format: TableFormat = "csv") -> list[Path]:
        """Write the result's files under `out`, but never over a model that was learned or renamed."""
        earlier = Path(out, MODEL_FILE)
        if self.discovered and earlier.is_file() and not load_model(earlier).as_discovered:
            raise InputError(
                f"{earlier} has names that you gave it, which would be lost. Use it with --model {earlier}, "
                "or choose another --out."
            )
        return super().save(out, format)


@overload
def disaggregate(
    sources: Sources, *, model: ModelSource, seed: int = 0, **options: Unpack[ReadOptions]
) -> Disaggregation: ...


@overload
def disaggregate(
    sources: Sources,
    *,
    model: None = None,
    weather: Sources | None = None,
    segments: Sources | None = None,
    seed: int = 0,
    **options: Unpack[FleetOptions],
) -> "Disaggregation | FlexibleLoad": ...


def disaggregate(
    sources: Sources,
    *,
    model: ModelSource | None = None,
    weather: Sources | None = None,
    segments: Sources | None = None,
    seed: int = 0,
    **options: Unpack[FleetOptions],
) -> "Disaggregation | FlexibleLoad":
    """Split a home's mains with a model from `learn`, or with none discover its appliances first.

    A utility's interval readings show only large flexible loads: for those it returns what `find_flexible` does.
    """
    if model is not None:
        _refuse_fleet_options(weather, segments, options)
        known, home = load_model(model), _read_for_model(sources, options)
        model_inputs = (model_file(model),) if isinstance(model, str | os.PathLike) else ()
        return Disaggregation(account_for(home, known), inputs=home.inputs + model_inputs)
    if holds_home(sources, options):
        from wattshed.appliances.discovery import discover, sample_of

        home = read_home(sources, options)
        sample = sample_of(home)
        # The fleet reader would take sub-meters for further meters.
        if sample.mains.step_s <= SLOWEST_STEP_S or appliance_columns(home.table.collect_schema()):
            _refuse_fleet_options(weather, segments, options)
            return Disaggregation(account_for(home, discover(sample, seed=seed)), discovered=True, inputs=home.inputs)
        log.warning(
            f"{as_given(home)} has a reading every {sample.mains.step_s:g} s, too slow to show appliances switch, "
            "so only large flexible loads are looked for."
        )
    from wattshed.jobs.flexible import find_flexible

    return find_flexible(sources, weather=weather, segments=segments, seed=seed, **options)


def _refuse_fleet_options(weather: Sources | None, segments: Sources | None, options: FleetOptions) -> None:
    imports_only = options.get("load") == "import" or None
    fleet_only = {"weather": weather, "segments": segments, "scheduler": options.get("scheduler"), "load": imports_only}
    if given := [f"--{name}" for name, value in fleet_only.items() if value is not None]:
        raise InputError(f"{given[0]} is for a utility's interval readings, not for a home's mains. Leave it out.")


def _read_for_model(sources: Sources, options: ReadOptions) -> Home:
    try:
        return read_home(sources, options)
    except InputError as error:
        if holds_home(sources, options):
            raise
        hint = "If these are a utility's interval readings, leave out --model to find their large flexible loads."
        raise InputError(f"{error} {hint}") from error


def disaggregate_lines(stream: BufferedIOBase, model: ModelSource, tz: str | None = None) -> Iterator[str]:
    """Rows of the `appliances` table as JSON lines, as soon as each is decided, for readings that come as lines."""
    tz = tz and zone_name(tz)
    live = LiveDisaggregator(model, "Standard input")
    log.info("Each result follows its reading by up to %g s of the readings' own time.", live.lag_s)

    def as_lines(update: Update) -> str:
        stamps = pl.col("timestamp").dt.convert_time_zone(tz or "UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z")
        return update.appliances.with_columns(stamps).write_ndjson() if len(update.appliances) else ""

    try:
        for readings in arrivals(stream, ZoneInfo(tz) if tz else None):
            time_s, mains_w, reactive_var = zip(*readings, strict=True)
            yield as_lines(live.push(time_s, mains_w, None if None in reactive_var else reactive_var))
    except InputError:
        yield as_lines(live.finish())
        raise
    yield as_lines(live.finish())
