"""The conversion of encoded rows to a complete design matrix and transformed labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mfg_ops.preprocessing import BoolArray, FloatArray, Gaussian, IntArray, NumericEncoder, TableEncoder
from mfg_ops.regress.rows import EncodedRows, ProcessRows

FENCE_QUANTILES = (0.05, 0.95)
FENCE_RANGE_FACTOR = 6  # A fence is this many interquantile ranges outside the quantiles.
MAX_ENCODED_MAGNITUDE = 100  # The fence of a column whose quantiles are equal.
MIN_INDICATED_FRACTION = 0.05  # A column with this fraction of missing values gets an indicator column.
MIN_LOG_RATIO = 10  # A positive column whose quantiles have this ratio also gets a logarithmic column.
MIN_TARGET_LOG_RATIO = 1.1  # For a narrower target, the logarithm is almost linear.


@dataclass(frozen=True)
class TargetTransform:
    """Clips labels to their fences, optionally applies arcsinh(y / `log_unit`), and standardizes the result.

    The arcsinh is a logarithm for values well above `log_unit`, and is also defined for later labels of 0 or less.
    """

    minimum: float
    maximum: float
    log_unit: float | None
    center: float = 0
    scale: float = 1

    @classmethod
    def from_labels(cls, labels: FloatArray, is_logarithmic: bool) -> Self:
        """Fit the transform to `labels`, which have no NaN."""
        lower, upper = np.quantile(labels, FENCE_QUANTILES)
        margin = FENCE_RANGE_FACTOR * (upper - lower or np.ptp(labels) or abs(upper) or 1)
        log_unit = abs(float(np.quantile(labels, 0.25))) / 2 or 1 if is_logarithmic else None
        transformed = cls(lower - margin, upper + margin, log_unit).transform(labels)
        center = float(np.median(transformed))
        return cls(lower - margin, upper + margin, log_unit, center, float(transformed.std()) or 1)

    def transform(self, labels: FloatArray) -> FloatArray:
        """Convert values in the target's unit to the scale that the pipelines are fitted on."""
        values = np.clip(labels, self.minimum, self.maximum)
        if self.log_unit:
            values = np.arcsinh(values / self.log_unit)
        return (values - self.center) / self.scale

    def invert(self, transformed: FloatArray) -> FloatArray:
        """Convert transformed values to the target's unit. The result is within the fences."""
        lower, upper = self.transform(np.array([self.minimum, self.maximum]))
        values = np.clip(transformed, lower, upper) * self.scale + self.center
        return np.sinh(values) * self.log_unit if self.log_unit else values


def supports_logarithm(labels: FloatArray) -> bool:
    """Return whether `labels` are positive and vary enough for a logarithmic transform to make a difference."""
    lowest, quartile, highest = np.quantile(labels, [FENCE_QUANTILES[0], 0.25, FENCE_QUANTILES[1]])
    return bool(lowest >= 0 and quartile > 0 and highest > MIN_TARGET_LOG_RATIO * quartile)


@dataclass(frozen=True)
class DesignBuilder:
    """Builds a design matrix: the one-hot encoded and imputed columns, logarithms, and missing-value indicators.

    A value outside its column's fences is a sensor fault or an entry error, and is treated as missing.

    Attributes
    ----------
    encoder : TableEncoder
        The encoder of the rows.
    fences : ndarray of shape (2, n_columns)
        The lowest and the highest accepted encoded value of each column.
    gaussian : Gaussian or None
        The distribution whose conditional means are imputed. None imputes medians.
    log_columns, indicated_columns : int arrays
        The encoded columns that get a logarithmic column, and those that get an indicator.
    """

    encoder: TableEncoder
    fences: FloatArray
    gaussian: Gaussian | None
    log_columns: IntArray
    indicated_columns: IntArray

    @classmethod
    def from_values(cls, encoder: TableEncoder, values: FloatArray, imputes_conditional_means: bool) -> Self:
        """Fit the builder to the encoded training `values`."""
        lower, upper = pd.DataFrame(values).quantile(list(FENCE_QUANTILES)).fillna(0).to_numpy()
        has_range = (upper > lower) & (encoder.category_counts == 0)
        margins = np.where(has_range, FENCE_RANGE_FACTOR * (upper - lower), MAX_ENCODED_MAGNITUDE)
        fences = np.array([lower - margins, upper + margins])
        values = _mask_outliers(values, fences)

        log_columns = [
            index
            for index, column in enumerate(encoder.columns)
            if isinstance(column, NumericEncoder)
            and 0 < MIN_LOG_RATIO * column.decode(lower[index]) < column.decode(upper[index])
        ]
        missing_mask = np.isnan(values)
        is_repeated = pd.Series([column.tobytes() for column in missing_mask.T]).duplicated().to_numpy()
        indicated_columns = np.flatnonzero((missing_mask.mean(axis=0) >= MIN_INDICATED_FRACTION) & ~is_repeated)
        gaussian = Gaussian.fit(encoder.build_design_matrix(values)) if imputes_conditional_means else None
        return cls(encoder, fences, gaussian, np.array(log_columns, dtype=int), indicated_columns)

    @property
    def source_column_indices(self) -> IntArray:
        """For each column of the design matrix, the index of the encoded column that it is derived from."""
        return np.concatenate([self.encoder.source_column_indices, self.log_columns, self.indicated_columns])

    def find_imputed_cells(self, values: FloatArray) -> BoolArray:
        """Return the mask of the encoded `values` that are missing or outside their fences."""
        return np.isnan(_mask_outliers(values, self.fences))

    def build_matrix(self, values: FloatArray) -> FloatArray:
        """Return the design matrix of the encoded `values`."""
        values = _mask_outliers(values, self.fences)
        design = self.encoder.build_design_matrix(values)
        # The encoder centers a numeric column on its median.
        design = self.gaussian.impute(design)[0] if self.gaussian else np.nan_to_num(design)
        logarithms = []
        for index in self.log_columns:
            column = self.encoder.columns[index]
            assert isinstance(column, NumericEncoder)
            ratios = (
                column.decode(design[:, np.searchsorted(self.encoder.source_column_indices, index)]) / column.center
            )
            logarithms.append(np.log(ratios.clip(min=MIN_LOG_RATIO**-2)))
        return np.column_stack([design, *logarithms, np.isnan(values[:, self.indicated_columns])])


@dataclass(frozen=True)
class Preparation:
    """The preprocessing that all pipelines of a model share.

    `series_column` is the index of the encoded column that identifies interleaved lines or products, if there is one.
    """

    design_builder: DesignBuilder
    target: TargetTransform
    series_column: int | None

    def prepare_rows(self, rows: EncodedRows) -> ProcessRows:
        """Convert `rows`, which are in time order."""
        design = self.design_builder.build_matrix(rows.values)
        series = get_series(rows, self.series_column)
        return ProcessRows(
            rows.times, design, self.target.transform(rows.labels), series, self.series_column is not None
        )


def get_series(rows: EncodedRows, series_column: int | None) -> FloatArray:
    """Return a number for each row that identifies its series. The rows with a missing value form one series."""
    if series_column is None:
        return np.zeros(len(rows))
    return np.nan_to_num(rows.values[:, series_column], nan=np.inf)


def _mask_outliers(values: FloatArray, fences: FloatArray) -> FloatArray:
    return np.where((values >= fences[0]) & (values <= fences[1]), values, np.nan)
