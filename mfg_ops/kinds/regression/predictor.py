"""The prediction interface of a fitted quality regressor."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import compress

import numpy as np
import pandas as pd

from mfg_ops.enums import PredictionStatus
from mfg_ops.evaluation.attribution import Reason
from mfg_ops.files import ReadOptions
from mfg_ops.kinds.regression.config import Specification
from mfg_ops.lifecycle.protocols import Lookback, Predictor
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.preprocessing import BoolArray
from mfg_ops.regress import QualityRegressor, compute_out_of_spec_probability
from mfg_ops.regress.quality_regressor import PREDICTION_COLUMNS

MAX_LOOKBACK = timedelta(days=100 * 365)


@dataclass(frozen=True)
class RegressionPredictor(Predictor):
    """Predicts each row's value with a 90% interval, or abstains with a status. With `spec`, it also flags rows."""

    estimator: QualityRegressor
    spec: Specification | None = None

    @property
    def input_columns(self) -> list[str]:
        return [*self._time_columns, *map(str, self.estimator.encoder_.names)]

    @property
    def categorical_columns(self) -> list[str]:
        return [*self._time_columns, *self._category_columns]

    @property
    def lookback(self) -> Lookback | None:
        if self.estimator.time is None:
            return None
        return Lookback(timedelta(seconds=min(np.ceil(self.estimator.lookback_), MAX_LOOKBACK.total_seconds())))

    def predict_frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        return apply_statuses(self.estimator, rows, self.estimator.run_backtest(rows))

    def predict_rows(self, rows: TableRows) -> pd.DataFrame:
        frame = build_input_frame(self.estimator, rows)
        predictions = self.estimator.run_backtest(frame, rows.labels, use_training_rows=False)
        predictions = apply_statuses(self.estimator, frame, predictions)
        if self.spec is None:
            return predictions
        predictions = flag_predictions(predictions, self.spec)
        return predictions.assign(defect_probability=predictions["probability"])

    def explain_rows(self, rows: TableRows, predictions: pd.DataFrame, row_mask: BoolArray) -> list[list[Reason]]:
        """Return the columns that move each prediction furthest toward the violated limit."""
        assert self.spec is not None  # No row is flagged without it.
        directions = np.zeros(len(rows))
        directions[row_mask] = np.where(is_minimum_nearer(predictions[row_mask], self.spec), -1, 1)
        frame = build_input_frame(self.estimator, rows)
        reasons = self.estimator.compute_reasons(frame, rows.labels, predictions["prediction"], directions)
        return list(compress(reasons, row_mask))

    def extend_read_options(self, options: ReadOptions) -> ReadOptions:
        return options.add_columns(self.input_columns, self._category_columns, self._time_columns)

    @property
    def _time_columns(self) -> list[str]:
        return [] if self.estimator.time is None else [str(self.estimator.time)]

    @property
    def _category_columns(self) -> list[str]:
        encoder = self.estimator.encoder_
        return [str(name) for name, count in zip(encoder.names, encoder.category_counts, strict=True) if count]


def build_input_frame(estimator: QualityRegressor, rows: TableRows) -> pd.DataFrame:
    """Return the features of `rows`, and their times if `estimator` needs them."""
    if estimator.time is None:
        return rows.features
    return rows.features.assign(**{str(estimator.time): rows.times})


def apply_statuses(estimator: QualityRegressor, frame: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the `predictions` for `frame` with `status`, and with missing values where it is not "ok"."""
    predictions = predictions.assign(status=estimator.predict_status(frame))
    predictions.loc[predictions["status"] != PredictionStatus.OK, PREDICTION_COLUMNS] = np.nan
    return predictions


def flag_predictions(predictions: pd.DataFrame, spec: Specification) -> pd.DataFrame:
    """Return `predictions` with the `probability` of being out of specification, and `flagged`."""
    probabilities = compute_out_of_spec_probability(predictions, spec.min, spec.max)
    return predictions.assign(probability=probabilities, flagged=probabilities >= spec.probability)


def is_minimum_nearer(predictions: pd.DataFrame, spec: Specification) -> pd.Series:
    """Return whether each row is more likely to be below the minimum than above the maximum."""
    below = compute_out_of_spec_probability(predictions, minimum=spec.min)
    return below > compute_out_of_spec_probability(predictions, maximum=spec.max)
