"""The errors of a regressor's validation predictions, compared with those of the baselines."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mfg_ops.evaluation.card import PeriodScore
from mfg_ops.evaluation.comparison import DEFAULT_ALPHA, Comparison, MetricDifference, compare_row_means
from mfg_ops.evaluation.resampling import assign_blocks, estimate_mean_interval
from mfg_ops.kinds.regression.metric import MAE_METRIC
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.model_selection import ValidationScheme
from mfg_ops.preprocessing import IntArray

MIN_BASELINE_GAIN = 0.02
MIN_SENSOR_GAIN = 0.05  # A smaller gain over the forecast without sensors counts only if it is significant.
PERIOD_COUNT = 4
MIN_PERIOD_ROWS = 10
MAX_DAYS_WITH_CLOCK_TIME = 14  # The periods of a shorter backtest are named by date and time.
BASELINE_NAMES = {
    "training_mean": "the training mean",
    "last_label": "the last known lab value",
    "labels_only": "the best forecast without sensors",
}


def compare_errors(
    reference_errors: pd.Series, errors: pd.Series, group_ids: IntArray, is_ordered: bool, alpha: float
) -> Comparison:
    """Compare two methods' absolute errors on the same rows. Ordered rows are resampled in blocks."""
    if is_ordered:
        group_ids = assign_blocks(reference_errors - errors, groups=group_ids)
    return compare_row_means(MAE_METRIC, reference_errors.to_numpy(), errors.to_numpy(), group_ids, alpha)


@dataclass(frozen=True)
class Backtest:
    """Out-of-sample `predictions` for the labeled `rows`, in the same order. There is at least one.

    `predictions` has the columns `prediction`, `lower` and `upper`, and those of `BASELINE_NAMES`.
    """

    rows: TableRows
    predictions: pd.DataFrame
    scheme: ValidationScheme

    @cached_property
    def residuals(self) -> pd.Series:
        """The measured minus the predicted values. A row without a prediction counts as the last known label."""
        return self.rows.labels - self.predictions["prediction"].fillna(self.predictions["last_label"])

    @property
    def error(self) -> float:
        """The mean absolute error."""
        return float(self.residuals.abs().mean())

    @cached_property
    def error_interval(self) -> tuple[float, float]:
        """The 90% confidence interval of `error`."""
        errors = self.residuals.abs().to_numpy()
        group_ids = self.rows.group_ids
        block_ids = assign_blocks(errors, groups=group_ids) if self.scheme.is_ordered else group_ids
        return estimate_mean_interval(errors, block_ids, minimum=0)

    @cached_property
    def baseline_errors(self) -> pd.DataFrame:
        """The absolute errors of each baseline. Without times, there is no last known label."""
        names = [name for name in BASELINE_NAMES if name != "last_label" or self.scheme == ValidationScheme.TIME]
        return self.predictions[names].sub(self.rows.labels, axis=0).abs()

    @property
    def best_baseline(self) -> str:
        """The better of the training mean and the last known label."""
        return str(self.baseline_errors.drop(columns="labels_only").mean().idxmin())

    @cached_property
    def baseline_differences(self) -> dict[str, MetricDifference]:
        """The model's gain over each baseline."""
        return {
            str(name): compare_errors(
                errors, self.residuals.abs(), self.rows.group_ids, self.scheme.is_ordered, DEFAULT_ALPHA
            ).overall
            for name, errors in self.baseline_errors.items()
        }

    @property
    def abstention_count(self) -> int:
        """The number of rows without a prediction."""
        return int(self.predictions["prediction"].isna().sum())

    @property
    def metrics(self) -> dict[str, float]:
        """The validation metrics by MLflow key."""
        predicted = self.predictions.dropna(subset="prediction")
        is_covered = self.rows.labels[predicted.index].between(predicted["lower"], predicted["upper"])
        metrics = {
            MAE_METRIC.key: self.error,
            MAE_METRIC.baseline_key: self.baseline_errors[self.best_baseline].mean(),
            "rmse": np.sqrt((self.residuals**2).mean()),
            "bias": -self.residuals.mean(),
            "coverage": is_covered.mean(),
            "interval_width": (predicted["upper"] - predicted["lower"]).mean(),
            **self.baseline_errors.mean().add_suffix("_mae"),
        }
        return {key: float(value) for key, value in metrics.items() if np.isfinite(value)}

    def list_unbeaten_baselines(self) -> list[str]:
        """Return the baselines that the model is not clearly better than."""
        return [
            name
            for name, difference in self.baseline_differences.items()
            if not (
                (difference.ci_lower > 0 and difference.gain >= MIN_BASELINE_GAIN)
                or (name == "labels_only" and difference.gain >= MIN_SENSOR_GAIN)
            )
        ]

    def list_period_scores(self) -> list[PeriodScore]:
        """Return the errors of the model and of the best baseline in consecutive periods, if the rows are ordered."""
        period_count = min(PERIOD_COUNT, len(self.rows) // MIN_PERIOD_ROWS)
        if not self.scheme.is_ordered or period_count < 2:
            return []
        return [
            PeriodScore(
                self._format_period_name(indices[[0, -1]]),
                len(indices),
                float(self.residuals.iloc[indices].abs().mean()),
                float(self.baseline_errors[self.best_baseline].iloc[indices].mean()),
            )
            for indices in np.array_split(np.arange(len(self.rows)), period_count)
        ]

    def _format_period_name(self, indices: IntArray) -> str:
        times = self.rows.times
        if times is None:
            return "Keys {} to {}".format(*self.rows.keys[indices])
        is_short = (times.max() - times.min()).days < MAX_DAYS_WITH_CLOCK_TIME
        return " to ".join(times.iloc[indices].dt.strftime("%Y-%m-%d %H:%M" if is_short else "%Y-%m-%d"))
