"""`analyze`, the main job: which kinds of customer a fleet has, and what each will draw next."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Unpack

import polars as pl

from wattshed.core.output import OutputFolder
from wattshed.core.progress import log
from wattshed.forecasting.prediction import GroupForecast, forecast_groups
from wattshed.forecasting.settings import Forecaster
from wattshed.jobs.forecast import forecast_settings
from wattshed.jobs.segment import Segmentation, study_fleet
from wattshed.readings.fleet import open_fleet
from wattshed.readings.options import FleetOptions, Sources
from wattshed.report.analysis import analysis_page, analysis_summary, findings
from wattshed.report.page import Page
from wattshed.segments import SegmentSettings
from wattshed.segments.portrait import group_labels
from wattshed.segments.settings import Profile


@dataclass(frozen=True, repr=False)
class Analysis(Segmentation):
    """All that `segment` returns, and a forecast."""

    prediction: GroupForecast

    @cached_property
    def forecast(self) -> pl.DataFrame:
        """`series` (a segment, or `total`), `timestamp`, `kwh`, and its 90% band `kwh_low` to `kwh_high`."""
        return self.prediction.table()

    def report(self) -> Page:
        return analysis_page(self.study, self.prediction)

    def summary(self) -> str:
        return "\n".join(findings(self.study, self.prediction))

    def to_dict(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        return analysis_summary(self.study, self.prediction)

    def _write_extras(self, folder: OutputFolder) -> None:
        folder.table("forecast", self.forecast, self.model.tz)
        folder.json("summary.json", self.to_dict())


def analyze(
    sources: Sources,
    k: int | None = None,
    *,
    profile: Profile = "shape",
    min_share: float | None = None,
    certify: bool = False,
    seed: int = 0,
    horizon: str | timedelta = "24h",
    weather: Sources | None = None,
    holidays: str | None = None,
    events: Sources | None = None,
    forecaster: Forecaster = "like-days",
    order: str | Sequence[int] | None = None,
    **options: Unpack[FleetOptions],
) -> Analysis:
    """Read a fleet once, segment it, and forecast each segment and the total.

    The arguments are those of `segment` and of `forecast`.
    """
    settings = SegmentSettings(k, profile, min_share, certify, seed)
    with open_fleet(sources, options) as fleet:
        outlook, side_inputs = forecast_settings(
            fleet.grid.tz,
            horizon=horizon,
            weather=weather,
            holidays=holidays,
            events=events,
            forecaster=forecaster,
            order=order,
        )
        study = study_fleet(fleet, settings)
    prediction = forecast_groups(study.portrait.loads, group_labels(study.model.k).cast(pl.String).to_list(), outlook)
    for note in prediction.notes:
        log.warning(note)
    return Analysis(study, prediction, inputs=fleet.inputs + side_inputs)
