"""The scale on which load is modelled."""

from dataclasses import dataclass

import numpy as np

from wattshed.core.arrays import Floats

# The scale turns from linear to logarithmic at this share of a series' mean magnitude.
KNEE_SHARE = 0.4
# Generation adds to load and does not multiply it, so a series that exports this share of it stays nearly linear.
NOTABLE_EXPORTS, EXPORTER_KNEE_SHARE = 0.01, 4.0
# Nothing is forecast further than this outside the history's range: at most a factor of about three.
HEADROOM = 1.2


@dataclass(frozen=True)
class Scale:
    """The inverse hyperbolic sine: like a logarithm for large loads, yet defined at zero and for exports."""

    knee_kwh: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, history_kwh: Floats, knee_share: float = KNEE_SHARE) -> "Scale":
        exports = np.nansum(np.minimum(history_kwh, 0)) < -NOTABLE_EXPORTS * np.nansum(np.abs(history_kwh))
        knee_kwh = (EXPORTER_KNEE_SHARE if exports else knee_share) * float(np.nanmean(np.abs(history_kwh))) or 1.0
        low, high = np.arcsinh(np.array([np.nanmin(history_kwh), np.nanmax(history_kwh)]) / knee_kwh)
        if low >= 0:
            return cls(knee_kwh, 0.0, high + HEADROOM)
        return cls(knee_kwh, low - HEADROOM, high + HEADROOM if high > 0 else 0.0)

    def compress(self, kwh: Floats) -> Floats:
        values: Floats = np.arcsinh(kwh / self.knee_kwh)
        return values

    def expand(self, values: Floats) -> Floats:
        """Back to kWh. A series that has only drawn, or only exported, keeps doing so."""
        return self.knee_kwh * np.sinh(np.clip(values, self.lowest, self.highest))
