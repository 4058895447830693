"""The adapter that makes S-MTS a learner of the model search."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mfg_ops.classify.learners.base import TrainingData
from mfg_ops.classify.smts.classifier import MAX_ROWS, SMTSClassifier
from mfg_ops.preprocessing import FloatArray, IntArray

MAX_UNSELECTED_FEATURES = 40  # With more features, even a trial runs feature selection.
PROBABILITY_OFFSET = 1e-4  # bounds the log probabilities from below


class SMTSLearner:
    """`SMTSClassifier` on a design matrix. It ignores sample weights.

    Feature selection is slow, so it runs only with `select_features` or on a wide table. `groups` applies to its
    cross-validation. If `previous_classifier` is given, its features and novelty threshold are reused.
    """

    def __init__(
        self,
        select_features: bool = False,
        groups: NDArray[Any] | None = None,
        previous_classifier: SMTSClassifier | None = None,
    ) -> None:
        self.select_features = select_features
        self._groups = groups
        self._previous_classifier = previous_classifier

    def estimate_fit_seconds(self, class_counts: IntArray | FloatArray, feature_count: int) -> float:
        selection_seconds = 0.0
        if self._needs_selection(feature_count):
            selection_seconds = 0.6 + 0.2 * len(class_counts) + feature_count / 300
        cell_count = min(class_counts.sum(), MAX_ROWS) * min(feature_count, MAX_UNSELECTED_FEATURES)
        return float(selection_seconds + 0.03 + 1e-3 * feature_count + 2e-6 * cell_count)

    def fit(self, data: TrainingData) -> Self:
        """Select features on the real samples only, and build the Mahalanobis spaces from all samples."""
        self.encoder = data.encoder
        frame = self.encoder.decode_design_matrix(data.X)
        selector = self._previous_classifier
        if selector is None:
            selector = SMTSClassifier(select=self._needs_selection(frame.shape[1]), random_state=data.seed)
            # Only the model with selected features is exposed to users, so only its novelty threshold is used.
            selector.fit(frame[: data.real_count], data.y[: data.real_count], self._groups, self.select_features)
            if data.real_count == len(frame):
                self.classifier = selector
                return self
        self.classifier = SMTSClassifier(select=selector.selected_, random_state=data.seed)
        self.classifier.fit(frame, data.y, calibrate_novelty=False)
        self.classifier.novelty_threshold_ = selector.novelty_threshold_
        self.classifier.sensors_ = selector.sensors_
        self.classifier.class_gains_ = selector.class_gains_
        return self

    def decision_function(self, X: FloatArray) -> FloatArray:
        return np.log(self.classifier.predict_proba(self.encoder.decode_design_matrix(X)) + PROBABILITY_OFFSET)

    def _needs_selection(self, feature_count: int) -> bool:
        return self.select_features or feature_count > MAX_UNSELECTED_FEATURES
