"""Window features of records and readings in data frames, for `mfg-ops predict` and for Python programs."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from mfg_ops.cells.frames import parse_column
from mfg_ops.config.sensors import SensorConfig
from mfg_ops.errors import DataError
from mfg_ops.preprocessing import require_columns
from mfg_ops.preprocessing.arrays import FloatArray
from mfg_ops.sensors.features import (
    RecordWindows,
    SummaryKey,
    concatenate_summaries,
    get_max_gap,
    list_features,
    select_features,
)
from mfg_ops.sensors.readings import (
    NUMERIC_TIME_SCALE,
    ReadingGroup,
    build_series,
    convert_timestamps,
    normalize_number_label,
)
from mfg_ops.sensors.statistics import GapEstimate, estimate_max_gap


def compute_sensor_features(
    records: pd.DataFrame,
    readings: pd.DataFrame,
    config: SensorConfig,
    name: str,
    time_column: str | None = None,
    *,
    timezone: str = "UTC",
    summary_keys: Sequence[SummaryKey] | None = None,
    gap_estimates: Mapping[str, GapEstimate] | None = None,
) -> pd.DataFrame:
    """Compute the window features of `records`, as the sync of a table does.

    Parameters
    ----------
    records : DataFrame
        The records, with the columns of `config.join`, `config.start` and `time_column`.
    readings : DataFrame
        The readings, in any order, with the columns that `config` names.
    config : SensorConfig
        The windows and statistics. Its `table` is not read.
    name : str
        The first component of the feature names.
    time_column : str, default=None
        The time of a record. No later reading contributes to its features.
    timezone : str, default="UTC"
        The zone of zoneless times. For the readings, `config.timezone` takes precedence.
    summary_keys : sequence of SummaryKey, default=None
        The measurements, windows and phases to return. The default is those that the readings have.
    gap_estimates : mapping of measurement name to GapEstimate, default=None
        The estimates of `max_gap` that a sync stored. The default is to estimate them from `readings`.

    Returns
    -------
    features : DataFrame
        A float column for each feature, with the index of `records`.

    Examples
    --------
    >>> batches = pd.DataFrame({"batch": ["A", "B"]})
    >>> readings = pd.DataFrame({"batch": ["A", "A", "B"], "power": [10.0, 20.0, 5.0]})
    >>> config = SensorConfig(table="mill", join="batch", statistics=["mean", "count"])
    >>> compute_sensor_features(batches, readings, config, "mill")
       mill.power.mean  mill.power.count
    0             15.0               2.0
    1              5.0               1.0
    """
    if time_column is None and config.needs_timestamps:
        raise DataError(f'sensors.{name}: "windows", "start", "delay" and "max_gap" need the time of the records.')
    require_columns(records, [column for column in [*config.join, config.start, time_column] if column])
    value_columns = _select_value_columns(readings, config)
    require_columns(readings, [column for column in [*config.label_columns, config.time, *value_columns] if column])
    has_timestamps = config.time is not None and not is_numeric_dtype(readings[config.time])
    if config.needs_timestamps and not has_timestamps:
        raise DataError(f'sensors.{name}.time: column "{config.time}" of the readings must contain timestamps.')

    times = np.full(len(records), np.inf)
    if time_column and has_timestamps:
        times = _convert_time_column(records[time_column], timezone)
    starts = _convert_time_column(records[config.start], timezone) if config.start else times
    labels = _format_labels(records, list(config.join))
    is_complete = ~np.isnan(times) & ~np.isnan(starts) & labels.notna().all(axis=1).to_numpy()
    keys = list(map(tuple, labels[is_complete].to_numpy()))
    windows = RecordWindows(config, keys, times[is_complete], starts[is_complete])

    summaries: dict[SummaryKey, FloatArray] = {}
    groups = _group_readings(readings, config, value_columns, config.timezone or timezone)
    for series in build_series(groups, config, windows.codes_by_key):
        estimate = (gap_estimates or {}).get(series.name) or estimate_max_gap(series, config)
        summaries |= windows.summarize_series(series, get_max_gap(config, estimate.max_gap if estimate else None))
    summary_keys = list(summaries) if summary_keys is None else summary_keys
    window_cells = concatenate_summaries(summaries, summary_keys, len(keys))
    cells = np.full((len(records), *window_cells.shape[1:]), np.nan)
    cells[is_complete] = window_cells
    return select_features(cells, list_features(name, config, summary_keys)).set_axis(records.index)


def _select_value_columns(readings: pd.DataFrame, config: SensorConfig) -> list[str]:
    if config.tags:
        return [config.tags.value]
    candidates = readings.columns.difference([*config.label_columns, config.time], sort=False)
    return list(config.columns) or [name for name in candidates if is_numeric_dtype(readings[name])]


def _group_readings(
    readings: pd.DataFrame, config: SensorConfig, value_columns: Sequence[str], timezone: str
) -> list[ReadingGroup]:
    if config.time is None:
        times = np.zeros(len(readings))
    elif is_numeric_dtype(readings[config.time]):
        times = readings[config.time].to_numpy(dtype=float, na_value=np.nan) * NUMERIC_TIME_SCALE
    else:
        times = _convert_time_column(readings[config.time], timezone)
    has_time = np.isfinite(times)
    times = times[has_time]
    readings = readings[has_time]
    values = {name: parse_column(readings[name]).to_numpy(dtype=float, na_value=np.nan) for name in value_columns}
    if not config.label_columns:
        return [ReadingGroup({}, times, values)] if len(times) else []
    labels = _format_labels(readings, config.label_columns).reset_index(drop=True)
    return [
        ReadingGroup(
            dict(zip(config.label_columns, label_values, strict=True)),
            times[rows.index],
            {name: column[rows.index] for name, column in values.items()},
        )
        for label_values, rows in labels.groupby(config.label_columns)
    ]


def _convert_time_column(column: pd.Series, timezone: str) -> FloatArray:
    """Convert timestamps, or their text in ISO 8601, to microseconds."""
    try:
        timestamps = pd.to_datetime(column, format="ISO8601")
    except ValueError:  # The offsets differ.
        timestamps = pd.to_datetime(column, format="ISO8601", utc=True)
    return convert_timestamps(pd.DatetimeIndex(timestamps), timezone)


def _format_labels(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Return `columns` as the text that Postgres gives for them."""
    labels = frame[columns].astype("str")
    for name in columns:
        if is_bool_dtype(frame[name]):
            labels[name] = labels[name].str.lower()
        elif is_numeric_dtype(frame[name]):
            labels[name] = labels[name].map(normalize_number_label, na_action="ignore")
    return labels
