"""Names from the table in kinds.toml, each with a confidence."""

import math
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from wattshed.appliances.discovery.habits import Habits

LEAST_CONFIDENCE = 0.5
_LEAST_HINT = 0.2
# A habit outside its range counts against a kind by the log of the ratio, in these units.
_POWER_TOLERANCE, _TOLERANCE = 0.12, 0.35
_NEGLIGIBLE = 0.02
# Habits seen in this many pulses get half the confidence.
_DOUBTFUL_PULSES = 1.0


class Kind(NamedTuple):
    prior: float
    most: int
    ranges: Mapping[str, Sequence[float]]

    def fit(self, habits: Habits) -> float:
        """1 if every habit that was measured is within its range, falling towards 0 outside."""
        squares = 0.0
        for habit, (low, high) in self.ranges.items():
            if (value := getattr(habits, habit)) is not None:
                miss = math.log((value + _NEGLIGIBLE) / (min(max(value, low), high) + _NEGLIGIBLE))
                squares += (miss / (_POWER_TOLERANCE if habit == "power_w" else _TOLERANCE)) ** 2
        return math.exp(-squares / 2)


class Label(NamedTuple):
    name: str
    confidence: float | None
    """That the name is right; None for an unknown."""
    description: str


@cache
def kinds() -> dict[str, Kind]:
    table = tomllib.loads(files(__package__).joinpath("kinds.toml").read_text("utf-8"))
    return {name: Kind(row.pop("prior"), row.pop("most", 1), row) for name, row in table.items()}


def likeliest(habits: Habits) -> tuple[str, float]:
    """The kind that fits best, and a confidence that falls if another fits too or the load was seldom seen."""
    scores = {name: kind.prior * kind.fit(habits) for name, kind in kinds().items()}
    best = max(scores, key=scores.__getitem__)
    seen = habits.runs * habits.pulses_per_run**0.5
    lead = scores[best] / sum(scores.values()) if scores[best] else 0.0
    return best, scores[best] * math.sqrt(lead) * seen / (seen + _DOUBTFUL_PULSES)


def label_loads(habits: Sequence[Habits | None], power_w: Sequence[float]) -> list[Label]:
    """Distinct names. Where more loads fit a kind than a home has of it, the surest get the name."""
    guesses = [likeliest(own) if own else ("", 0.0) for own in habits]
    labels: dict[int, Label] = {}
    taken: Counter[str] = Counter()
    for at in sorted(range(len(habits)), key=lambda at: -guesses[at][1]):
        (kind, confidence), description = guesses[at], _rhythm(habits[at])
        named = confidence >= LEAST_CONFIDENCE and taken[kind] < kinds()[kind].most
        name = kind if named else f"unknown {_rounded(power_w[at])}"
        if not named and confidence >= _LEAST_HINT:
            description += f"; nearest kind: {kind}"
        taken[name] += 1
        name += f" ({taken[name]})" * (taken[name] > 1)
        labels[at] = Label(name, round(confidence, 2) if named else None, description)
    return [labels[at] for at in range(len(habits))]


def _rounded(power_w: float) -> str:
    return f"{power_w / 1000:.1f} kW" if round(power_w, -1) >= 1000 else f"{round(power_w, -1):.0f} W"


def _rhythm(habits: Habits | None) -> str:
    if not habits:
        return "large and varying, with no clear steps; may be several loads, often heating or cooling"
    minutes, daily = habits.pulse_minutes, habits.pulses_per_day
    length = (
        f"{60 * minutes:.0f} s" if minutes < 1 else f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:.1f} h"
    )
    often = (
        f"{daily:.0f} times a day"
        if daily >= 1.5
        else "about daily"
        if daily > 2 / 3
        else f"every {1 / daily:.0f} days"
    )
    return f"on for {length} at a time, {often}" + ", and at varying power besides" * habits.varies
