"""Cross-validation of S-MTS against the number of features, which shows which sensors are unnecessary."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Protocol

import numpy as np
import pandas as pd

from mfg_ops.classify.calibration import Calibrator, compute_log_loss
from mfg_ops.classify.smts.scaling import RankScaler
from mfg_ops.classify.smts.spaces import MahalanobisSpaces
from mfg_ops.model_selection import CrossValidationData
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

ACCURACY_TOLERANCE = 0.01
IMBALANCE_THRESHOLD = 0.8  # fraction of the samples in the largest class
FEATURE_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16, 18, 21, 25, 30, 40, 64)
SMOOTHING_KERNEL = (0.25, 0.5, 0.25)


class SMTSVariant(Protocol):
    """A method of fitting Mahalanobis spaces and ranking features."""

    scales_numeric_features: ClassVar[bool]
    fits_calibration_bias: ClassVar[bool]

    def fit_spaces(
        self, X: FloatArray, y: IntArray, sample_weight: FloatArray, seed: int
    ) -> tuple[MahalanobisSpaces, BoolArray]:
        """Return the spaces and the membership matrix of shape (n_samples, n_spaces)."""

    def rank_features(
        self, X: FloatArray, y: IntArray, sample_weight: FloatArray, seed: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the feature indices, most useful first, and the gains of shape (n_classes, n_features)."""


@dataclass(frozen=True)
class FeatureSelectionReport:
    """Cross-validated scores of S-MTS with the top-ranked features, for several feature counts.

    Each fold ranks the features on its own training samples, so the scores have no selection bias.

    Attributes
    ----------
    ranked_features : list
        The feature names, most useful first, as ranked on all samples.
    feature_counts : ndarray of int
        The numbers of features that were evaluated.
    accuracy, balanced_accuracy, log_loss : ndarray of float
        The scores for each of `feature_counts`.
    is_imbalanced : bool
        Whether one class is so large that accuracy would be high without any feature.
    """

    ranked_features: list[Hashable]
    feature_counts: IntArray
    accuracy: FloatArray
    balanced_accuracy: FloatArray
    log_loss: FloatArray
    is_imbalanced: bool

    @property
    def smallest(self) -> list[Hashable]:
        """The fewest features within one percentage point of the best accuracy (balanced, if `is_imbalanced`)."""
        scores = self.balanced_accuracy if self.is_imbalanced else self.accuracy
        first_sufficient_index = np.argmax(scores >= scores.max() - ACCURACY_TOLERANCE)
        return self.ranked_features[: self.feature_counts[first_sufficient_index]]

    @property
    def best_features(self) -> list[Hashable]:
        """The features with the lowest smoothed log loss, which has less sampling noise than accuracy."""
        smoothed_loss = np.convolve(np.pad(self.log_loss, 1, "edge"), SMOOTHING_KERNEL, "valid")
        return self.ranked_features[: self.feature_counts[smoothed_loss.argmin()]]

    def table(self) -> pd.DataFrame:
        """Return one row per feature count (`variables`), with the features that it `added` and its scores."""
        added_features = [self.ranked_features[start:stop] for start, stop in pairwise([0, *self.feature_counts])]
        return pd.DataFrame(
            {
                "variables": self.feature_counts,
                "added": [", ".join(map(str, names)) for names in added_features],
                "accuracy": self.accuracy,
                "balanced_accuracy": self.balanced_accuracy,
                "log_loss": self.log_loss,
            }
        )


def evaluate_feature_counts(
    variant: SMTSVariant,
    data: CrossValidationData,
    category_counts: IntArray,
    ranked_features: list[Hashable],
    seed: int,
) -> tuple[FeatureSelectionReport, dict[int, Calibrator]]:
    """Cross-validate each of `FEATURE_COUNTS`. Return the report, and the score calibrator for each count."""
    feature_counts = np.unique(np.minimum(FEATURE_COUNTS, len(ranked_features)))
    scores_by_count = _compute_out_of_fold_scores(variant, data, category_counts, feature_counts, seed)
    y = data.y[data.is_validated]
    sample_weight = data.sample_weight[data.is_validated]
    balanced_weight = 1 / np.bincount(y)[y]
    class_priors = np.bincount(data.y, data.sample_weight) / data.sample_weight.sum()

    calibrators = {}
    accuracy = np.empty(len(feature_counts))
    balanced_accuracy = np.empty(len(feature_counts))
    log_loss = np.empty(len(feature_counts))
    for index, scores in enumerate(scores_by_count):
        calibrator = Calibrator.fit(scores, y, sample_weight, fit_bias=variant.fits_calibration_bias)
        calibrators[int(feature_counts[index])] = calibrator
        probabilities = calibrator.predict_proba(scores)
        accuracy[index] = np.average(probabilities.argmax(axis=1) == y, weights=sample_weight)
        balanced_predictions = (probabilities / class_priors).argmax(axis=1)
        balanced_accuracy[index] = np.average(balanced_predictions == y, weights=balanced_weight)
        log_loss[index] = compute_log_loss(probabilities, y, sample_weight)
    is_imbalanced = bool(class_priors.max() > IMBALANCE_THRESHOLD)
    report = FeatureSelectionReport(
        ranked_features, feature_counts, accuracy, balanced_accuracy, log_loss, is_imbalanced
    )
    return report, calibrators


def _compute_out_of_fold_scores(
    variant: SMTSVariant, data: CrossValidationData, category_counts: IntArray, feature_counts: IntArray, seed: int
) -> FloatArray:
    """Return decision scores of shape (len(feature_counts), n_validated_samples, n_classes)."""
    scores = np.zeros((len(feature_counts), len(data.y), data.y.max() + 1))
    for validation_mask in data.get_validation_masks():
        train_mask = ~validation_mask
        y_train = data.y[train_mask]
        train_weight = data.sample_weight[train_mask]
        scaler = RankScaler.fit(data.X[train_mask], y_train, category_counts, variant.scales_numeric_features)
        scaled = scaler.transform(data.X)
        ranking, _ = variant.rank_features(scaled[train_mask], y_train, train_weight, seed)
        ranked = scaled[:, ranking]
        for index, feature_count in enumerate(feature_counts):
            spaces, _ = variant.fit_spaces(ranked[train_mask, :feature_count], y_train, train_weight, seed)
            distances = spaces.compute_distances(ranked[validation_mask, :feature_count])
            scores[index, validation_mask] = spaces.compute_scores(distances)
    return scores.compress(data.is_validated, axis=1)
