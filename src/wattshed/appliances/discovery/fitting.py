"""From a recording without sub-meters to the kind of model that `learn` makes from one with them."""

from dataclasses import replace

import numpy as np

from wattshed.appliances.discovery.habits import habits_of, sleeping
from wattshed.appliances.discovery.loads import Load, find_loads, weighted_median, with_variable_load
from wattshed.appliances.discovery.naming import label_loads
from wattshed.appliances.discovery.sample import always_on_w, usable_mains
from wattshed.appliances.events import Spans
from wattshed.appliances.learning import learn_model
from wattshed.appliances.model import Appliance, ApplianceModel, Design
from wattshed.appliances.series import Recording
from wattshed.appliances.tracking import decode
from wattshed.core.arrays import Floats
from wattshed.core.progress import log

ALWAYS_ON = "always on"
_DECODING_ROUNDS = 2
# A decoded state is believed where the power that is still unexplained comes to this share of it.
_LEAST_ROOM = 0.8


def discover(recording: Recording, *, seed: int = 0) -> ApplianceModel:
    """The appliances that the mains show, the largest user of energy first, and then the always-on load."""
    recording = replace(recording, mains=usable_mains(recording))
    design = Design(recording.mains.step_s, reactive=recording.has_reactive)
    spans, base_w = design.find_events(recording.mains), always_on_w(recording.mains)
    always_on = Appliance.constant(ALWAYS_ON, base_w, "standby, routers and whatever else never stops")
    excess_w = spans.level_w - base_w
    loads = find_loads(spans, excess_w, design.step_s, seed)
    if not loads:
        log.warning(
            f"No appliance switches on and off in {recording.name} often enough to be told apart, so only the "
            "always-on load is shown. Check that the mains are in watts, or give a longer recording."
        )
        return ApplianceModel(design, (always_on,))
    for _ in range(_DECODING_ROUNDS):
        loads = _completed(loads, recording, spans, excess_w, seed)
    loads = sorted(with_variable_load(loads, spans, excess_w), key=lambda load: -load.watts @ spans.duration_s)
    model = _learned(loads, recording, spans, design, seed)
    # What could not be learned comes back as a constant, and is better left in `other`.
    followed = [(load, found) for load, found in zip(loads, model.appliances, strict=True) if len(found.power_w) > 1]
    return replace(model, appliances=(*_named(followed, spans, design), always_on))


def _completed(loads: list[Load], recording: Recording, spans: Spans, excess_w: Floats, seed: int) -> list[Load]:
    """Add the runs that pairing missed but the decoder finds: cut by a gap, or begun along with another load.

    This model has no classifier, which would only learn the omissions by heart.
    """
    design = Design(recording.mains.step_s, transient=False, context=False)
    model = _learned(loads, recording, spans, design, seed)
    decided = decode(model, recording.mains)
    rest_w, completed = excess_w - sum(load.watts for load in loads), []
    for load, decoded_w in zip(loads, (decided.span_watts * (decided.states > 0)).T, strict=True):
        added_w = decoded_w * ((load.watts == 0) & (rest_w > _LEAST_ROOM * decoded_w))
        rest_w = rest_w - added_w
        completed.append(replace(load, watts=load.watts + added_w))
    return completed


def _learned(loads: list[Load], recording: Recording, spans: Spans, design: Design, seed: int) -> ApplianceModel:
    submeters_w = {str(at): load.watts.astype(np.float32).repeat(spans.readings) for at, load in enumerate(loads)}
    return learn_model([replace(recording, submeters_w=submeters_w)], design, seed)


def _named(followed: list[tuple[Load, Appliance]], spans: Spans, design: Design) -> list[Appliance]:
    asleep = sleeping(spans)
    habits = [habits_of(load, spans, asleep, design) for load, _ in followed]
    power_w = [weighted_median(load.watts, load.watts * spans.duration_s) for load, _ in followed]
    return [
        replace(appliance, name=label.name, confidence=label.confidence, description=label.description)
        for (_, appliance), label in zip(followed, label_loads(habits, power_w), strict=True)
    ]
