"""The columns that are times only in context: Unix times, and times of day next to a date."""

import re

import pandas as pd

from mfg_ops.files.formats import TIME_TYPES, UNDECIDED_TYPES, ColumnType
from mfg_ops.files.numbers import PLAIN_NUMBER_PATTERN
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.raw_cells import match_pattern, sample_values
from mfg_ops.files.times import CLOCK_PATTERN, DATE_PATTERN, SERIAL_PATTERN, find_epoch_scale

DATE_WORDS = "date|datum|fecha|data|day|날짜|일자|日付|日期|дата"
TIME_WORDS = "time|uhrzeit|zeit|heure|hora|ora|시간|시각|時刻|時間|时间|время"
DATE_ONLY_PATTERN = rf"{DATE_PATTERN}|(19|20)\d{{6}}"
TIMESTAMP_NAME_PATTERN = r"(?i).*(stamp|epoch|unix|[ _]at$).*|(at|date|datetime|datum)([ _(\[]+(m?s|utc)[)\]]?)?"
# These names also suit elapsed times. Only the range of Unix times rules that out; cycle_time can be in nanoseconds.
ELAPSED_TIME_NAME_PATTERN = r"(?i).*[ _]ts|(ts|time)([ _(\[]+(m?s|utc)[)\]]?)?"


def is_numeric_time(name: str, sample: pd.Series) -> bool:
    """Return whether a column is named like a time, and its `sample` has Unix times or a spreadsheet's day numbers."""
    if re.fullmatch(TIMESTAMP_NAME_PATTERN, name):
        return bool(find_epoch_scale(sample) or match_pattern(sample, SERIAL_PATTERN).all())
    return bool(re.fullmatch(ELAPSED_TIME_NAME_PATTERN, name) and find_epoch_scale(sample))


def combine_dates_and_times(cells: pd.DataFrame, options: ReadOptions) -> dict[str, pd.Series]:
    """Return new cells for each column of times of day that belongs to a date column: the date and the time.

    The date column gets the same cells if `options` names it as a time.
    """
    combined_columns = {}
    for clock_name in cells.columns:
        is_declared = clock_name in options.time_columns
        is_time = is_declared or re.search(f"(?i){TIME_WORDS}", clock_name)
        if not is_time or not _match_most(cells[clock_name], CLOCK_PATTERN):
            continue
        if not is_declared and _match_most(cells[clock_name], PLAIN_NUMBER_PATTERN):
            continue  # 12.30 can be an elapsed time.
        date_names = [name for name, column in cells.items() if _match_most(column, DATE_ONLY_PATTERN)]
        date_name = _select_date_column(clock_name, date_names, list(cells.columns), options)
        if date_name is None:
            continue
        dates = cells[date_name]
        clocks = cells[clock_name]
        has_clock = match_pattern(clocks, CLOCK_PATTERN)
        timestamps = (dates + " " + clocks).where(has_clock)
        if options.table_format.get_column(clock_name).type in (*TIME_TYPES, *UNDECIDED_TYPES):
            combined_columns[clock_name] = timestamps.fillna(clocks).rename(clock_name)
        if date_name in options.time_columns and options.table_format.get_column(date_name).type != ColumnType.DATE:
            combined_columns[date_name] = timestamps.fillna(dates).rename(date_name)
    return combined_columns


def _match_most(cells: pd.Series, pattern: str) -> bool:
    return bool(match_pattern(sample_values(cells), pattern).mean() > 0.5)


def _select_date_column(clock_name: str, date_names: list[str], names: list[str], options: ReadOptions) -> str | None:
    """Return the date column of `clock_name`. "Start Date" belongs to "Start Time", but not to "Cycle Time"."""
    stem = _remove_words(clock_name, TIME_WORDS)
    for name in date_names:
        if _remove_words(name, DATE_WORDS) == stem:
            return name
    if stem and clock_name not in options.time_columns:
        return None
    adjacent_names = [name for name in date_names if abs(names.index(name) - names.index(clock_name)) == 1]
    return next(iter(date_names if len(date_names) == 1 else adjacent_names), None)


def _remove_words(name: str, words: str) -> str:
    """Return `name` in lower case, without `words`, punctuation and bracketed remarks such as "(hh:mm)"."""
    return re.sub(rf"[(\[].*[)\]]|{words}|[\W_]", "", name.lower())
