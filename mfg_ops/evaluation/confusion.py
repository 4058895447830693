"""The confusion matrix and the classification metrics that are computed from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray, normalize_label

BOOTSTRAP_COUNT = 250
MIN_DENOMINATOR = 1e-9  # A metric with an empty denominator evaluates to 0.


@dataclass(frozen=True)
class ConfusionMatrix:
    """Sample counts by true class and predicted class.

    The store holds instances as JSON under these field names, so renaming a field requires a migration.

    Attributes
    ----------
    classes : list of str
        The class labels.
    counts : list of list of int
        `counts[i][j]` is the number of samples of class `i` that were predicted as class `j`.
    positive : int or None
        The index of the class that the overall metrics refer to. If None, they are macro averages over the classes
        that have samples.
    """

    classes: list[str]
    counts: list[list[int]]
    positive: int | None

    @classmethod
    def from_predictions(cls, y_true: NDArray[Any], y_pred: NDArray[Any], positive_label: object) -> Self:
        """Count predicted labels against true labels. `positive_label=None` selects macro averaging."""
        classes, (true_codes, predicted_codes), positive_code = encode_labels([y_true, y_pred], positive_label)
        counts = _count_confusions(true_codes, predicted_codes, len(classes))
        return cls(classes, counts.tolist(), positive_code)

    @property
    def support(self) -> IntArray:
        """The number of true samples of each class."""
        return np.sum(self.counts, axis=1)

    def compute_score(self, metric: str, label: str | None = None) -> float | None:
        """Return the `"f1"`, `"precision"` or `"recall"` of the class `label`, or by default the overall value.

        The result is None if the requested class has no true samples.
        """
        if label is None:
            class_mask = self.scored_class_mask
        else:
            class_mask = np.array([normalize_label(name) == normalize_label(label) for name in self.classes])
        if not self.support[class_mask].any():
            return None
        return float(_average_metric(np.array(self.counts), metric, class_mask))

    def compute_metrics(self) -> dict[str, float]:
        """Return the overall F1, precision, recall and accuracy. An undefined metric is 0."""
        metrics = {metric: self.compute_score(metric) or 0.0 for metric in ("f1", "precision", "recall")}
        return metrics | {"accuracy": float(np.trace(self.counts) / self.support.sum())}

    def replace_with_constant(self, class_index: int) -> Self:
        """Return the matrix of a classifier that predicts `classes[class_index]` for the same samples."""
        counts = np.zeros_like(self.counts)
        counts[:, class_index] = self.support
        return replace(self, counts=counts.tolist())

    def estimate_f1_standard_error(self) -> float:
        """Estimate the standard error of the overall F1 with a multinomial bootstrap of the counts."""
        counts = np.array(self.counts)
        resamples = np.random.default_rng(0).multinomial(counts.sum(), counts.ravel() / counts.sum(), BOOTSTRAP_COUNT)
        return float(_average_metric(resamples.reshape(-1, *counts.shape), "f1", self.scored_class_mask).std())

    @property
    def scored_class_mask(self) -> BoolArray:
        """The mask of the classes that the overall metrics average."""
        return _select_scored_classes(self.support, self.positive)


def compute_f1_from_counts(true_positives: FloatArray, actual_plus_predicted: FloatArray) -> FloatArray:
    """Return F1 = 2 TP / (actual positives + predicted positives), elementwise. Counts may be weighted."""
    return 2 * true_positives / actual_plus_predicted.clip(min=MIN_DENOMINATOR)


def compute_f1(
    y_true: IntArray,
    y_pred: IntArray,
    class_count: int,
    positive_code: int | None,
    sample_weight: FloatArray | None = None,
) -> float:
    """Return the F1 of the class `positive_code`, or the macro F1 if it is None. The labels are class codes."""
    counts = _count_confusions(y_true, y_pred, class_count, sample_weight)
    return float(_average_metric(counts, "f1", _select_scored_classes(counts.sum(axis=1), positive_code)))


def encode_labels(
    label_arrays: Sequence[NDArray[Any]], positive_label: object
) -> tuple[list[str], list[IntArray], int | None]:
    """Encode several label arrays with one shared list of classes.

    Labels that differ only in letter case or surrounding whitespace are one class, named by its first occurrence.
    Returns the class names, the class codes of each array, and the code of `positive_label` (None if that is None).
    """
    class_names: dict[str, str] = {}

    def register_label(label: object) -> int:
        key = normalize_label(label)
        class_names.setdefault(key, str(label))
        return list(class_names).index(key)

    code_arrays = []
    for labels in label_arrays:
        local_codes, distinct_labels = pd.factorize(labels, sort=True)
        shared_codes = np.array([register_label(label) for label in distinct_labels], dtype=int)
        code_arrays.append(shared_codes[local_codes])
    positive_code = None if positive_label is None else register_label(positive_label)
    return list(class_names.values()), code_arrays, positive_code


def _count_confusions(
    y_true: IntArray, y_pred: IntArray, class_count: int, sample_weight: FloatArray | None = None
) -> NDArray[Any]:
    """Return the confusion counts, of shape (class_count, class_count). They are floats if weighted."""
    cell_indices = y_true * class_count + y_pred
    return np.bincount(cell_indices, sample_weight, minlength=class_count**2).reshape(class_count, class_count)


def _select_scored_classes(support: NDArray[Any], positive_code: int | None) -> BoolArray:
    """Return the mask of the classes that an overall metric averages."""
    if positive_code is None:
        return support > 0
    return np.arange(len(support)) == positive_code


def _average_metric(counts: NDArray[Any], metric: str, class_mask: BoolArray) -> FloatArray:
    """Average `metric` over the classes in `class_mask`. `counts` has shape (..., n_classes, n_classes)."""
    true_positives = counts.diagonal(axis1=-2, axis2=-1)
    actual = counts.sum(axis=-1)
    predicted = counts.sum(axis=-2)
    match metric:
        case "f1":
            class_scores = compute_f1_from_counts(true_positives, actual + predicted)
        case "precision":
            class_scores = true_positives / predicted.clip(min=MIN_DENOMINATOR)
        case "recall":
            class_scores = true_positives / actual.clip(min=MIN_DENOMINATOR)
        case _:
            raise ValueError(f"metric must be 'f1', 'precision' or 'recall'; got {metric!r}.")
    return class_scores[..., class_mask].mean(axis=-1)
