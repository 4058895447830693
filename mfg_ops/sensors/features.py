"""The windows of records, the summaries of their readings, and the named features that a config selects from those."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from mfg_ops.config.sensors import SensorConfig, Statistic
from mfg_ops.errors import DataError
from mfg_ops.limits import MAX_COLUMNS, MAX_NAME_BYTES
from mfg_ops.preprocessing.arrays import FloatArray, IntArray
from mfg_ops.sensors.readings import MICROSECOND, MICROSECONDS_PER_DAY, JoinKey, ReadingSeries
from mfg_ops.sensors.statistics import SUMMARY_LENGTH, WindowBounds, summarize_series

MAX_LISTED_NAMES = 5


class SummaryKey(NamedTuple):
    """The measurement, window label and phase that a summary describes. The last two may be empty."""

    measurement: str
    window: str
    phase: str


class Feature(NamedTuple):
    """A column of the records: element `cell_index` of their concatenated summaries, or `default` if it is NaN."""

    name: str
    cell_index: int
    default: float | None


@dataclass(frozen=True)
class RecordWindows:
    """The join keys and times of records, none of which is missing.

    `times` is the record's time, or infinity if records have none. `starts` is the value of `SensorConfig.start`.
    """

    config: SensorConfig
    keys: Sequence[JoinKey]
    times: FloatArray
    starts: FloatArray

    @cached_property
    def codes_by_key(self) -> dict[JoinKey, int]:
        """A code for each distinct join key."""
        return {key: code for code, key in enumerate(dict.fromkeys(self.keys))}

    @cached_property
    def bounds_by_label(self) -> dict[str, WindowBounds]:
        """The bounds of each window of the config."""
        key_codes: IntArray = np.array([self.codes_by_key[key] for key in self.keys], dtype=int)
        ends = self.times - self.config.delay / MICROSECOND
        bounds_by_label = {}
        for label, length in self.config.window_lengths.items():
            if length:
                starts = ends - length / MICROSECOND
            elif self.config.start:
                starts = np.minimum(self.starts, ends)
            else:
                starts = np.full(len(ends), -np.inf)
            bounds_by_label[label] = WindowBounds(key_codes, starts, ends)
        return bounds_by_label

    def summarize_series(self, series: ReadingSeries, max_gap: float) -> dict[SummaryKey, FloatArray]:
        """Return the summaries of `series` in each window and phase, with shape (n_records, SUMMARY_LENGTH)."""
        return {
            SummaryKey(series.name, label, phase): summary
            for label, bounds in self.bounds_by_label.items()
            for phase, summary in summarize_series(series, bounds, max_gap, self.config).items()
        }


def get_max_gap(config: SensorConfig, estimated_gap: float | None) -> float:
    """Return the microseconds for which a reading can hold: the configured limit, or else the estimate, if any."""
    if config.max_gap:
        return round(config.max_gap * MICROSECONDS_PER_DAY)
    return estimated_gap or 0


def concatenate_summaries(
    summaries: Mapping[SummaryKey, FloatArray], summary_keys: Sequence[SummaryKey], record_count: int
) -> FloatArray:
    """Return an array of shape (n_records, n_keys, SUMMARY_LENGTH), with NaN for the keys that `summaries` lacks."""
    cells = np.full((record_count, len(summary_keys), SUMMARY_LENGTH), np.nan)
    for index, key in enumerate(summary_keys):
        if key in summaries:
            cells[:, index] = summaries[key]
    return cells


def is_summary_selected(key: SummaryKey, config: SensorConfig) -> bool:
    """Return whether `config` has the window and the measurement of `key`."""
    return key.window in config.window_lengths and (not config.columns or key.measurement in config.columns)


def list_features(sensor_name: str, config: SensorConfig, summary_keys: Iterable[SummaryKey]) -> list[Feature]:
    """Return the features that `config` selects from the summaries. Raise DataError if there are too many."""
    features = []
    for key_index, key in enumerate(summary_keys):
        if not is_summary_selected(key, config):
            continue
        for statistic in config.selected_statistics:
            index = key_index * SUMMARY_LENGTH + list(Statistic).index(statistic)
            is_additive = statistic == Statistic.COUNT or (statistic == Statistic.SUM and config.min_coverage == 0)
            name = _format_feature_name(sensor_name, config, key, statistic)
            features.append(Feature(name, index, 0 if is_additive else None))
    if len(features) > MAX_COLUMNS:
        examples = ", ".join(feature.name for feature in features[:: len(features) // MAX_LISTED_NAMES])
        raise DataError(
            f"sensors.{sensor_name}: there are over {MAX_COLUMNS} features, such as {examples}. Select fewer with "
            '"columns", "statistics" or "tags.pattern".'
        )
    return features


def select_features(cells: FloatArray, features: Sequence[Feature]) -> pd.DataFrame:
    """Return the `features` of a result of `concatenate_summaries`."""
    rows = cells.reshape(len(cells), cells.shape[1] * SUMMARY_LENGTH)
    frame = pd.DataFrame({feature.name: rows[:, feature.cell_index] for feature in features}, range(len(cells)))
    return frame.fillna({feature.name: feature.default for feature in features if feature.default is not None})


def _format_feature_name(sensor_name: str, config: SensorConfig, key: SummaryKey, statistic: Statistic) -> str:
    """Return a name such as "kiln.temperature.mean_1h". One that Postgres would truncate is shortened in the middle."""
    parts = [statistic, key.window, *([config.phase, key.phase] if config.phase else [])]
    name = f"{sensor_name}.{key.measurement}.{'_'.join(filter(None, parts))}"
    encoded_name = name.encode()
    if len(encoded_name) <= MAX_NAME_BYTES:
        return name
    checksum = f"~{zlib.crc32(encoded_name):08x}~"
    length = (MAX_NAME_BYTES - len(checksum)) // 2
    return encoded_name[:length].decode(errors="ignore") + checksum + encoded_name[-length:].decode(errors="ignore")
