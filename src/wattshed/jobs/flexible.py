"""`disaggregate` on fleet readings: each meter's flexible load, and what drives each segment's peak."""

from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import polars as pl
from polars.io.plugins import register_io_source

from wattshed.appliances.flexible import table
from wattshed.appliances.flexible.examination import Examination, examine_fleet
from wattshed.appliances.flexible.peaks import TOTAL
from wattshed.core.errors import InputError
from wattshed.core.output import OutputFolder
from wattshed.core.progress import log
from wattshed.jobs.result import Result
from wattshed.readings.fleet import Fleet, open_fleet
from wattshed.readings.options import FleetOptions, Sources
from wattshed.readings.side_tables import read_labels, read_weather
from wattshed.report import wording
from wattshed.report.flexible import flexible_findings, flexible_page
from wattshed.report.page import Page
from wattshed.segments import SegmentSettings, fit_segments
from wattshed.segments.labels import SET_ASIDE

_UNGROUPED = str(SET_ASIDE)


@dataclass(frozen=True, repr=False)
class FlexibleLoad(Result):
    examination: Examination

    @cached_property
    def flexible(self) -> pl.DataFrame:
        """Each meter's flexible kW by `day_type` and `hour`. `save` streams this instead of building it."""
        return pl.concat(self.examination.days.frames())

    @property
    def meters(self) -> pl.DataFrame:
        """A row per meter: the size and daily energy of each load found, or the `reason` that it was set aside."""
        return self.examination.meters

    @property
    def peaks(self) -> pl.DataFrame:
        """What each segment's peak, and the fleet's, is made of."""
        return self.examination.loads.peaks

    def report(self) -> Page:
        return flexible_page(self.examination)

    def summary(self) -> str:
        return "\n".join(flexible_findings(self.examination))

    def write(self, folder: OutputFolder) -> None:
        folder.table(table.NAME, register_io_source(lambda *_: self.examination.days.frames(), schema=table.SCHEMA))
        folder.table("meters", self.meters)
        folder.table("peaks", self.peaks)
        folder.text("report.html", self.report().html())


def find_flexible(
    sources: Sources,
    *,
    weather: Sources | None = None,
    segments: Sources | None = None,
    seed: int = 0,
    **options: Unpack[FleetOptions],
) -> FlexibleLoad:
    """Find vehicle charging and storage loads in meter readings, and with `weather` heating and cooling too.

    `segments` is a `labels` table of the groups whose peaks are explained. Without it, the fleet is segmented first.
    """
    settings = SegmentSettings(seed=seed)
    labels = None if segments is None else read_labels(segments)
    with open_fleet(sources, options) as fleet:
        outdoors = None if weather is None else read_weather(weather, fleet.grid.tz)
        groups, names = _fitted_groups(fleet, settings) if labels is None else _given_groups(fleet, labels.table)
        examination = examine_fleet(fleet, outdoors.table if outdoors else None, groups, names)
        side_inputs = tuple(path for side in (labels, outdoors) if side for path in side.inputs)
        return FlexibleLoad(examination, inputs=fleet.inputs + side_inputs)


def _fitted_groups(fleet: Fleet, settings: SegmentSettings) -> tuple[pl.DataFrame, dict[str, str]]:
    model = fit_segments(fleet, settings).model
    names = {str(segment): f"{segment} · {name}" for segment, name in enumerate(model.names)}
    return model.labels.select("meter_id", pl.col("segment").cast(pl.String)), names | {_UNGROUPED: "no segment"}


def _given_groups(fleet: Fleet, labels: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, str]]:
    groups = fleet.meter_ids.to_frame().join(labels, "meter_id", "left", maintain_order="left")
    if (unlabelled := groups["segment"].null_count()) == len(groups):
        raise InputError(f"--segments names none of the meters in {fleet.name}, such as {groups[0, 'meter_id']}.")
    if unlabelled:
        log.warning("--segments leaves out %s; they count in no segment.", wording.count(unlabelled, "meter"))
    groups = groups.with_columns(pl.col("segment").fill_null(_UNGROUPED))
    given = sorted(set(groups["segment"].unique()) - {_UNGROUPED}, key=lambda label: (len(label), label))
    if TOTAL in given:
        raise InputError(f"--segments has a segment called {TOTAL!r}, which stands for the whole fleet. Rename it.")
    names = {label: f"segment {label}" if label.isdecimal() else label for label in given}
    return groups, names | {_UNGROUPED: "no segment"}
