"""Pairwise interaction features: products, ratios and differences of two numeric columns.

Many faults depend on such a quantity, for example torque * speed, which axis-aligned trees approximate poorly.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from mfg_ops.classify.learners import LightGBMLearner, TrainingData
from mfg_ops.model_selection import downsample_large_classes
from mfg_ops.preprocessing import FloatArray, IntArray, TableEncoder

type Term = tuple[int, str, int]

OPERATIONS = {"*": np.multiply, "/": np.divide, "-": np.subtract}
MAX_SCREENING_ROWS = 6_000
MAX_PAIRED_COLUMNS = 7  # All pairs of this many of the most important columns are candidates.
MAX_CORRELATED_PAIRS = 6  # The differences of this many correlated pairs are candidates, regardless of importance.
MIN_CORRELATION = 0.9
MAX_TERMS = 10
MIN_IMPORTANCE = 0.02  # fraction of the total split gain of the screening model
MAX_MAGNITUDE = 1e30  # keeps a division by zero within the range of float32


@dataclass(frozen=True)
class InteractionFeatures:
    """Appends interaction terms to a design matrix.

    Each term is (left column index, operator, right column index). The indices refer to the columns of `encoder`, and
    the terms are computed in the columns' original units.
    """

    encoder: TableEncoder
    terms: tuple[Term, ...] = ()

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        """Generate candidate terms, and keep those that are most important to a small LightGBM model."""
        indices, _ = downsample_large_classes(data.y, MAX_SCREENING_ROWS, data.seed)
        data = data.select_samples(indices)
        candidates = cls(data.encoder, _generate_candidate_terms(data))
        if not candidates.terms:
            return candidates
        model = _create_screening_model().fit(replace(data, X=candidates.transform(data.X)))
        importances = model.get_feature_importances()[data.X.shape[1] :]
        top_indices = np.argsort(-importances)[:MAX_TERMS]
        terms = tuple(candidates.terms[index] for index in top_indices if importances[index] >= MIN_IMPORTANCE)
        return cls(data.encoder, terms)

    @staticmethod
    def estimate_fit_seconds(class_counts: IntArray, feature_count: int) -> float:
        """Estimate the single-core run time of `fit`, which trains two screening models."""
        screening_counts = class_counts * min(MAX_SCREENING_ROWS / class_counts.sum(), 1)
        term_count = len(OPERATIONS) * min(feature_count, MAX_PAIRED_COLUMNS) ** 2 // 2
        model = _create_screening_model()
        column_seconds = model.estimate_fit_seconds(screening_counts, feature_count)
        return column_seconds + model.estimate_fit_seconds(screening_counts, feature_count + term_count)

    @property
    def names(self) -> list[str]:
        """The terms as text, such as `torque * speed`."""
        column_names = self.encoder.names
        return [f"{column_names[left]} {operator} {column_names[right]}" for left, operator, right in self.terms]

    def transform(self, X: FloatArray) -> FloatArray:
        """Return the design matrix `X` with one additional column for each term."""
        design_indices = _get_design_indices(self.encoder)

        def decode_column(column_index: int) -> FloatArray:
            column = self.encoder.columns[column_index]
            return np.asarray(column.decode(X[:, design_indices[column_index]]), dtype=float)

        term_columns = []
        with np.errstate(all="ignore"):
            for left, operator, right in self.terms:
                values = OPERATIONS[operator](decode_column(left), decode_column(right))
                term_columns.append(np.nan_to_num(values).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))
        return np.column_stack([X, *term_columns])


def _generate_candidate_terms(data: TrainingData) -> tuple[Term, ...]:
    """Return all terms of the most important numeric columns, and the differences of highly correlated columns."""
    design_indices = _get_design_indices(data.encoder)
    numeric_columns = np.flatnonzero(data.encoder.category_counts == 0).tolist()
    varying_columns = [column for column in numeric_columns if np.ptp(data.X[:, design_indices[column]])]
    if len(varying_columns) < 2:
        return ()

    paired_columns = varying_columns
    if len(varying_columns) > MAX_PAIRED_COLUMNS:
        importances = _create_screening_model().fit(data).get_feature_importances()[design_indices]
        paired_columns = sorted(varying_columns, key=lambda column: -importances[column])[:MAX_PAIRED_COLUMNS]
    pairs = combinations(sorted(paired_columns), 2)
    terms = [(left, operator, right) for left, right in pairs for operator in OPERATIONS]

    correlations = np.triu(np.corrcoef(data.X[:, design_indices[varying_columns]].T), 1)
    for flat_index in np.argsort(-correlations, axis=None)[:MAX_CORRELATED_PAIRS]:
        left, right = np.unravel_index(flat_index, correlations.shape)
        if correlations[left, right] > MIN_CORRELATION:
            terms.append((varying_columns[left], "-", varying_columns[right]))
    return tuple(dict.fromkeys(terms))


def _create_screening_model() -> LightGBMLearner:
    return LightGBMLearner(round_count=25, learning_rate=0.3)


def _get_design_indices(encoder: TableEncoder) -> IntArray:
    """Return, for each column of `encoder`, the index of its first column in the design matrix."""
    return np.searchsorted(encoder.source_column_indices, np.arange(len(encoder.columns)))
