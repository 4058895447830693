"""The interface of the regressors that predict one column, and their input and output types."""

from dataclasses import dataclass, fields
from typing import Protocol, Self

import numpy as np

from mfg_ops.preprocessing import FloatArray

type Seed = tuple[int, ...]

MIN_STD = 0.01  # Added to a standard deviation that is an uncertainty feature, so that its logarithm is finite.


@dataclass(frozen=True)
class ColumnFeatures:
    """The predictors of one target column. No field uses the target value of its own row."""

    observed: FloatArray  # (n_rows, n_predictors), with NaN for missing values
    completed: FloatArray  # (n_rows, n_predictors), with conditional normal means for missing values
    variance: FloatArray  # (n_rows, n_predictors), the conditional variance, which is 0 for observed values
    conditional_std: FloatArray  # (n_rows,), the standard deviation of the target under the normal distribution
    linear_prediction: FloatArray  # (n_rows, n_outputs), which the nonlinear regressors use as a feature

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.conditional_std)

    def to_matrix(self) -> FloatArray:
        """Return the completed predictors followed by the linear prediction."""
        return np.hstack([self.completed, self.linear_prediction])


@dataclass(frozen=True)
class Prediction:
    """The output of one regressor."""

    mean: FloatArray  # (n_rows, n_outputs)
    uncertainty_features: tuple[FloatArray, ...] = ()  # Positive arrays of shape (n_rows,) that indicate reliability.


class ColumnRegressor(Protocol):
    """A member of the ensemble that predicts one column."""

    name: str  # Shown by `AutoImputer.describe_model`, and stored with each imputation run.

    def fit_predict(
        self, features: ColumnFeatures, target: FloatArray, validation_features: ColumnFeatures, seed: Seed
    ) -> Prediction:
        """Fit on shuffled rows with `target` of shape (n_rows, n_outputs), and predict `validation_features`.

        The validation rows are the first training rows with additional missing values. The prediction of each is
        out-of-sample: it excludes the corresponding training row.
        """

    def predict(self, features: ColumnFeatures) -> Prediction:
        """Predict the target of new rows."""
