"""Logistic regression, linear or with an RBF kernel. Its low variance suits classes with few samples."""

from typing import Self

from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

from mfg_ops.classify.learners.base import ArcsinhScaler, TrainingData, add_reference_class
from mfg_ops.model_selection import downsample_large_classes
from mfg_ops.preprocessing import FloatArray, IntArray

LANDMARK_COUNT = 150  # the rank of the Nyström approximation of the kernel
MAX_ITERATIONS = 2_000


class LogisticLearner:
    """Multinomial logistic regression with the L2 penalty 1 / `C`.

    With `gamma`, which is divided by the number of features, its inputs are the RBF kernel values between a sample and
    `landmarks`. These are training samples, drawn so that each class has about as many as the others.
    """

    def __init__(self, C: float = 3, gamma: float | None = None) -> None:
        self.C = C
        self.gamma = gamma

    def estimate_fit_seconds(self, class_counts: IntArray | FloatArray, feature_count: int) -> float:
        input_count = feature_count if self.gamma is None else LANDMARK_COUNT
        output_count = len(class_counts) if len(class_counts) > 2 else 1
        row_seconds = output_count * (4e-6 + 8e-8 * input_count) + 2e-8 * feature_count
        return float(0.01 + class_counts.sum() * row_seconds)

    def fit(self, data: TrainingData) -> Self:
        self.scaler = ArcsinhScaler.fit(data.X[: data.real_count])
        X = self.scaler.transform(data.X)
        model = LogisticRegression(C=self.C, max_iter=MAX_ITERATIONS)
        if self.gamma is None:
            self.landmarks = None
            self.coefficients = model.fit(X, data.y, data.sample_weight).coef_.T
        else:
            indices, _ = downsample_large_classes(data.y[: data.real_count], LANDMARK_COUNT, data.seed)
            feature_map = Nystroem(gamma=self.gamma / X.shape[1], n_components=len(indices), random_state=data.seed)
            model.fit(feature_map.fit(X[indices]).transform(X), data.y, data.sample_weight)
            self.landmarks = feature_map.components_
            self.coefficients = (model.coef_ @ feature_map.normalization_).T
        self.intercept = model.intercept_
        return self

    def decision_function(self, X: FloatArray) -> FloatArray:
        inputs = self.scaler.transform(X)
        if self.gamma is not None:
            inputs = rbf_kernel(inputs, self.landmarks, self.gamma / X.shape[1])
        return add_reference_class(inputs @ self.coefficients + self.intercept)
