"""The accepted range of each sensor, which stops a series of versions from following a slow degradation.

A sensor's range is its center plus or minus its long-term detectable shift: a level outside it is always flagged. The
first version of a baseline sets the accepted ranges, and each later version inherits them.

A table of ranges is a result of `AnomalyDetector.compute_detectable_shifts`.
"""

import pandas as pd

RANGE_KEY = ["mode", "feature"]
MAX_WIDENING = 1.5  # A later range must lie within this multiple of the accepted range.


def find_widened_ranges(accepted_ranges: pd.DataFrame, ranges: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `ranges` that extend too far, worst first, with the accepted values as "accepted_..."."""
    compared = _compare_ranges(accepted_ranges, ranges)
    return compared[compared["widening"] > MAX_WIDENING].sort_values("widening", ascending=False)


def inherit_ranges(accepted_ranges: pd.DataFrame, ranges: pd.DataFrame) -> pd.DataFrame:
    """Return the accepted ranges of the version with `ranges`, given those of its predecessor.

    A range is replaced if the new one is much narrower, because the range from a short baseline would allow too much.
    """
    compared = _compare_ranges(accepted_ranges, ranges)
    inherited_keys = compared.loc[compared["widening"] >= 1 / MAX_WIDENING, RANGE_KEY]
    return pd.concat([accepted_ranges.merge(inherited_keys), ranges]).drop_duplicates(RANGE_KEY)


def _compare_ranges(accepted_ranges: pd.DataFrame, ranges: pd.DataFrame) -> pd.DataFrame:
    """Join the tables, and add `widening`: the reach of the new range from the accepted center, as a multiple."""
    compared = ranges.join(accepted_ranges.set_index(RANGE_KEY).add_prefix("accepted_"), on=RANGE_KEY, how="inner")
    reach = (compared["center"] - compared["accepted_center"]).abs() + compared["long_term_shift"]
    return compared.assign(widening=reach / compared["accepted_long_term_shift"])
