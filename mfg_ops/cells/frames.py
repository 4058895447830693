"""Conversion of raw columns to the numbers that a model receives."""

from collections.abc import Collection, Mapping
from datetime import timedelta

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mfg_ops.cells.inference import find_dominant_unit
from mfg_ops.cells.syntax import MISSING_WORDS, NUMBER_PATTERN, WHITESPACE, parse_cell
from mfg_ops.errors import DataError

UNIT_SAMPLE_SIZE = 5_000


def parse_column(column: pd.Series, unit: str | None = None) -> pd.Series:
    """Return the `Cell.model_value` of each cell of `column`, which may contain text, numbers and timedeltas.

    A number in another unit than `unit` is NaN. If `unit` is None, it is the column's most frequent unit.

    >>> parse_column(pd.Series(["<0.05", "0.2", "Bad Input"])).tolist()
    [0.025, 0.2, nan]
    """
    if is_numeric_dtype(column):
        return column
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    if column.dtype == object:
        column = column.map(lambda value: value.total_seconds() if isinstance(value, timedelta) else value)
    codes, distinct_values = pd.factorize(column)
    texts = pd.Series(distinct_values).astype("str")
    if unit is None:
        unit = find_dominant_unit(texts.to_numpy()[codes[codes >= 0][:UNIT_SAMPLE_SIZE]])
    is_plain = texts.str.fullmatch(NUMBER_PATTERN).to_numpy(dtype=bool)
    numbers = np.full(len(texts) + 1, np.nan)  # A null has the code -1, which selects the last element.
    numbers[:-1][is_plain] = texts[is_plain].astype(float)
    numbers[:-1][~is_plain] = [parse_cell(text, unit).model_value for text in texts[~is_plain]]
    return pd.Series(numbers[codes], column.index, name=column.name)


def parse_columns(
    frame: pd.DataFrame, units: Mapping[str, str | None], sentinels: Mapping[str, Collection[str]] | None = None
) -> pd.DataFrame:
    """Return `frame` with `parse_column` applied to each column that is a key of `units`.

    The lower-case `sentinels` of a column are missing values. Raise DataError if most of a column's other cells are
    neither measurements nor missing words, which indicates a wrong column or unit.
    """
    parsed_frame = frame.copy(deep=False)
    for name, dtype in frame.dtypes.items():
        if name not in units or is_numeric_dtype(dtype):
            continue
        words = frame[name].astype("str").str.strip(WHITESPACE).str.lower()
        is_missing = words.isna() | words.isin([*MISSING_WORDS, *(sentinels or {}).get(name, ())])
        numbers = parse_column(frame[name].mask(is_missing), units[name])
        invalid_cells = frame[name][numbers.isna() & ~is_missing]
        if len(invalid_cells) > numbers.count():
            expected = f"numeric, in {units[name]}" if units[name] else "numeric"
            raise DataError(f'Column "{name}" must be {expected}; got "{invalid_cells.iloc[0]}". Correct or clear it.')
        parsed_frame[name] = numbers
    return parsed_frame
