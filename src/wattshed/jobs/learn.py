"""`learn`: a model of a home's appliances, from its mains and sub-meters."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Unpack, get_args

from wattshed.appliances.learning import learn_model, require_seed
from wattshed.appliances.model import DEFAULT_LOOKAHEAD_S, SLOWEST_STEP_S, ApplianceModel, Design, Plugins
from wattshed.appliances.series import Recording
from wattshed.appliances.storage import MODEL_FILE, ModelSource, load_model, write_appliance_model
from wattshed.core.errors import InputError
from wattshed.core.output import OutputFolder, PathLike, staged_file
from wattshed.core.progress import log
from wattshed.core.tables import TableFormat
from wattshed.core.times import Duration, duration_s
from wattshed.fhmm.model import Preset
from wattshed.jobs.result import Result
from wattshed.readings.homes import read_home
from wattshed.readings.options import ReadOptions, Sources
from wattshed.report.appliances import describe_model

_LONGEST_LOOKAHEAD_S = 86_400
_FEW_RUNS = 4


@dataclass(frozen=True, repr=False)
class Learned(Result):
    model: ApplianceModel

    def summary(self) -> str:
        return describe_model(self.model)

    def write(self, folder: OutputFolder) -> None:
        write_appliance_model(self.model, folder.path(MODEL_FILE))

    def save(self, out: PathLike, format: TableFormat = "csv") -> list[Path]:
        """Write the model to the one file `out`."""
        with staged_file(out, self.inputs) as path:
            write_appliance_model(self.model, path)
        return [Path(out)]


def learn(
    homes: Sources,
    *,
    lookahead: Duration = timedelta(seconds=DEFAULT_LOOKAHEAD_S),
    step: Duration | None = None,
    reactive: bool = True,
    preset: Preset = "default",
    plugins: Plugins | None = None,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> Learned:
    """Learn every sub-metered appliance of a home, or of a list of homes whose sub-meters share names.

    lookahead: how long a live result may wait for later readings, such as `5min`. Longer is more accurate.
    step: average the readings to this interval first, for mains that will come at that rate.
    reactive: False leaves out `mains_reactive`, for mains that will come without it.
    preset: "paper" keeps to the thesis: transient features only, one change per event, and no durations.
    """
    require_seed(seed)
    lookahead_s = duration_s(lookahead, "--lookahead")
    if not 0 <= lookahead_s <= _LONGEST_LOOKAHEAD_S:
        raise InputError(f"--lookahead is {lookahead}; use a time from 0s to 24h.")
    if preset not in get_args(Preset):
        raise InputError(f"The preset is {preset!r}; use 'default' or 'paper'.")
    read = [read_home(source, options) for source in (homes if isinstance(homes, list | tuple) else [homes])]
    if not read:
        raise InputError("There is no home to learn from. Give at least one.")
    recordings = [Recording.of(home) for home in read]
    step_s = _common_step_s(recordings, None if step is None else duration_s(step, "--step"))
    design = Design(
        step_s,
        lookahead_s,
        reactive=reactive and all(recording.has_reactive for recording in recordings),
        context=preset != "paper",
        preset=preset,
        plugins=plugins or Plugins(),
    )
    recordings = [r if step is None and design.suits(r.mains.step_s) else r.averaged(step_s) for r in recordings]
    model = learn_model(recordings, design, seed)
    _report_doubts(model, ", ".join(recording.name for recording in recordings))
    return Learned(model, inputs=tuple(path for home in read for path in home.inputs))


def rename(model: ModelSource, names: Mapping[str, str]) -> Learned:
    """A model with some of its appliances renamed, from old name to new."""
    return Learned(load_model(model).renamed(names))


def _common_step_s(recordings: list[Recording], wanted_s: float | None) -> float:
    for recording in recordings:
        if not recording.submeters_w:
            raise InputError(
                f"{recording.name} has no sub-meters to learn from. Add a column of watts for each appliance, "
                "or let `disaggregate` find appliances with no model."
            )
    slowest = max(recordings, key=lambda recording: recording.mains.step_s)
    step_s = slowest.mains.step_s
    if not 0 < step_s <= SLOWEST_STEP_S:
        raise InputError(
            f"{slowest.name} has a reading every {step_s:g} s, in which appliances cannot be seen to switch. "
            f"Give readings at most {SLOWEST_STEP_S:g} s apart."
        )
    if wanted_s is not None and not step_s <= wanted_s <= SLOWEST_STEP_S:
        raise InputError(f"--step is {wanted_s:g} s; use from {step_s:g} s, the rate of {slowest.name}, to 2min.")
    return wanted_s or step_s


def _report_doubts(model: ApplianceModel, source: str) -> None:
    for appliance in model.appliances:
        if len(appliance.power_w) == 1:
            log.warning(
                "Could not learn %s: %s. It is given a constant %.0f W.",
                appliance.name,
                appliance.description,
                appliance.power_w[0],
            )
        elif appliance.runs < _FEW_RUNS:
            log.warning(
                "%s switched on fewer than %d times, so expect it to be missed at times.", appliance.name, _FEW_RUNS
            )
    if all(len(appliance.power_w) == 1 for appliance in model.appliances):
        raise InputError(f"No appliance could be learned from {source}. Check that it is in watts, or give more days.")
