"""What a fleet's replacements normally look like in its signal."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.time_series import MAD_TO_STD

# New filters differ by at least this much wear.
MIN_CLEAN_TOLERANCE = 0.08
# With this many replacements, their spread is reliable, and a smaller minimum applies.
MIN_PRECISE_SAMPLE_COUNT = 10
MIN_PRECISE_TOLERANCE = 0.055
CLEAN_STD_MULTIPLE = 3
MIN_SPREAD_SAMPLE_COUNT = 3
# The highest wear that a new filter can have, unless several replacements show otherwise.
MAX_CLEAN_WEAR = 0.25
# However widely new filters vary, a level that is closer to the limit than this is no evidence of one.
CLEAN_WEAR_CAP = 0.5
# A fall is premature if it starts below this fraction of a low quantile of the wear at replacement. The
# bound is lower if that wear varies widely, as it does with replacement on a calendar.
PREMATURE_FRACTION = 0.85
PREMATURE_QUANTILE = 0.15
# The certain replacements exclude leaks, so a few early ones among them show that early replacement is usual.
CERTAIN_PREMATURE_QUANTILE = 0.05
MIN_PREMATURE_SAMPLE_COUNT = 5
# Only the certain replacements give that wear, if they are at least this fraction of all.
MIN_CERTAIN_FRACTION = 1 / 3
# At this fraction of a high quantile of the age at replacement, a filter can be due on a calendar at any wear.
CALENDAR_AGE_FRACTION = 0.85
CALENDAR_AGE_QUANTILE = 0.75
# Until enough ages are known, a fleet has no calendar if a replacement is premature below a wear higher than this.
MIN_RUN_TO_LIMIT_WEAR = 0.75
# A calendar is also ruled out if fewer than half of enough ages are within this fraction of that quantile.
CALENDAR_AGE_TOLERANCE = 0.08


class WearChange(NamedTuple):
    """The wear before and after a fall that a log entry or a later rise confirms as a replacement.

    `age` is the time since the unit's previous fall, or NaN without one. `is_certain` is whether neither this fall nor
    the previous one can be a leak.
    """

    before: float
    after: float
    age: float
    is_certain: bool


@dataclass(frozen=True)
class ReplacementProfile:
    """The range of wear of new filters, and the wear and the age below both of which a replacement is unusual."""

    min_clean_wear: float
    max_clean_wear: float
    min_replaced_wear: float
    min_replaced_age: float

    @classmethod
    def fit(cls, changes: list[WearChange], lowest_plausible_wear: float) -> Self:
        """Fit the profile. Without a replacement, a new filter can have any wear down to `lowest_plausible_wear`.

        Leaks can be among `changes`, so only the larger falls give the level of a new filter, and its spread is at most
        that of their lower half.
        """
        all_before, all_after, ages, certainties = np.array(changes).reshape(-1, 4).T
        sizes = all_before - all_after
        min_size = np.quantile(sizes, 0.75) / 2 if changes else 0
        changes = [change for change, size in zip(changes, sizes, strict=True) if size >= min_size]
        if len(changes) < MIN_SPREAD_SAMPLE_COUNT:
            changes = [change for change in changes if change.after < MAX_CLEAN_WEAR]
        if not changes:
            return cls(min(lowest_plausible_wear, -MIN_CLEAN_TOLERANCE), MIN_CLEAN_TOLERANCE, -np.inf, 0)
        after = np.array([change.after for change in changes])
        center = float(np.median(after))
        tolerance = MIN_CLEAN_TOLERANCE if len(changes) < MIN_PRECISE_SAMPLE_COUNT else MIN_PRECISE_TOLERANCE
        if len(changes) >= MIN_SPREAD_SAMPLE_COUNT:
            deviation = min(np.median(center - after[after <= center]), np.median(np.abs(after - center)))
            tolerance = max(tolerance, CLEAN_STD_MULTIPLE * MAD_TO_STD * float(deviation))
        is_usable = np.abs(all_after - center) <= tolerance
        ages = ages[~np.isnan(ages) & is_usable]
        # Filters that are replaced on a calendar gain too little wear for their replacements to be certain.
        is_certain = is_usable & (certainties > 0)
        low_quantile = PREMATURE_QUANTILE
        if is_certain.sum() >= MIN_CERTAIN_FRACTION * is_usable.sum():
            is_usable = is_certain
            low_quantile = CERTAIN_PREMATURE_QUANTILE
        replaced_wear = all_before[is_usable]
        min_replaced_wear = -np.inf
        if len(replaced_wear) >= MIN_PREMATURE_SAMPLE_COUNT:
            low_wear, median_wear = np.quantile(replaced_wear.clip(max=1), [low_quantile, 0.5], method="nearest")
            # A single early replacement can be that of a filter whose tear was not detected.
            low_wear = max(low_wear, min(np.sort(replaced_wear)[1], median_wear))
            min_replaced_wear = float(
                min(center + PREMATURE_FRACTION * (low_wear - center), 2 * low_wear - median_wear)
            )
        is_run_to_limit = len(ages) < MIN_PREMATURE_SAMPLE_COUNT and min_replaced_wear > MIN_RUN_TO_LIMIT_WEAR
        min_replaced_age = np.inf if is_run_to_limit else _estimate_calendar_age(ages)
        return cls(center - tolerance, center + tolerance, min_replaced_wear, min_replaced_age)

    def shift_origin(self, origin: float) -> Self:
        """Return the profile on the wear scale that is 0 at `origin` and still 1 at the limit."""
        levels = (self.min_clean_wear, self.max_clean_wear, self.min_replaced_wear)
        min_clean, max_clean, min_replaced = ((level - origin) / (1 - origin) for level in levels)
        return type(self)(min_clean, max_clean, min_replaced, self.min_replaced_age)

    def is_clean(self, wear: float, low_margin: float, high_margin: float) -> bool:
        """Return whether `wear` is in the range of new filters, extended by the margins."""
        return self.min_clean_wear - low_margin <= wear <= min(self.max_clean_wear, CLEAN_WEAR_CAP) + high_margin


def _estimate_calendar_age(ages: FloatArray) -> float:
    """Return the age from which a calendar can make a filter due, or infinity if `ages` show that there is none."""
    if not len(ages):
        return 0.0
    interval = float(np.quantile(ages, CALENDAR_AGE_QUANTILE, method="nearest"))
    is_on_calendar = np.abs(ages - interval) <= CALENDAR_AGE_TOLERANCE * interval
    if len(ages) >= MIN_PREMATURE_SAMPLE_COUNT and is_on_calendar.mean() < 0.5:
        return np.inf
    return CALENDAR_AGE_FRACTION * interval
