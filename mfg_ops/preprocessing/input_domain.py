"""The inputs that a model supports. It abstains on a row with too few values, or with one that is no measurement."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mfg_ops.enums import PredictionStatus
from mfg_ops.preprocessing.arrays import BoolArray, FloatArray, IntArray, ObjectArray
from mfg_ops.preprocessing.encoding import NUMERIC_DTYPES
from mfg_ops.preprocessing.frames import require_columns, to_float_array
from mfg_ops.preprocessing.missing import get_missing_mask

# The values that controllers and loggers write for a failed reading: runs of nines, and the limits of integer types.
_NINES = np.array([999, 999.9, 999.99, 9_999, 9_999.9, 9_999.99, 99_999, 99_999.9, 999_999, 9_999_999, 99_999_999])
_INTEGER_LIMITS = np.array([2**15 - 1, 1 - 2**15, -(2**15), 2**16 - 1, 2**31 - 1, -(2**31), 2**32 - 1])
ERROR_CODES = np.concatenate([_NINES, -_NINES, _INTEGER_LIMITS])
ERROR_CODE_DECIMALS = 2
MIN_LEARNED_CODE_FRACTION = 0.05  # A model has learned a code that is in this fraction of a column's training values.

# A defect or a drift can be far outside the training range, so the margin around it is wide. It is the larger of:
WIDTH_MARGIN_FACTOR = 50  # this multiple of the width of the range,
MAGNITUDE_MARGIN_FACTOR = 20  # and this multiple of its largest magnitude.
MIN_COUNTER_ROWS = 10
MIN_COUNTER_INCREASE_FRACTION = 0.95  # of the changes between consecutive rows

MIN_OBSERVED_FRACTION = 0.5  # of the number of values in the median training row
SPARSE_ROW_QUANTILE = 0.001  # A row is always supported if this fraction of the training rows had no more values.


@dataclass(frozen=True)
class NumericRange:
    """The range of the column `name` in the training rows. A counter keeps growing, and may be reset to zero."""

    name: Hashable
    minimum: float
    maximum: float
    is_counter: bool = False

    @classmethod
    def from_values(cls, name: Hashable, values: FloatArray) -> Self:
        """Measure `values`, which are finite and in time order, without their occasional error codes."""
        is_code = _is_error_code(values)
        if 0 < is_code.mean() < MIN_LEARNED_CODE_FRACTION:
            measurements = values[~is_code]
            measured_range = cls(name, float(measurements.min()), float(measurements.max()))
            values = values[~measured_range.find_error_codes(values)]
        changes = np.diff(values)
        increase_count = (changes > 0).sum()
        is_counter = increase_count >= max(MIN_COUNTER_INCREASE_FRACTION * np.count_nonzero(changes), MIN_COUNTER_ROWS)
        return cls(name, float(values.min()), float(values.max()), bool(is_counter))

    def find_invalid_values(self, values: FloatArray) -> BoolArray:
        """Return the mask of the error codes, and of the values beyond the margin."""
        width = self.maximum - self.minimum
        magnitude = max(abs(self.minimum), abs(self.maximum))
        # A column that was always zero has no scale.
        margin = max(WIDTH_MARGIN_FACTOR * width, MAGNITUDE_MARGIN_FACTOR * magnitude) or np.inf
        is_invalid = self.find_error_codes(values) | (values < self.minimum - margin)
        if self.is_counter:
            return is_invalid & (values < self.minimum)
        return is_invalid | (values > self.maximum + margin)

    def find_error_codes(self, values: FloatArray) -> BoolArray:
        """Return the mask of the `ERROR_CODES` that lie a width outside the range, or below a non-negative range."""
        width = self.maximum - self.minimum
        lower_limit = self.minimum - width
        if self.minimum >= 0:
            lower_limit = max(lower_limit, 0)
        is_code = (values < lower_limit) | (values > self.maximum + width)
        is_code[is_code] = _is_error_code(values[is_code])
        return is_code


@dataclass(frozen=True)
class InputDomain:
    """The rows that resemble a model's training rows enough for a prediction. Sentinels must be masked beforehand.

    Attributes
    ----------
    numeric_ranges : tuple of NumericRange
        The range of each numeric column.
    categorical_columns : tuple
        The names of the other columns. A new category is supported.
    min_observed_count : int
        A row with fewer values has insufficient data.
    requires_numeric_value : bool
        Whether a row that has only categorical values has insufficient data.

    Examples
    --------
    >>> domain = InputDomain.from_frame(pd.DataFrame({"temperature": [195.0, 210.0, 204.0]}))
    >>> domain.compute_statuses(pd.DataFrame({"temperature": [420, -9999, None]})).tolist()
    ['ok', 'out_of_range', 'insufficient_data']
    """

    numeric_ranges: tuple[NumericRange, ...]
    categorical_columns: tuple[Hashable, ...]
    min_observed_count: int = 1
    requires_numeric_value: bool = False

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, columns: Sequence[Hashable] | None = None) -> Self:
        """Measure `columns`, by default all, in training rows that are in time order. Empty columns are ignored."""
        numeric_ranges = []
        categorical_columns = []
        numeric_counts = np.zeros(len(frame), dtype=int)
        for name in frame.columns if columns is None else columns:
            if pd.api.types.infer_dtype(frame[name], skipna=True) not in NUMERIC_DTYPES:
                categorical_columns.append(name)
                continue
            values = to_float_array(frame[name])
            is_observed = ~np.isnan(values)
            numeric_counts += is_observed
            if is_observed.any():
                numeric_ranges.append(NumericRange.from_values(name, values[is_observed]))

        observed_counts = numeric_counts + _count_observed_values(frame, categorical_columns)
        sparse_row_count = np.quantile(observed_counts, SPARSE_ROW_QUANTILE, method="lower")
        min_observed_count = min(np.ceil(MIN_OBSERVED_FRACTION * np.median(observed_counts)), sparse_row_count)
        is_mostly_numeric = len(numeric_ranges) >= len(categorical_columns)
        requires_numeric_value = bool(numeric_counts.all() or (is_mostly_numeric and np.median(numeric_counts) > 0))
        return cls(
            tuple(numeric_ranges), tuple(categorical_columns), max(int(min_observed_count), 1), requires_numeric_value
        )

    def compute_statuses(self, frame: pd.DataFrame) -> ObjectArray:
        """Return the value of the `PredictionStatus` of each row."""
        require_columns(frame, [*(item.name for item in self.numeric_ranges), *self.categorical_columns])
        numeric_counts = np.zeros(len(frame), dtype=int)
        is_out_of_range = np.zeros(len(frame), dtype=bool)
        for numeric_range in self.numeric_ranges:
            values = to_float_array(frame[numeric_range.name])
            numeric_counts += ~np.isnan(values)
            is_out_of_range |= numeric_range.find_invalid_values(values)
        is_sparse = numeric_counts + _count_observed_values(frame, self.categorical_columns) < self.min_observed_count
        if self.requires_numeric_value:
            is_sparse |= numeric_counts == 0

        statuses = np.full(len(frame), PredictionStatus.OK.value, dtype=object)
        statuses[is_sparse] = PredictionStatus.INSUFFICIENT_DATA.value
        statuses[is_out_of_range] = PredictionStatus.OUT_OF_RANGE.value
        return statuses


def _count_observed_values(frame: pd.DataFrame, columns: Sequence[Hashable]) -> IntArray:
    return len(columns) - get_missing_mask(frame[list(columns)]).to_numpy(dtype=bool).sum(axis=1)


def _is_error_code(values: FloatArray) -> BoolArray:
    """Return the mask of the `ERROR_CODES`, allowing for the round-off of a 32-bit float."""
    with np.errstate(over="ignore"):
        return np.isin(values.round(ERROR_CODE_DECIMALS), ERROR_CODES)
