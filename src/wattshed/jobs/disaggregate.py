"""`disaggregate`: a home's mains, split by appliance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from pathlib import Path
from typing import Unpack
from zoneinfo import ZoneInfo, available_timezones

import polars as pl
from polars.io.plugins import register_io_source

from wattshed.appliances.accounts import Account, account_for
from wattshed.appliances.feed import arrivals
from wattshed.appliances.live import LiveDisaggregator, Update
from wattshed.appliances.model import ApplianceModel
from wattshed.appliances.series import Recording
from wattshed.appliances.storage import MODEL_FILE, load_model, write_appliance_model
from wattshed.appliances.tables import energy_by_day, watts_schema
from wattshed.core.errors import InputError
from wattshed.core.output import OutputFolder, PathLike
from wattshed.jobs.result import Result
from wattshed.readings.homes import read_home
from wattshed.readings.options import ReadOptions, Sources
from wattshed.report.appliances import appliance_findings, appliance_page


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


def disaggregate(
    sources: Sources, *, model: ApplianceModel | PathLike | None = None, seed: int = 0, **options: Unpack[ReadOptions]
) -> Disaggregation:
    """Split a home's mains with a model from `learn`, or with none discover its appliances first."""
    known = None if model is None else load_model(model)
    home = read_home(sources, options)
    if known is None:
        from wattshed.appliances.discovery import discover

        known = discover(Recording.of(home, submeters=False), seed=seed)
    model_file = () if model is None or isinstance(model, ApplianceModel) else (Path(model),)
    return Disaggregation(account_for(home, known), discovered=model is None, inputs=home.inputs + model_file)


def disaggregate_lines(
    stream: BufferedIOBase, model: ApplianceModel | PathLike, tz: str | None = None
) -> Iterator[str]:
    """Rows of the `appliances` table as JSON lines, as soon as each is decided, for readings that come as lines."""
    if tz and tz not in available_timezones():
        raise InputError(f"--tz {tz} is not a known time zone. Use a name such as Europe/London.")
    live = LiveDisaggregator(model, "Standard input")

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
