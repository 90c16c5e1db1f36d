"""Groups of meters that use electricity alike: fitted, saved, updated and described."""

from wattshed.segments.fitting import Fit, fit_segments
from wattshed.segments.model import SegmentModel
from wattshed.segments.settings import SegmentSettings

__all__ = ["Fit", "SegmentModel", "SegmentSettings", "fit_segments"]
