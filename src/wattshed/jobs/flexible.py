"""`disaggregate` on fleet readings: each meter's flexible load, and what drives each segment's peak."""

from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import polars as pl

from wattshed.appliances.flexible import table
from wattshed.appliances.flexible.examination import Examination, examine_fleet
from wattshed.core.output import OutputFolder
from wattshed.jobs.labelling import label_meters
from wattshed.jobs.result import Result
from wattshed.readings.fleet import open_fleet
from wattshed.readings.options import FleetOptions, Sources
from wattshed.readings.side_tables import read_labels, read_weather
from wattshed.report.flexible import flexible_findings, flexible_page
from wattshed.report.page import Page
from wattshed.segments import SegmentSettings


@dataclass(frozen=True, repr=False)
class FlexibleLoad(Result):
    examination: Examination

    @cached_property
    def flexible(self) -> pl.DataFrame:
        """Each meter's flexible kW by `day_type` and `hour`. `save` streams this instead of building it."""
        return self.examination.flexible.collect()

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
        folder.table(table.NAME, self.examination.flexible.stream())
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
        labelling = label_meters(fleet, labels.table if labels else None, settings)
        titles = labelling.titles("{label} · {name}")
        examination = examine_fleet(fleet, outdoors.table if outdoors else None, labelling.grouping.members, titles)
        side_inputs = tuple(path for side in (labels, outdoors) if side for path in side.inputs)
        return FlexibleLoad(examination, inputs=fleet.inputs + side_inputs)
