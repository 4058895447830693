"""Conversion of dates and timestamps to ISO 8601.

A pattern splits each value into a date, a time of day and a zone. `strptime` parses each distinct date with an explicit
format, so it never swaps a day and a month.
"""

import re
from datetime import date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mfg_ops.enums import DateOrder
from mfg_ops.errors import DataError
from mfg_ops.files.formats import ColumnFormat, ColumnType
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.raw_cells import describe_first_cell, match_pattern, sample_values

ISO_DATE_LENGTH = len("2026-12-31")
ISO_PATTERN = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
MONTH_PATTERN = "(?i:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})"
DATE_PATTERN = (
    r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:"
    r"\d{4}[-/. 년年] ?\d\d?[-/. 월月] ?\d\d?[.일日]?"  # 2026-12-31
    r"|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)"  # 31/12/2026
    rf"|(?:\d{{4}}|\d\d?)[-/. ]*{MONTH_PATTERN}[-/., ]*(?:\d{{4}}|\d\d?)"  # 31 Dec 2026
    rf"|{MONTH_PATTERN}[-/. ]+\d\d?[-/, ]+\d{{4}})"  # Dec 31, 2026
)
AM_PATTERN = r"[Aa]\.? ?[Mm]\.?|오전|午前|上午"
PM_PATTERN = r"[Pp]\.? ?[Mm]\.?|오후|午後|下午"
CLOCK_PATTERN = (
    rf"(?:(?P<prefix>{AM_PATTERN}|{PM_PATTERN}) ?)?"
    r"(?P<hour>\d\d?)(?:[:.]|[시時时] ?)(?P<minute>\d\d?)[분分]?"
    r"(?:(?:[:. ]|\b)(?P<second>\d\d?)(?:[.,](?P<fraction>\d+))?[초秒]?)?"
    f"(?:[ \u202f]?(?P<suffix>{AM_PATTERN}|{PM_PATTERN}))?"
    r"(?: ?(?P<zone>(?:UTC|GMT)? ?[+-]\d\d?(?::?\d\d)?|Z|[A-Z]{3,5}))?"
)
TIMESTAMP_PATTERN = rf"(?P<date>{DATE_PATTERN})(?:(?:[T_]|,? +){CLOCK_PATTERN})?"
COMPACT_PATTERN = r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:[T _]?(\d\d):?(\d\d):?(\d\d)?(Z)?)?$"  # 20261231183000

# The format of a date by the shape of its components: Y is four digits, n is one or two, and b is a month name.
COMMON_DATE_FORMATS = {"Ynn": "%Y %m %d", "nbY": "%d %b %Y", "bnY": "%b %d %Y", "Ybn": "%Y %b %d"}
DATE_FORMATS = {
    DateOrder.DAY_FIRST: COMMON_DATE_FORMATS | {"nnY": "%d %m %Y", "nnn": "%d %m %y", "nbn": "%d %b %y"},
    DateOrder.MONTH_FIRST: COMMON_DATE_FORMATS | {"nnY": "%m %d %Y", "nnn": "%m %d %y", "nbn": "%d %b %y"},
    DateOrder.YEAR_FIRST: COMMON_DATE_FORMATS | {"nnn": "%y %m %d", "nbn": "%y %b %d"},
}
# These dates are day-first by convention: 31.12.2026 and 31-Dec-26.
DAY_FIRST_PATTERN = rf"\d\d?\. ?\d\d?\. ?\d{{4}}|\d\d?[-/. ]*{MONTH_PATTERN}.*"

SERIAL_FORMAT = "excel"  # The value of --time-format for a spreadsheet's day numbers.
SERIAL_PATTERN = "[345][0-9]{4}([.,][0-9]+)?"  # From 1982 to 2064.
EPOCH_RANGE_SECONDS = (631_152_000, 4_102_444_800)  # From 1990 to 2100.
EPOCH_TICKS_PER_SECOND = (1, 10**3, 10**6, 10**9)
COMPACT_HOUR_PATTERN = r"(20\d\d|2\d)(0[1-9]|1[0-2])[0-3]\d[0-2]\d(\d\d)?"  # 2026123118 is not an epoch time.
# These zones share the North American abbreviations PST and CDT, which RFC 5322 defines.
NONSTANDARD_ZONES = frozenset({"Asia/Manila", "America/Havana", "Cuba"})


def is_mostly_times(sample: pd.Series) -> bool:
    """Return whether most values of `sample` are dates or timestamps."""
    # "18.00.00" is a time of day and "1.2.10" may be a version, so short dotted values must all be padded dates.
    are_short_dotted = match_pattern(sample, r"\d\d?\.\d\d?\.\d\d").all()
    if are_short_dotted and not match_pattern(sample, r"\d\d\.(0[1-9]|1[0-2])\.(0[1-9]|[1-9]\d)").all():
        return False
    return bool(match_pattern(sample, TIMESTAMP_PATTERN).mean() > 0.5)


def matches_format(sample: pd.Series, time_format: str | None) -> bool:
    """Return whether `time_format` is given, and most values of `sample` have it."""
    return bool(time_format and _parse_with_format(sample, time_format).notna().mean() > 0.5)


def find_epoch_scale(sample: pd.Series) -> int | None:
    """Return the number of ticks per second if most values of `sample` are Unix times, and None otherwise."""
    numbers = sample[match_pattern(sample, "[0-9]{9,19}([.][0-9]+)?") & ~match_pattern(sample, COMPACT_HOUR_PATTERN)]
    for scale in EPOCH_TICKS_PER_SECOND:
        if (numbers.astype(float) / scale).between(*EPOCH_RANGE_SECONDS).sum() > len(sample) / 2:
            return scale
    return None


def convert_times(values: pd.Series, options: ReadOptions) -> tuple[pd.Series, ColumnFormat]:
    """Return `values`, which has no missing value, in ISO 8601, and its format.

    Raise DataError if a value is invalid or ambiguous, or if only some values have a zone.
    """
    stored_order = options.table_format.get_column(str(values.name)).date_order
    date_order = options.date_order or stored_order
    sample = sample_values(values)
    epoch_scale = find_epoch_scale(sample)
    if matches_format(sample, options.time_format):
        times = _parse_with_format(values, options.time_format)
        has_clock = bool(re.search(f"%[HIXc]|{SERIAL_FORMAT}", options.time_format or ""))
    elif epoch_scale:
        times = _parse_epoch_times(values, epoch_scale)
        has_clock = True
    elif _is_valid_iso(values):
        is_date = values.str.len().max() == ISO_DATE_LENGTH
        return values, ColumnFormat(ColumnType.DATE if is_date else ColumnType.TIMESTAMP, date_order=date_order)
    else:
        parts = _split_timestamps(values)
        dates, date_order = _parse_dates(parts["date"], values, options.date_order, stored_order)
        zone_name = options.abbreviation_zone or options.default_zone
        times = _apply_zones(dates + _parse_clocks(parts), parts["zone"], values, zone_name)
        has_clock = parts["hour"].notna().any()

    if times.hasnans:
        raise DataError(
            f"{describe_first_cell(values[times.isna()])} is not a valid time. Correct it, or pass --time-format with "
            f'a strptime format, or with "{SERIAL_FORMAT}" for serial numbers. For a word, pass --missing. If the '
            'column contains codes, list it under "categorical".'
        )
    column_type = ColumnType.TIMESTAMP if has_clock else ColumnType.DATE
    if times.dt.tz:
        column_type = ColumnType.TIMESTAMPTZ
    return _format_times(times, column_type), ColumnFormat(column_type, date_order=date_order)


def _is_valid_iso(values: pd.Series) -> bool:
    try:
        pa.array(values).cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        return False
    return bool(match_pattern(values, ISO_PATTERN).all())  # Arrow accepts an hour without minutes, unlike Postgres.


def _parse_with_format(values: pd.Series, time_format: str | None) -> pd.Series:
    if time_format == SERIAL_FORMAT:
        days = values.where(match_pattern(values, SERIAL_PATTERN)).str.replace(",", ".").astype(float)
        return pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("100ms")
    has_zone = "%z" in (time_format or "").lower()
    try:
        return pd.to_datetime(values, format=time_format, errors="coerce", utc=has_zone)
    except (ValueError, re.error) as error:
        raise DataError(f'--time-format is invalid: {error}. An example is "%d%m%Y %H%M".') from None


def _parse_epoch_times(values: pd.Series, scale: int) -> pd.Series:
    seconds = values.where(match_pattern(values, "[0-9]+([.][0-9]+)?")).astype(float) / scale
    # Zero is the usual value of an unset clock. A sync reports it as an invalid time.
    seconds = seconds.where(seconds.between(*EPOCH_RANGE_SECONDS) | (seconds == 0))
    return pd.to_datetime((seconds * 10**6).round().astype("Int64"), unit="us", utc=True)


def _split_timestamps(values: pd.Series) -> pd.DataFrame:
    """Return the groups of TIMESTAMP_PATTERN, with NaN for an absent group and for a value that does not match."""
    if match_pattern(sample_values(values), COMPACT_PATTERN).any():
        values = values.str.replace(COMPACT_PATTERN, r"\1-\2-\3 \4:\5:\6\7", regex=True)
        values = values.str.replace(" ::$|:(Z?)$", r"\1", regex=True)
    matches = pc.extract_regex(pa.array(values), f"^{TIMESTAMP_PATTERN}$")
    groups = {field.name: pc.struct_field(matches, field.name) for field in matches.type}
    groups = {name: pc.if_else(pc.equal(texts, ""), None, texts) for name, texts in groups.items()}
    return pa.table(groups).to_pandas().set_axis(values.index)


def _parse_dates(
    texts: pd.Series, values: pd.Series, option_order: DateOrder | None, stored_order: DateOrder | None
) -> tuple[pd.Series, DateOrder | None]:
    """Return the dates of `texts`, and the date order of the column, which is None while no date has shown it."""
    codes, distinct_texts = pd.factorize(texts.fillna(""))
    row_counts = np.bincount(codes)
    dates = {
        order: np.array([_parse_date(text, order) for text in distinct_texts.tolist()], "datetime64[us]")
        for order in DateOrder
    }
    error_counts = {order: row_counts[np.isnat(dates[order])].sum() for order in DateOrder}
    valid_orders = [order for order in DateOrder if error_counts[order] == min(error_counts.values())]
    order = option_order or stored_order
    is_conventional = all(re.fullmatch(DAY_FIRST_PATTERN, text) for text in distinct_texts.tolist() if text)
    if is_conventional and order is None and DateOrder.DAY_FIRST in valid_orders:
        return pd.Series(dates[DateOrder.DAY_FIRST][codes], texts.index), None

    selected_dates = dates[order or valid_orders[0]]
    if order is not None and order not in valid_orders:
        invalid_values = values[np.isnat(selected_dates)[codes] & texts.notna()]
        raise DataError(
            f"{describe_first_cell(invalid_values)} is not a {order} date. Correct it, or pass "
            f"--dates {valid_orders[0]}."
        )
    # A stored month-first order does not decide 03.04.2026, which comes from another locale.
    if order is None or (is_conventional and not option_order and order == DateOrder.MONTH_FIRST):
        rivals = [DateOrder.DAY_FIRST] if order else valid_orders
        differences = [dates[other].view(int) != selected_dates.view(int) for other in rivals if other in valid_orders]
        if np.any(differences) and not np.isnat(selected_dates).any():
            line = texts.index[np.any(differences, axis=0)[codes]][0]
            raise DataError(
                f'Line {line}: the date "{texts[line]}" in column "{values.name}" is ambiguous. '
                f"Pass {' or '.join(f'--dates {other}' for other in valid_orders)}."
            )
    proven_order = valid_orders[0] if len(valid_orders) == 1 else None
    return pd.Series(selected_dates[codes], texts.index), order or proven_order


def _parse_date(text: str, order: DateOrder) -> date | None:
    """Return the date `text`, or None if it is invalid in `order`."""
    components = [part if part.isdigit() else part[:3] for part in re.findall(f"[0-9]+|{MONTH_PATTERN}", text)]
    shape = "".join("b" if part.isalpha() else "Y" if len(part) == 4 else "n" for part in components)
    try:
        return date.strptime(" ".join(components), DATE_FORMATS[order][shape])
    except KeyError, ValueError:
        return None


def _parse_clocks(parts: pd.DataFrame) -> pd.Series:
    """Return the time since midnight, which is zero without a time of day and NaT for an invalid one."""

    def parse_digits(texts: pa.Array) -> pd.Series:
        return pd.Series(texts.cast(pa.int64()).fill_null(0).to_numpy(), parts.index)

    hours = parse_digits(pa.array(parts["hour"]))
    minutes = parse_digits(pa.array(parts["minute"]))
    seconds = parse_digits(pa.array(parts["second"]))
    microseconds = parse_digits(pc.utf8_rpad(pc.utf8_slice_codeunits(pa.array(parts["fraction"]), 0, 6), 6, "0"))
    meridiems = parts["prefix"].fillna(parts["suffix"])
    is_am = match_pattern(meridiems, AM_PATTERN)
    is_pm = match_pattern(meridiems, PM_PATTERN)
    is_valid = (minutes < 60) & (seconds <= 60) & ~(is_am & (hours > 12))
    hours = hours.mask(is_am & (hours == 12), 0).mask(is_pm & (hours < 12), hours + 12)
    clocks = pd.to_timedelta(((hours * 60 + minutes) * 60 + seconds) * 10**6 + microseconds, unit="us")
    return clocks.where(is_valid & (clocks <= timedelta(days=1)))  # 24:00 is the start of the next day.


def _apply_zones(times: pd.Series, zones: pd.Series, values: pd.Series, zone_name: str | None) -> pd.Series:
    """Return `times` in UTC if they have `zones`, which are offsets or abbreviations, and otherwise unchanged."""
    has_zone = zones.notna()
    if not has_zone.any() or times.hasnans:
        return times
    if not has_zone.all():
        raise DataError(
            f"{describe_first_cell(values[has_zone != has_zone.iloc[0]])} differs from the values before it: only some "
            "have a time zone. Give a zone to all of them or to none."
        )
    offsets = {}
    abbreviations = frozenset(zone for zone in zones.unique() if zone.isalpha())
    for zone in zones.unique():
        candidates = _find_offsets(zone, abbreviations, times.max().year, zone_name)
        if len(candidates) != 1:
            raise DataError(
                f'{describe_first_cell(values[zones == zone])} has the unknown or ambiguous time zone "{zone}". Pass '
                "--abbreviation-zone with the region that uses it, such as America/Chicago."
            )
        offsets[zone] = candidates.pop()
    return (times - pd.to_timedelta(zones.map(offsets))).dt.tz_localize("UTC")


def _find_offsets(zone: str, abbreviations: frozenset[str], year: int, zone_name: str | None) -> set[timedelta]:
    """Return the UTC offsets that `zone` can mean in a column that has `abbreviations`."""
    if zone in ("Z", "UTC", "GMT"):
        return {timedelta(0)}
    match = re.search(r"([+-])(\d\d?):?(\d\d)?$", zone)
    if match:
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return {-offset if match[1] == "-" else offset} if offset < timedelta(days=1) else set()
    if zone_name and zone in _list_abbreviations(zone_name, year):
        return {_list_abbreviations(zone_name, year)[zone]}
    regions = [_list_abbreviations(name, year) for name in available_timezones() - NONSTANDARD_ZONES]
    # CST is Chinese or American, but only an American zone has both CST and CDT.
    regions = [region for region in regions if abbreviations <= region.keys()] or regions
    return {region[zone] for region in regions if zone in region}


@cache
def _list_abbreviations(zone_name: str, year: int) -> dict[str, timedelta]:
    """Return the UTC offset of each abbreviation that a zone uses in `year`."""
    times = [datetime(year, month, 1, tzinfo=ZoneInfo(zone_name)) for month in (1, 7)]
    return {time.tzname() or "": time.utcoffset() or timedelta(0) for time in times}


def _format_times(times: pd.Series, column_type: ColumnType) -> pd.Series:
    if column_type == ColumnType.DATE:
        arrow_type = pa.date32()
    else:
        arrow_type = pa.timestamp("us" if times.dt.microsecond.any() else "s", times.dt.tz)
    texts = pa.array(times).cast(arrow_type, safe=False).cast(pa.large_string())
    return pd.Series(texts, times.index, dtype="str")
