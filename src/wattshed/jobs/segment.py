"""`segment`, `assign` and `update`: group meters, and keep the groups current."""

import filecmp
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Unpack

import polars as pl

from wattshed.core.errors import InputError
from wattshed.core.output import OutputFolder, PathLike
from wattshed.core.times import zone_name
from wattshed.jobs.result import Result
from wattshed.readings.fleet import Fleet, open_fleet
from wattshed.readings.options import FleetOptions, Sources
from wattshed.report import wording
from wattshed.report.analysis import analysis_page, findings
from wattshed.report.page import Page
from wattshed.segments import SegmentModel, SegmentSettings, certificate, fit_segments
from wattshed.segments.assigning import assign_meters
from wattshed.segments.labels import sizes_of
from wattshed.segments.model import FILE_NAME, model_path
from wattshed.segments.portrait import group_labels, portray, segment_loads
from wattshed.segments.settings import Profile
from wattshed.segments.study import Study
from wattshed.segments.updating import fold_in, resettle

# What only some jobs write beside a model, and what would be taken for part of the next model's results.
_BESIDE_A_MODEL = ("forecast.csv", "forecast.parquet", "moves.csv", "moves.parquet", "summary.json")


@dataclass(frozen=True, repr=False)
class Segmentation(Result):
    study: Study

    @property
    def model(self) -> SegmentModel:
        """What `assign` and `update` take."""
        return self.study.model

    @cached_property
    def labels(self) -> pl.DataFrame:
        """`meter_id`, `segment` (-1 is set aside) and the `reason` for that."""
        return self.model.labels.sort("meter_id")

    @property
    def segments(self) -> pl.DataFrame:
        """Each segment's `name`, size, energy and share of the peak."""
        return self.study.segments

    @cached_property
    def centers(self) -> pl.DataFrame:
        return self.model.centers_table()

    @cached_property
    def loads(self) -> pl.DataFrame:
        """The virtual consumers: `segment`, `timestamp`, `kwh`, `filled_kwh` and `meters`."""
        return self.study.portrait.loads.table(group_labels(self.model.k))

    @property
    def quality(self) -> pl.DataFrame:
        """A row per meter and finding, such as a gap or a spike."""
        return self.study.portrait.findings

    @property
    def certificate(self) -> certificate.Certificate | None:
        return self.study.certificate

    def report(self) -> Page:
        return analysis_page(self.study, None)

    def summary(self) -> str:
        return "\n".join(findings(self.study, None))

    def write(self, folder: OutputFolder) -> None:
        for name in ("labels", "segments", "centers", "loads", "quality"):
            folder.table(name, getattr(self, name), self.model.tz)
        folder.text("report.html", self.report().html())
        self.model.write(folder.path(FILE_NAME))
        self._write_extras(folder)
        # A model may hold days whose files are long gone, so another one never simply replaces it.
        if (earlier := folder.earlier(FILE_NAME)).is_file() and not filecmp.cmp(earlier, folder.path(FILE_NAME), False):
            folder.retire(FILE_NAME, *(name for name in _BESIDE_A_MODEL if not folder.path(name).exists()))

    def _write_extras(self, folder: OutputFolder) -> None:
        """The files that a job adds to those of `segment`."""


@dataclass(frozen=True, repr=False)
class Update(Segmentation):
    """`labels` covers every meter so far, and `loads` the new files."""

    @property
    def moves(self) -> pl.DataFrame:
        """`meter_id`, `previous_segment` and `segment` of each known meter whose segment changed."""
        return self.study.moves

    def _write_extras(self, folder: OutputFolder) -> None:
        folder.table("moves", self.moves)


@dataclass(frozen=True, repr=False)
class Assignment(Result):
    labels: pl.DataFrame
    loads: pl.DataFrame
    names: tuple[str, ...]
    """By segment."""
    tz: str

    def summary(self) -> str:
        sizes = sizes_of(self.labels, len(self.names))
        lines = [f"{size:>9,}  {segment} · {self.names[segment]}" for segment, size in enumerate(sizes)]
        reasons = self.labels["reason"].drop_nulls().value_counts().sort("reason").rows()
        lines += [f"{meters:>9,}  set aside: {reason}" for reason, meters in reasons]
        return "\n".join([f"Placed {sizes.sum():,} of {wording.count(len(self.labels), 'meter')}:", *lines])

    def write(self, folder: OutputFolder) -> None:
        folder.table("labels", self.labels)
        folder.table("loads", self.loads, self.tz)
        if folder.earlier(FILE_NAME).is_file():
            folder.retire(f"labels.{folder.format}", f"loads.{folder.format}")


Model = PathLike | SegmentModel | Segmentation


def segment(
    sources: Sources,
    k: int | None = None,
    *,
    profile: Profile = "shape",
    min_share: float | None = None,
    certify: bool = False,
    seed: int = 0,
    **options: Unpack[FleetOptions],
) -> Segmentation:
    """Group meters into `k` segments, or into as many as suit them.

    `profile` compares meters by the `shape` of their typical weekday and weekend, or by their whole `series`. A group
    needs `min_share` of the meters to become a segment (by default 3%, and less for a `k` above 8). `certify` proves
    how near the best possible the result is.
    """
    settings = SegmentSettings(k, profile, min_share, certify, seed)
    with open_fleet(sources, options) as fleet:
        return Segmentation(study_fleet(fleet, settings), inputs=fleet.inputs)


def assign(sources: Sources, model: Model, **options: Unpack[FleetOptions]) -> Assignment:
    """Place meters in the segments of `model`, which stay as they are. `tz` and `load` default to the model's."""
    saved, read = _open_model(model)
    with open_fleet(sources, _as_fitted(saved, options)) as fleet:
        labels = assign_meters(fleet, saved)
        loads = segment_loads(fleet, labels, saved.k).table(group_labels(saved.k))
        return Assignment(labels.sort("meter_id"), loads, saved.names, fleet.grid.tz, inputs=fleet.inputs + read)


def update(
    sources: Sources,
    model: Model,
    *,
    skip_revised: bool = False,
    certify: bool = False,
    **options: Unpack[FleetOptions],
) -> Update:
    """Fold new days or meters into `model`, without its earlier files. Segments keep their ids.

    Days that it holds already are not counted again. Revised days replace the saved ones where every day of that meter
    is given again; otherwise they are refused by name, or with `skip_revised` passed over.
    """
    saved, read = _open_model(model)
    if (tz := options.get("tz")) and zone_name(tz) != saved.tz:
        raise InputError(f"--tz is {tz}, but the model's days are laid out in {saved.tz}. Leave out --tz.")
    if certify and saved.series:
        raise InputError("Certifying whole series needs all of the readings. Use `segment --certify` on every file.")
    with open_fleet(sources, _as_fitted(saved, options)) as fleet:
        previous = saved.labels
        saved, changes = fold_in(fleet, saved, skip_revised=skip_revised)
        saved, moves = resettle(saved, previous, changes)
        proof = certificate.certify(fleet, saved) if certify else None
        study = Study(fleet.name, saved, portray(fleet, saved), certificate=proof, changes=changes, moves=moves)
        return Update(study, inputs=fleet.inputs + read)


def study_fleet(fleet: Fleet, settings: SegmentSettings) -> Study:
    fit = fit_segments(fleet, settings)
    return Study(fleet.name, fit.model, portray(fleet, fit.model), fit.choice, fit.certificate)


def _open_model(model: Model) -> tuple[SegmentModel, tuple[Path, ...]]:
    if isinstance(model, Segmentation):
        return model.model, ()
    if isinstance(model, SegmentModel):
        return model, ()
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"The model is a {type(model).__name__}; give what `segment` returned, or where it was saved.")
    path = model_path(model)
    # Under its usual name it needs no guard: `Segmentation.write` keeps the model that it succeeds.
    return SegmentModel.read(path), () if path.name == FILE_NAME else (path,)


def _as_fitted(model: SegmentModel, options: FleetOptions) -> FleetOptions:
    if options.get("load", model.load) != model.load:
        raise InputError(
            f"--load is {options['load']}, but the model was fitted on {model.load} load. Leave out --load."
        )
    return {**options, "tz": options.get("tz") or model.tz, "load": model.load}
