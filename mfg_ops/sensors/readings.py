"""Readings as they arrive from a table or a file, and their conversion to one sorted series for each measurement.

Times are float microseconds since the Unix epoch, which are exact. A numeric time column is multiplied by
`NUMERIC_TIME_SCALE`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfg_ops.config.sensors import NAME_FIELD, SensorConfig
from mfg_ops.impute.extreme_values import MAX_ABS_VALUE
from mfg_ops.preprocessing.arrays import FloatArray, IntArray

type JoinKey = tuple[str, ...]  # The values of the join columns, as text.

MICROSECOND = timedelta(microseconds=1)
MICROSECONDS_PER_HOUR = 3.6e9
MICROSECONDS_PER_DAY = 8.64e10
NUMERIC_TIME_SCALE = MICROSECONDS_PER_HOUR  # A slope is per hour, and so per unit of a numeric time.


class ReadingGroup(NamedTuple):
    """The readings that have the same `labels`, which has the text of each of `SensorConfig.label_columns`."""

    labels: dict[str, str]
    times: FloatArray
    values: dict[str, FloatArray]  # By value column, with NaN for a missing value.


@dataclass(frozen=True)
class ReadingSeries:
    """The readings of one measurement, sorted by join key and then by time.

    Attributes
    ----------
    name : str
        The value column, or the name in the tag.
    positions : complex array of shape (n_readings,)
        The code of the join key plus i times the time. NumPy sorts and searches complex numbers lexicographically.
    values : float array of shape (n_readings,)
        The values, with NaN for missing, sentinel and out-of-bounds values.
    phases : list of str
        The values of the phase column, or one empty string if there is none.
    phase_codes : int array of shape (n_readings,)
        The index of each reading's phase.
    """

    name: str
    positions: NDArray[np.complex128]
    values: FloatArray
    phases: list[str]
    phase_codes: IntArray


def build_series(
    groups: Iterable[ReadingGroup], config: SensorConfig, key_codes: Mapping[JoinKey, int]
) -> Iterator[ReadingSeries]:
    """Yield a series for each measurement in `groups`, by name. Readings whose key has no code are omitted."""
    coded_groups = defaultdict(list)
    tag_regex = re.compile(config.build_tag_regex(), re.DOTALL) if config.tags else None
    for group in groups:
        labels = group.labels
        tag_name = None
        if config.tags and tag_regex:
            match = tag_regex.match(labels[config.tags.tag])
            if match is None:
                continue
            fields = dict(zip(config.tags.fields, match.groups(), strict=True))
            tag_name = fields.pop(NAME_FIELD)
            labels = labels | fields
        key_code = key_codes.get(tuple(labels[name] for name in config.join.values()))
        if key_code is not None:
            coded_groups[tag_name].append((key_code, group))
    for tag_name in sorted(coded_groups, key=str):
        yield from _merge_groups(sorted(coded_groups[tag_name], key=lambda entry: entry[0]), config, tag_name)


def _merge_groups(
    coded_groups: list[tuple[int, ReadingGroup]], config: SensorConfig, tag_name: str | None
) -> Iterator[ReadingSeries]:
    """Yield a series for each value column of the groups, each of which is paired with the code of its join key."""
    key_codes, groups = zip(*coded_groups, strict=True)
    lengths = [len(group.times) for group in groups]
    phases, group_phase_codes = np.unique(
        [group.labels[config.phase] if config.phase else "" for group in groups], return_inverse=True
    )
    phase_codes = np.repeat(group_phase_codes, lengths)
    positions = build_positions(np.repeat(key_codes, lengths), np.concatenate([group.times for group in groups]))
    is_sorted = (positions[1:] > positions[:-1]).all()
    order = slice(None) if is_sorted else np.argsort(positions, kind="stable")
    sorted_positions = positions[order]
    has_ties = not is_sorted and (sorted_positions[1:] == sorted_positions[:-1]).any()
    for column in groups[0].values:
        name = tag_name or column
        values = _mask_invalid_values(np.concatenate([group.values[column] for group in groups]), config, name)
        if has_ties:  # The order of the source's rows is arbitrary, and must not affect a feature.
            order = np.lexsort((phase_codes, values, positions.imag, positions.real))
        yield ReadingSeries(name, sorted_positions, values[order], phases.tolist(), phase_codes[order])


def build_positions(key_codes: IntArray, times: FloatArray) -> NDArray[np.complex128]:
    """Return `key_codes` plus i times `times`, which may be infinite."""
    positions = np.empty(len(times), dtype=complex)
    positions.real = key_codes
    positions.imag = times
    return positions


def _mask_invalid_values(values: FloatArray, config: SensorConfig, name: str) -> FloatArray:
    lower, upper = config.bounds.get(name, (None, None))
    is_invalid = values < (-MAX_ABS_VALUE if lower is None else lower)
    is_invalid |= values > (MAX_ABS_VALUE if upper is None else upper)
    sentinels = config.missing.get(name, ()) if isinstance(config.missing, dict) else config.missing
    if sentinels:
        is_invalid |= np.isin(values, pd.to_numeric(pd.Series(sentinels), errors="coerce"))
    values[is_invalid] = np.nan
    return values


def convert_timestamps(timestamps: pd.DatetimeIndex, timezone: str) -> FloatArray:
    """Return `timestamps` as microseconds, with NaN for NaT. Zoneless ones are in `timezone`.

    As in Postgres, a time that daylight saving time repeats or skips is read as standard time.
    """
    if timestamps.tz is None:
        is_daylight_time = np.zeros(len(timestamps), dtype=bool)
        timestamps = timestamps.tz_localize(timezone, ambiguous=is_daylight_time, nonexistent=pd.Timedelta(hours=1))
    return np.where(timestamps.isna(), np.nan, timestamps.as_unit("us").asi8)


def normalize_number_label(text: str) -> str:
    """Remove the trailing zeros of a fraction, so that the join keys 4 and 4.0 of two numeric columns are equal."""
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text
