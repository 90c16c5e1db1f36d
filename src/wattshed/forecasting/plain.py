"""Plain ARIMA(p,d,q) on the load itself, as in the clustering paper."""

from dataclasses import dataclass

import numpy as np

from wattshed import arima
from wattshed.core.arrays import Floats
from wattshed.forecasting.timeline import Outlook, Paths, Timeline


@dataclass(frozen=True)
class PlainArima:
    timeline: Timeline
    order: arima.Order | None

    def __call__(self, history_kwh: Floats) -> Outlook:
        timeline = self.timeline
        if not arima.can_fit(history_kwh, self.order or arima.Order(0, 0, 0)):
            mean_kwh = np.nanmean(history_kwh)
            paths = [
                Paths(np.full(stage.trials.targets.shape, np.nan), np.full(len(stage.wanted.leads), mean_kwh))
                for stage in timeline.stages
            ]
            return Outlook(paths, "mean", "too few readings for ARIMA, so their mean is used")
        model = arima.fit(history_kwh, self.order) if self.order else arima.select(history_kwh)
        steps = max(timeline.steps, int(timeline.stages[-1].trials.leads[-1]) + 1)
        kwh = model.forecast_from(history_kwh, timeline.origins, steps)
        if np.nanmin(history_kwh) >= 0:
            kwh = np.maximum(kwh, 0)
        paths = [Paths(kwh[:-1, stage.trials.leads], kwh[-1, stage.wanted.leads]) for stage in timeline.stages]
        return Outlook(paths, str(model.order))
