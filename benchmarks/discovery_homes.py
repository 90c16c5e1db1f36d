"""Discovery from the mains alone, judged by sub-meters that it never sees: its error, and how often names are right.

Error is the sum of absolute errors over the sum of the truth, on one-minute means, with found appliances matched one
to one to sub-meters; always answering zero scores 1. A home is its first 28 days of readings.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import wattshed
from wattshed.appliances.discovery.fitting import ALWAYS_ON
from wattshed.appliances.metrics import best_matches

UK = {"kettle": "kettle", "dishwasher": "dishwasher", "washing_machine": "washing machine", "microwave": "microwave"}
US = {"fridge": "fridge", "dishwasher": "dishwasher", "microwave": "microwave"}
# Each home's scored sub-meters and their kinds. A circuit of several appliances has none.
KINDS = {
    "redd_1": {**US, "washer_dryer_10": "dryer"},
    "redd_2": {**US, "lighting": "lighting"},
    "redd_6": {"fridge": "fridge", "air_conditioning_16": "air conditioner", "electric_heat": None, "lighting": None},
    "ukdale_2": UK,
    "refit_2": UK,
    "emporia_1": {"heat_pump": "heat pump", "water_heater": "water heater", "dryer": "dryer", "well": "well pump"},
    "ideal_65": {"shower": "electric shower", "washing_machine": "washing machine", "dishwasher": "dishwasher"},
    "uci_1": {"kitchen": None, "laundry": None, "water_heater_ac": "water heater"},
    "ampds_1": {"dryer": "dryer", "dishwasher": "dishwasher", "fridge": "fridge", "heat_pump": "heat pump"},
}
SIMULATED = {
    n: n.replace("_", " ") for n in ["fridge", "kettle", "dishwasher", "washing_machine", "dryer", "water_heater"]
}
# The first day and the length of stretches that played no part in choosing the settings.
UNSEEN = [("ukdale_2", 73, 17), ("ideal_65", 28, 17), ("refit_2", 100, 28), ("refit_2", 250, 28), ("refit_2", 350, 28)]
# Days, seconds between readings, and seed.
SIMULATIONS = [(7, 1, 101), (14, 10, 102), (14, 30, 103), (14, 60, 104), (2, 10, 105)]
# A dryer metered on one leg of two shows just under half.
SAME_APPLIANCE_SHARE = 0.4
VERDICTS = ["right", "wrong", "not checkable", "unknown"]
MINUTE = pl.col("timestamp").dt.truncate("1m")


def stretch(data, name, first_day=0, days=28):
    table = pl.read_parquet(data / "homes" / f"{name}.parquet")
    day = (MINUTE.rank("dense") - 1) // 1440
    return table.filter(day.is_between(first_day, first_day + days - 1))


def verdict(appliance, found_w, truths_w, kinds):
    """A name cannot be checked if no sub-meter covers the load and the home has none on an appliance of that kind."""
    if appliance.confidence is None:
        return "unknown"
    kind = appliance.name.partition(" (")[0]
    shares = np.minimum(truths_w, found_w[:, None]).sum(0) / max(found_w.sum(), 1)
    actual = list(kinds.values())[shares.argmax()] if shares.max() > SAME_APPLIANCE_SHARE else None
    return "right" if kind == actual else "wrong" if actual or kind in kinds.values() else "not checkable"


def judged(title, home, kinds):
    result = wattshed.disaggregate(home.select("timestamp", pl.selectors.starts_with("mains")))
    found, truth = (t.group_by(MINUTE).mean().sort("timestamp") for t in (result.appliances, home))
    truths_w = np.nan_to_num(truth.select(*kinds).to_numpy())
    found_w = found.select(result.model.names).to_numpy().T
    matched_w = [0 * found_w[0] if row is None else found_w[row] for row in best_matches(found_w, truths_w.T)]
    error = np.abs(matched_w - truths_w.T).sum(dtype=float) / truths_w.sum(dtype=float)
    switched = [appliance for appliance in result.model.appliances if appliance.name != ALWAYS_ON]
    verdicts = {a.name: verdict(a, found[a.name].to_numpy(), truths_w, kinds) for a in switched}
    counts = Counter(verdicts.values())
    wrong = ", ".join(name for name in verdicts if verdicts[name] == "wrong")
    print(f"| {title} | {error:.2f} | {' | '.join(str(counts[v]) for v in VERDICTS)} | {wrong} |", flush=True)
    return error, counts


def table(cases):
    print(f"\n| home | error | {' | '.join(VERDICTS)} | wrongly named |\n|---|{'--:|' * 5}---|")
    errors, counts = zip(*(judged(*case) for case in cases), strict=True)
    print(f"| **all** | **{np.mean(errors):.2f}** | {' | '.join(str(sum(c[v] for c in counts)) for v in VERDICTS)} | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder that holds homes/NAME.parquet")
    data = parser.parse_args().data
    table(
        (f"{days} days at {step_s} s", wattshed.simulate("home", days=days, step_s=step_s, seed=seed).home, SIMULATED)
        for days, step_s, seed in SIMULATIONS
    )
    if data:
        table((name, stretch(data, name), kinds) for name, kinds in KINDS.items())
        table((f"{name} from day {day}", stretch(data, name, day, days), KINDS[name]) for name, day, days in UNSEEN)


if __name__ == "__main__":
    main()
