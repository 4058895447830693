"""The prediction interface of a fitted anomaly detector."""

from dataclasses import dataclass

import pandas as pd

from mfg_ops.anomaly import AnomalyDetector
from mfg_ops.errors import DataError
from mfg_ops.files import TypedTable
from mfg_ops.kinds.anomaly.reasons import format_sensor
from mfg_ops.lifecycle.protocols import Lookback, Predictor
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.preprocessing import require_columns


@dataclass(frozen=True)
class AnomalyPredictor(Predictor):
    """Scores each row, and flags it with the responsible sensors if its score is above 1."""

    estimator: AnomalyDetector

    @property
    def input_columns(self) -> list[str]:
        return [*map(str, self.estimator.features_), *self.categorical_columns]

    @property
    def categorical_columns(self) -> list[str]:
        return [str(name) for name in (self.estimator.mode, self.estimator.time) if name is not None]

    @property
    def lookback(self) -> Lookback | None:
        if not self.estimator.history_row_count_:
            return None
        mode_columns = () if self.estimator.mode is None else (str(self.estimator.mode),)
        return Lookback(row_count=self.estimator.history_row_count_, partition_columns=mode_columns)

    def predict_frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Score `rows`, whose times may be ISO 8601 text. A time without an offset is read as UTC."""
        time_column = self.estimator.time
        if time_column is None:
            return self.estimator.predict_frame(rows)
        require_columns(rows, [time_column])
        times = pd.to_datetime(rows[time_column], format="ISO8601", utc=True, errors="coerce")
        invalid_times = rows[time_column][times.isna()].dropna()
        if len(invalid_times):
            raise DataError(
                f'Column "{time_column}" must hold times such as 2026-03-02T14:30; got "{invalid_times.iloc[0]}".'
            )
        return self.estimator.predict_frame(rows.assign(**{str(time_column): times}))

    def predict_rows(self, rows: TableRows) -> pd.DataFrame:
        return score_rows(self.estimator, rows.features, rows.times)

    def predict_table(self, table: TypedTable) -> pd.DataFrame:
        """Return the cells of the file and the predictions, with the reasons of each row as one text."""
        output = super().predict_table(table)
        return output.assign(reasons=["; ".join(map(format_sensor, reasons)) for reasons in output["reasons"]])


def score_rows(detector: AnomalyDetector, features: pd.DataFrame, times: pd.Series | None) -> pd.DataFrame:
    """Return `detector.predict_frame` for stored rows. A column that the table no longer has counts as missing."""
    mode_columns = [] if detector.mode is None else [detector.mode]
    rows = features.reindex(columns=[*detector.features_, *mode_columns])
    if detector.time is not None:
        rows[detector.time] = times
    return detector.predict_frame(rows)
