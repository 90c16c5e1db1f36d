"""The script that an analyst would write in place of `wattshed analyze`: pandas, scikit-learn and statsforecast.

It does less: no cleaning, no quality findings and no report. `segments_analyze.py` runs it as

    python segments_script.py READINGS.csv ZONE OUT_FOLDER
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from statsforecast import StatsForecast
from statsforecast.models import MSTL, AutoARIMA


def main(source: str, tz: str, out: str) -> None:
    readings = pd.read_csv(source, dtype={"meter_id": "category"})
    readings["timestamp"] = pd.to_datetime(readings["timestamp"], format="ISO8601", utc=True)
    readings["kwh"] -= readings["export_kwh"].fillna(0)
    local = readings["timestamp"].dt.tz_convert(tz)

    places = [readings["meter_id"], local.dt.dayofweek >= 5, local.dt.hour]
    typical = readings["kwh"].groupby(places, observed=True).mean().unstack([1, 2])
    shapes = typical.div(typical.abs().mean(axis=1), axis=0).dropna()
    splits = [KMeans(k, random_state=0).fit_predict(shapes) for k in range(3, 11)]
    best = max(splits, key=lambda split: silhouette_score(shapes, split, sample_size=2000, random_state=0))
    labels = pd.Series(best, shapes.index, name="segment")

    segment = readings["meter_id"].map(labels).astype(float).fillna(-1).astype(int)
    loads = readings["kwh"].groupby([segment.rename("segment"), readings["timestamp"]]).sum()
    series = loads.drop(-1, errors="ignore").rename_axis(["unique_id", "ds"]).rename("y").reset_index()
    series["ds"] = series["ds"].dt.tz_localize(None)
    step = series["ds"].diff().median()
    day = pd.Timedelta(days=1) // step
    model = MSTL([day, 7 * day], AutoARIMA())
    forecast = StatsForecast([model], f"{step.seconds // 60}min", n_jobs=-1).forecast(df=series, h=day, level=[90])

    Path(out).mkdir(exist_ok=True)
    for name, table in {"labels": labels, "loads": loads, "forecast": forecast}.items():
        table.to_csv(Path(out) / f"{name}.csv")


if __name__ == "__main__":
    main(*sys.argv[1:])
