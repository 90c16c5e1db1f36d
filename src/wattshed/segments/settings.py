"""What a user may ask of a segmentation."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from wattshed.core.errors import InputError

Profile = Literal["shape", "series"]

FEWEST_SEGMENTS, MOST_CHOSEN_SEGMENTS, MOST_SEGMENTS = 3, 10, 1000
DEFAULT_MIN_SHARE = 0.03
# With many segments, the smallest may be this fraction of an even split.
_SHARE_OF_EVEN_SPLIT = 0.25
# A share is rounded up to whole meters as far as this many, and to the nearest beyond.
_LARGEST_FLOOR = 3
_CROWDED_METERS_PER_SEGMENT = 3


@dataclass(frozen=True)
class SegmentSettings:
    k: int | None = None
    """How many segments; chosen by silhouette if None."""
    profile: Profile = "shape"
    min_share: float | None = None
    """The share of the meters that a group needs to become a segment."""
    certify: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.k is not None and not (isinstance(self.k, Integral) and 1 <= self.k <= MOST_SEGMENTS):
            raise InputError(f"-k is {self.k!r}; give a whole number from 1 to {MOST_SEGMENTS:,}, or leave it out.")
        if self.profile not in ("shape", "series"):
            raise InputError(f"--profile is {self.profile!r}; use 'shape' or 'series'.")
        most_share = 1 / (self.k or FEWEST_SEGMENTS)
        if self.min_share is not None and not (isinstance(self.min_share, Real) and 0 <= self.min_share <= most_share):
            raise InputError(f"--min-share is {self.min_share!r}; give a fraction from 0 to {most_share:.2g}.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"--seed is {self.seed!r}; give a whole number from 0.")

    @property
    def largest_k(self) -> int:
        return self.k or MOST_CHOSEN_SEGMENTS

    def fewest_meters(self, meters: int) -> int:
        """The size below which a segment is tiny. One meter alone is, unless k leaves little choice."""
        share = self.min_share
        if share is None:
            share = min(DEFAULT_MIN_SHARE, _SHARE_OF_EVEN_SPLIT / (self.k or 1))
        if self.min_share == 0 or meters < _CROWDED_METERS_PER_SEGMENT * (self.k or 0):
            return max(round(share * meters), 1)
        return max(round(share * meters), min(math.ceil(share * meters), _LARGEST_FLOOR), 2)
