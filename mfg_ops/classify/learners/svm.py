"""The support vector machine (SVM)."""

from typing import Self

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC
from sklearn.utils import gen_batches

from mfg_ops.classify.learners.base import ArcsinhScaler, TrainingData
from mfg_ops.model_selection import downsample_large_classes
from mfg_ops.preprocessing import FloatArray, IntArray

PREDICTION_BATCH_SIZE = 512
MAX_ITERATIONS_PER_SAMPLE = 20  # Without a limit, a polynomial kernel can take minutes to converge.
POLYNOMIAL_DEGREE = 3


class _TruncatedSVC(SVC):
    """An SVC that is expected to reach its iteration limit, and so issues no ConvergenceWarning.

    A warning filter would affect the whole process, because folds are fitted in threads.
    """

    def _warn_from_fit_status(self) -> None:
        pass


class SVMLearner:
    """A one-vs-rest SVM, stored as its support vectors and dual coefficients.

    `gamma` is divided by the number of features. A training set with more than `max_rows` rows is downsampled.
    """

    def __init__(self, C: float = 10, gamma: float = 1, kernel: str = "rbf", max_rows: int = 3_000) -> None:
        self.C = C
        self.gamma = gamma
        self.kernel = kernel
        self.max_rows = max_rows

    def estimate_fit_seconds(self, class_counts: IntArray | FloatArray, feature_count: int) -> float:
        row_count = class_counts.sum()
        multiclass_factor = len(class_counts) ** 0.7 if len(class_counts) > 2 else 1
        kernel_evaluations = min(row_count, self.max_rows) ** 2 * multiclass_factor + 100 * row_count
        return float(0.01 + kernel_evaluations * (8e-9 + 1.2e-10 * feature_count))

    def fit(self, data: TrainingData) -> Self:
        """Fit one SVM for each class. With two classes, only class 1 has one, and the score of class 0 is zero."""
        self.scaler = ArcsinhScaler.fit(data.X[: data.real_count])
        indices, _ = downsample_large_classes(data.y, self.max_rows, data.seed)
        sample = data.select_samples(indices)
        X = self.scaler.transform(sample.X)
        dual_coef = np.zeros((len(X), data.class_count))
        self.intercept = np.zeros(data.class_count)
        fitted_codes = range(data.class_count) if data.class_count > 2 else [1]
        for code in fitted_codes:
            svc = _TruncatedSVC(
                C=self.C,
                kernel=self.kernel,
                degree=POLYNOMIAL_DEGREE,
                gamma=self.gamma / X.shape[1],
                max_iter=MAX_ITERATIONS_PER_SAMPLE * len(X),
                random_state=data.seed,
            ).fit(X, sample.y == code, sample.sample_weight)
            dual_coef[svc.support_, code] = svc.dual_coef_[0]
            self.intercept[code] = svc.intercept_[0]
        is_support_vector = dual_coef.any(axis=1)
        self.support_vectors = X[is_support_vector]
        self.dual_coef = dual_coef[is_support_vector]
        return self

    def decision_function(self, X: FloatArray) -> FloatArray:
        scaled = self.scaler.transform(X)
        parameters = {"gamma": self.gamma / X.shape[1], "degree": POLYNOMIAL_DEGREE, "coef0": 0}
        scores = np.empty((len(X), len(self.intercept)))
        for batch in gen_batches(len(X), PREDICTION_BATCH_SIZE):
            gram = pairwise_kernels(scaled[batch], self.support_vectors, self.kernel, filter_params=True, **parameters)
            scores[batch] = gram @ self.dual_coef + self.intercept
        return scores
