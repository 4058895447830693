"""The time column of a regressor's input, which may hold numbers, datetimes or ISO 8601 text."""

from datetime import timezone
from zoneinfo import ZoneInfo

import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from mfg_ops.errors import DataError

DEFAULT_TIMEZONE = "UTC"
OFFSET_PATTERN = r"\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$"


def get_timezone_name(column: pd.Series) -> str | None:
    """Return the name of the zone of a training column: "UTC" if it has no named zone, and None for numbers."""
    if is_numeric_dtype(column):
        return None
    zone = getattr(column.dtype, "tz", None)
    return str(zone) if isinstance(zone, ZoneInfo | timezone) else DEFAULT_TIMEZONE


def parse_time_column(column: pd.Series, timezone_name: str | None) -> pd.Series:
    """Return `column` as numbers if `timezone_name` is None, and otherwise as datetimes with a zone.

    A time without an offset is in the zone `timezone_name`. Raises DataError if the column has the other type.
    """
    if is_numeric_dtype(column) != (timezone_name is None):
        expected_type = "numbers" if timezone_name is None else "datetimes"
        raise DataError(f'Column "{column.name}" must hold {expected_type}, as in training; got {column.dtype}.')
    if timezone_name is None or isinstance(column.dtype, pd.DatetimeTZDtype):
        return column
    try:
        times = pd.to_datetime(column, format="ISO8601", utc=True)
    except ValueError:
        example = column[pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce").isna()].dropna().iloc[0]
        raise DataError(f'Column "{column.name}" must hold times such as 2026-09-14 18:00; got "{example}".') from None
    local_times = times.dt.tz_localize(None).dt.tz_localize(timezone_name, ambiguous=False, nonexistent="shift_forward")
    if is_datetime64_any_dtype(column):
        return local_times
    return times.where(column.astype("str").str.contains(OFFSET_PATTERN), local_times.dt.tz_convert("UTC"))
