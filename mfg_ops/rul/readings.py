"""Conversion of a data frame of raw readings to one time-ordered series per unit."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mfg_ops.errors import DataError
from mfg_ops.preprocessing import FloatArray, IntArray, Sentinels, mask_sentinels, require_columns, to_float_array

MILLISECONDS_PER_DAY = 86_400_000


@dataclass(frozen=True)
class UnitReadings:
    """The readings of one unit in time order. Missing values are NaN.

    Attributes
    ----------
    unit : hashable
        The unit's identifier.
    time, signal : ndarray of shape (n_readings,)
        Strictly increasing times, and the raw signal at each.
    airflow : ndarray of shape (n_readings,)
        The measured airflow, or all ones if there is no airflow column.
    environment : ndarray of shape (n_readings, n_covariates)
        The covariates.
    logged_replacement_times : ndarray of shape (n_replacements,)
        The sorted times in the replacement log.
    logged_cleaning_times : ndarray of shape (n_cleanings,)
        The sorted times in the cleaning log.
    limit : float or None
        The unit's own limit, if it differs from that of the fleet.
    has_airflow_column : bool
        Whether `airflow` was measured.
    deadband : float
        The change at which the sensor stores a row, if the readings were resampled from such a sensor, or 0.
    """

    unit: Hashable
    time: FloatArray
    signal: FloatArray
    airflow: FloatArray
    environment: FloatArray
    logged_replacement_times: FloatArray
    logged_cleaning_times: FloatArray = field(default_factory=lambda: np.zeros(0))
    limit: float | None = None
    has_airflow_column: bool = False
    deadband: float = 0.0

    @property
    def measured_airflow(self) -> float:
        """The airflow at the last reading, or NaN if it was not measured."""
        return float(self.airflow[-1]) if self.has_airflow_column else np.nan

    def truncate(self, end_time: float) -> Self:
        """Return the readings and log entries up to and including `end_time`."""
        reading_count = np.searchsorted(self.time, end_time, side="right")
        return replace(
            self,
            time=self.time[:reading_count],
            signal=self.signal[:reading_count],
            airflow=self.airflow[:reading_count],
            environment=self.environment[:reading_count],
            logged_replacement_times=self.logged_replacement_times[self.logged_replacement_times <= end_time],
            logged_cleaning_times=self.logged_cleaning_times[self.logged_cleaning_times <= end_time],
        )


@dataclass(frozen=True)
class ReadingColumns:
    """The column names of a frame of readings, the sentinel values that mean missing, and the units' own limits."""

    unit: str
    time: str
    signal: str
    airflow: str | None
    environment: Sequence[str]
    sentinels: Sentinels
    unit_limits: Mapping[str, float]

    @property
    def measurement_names(self) -> list[str]:
        """The names of the signal, airflow and environment columns, in that order."""
        airflow_names = [self.airflow] if self.airflow else []
        return [self.signal, *airflow_names, *self.environment]

    @property
    def names(self) -> list[str]:
        """The names of all required columns."""
        return [self.unit, self.time, *self.measurement_names]

    def has_datetime_axis(self, readings: pd.DataFrame) -> bool:
        """Return whether the time column of `readings` holds datetimes or datetime strings instead of numbers."""
        require_columns(readings, self.names)
        return not pd.api.types.is_numeric_dtype(readings[self.time])

    def iter_units(
        self, readings: pd.DataFrame, replacements: pd.DataFrame | None = None, cleanings: pd.DataFrame | None = None
    ) -> Iterator[UnitReadings]:
        """Yield the readings and log entries of each unit, sorted by unit.

        Readings with equal times are averaged. Rows with a missing unit or time are dropped.
        """
        require_columns(readings, self.names)
        replacement_times = self._group_log_times(replacements)
        cleaning_times = self._group_log_times(cleanings)
        for unit, row_indices in _iter_unit_rows(readings[self.unit]):
            rows = mask_sentinels(readings.iloc[row_indices], self.sentinels)
            columns = np.array(
                [to_epoch_days(rows[self.time]), *(to_float_array(rows[name]) for name in self.measurement_names)]
            )
            is_strictly_increasing = (np.diff(columns[0], prepend=-np.inf) > 0).all()
            if not is_strictly_increasing:
                columns = pd.DataFrame(columns.T).groupby(0, as_index=False).mean().to_numpy().T
            yield UnitReadings(
                unit=unit,
                time=columns[0],
                signal=columns[1],
                airflow=columns[2] if self.airflow else np.ones(columns.shape[1]),
                environment=columns[len(columns) - len(self.environment) :].T,
                logged_replacement_times=replacement_times.get(unit, np.zeros(0)),
                logged_cleaning_times=cleaning_times.get(unit, np.zeros(0)),
                limit=self.unit_limits.get(str(unit)),
                has_airflow_column=bool(self.airflow),
            )

    def _group_log_times(self, log: pd.DataFrame | None) -> dict[Hashable, FloatArray]:
        """Return the sorted, distinct times of each unit in `log`."""
        if log is None:
            return {}
        require_columns(log, [self.unit, self.time])
        return {unit: np.unique(to_epoch_days(rows[self.time].dropna())) for unit, rows in log.groupby(self.unit)}


def to_epoch_days(times: Any) -> FloatArray:
    """Convert datetimes or ISO 8601 strings to days since the Unix epoch, and return numbers as floats.

    A datetime without a time zone is interpreted as UTC.
    """
    times = pd.Series(times)
    if pd.api.types.is_numeric_dtype(times):
        return to_float_array(times)
    datetimes = times if times.dtype.kind == "M" else _parse_datetimes(times)
    return (datetimes.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def from_epoch_days(days: Any) -> Any:
    """Convert a scalar or an array of days since the Unix epoch to UTC datetimes, rounded to milliseconds."""
    return pd.to_datetime(np.round(days * MILLISECONDS_PER_DAY), unit="ms", utc=True)


def _parse_datetimes(times: pd.Series) -> pd.Series:
    """Parse ISO 8601 strings as UTC datetimes, or raise a `DataError` that names the first invalid value."""
    try:
        return pd.to_datetime(times, utc=True, format="ISO8601")
    except ValueError:
        is_invalid = pd.to_datetime(times, utc=True, format="ISO8601", errors="coerce").isna() & times.notna()
        raise DataError(
            f'"{times.name or "as_of"}" must contain numbers or ISO 8601 times such as 2026-12-31 06:00; '
            f"got {times[is_invalid].head(1).tolist()}."
        ) from None


def _iter_unit_rows(units: pd.Series) -> Iterator[tuple[Hashable, IntArray | slice]]:
    """Yield each distinct unit in sorted order with its row indices.

    If each unit's rows are contiguous, the indices are slices. Unlike `DataFrame.groupby`, this copies no rows.
    """
    codes, unique_units = pd.factorize(units)
    row_order = None
    if (np.diff(codes) < 0).any():
        row_order = np.argsort(codes.astype(np.int32), kind="stable")
        codes = codes[row_order]
    boundaries = np.searchsorted(codes, np.arange(len(unique_units) + 1))
    for code in unique_units.argsort():
        rows = slice(boundaries[code], boundaries[code + 1])
        yield unique_units[code], rows if row_order is None else row_order[rows]
