"""`score`: how well an estimate matches the sub-meters, beside always answering zero."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Unpack, get_args

import numpy as np
import polars as pl

from wattshed.appliances.metrics import Errors, best_matches, on_threshold_w
from wattshed.appliances.series import appliance_columns, as_given
from wattshed.core.arrays import Floats
from wattshed.core.errors import InputError
from wattshed.core.output import OutputFolder
from wattshed.core.tables import TableFormat
from wattshed.jobs.disaggregate import Disaggregation
from wattshed.jobs.result import Result
from wattshed.readings.homes import Home, read_home
from wattshed.readings.options import ReadOptions, Sources


@dataclass(frozen=True)
class ApplianceScore:
    appliance: str
    estimated_as: str | None
    errors: Errors
    always_zero: Errors


@dataclass(frozen=True, repr=False)
class Score(Result):
    appliances: tuple[ApplianceScore, ...]
    overall: ApplianceScore
    minutes: int
    unscored: tuple[str, ...]
    """Sub-meters for which the estimate has no column."""

    @property
    def table(self) -> pl.DataFrame:
        return pl.json_normalize([asdict(row) for row in (*self.appliances, self.overall)], separator="_")

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "inputs"}

    def summary(self) -> str:
        def cells(row: ApplianceScore) -> list[str]:
            matched = "" if row.estimated_as == row.appliance else f" = {row.estimated_as or 'nothing'}"
            ours, zero = _formatted(row.errors), _formatted(row.always_zero)
            return [row.appliance + matched, *(f"{a} ({b})" for a, b in zip(ours, zero, strict=True))]

        rows = [["appliance", "MAE, W", "F1", "energy error", "normalised error"]]
        rows += map(cells, (*self.appliances, self.overall))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
        notes = [f"Not in the estimate, so not scored: {', '.join(self.unscored)}."] if self.unscored else []
        return "\n".join([f"Over {self.minutes:,} one-minute means, with always-zero in brackets:", "", *lines, *notes])

    def write(self, folder: OutputFolder) -> None:
        folder.table("scores", self.table)


def score(estimate: Sources, truth: Sources, *, match: bool = False, **options: Unpack[ReadOptions]) -> Score:
    """Compare a disaggregation (its result, table or folder) with a home's sub-meters, minute by minute.

    Columns are paired by name. With `match`, each sub-meter takes the column that fits it best, one to one, as suits
    discovered appliances.
    """
    # The reading options describe the sub-meters' files. An estimate is in watts, whatever its columns are called.
    ours = read_home(_appliances_table(estimate), {"tz": options.get("tz"), "unit": "W"}, need_mains=False)
    theirs = read_home(truth, options, need_mains=False)
    our_names, their_names = (appliance_columns(home.table.collect_schema()) for home in (ours, theirs))
    scored = [name for name in their_names if match or name in our_names]
    if not (scored and our_names):
        raise InputError(
            f"{as_given(ours)} ({', '.join(our_names) or 'no appliances'}) and {as_given(theirs)} "
            f"({', '.join(their_names) or 'no sub-meters'}) have no appliance in common. Give the estimate first and a "
            "home with sub-meters second; add --match if the names differ."
        )
    estimates_w, truths_w = _shared_minutes(ours, our_names, theirs, scored)
    columns = best_matches(estimates_w, truths_w) if match else [our_names.index(name) for name in scored]
    rows, pooled = [], []
    for name, column, truth_w in zip(scored, columns, truths_w, strict=True):
        estimate_w = np.zeros_like(truth_w) if column is None else estimates_w[column]
        if (known := np.isfinite(estimate_w + truth_w)).any():
            on_w = np.full(known.sum(), on_threshold_w(truth_w[known]))
            pooled.append(np.array([estimate_w[known], truth_w[known], on_w]))
            rows.append(_compare(name, None if column is None else our_names[column], *pooled[-1]))
    if not rows:
        raise InputError(
            f"{as_given(ours)} and {as_given(theirs)} have no minute in common. Check their dates, and --tz."
        )
    unscored = tuple(name for name in their_names if name not in [row.appliance for row in rows])
    overall = _compare("all", "all", *np.hstack(pooled))
    return Score(tuple(rows), overall, truths_w.shape[1], unscored, inputs=ours.inputs + theirs.inputs)


def _appliances_table(source: Sources) -> Sources:
    if isinstance(source, Disaggregation):
        return source.appliances
    if not isinstance(source, str | Path):
        return source
    found = [path for kind in get_args(TableFormat) if (path := Path(source, f"appliances.{kind}")).is_file()]
    return max(found, key=lambda path: path.stat().st_mtime, default=source)


def _shared_minutes(ours: Home, our_names: list[str], theirs: Home, their_names: list[str]) -> tuple[Floats, Floats]:
    """Two (appliances, minutes) arrays of mean watts."""

    def by_minute(home: Home, names: list[str]) -> pl.DataFrame:
        means = pl.selectors.by_name(names).cast(pl.Float64).fill_nan(None).mean()
        minutes = home.table.group_by(pl.col("timestamp").dt.epoch("s") // 60).agg(means)
        return minutes.collect(engine="streaming").sort("timestamp")

    a, b = by_minute(ours, our_names), by_minute(theirs, their_names)
    _, in_a, in_b = np.intersect1d(a["timestamp"].to_numpy(), b["timestamp"].to_numpy(), return_indices=True)
    return a.drop("timestamp").to_numpy()[in_a].T, b.drop("timestamp").to_numpy()[in_b].T


def _compare(name: str, estimated_as: str | None, estimate_w: Floats, truth_w: Floats, on_w: Floats) -> ApplianceScore:
    zero = Errors.of(np.zeros_like(truth_w), truth_w, on_w)
    return ApplianceScore(name, estimated_as, Errors.of(estimate_w, truth_w, on_w), zero)


def _formatted(errors: Errors) -> list[str]:
    values = (errors.mae_w, ".1f"), (errors.f1, ".2f"), (errors.energy_error, "+.0%"), (errors.normalised_error, ".3f")
    return ["-" if value is None else format(value, style) for value, style in values]
