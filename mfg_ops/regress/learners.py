"""The learners of the pipelines. Each is fitted on a complete matrix, and stores only arrays and text."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from scipy.linalg import inv
from scipy.sparse.linalg import cg

from mfg_ops.impute.auto.gaussian_process import MAX_ROWS as MAX_GAUSSIAN_PROCESS_ROWS
from mfg_ops.impute.auto.gaussian_process import GaussianProcess
from mfg_ops.impute.auto.regressor import ColumnFeatures
from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.regress.features import select_correlated_columns

if TYPE_CHECKING:
    from lightgbm import Booster

MAD_TO_STD = 1.4826
MIN_STD = 1e-6  # of transformed labels and of design columns, which both have a scale of about 1

MAX_LINEAR_FEATURES = 350  # The cost is cubic in this number. The most correlated features are kept.
REWEIGHTING_COUNT = 6
EVIDENCE_ITERATION_COUNT = 4  # after each reweighting
STUDENT_DEGREES_OF_FREEDOM = 4
MIN_VARIANCE = 1e-8

MAX_PLS_COMPONENTS = 15
PLS_TRAINING_FRACTION = 0.75

MAX_KERNEL_FEATURES = 40
MAX_KERNEL_RESIDUAL = 6  # in robust standard deviations

LARGE_TABLE_ROWS = 10_000
MIN_TREE_FEATURES = 3
MAX_TREE_FEATURES = 30
MIN_UNPENALIZED_LEAF_ROWS = 5  # The values of smaller leaves are shrunk.


class Learner(Protocol):
    """A regression method."""

    def estimate_fit_seconds(self, row_count: int, feature_count: int) -> float:
        """Return the expected single-core run time of `fit`."""

    def fit(self, X: FloatArray, y: FloatArray, seed: int) -> Self:
        """Fit on rows in time order."""

    def predict(self, X: FloatArray) -> FloatArray:
        """Return one prediction for each row."""


def estimate_robust_std(residuals: FloatArray) -> float:
    """Return a positive standard deviation of `residuals` that a few outliers do not affect."""
    deviations = np.abs(residuals - np.median(residuals))
    # The median deviation is 0 if most residuals are equal, as they are for labels that are held between samples.
    return max(MAD_TO_STD * float(np.median(deviations)), float(deviations.mean()) / 2, MIN_STD)


class MedianLearner:
    """A constant. With past labels as the feature set, it predicts the last known label."""

    def estimate_fit_seconds(self, row_count: int, feature_count: int) -> float:
        return 0

    def fit(self, X: FloatArray, y: FloatArray, seed: int) -> Self:
        self.median = float(np.median(y))
        return self

    def predict(self, X: FloatArray) -> FloatArray:
        return np.full(len(X), self.median)


class LinearLearner:
    """Bayesian linear regression with Student's t noise, which gives outliers little weight.

    The coefficients have a normal prior whose variance maximizes the evidence, by the updates of MacKay (1992). One
    shared variance is ridge regression. With `is_sparse`, each coefficient has its own, which removes irrelevant
    features (automatic relevance determination). scikit-learn's `BayesianRidge` and `ARDRegression` assume normal
    noise, and the latter accepts no row weights.
    """

    def __init__(self, is_sparse: bool) -> None:
        self.is_sparse = is_sparse

    def estimate_fit_seconds(self, row_count: int, feature_count: int) -> float:
        fitted_count = min(feature_count, MAX_LINEAR_FEATURES)
        return 0.005 + 5e-8 * row_count * feature_count + 3e-10 * (row_count + 4 * fitted_count) * fitted_count**2

    def fit(self, X: FloatArray, y: FloatArray, seed: int) -> Self:
        self.coefficients = np.zeros(X.shape[1])
        columns: IntArray = np.arange(X.shape[1])
        if len(columns) > MAX_LINEAR_FEATURES:
            columns = select_correlated_columns(X, y, MAX_LINEAR_FEATURES)
        X, means, scales = _standardize_columns(X[:, columns])
        X = np.column_stack([X, np.ones(len(X))])
        y_scale = max(float(y.std()), MIN_STD)
        y_mean = y.mean()
        y = (y - y_mean) / y_scale
        prior_variances = np.full(X.shape[1], 1 / X.shape[1])
        noise_variance = 0.1
        weights = np.ones(len(y))
        for _ in range(REWEIGHTING_COUNT):
            weighted = X * np.sqrt(weights)[:, None]
            gram = weighted.T @ weighted
            moments = (weights * y) @ X
            for _ in range(EVIDENCE_ITERATION_COUNT):
                prior_variances[-1] = 1  # the intercept
                coefficients, determinations = _compute_posterior(gram, moments, prior_variances, noise_variance)
                prior_variances = self._update_prior_variances(coefficients, determinations)
                squared_residuals = (y - X @ coefficients) ** 2
                residual_count = max(len(y) - determinations.sum(), 1)
                noise_variance = max(weights @ squared_residuals / residual_count, MIN_VARIANCE)
            weights = (STUDENT_DEGREES_OF_FREEDOM + 1) / (
                STUDENT_DEGREES_OF_FREEDOM + squared_residuals / noise_variance
            )
        self.coefficients[columns] = y_scale * coefficients[:-1] / scales
        self.intercept = float(y_mean + y_scale * coefficients[-1] - means @ self.coefficients[columns])
        return self

    def predict(self, X: FloatArray) -> FloatArray:
        return X @ self.coefficients + self.intercept

    def _update_prior_variances(self, coefficients: FloatArray, determinations: FloatArray) -> FloatArray:
        if self.is_sparse:
            variances = coefficients**2 / determinations
        else:
            variances = np.full(len(coefficients), np.sum(coefficients[:-1] ** 2) / determinations[:-1].sum())
        return variances.clip(MIN_VARIANCE, 1 / MIN_STD**0.5)


class PLSLearner:
    """Partial least squares, with the number of components that predicts the last rows best.

    The coefficients with k components equal step k of the conjugate gradient method on the normal equations (Phatak
    and de Hoog 2002), so one solver run gives them for every k.
    """

    def estimate_fit_seconds(self, row_count: int, feature_count: int) -> float:
        return 0.003 + 3e-8 * row_count * feature_count + 1e-10 * row_count * feature_count**2

    def fit(self, X: FloatArray, y: FloatArray, seed: int) -> Self:
        X, means, scales = _standardize_columns(X)
        split = max(int(PLS_TRAINING_FRACTION * len(y)), 1)
        path = _compute_pls_path(X[:split], y[:split], MAX_PLS_COMPONENTS)
        predictions = y[:split].mean() + (X[split:] - X[:split].mean(axis=0)) @ path.T
        component_count = int(np.abs(predictions - y[split:, None]).sum(axis=0).argmin())
        self.coefficients = _compute_pls_path(X, y, max(component_count, 1))[-1] / scales
        self.intercept = float(y.mean() - means @ self.coefficients)
        return self

    def predict(self, X: FloatArray) -> FloatArray:
        return X @ self.coefficients + self.intercept


class GaussianProcessLearner:
    """The Gaussian process of `AutoImputer`, on the newest rows and the features with the largest linear effects."""

    def estimate_fit_seconds(self, row_count: int, feature_count: int) -> float:
        kernel_size = min(row_count, MAX_GAUSSIAN_PROCESS_ROWS)
        linear_seconds = LinearLearner(is_sparse=False).estimate_fit_seconds(row_count, feature_count)
        return linear_seconds + 0.08 + 5e-8 * kernel_size * row_count + 3e-11 * kernel_size**3

    def fit(self, X: FloatArray, y: FloatArray, seed: int) -> Self:
        self.linear = LinearLearner(is_sparse=False).fit(X, y, seed)
        effects = np.abs(self.linear.coefficients) * X.std(axis=0)
        self.columns = np.sort(np.argsort(-effects, kind="stable")[:MAX_KERNEL_FEATURES])
        features = self._build_features(X[::-1])
        linear_predictions = features.linear_prediction[:, 0]
        residuals = y[::-1] - linear_predictions
        limit = MAX_KERNEL_RESIDUAL * estimate_robust_std(residuals)
        target = linear_predictions + residuals.clip(-limit, limit)
        self.process = GaussianProcess()
        self.process.fit_predict(features, target[:, None], features[:1], (seed,))
        return self

    def predict(self, X: FloatArray) -> FloatArray:
        return self.process.predict(self._build_features(X)).mean[:, 0]

    def _build_features(self, X: FloatArray) -> ColumnFeatures:
        points = X[:, self.columns]
        return ColumnFeatures(points, points, np.zeros_like(points), np.ones(len(X)), self.linear.predict(X)[:, None])


class LightGBMLearner:
    """Gradient-boosted trees with the Huber loss, stored in LightGBM's text format.

    With `boosts_linear_model`, the trees fit the residuals of ridge regression and have its prediction as a feature,
    so the model extrapolates. `huber_threshold` is in robust standard deviations of the values that the trees fit.
    `random_splits` enables LightGBM's `extra_trees` mode, which gives a smoother function.
    """

    def __init__(
        self,
        round_count: int,
        *,
        min_leaf_rows: int,
        feature_fraction: float,
        huber_threshold: float,
        random_splits: bool = False,
        boosts_linear_model: bool = True,
    ) -> None:
        self.round_count = round_count
        self.min_leaf_rows = min_leaf_rows
        self.feature_fraction = feature_fraction
        self.huber_threshold = huber_threshold
        self.random_splits = random_splits
        self.boosts_linear_model = boosts_linear_model

    def estimate_fit_seconds(self, row_count: int, feature_count: int) -> float:
        tree_feature_count = self._count_tree_features(feature_count)
        tree_seconds = 1e-4 + 1e-5 * tree_feature_count + row_count * (6e-8 + 3e-9 * tree_feature_count)
        linear_seconds = LinearLearner(is_sparse=False).estimate_fit_seconds(row_count, feature_count)
        return linear_seconds + 1.5e-7 * row_count * feature_count + self.round_count * tree_seconds

    def fit(self, X: FloatArray, y: FloatArray, seed: int) -> Self:
        import lightgbm

        self.base: Learner = LinearLearner(is_sparse=False) if self.boosts_linear_model else MedianLearner()
        base_predictions = self.base.fit(X, y, seed).predict(X)
        residuals = y - base_predictions
        self.scale = estimate_robust_std(residuals)
        feature_count = X.shape[1] + 1
        parameters = {
            "objective": "huber",
            "alpha": self.huber_threshold,
            "boost_from_average": False,
            "learning_rate": 0.12 if self.random_splits else 0.08,
            "extra_trees": self.random_splits,
            "lambda_l2": 4 if self.min_leaf_rows < MIN_UNPENALIZED_LEAF_ROWS else 0,
            "num_leaves": 31 if len(y) > LARGE_TABLE_ROWS else 12,
            "min_data_in_leaf": int(np.clip(len(y) // 10, 1, self.min_leaf_rows)),
            "feature_fraction": self._count_tree_features(feature_count) / feature_count,
            "max_bin": 127,
            "bin_construct_sample_cnt": 5_000,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 1,
            "seed": seed,
            "verbosity": -1,
        }
        dataset = lightgbm.Dataset(np.column_stack([X, base_predictions]), residuals / self.scale)
        self._booster = lightgbm.train(parameters, dataset, self.round_count, keep_training_booster=True)
        self.model_string = self._booster.model_to_string()
        return self

    def predict(self, X: FloatArray) -> FloatArray:
        base_predictions = self.base.predict(X)
        residuals = self._booster.predict(np.column_stack([X, base_predictions]), num_threads=1)
        return base_predictions + self.scale * np.asarray(residuals)

    def _count_tree_features(self, feature_count: int) -> float:
        """Return the number of features that each tree may use."""
        return min(max(self.feature_fraction * feature_count, MIN_TREE_FEATURES), feature_count, MAX_TREE_FEATURES)

    @cached_property
    def _booster(self) -> Booster:
        """The booster of a learner that was loaded from an archive. `fit` sets this attribute directly."""
        import lightgbm

        return lightgbm.Booster(model_str=self.model_string)


LEARNER_FACTORIES: dict[str, Callable[[], Learner]] = {
    "median": MedianLearner,
    "ridge": partial(LinearLearner, is_sparse=False),
    "sparse_linear": partial(LinearLearner, is_sparse=True),
    "pls": PLSLearner,
    "gaussian_process": GaussianProcessLearner,
    "lightgbm": partial(LightGBMLearner, 80, min_leaf_rows=20, feature_fraction=0.4, huber_threshold=1.5),
    "lightgbm_long": partial(LightGBMLearner, 900, min_leaf_rows=2, feature_fraction=0.25, huber_threshold=5),
    "lightgbm_random": partial(
        LightGBMLearner, 1_000, min_leaf_rows=2, feature_fraction=0.6, huber_threshold=5, random_splits=True
    ),
    "lightgbm_trees_only": partial(
        LightGBMLearner, 300, min_leaf_rows=8, feature_fraction=0.4, huber_threshold=1.5, boosts_linear_model=False
    ),
}


def _standardize_columns(X: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the standardized matrix, the means and the scales. A constant column becomes 0."""
    means = X.mean(axis=0)
    stds = X.std(axis=0)
    scales = np.where(stds > MIN_STD, stds, np.inf)
    return (X - means) / scales, means, scales


def _compute_posterior(
    gram: FloatArray, moments: FloatArray, prior_variances: FloatArray, noise_variance: float
) -> tuple[FloatArray, FloatArray]:
    """Return the posterior mean of each coefficient, and the degree from 0 to 1 to which the data determines it."""
    scales = np.sqrt(prior_variances / noise_variance)
    precision = scales[:, None] * gram * scales
    # The relative jitter keeps the matrix invertible if collinear features fit the labels exactly.
    precision[np.diag_indices_from(precision)] += 1 + MIN_STD**2 * precision.trace()
    covariance = inv(precision, assume_a="pos", check_finite=False)
    return scales * (covariance @ (scales * moments)), (1 - covariance.diagonal()).clip(min=MIN_VARIANCE)


def _compute_pls_path(X: FloatArray, y: FloatArray, component_count: int) -> FloatArray:
    """Return the coefficients for 0 to at most `component_count` components, one row for each."""
    X = X - X.mean(axis=0)
    path = [np.zeros(X.shape[1])]
    cg(
        X.T @ X,
        (y - y.mean()) @ X,
        atol=MIN_STD,
        maxiter=component_count,
        callback=lambda coefficients: path.append(coefficients.copy()),
    )
    return np.array(path)
