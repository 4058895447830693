"""Attribution of a model's score for one row to the columns of its table, for any type of model.

The contribution of a column c to the score f of a row x, relative to a reference row r, is

    (f(x) - f(x with c from r)  +  f(r with c from x) - f(r)) / 2

This is the Shapley value of c with the baseline r if at most two columns interact at a time. The first difference
alone misses a column whose effect is saturated by another, and the second alone misses interactions. It is computed
only for `CANDIDATE_COUNT` columns of each row, so the number of evaluations per row does not grow with the table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import numpy as np
from sklearn.utils import gen_batches

from mfg_ops.parallel import map_in_threads
from mfg_ops.preprocessing import BoolArray, CategoricalEncoder, FloatArray, IntArray, NumericEncoder, TableEncoder

REASON_COUNT = 3
CANDIDATE_COUNT = 6
RESPONSE_OFFSETS = np.array([-6.0, -2, 2, 6])  # from the reference, in the standardized unit of a feature
MIN_CONTRIBUTION = 1e-9  # A smaller one is round-off.
DECODED_DIGIT_COUNT = 12
MAX_BATCH_ROWS = 500
MAX_BATCH_CELLS = 2_000_000
CATEGORY_PASS_COUNT = 2  # The best category of one column can depend on the others.

type ScoreFunction = Callable[[FloatArray], FloatArray]


class Reason(TypedDict):
    """A column that moved a row's prediction, with the row's `value` and the `expected` value of the reference row.

    If `imputed` is true, `value` is the model's estimate of a missing value. If `earlier` is true, it is from
    preceding rows.
    """

    feature: str
    value: Any
    expected: Any
    contribution: float
    imputed: bool
    earlier: NotRequired[bool]


@dataclass(frozen=True)
class ColumnAttributor:
    """Finds the columns that raise a score most.

    Attributes
    ----------
    compute_scores : callable
        Maps a feature matrix to scores of shape (n_rows, n_outputs).
    reference : ndarray of shape (n_features,)
        The features of the reference row.
    source_indices : int array of shape (n_features,)
        The column that each feature is derived from. Every column has at least one feature.
    """

    compute_scores: ScoreFunction
    reference: FloatArray
    source_indices: IntArray

    def find_main_columns(self, X: FloatArray, output_indices: IntArray) -> tuple[IntArray, FloatArray]:
        """Return up to `REASON_COUNT` columns for each row of `X`, and their contributions, in descending order.

        Row i is explained in the output `output_indices[i]`. Both results have one row for each row of `X`.
        """
        batch_size = int(np.clip(MAX_BATCH_CELLS // (2 * CANDIDATE_COUNT * X.shape[1]), 1, MAX_BATCH_ROWS))
        first_batch, *other_batches = gen_batches(len(X), batch_size)

        def attribute_batch(batch: slice) -> tuple[IntArray, FloatArray]:
            return self._attribute_batch(X[batch], output_indices[batch])

        # The first batch fills the cached properties, which each thread would otherwise compute again.
        results = [attribute_batch(first_batch), *map_in_threads(attribute_batch, other_batches)]
        columns, contributions = map(np.concatenate, zip(*results, strict=True))
        order = np.argsort(-contributions, axis=1, kind="stable")[:, :REASON_COUNT]
        return np.take_along_axis(columns, order, axis=1), np.take_along_axis(contributions, order, axis=1)

    def _attribute_batch(self, X: FloatArray, output_indices: IntArray) -> tuple[IntArray, FloatArray]:
        columns = self._select_candidates(X, output_indices)
        is_swapped = self.source_indices == columns[:, :, None]
        rows = X[:, None]
        removals = np.where(is_swapped, self.reference, rows)
        insertions = np.where(is_swapped, rows, self.reference)
        variants = np.concatenate([rows, removals, insertions], axis=1)
        scores = self.compute_scores(variants.reshape(-1, X.shape[1])).reshape(len(X), variants.shape[1], -1)
        scores = scores[np.arange(len(X)), :, output_indices]
        removal_scores, insertion_scores = np.split(scores[:, 1:], 2, axis=1)
        total_effects = scores[:, :1] - self._reference_scores[output_indices, None]
        return columns, (total_effects + insertion_scores - removal_scores) / 2

    def _select_candidates(self, X: FloatArray, output_indices: IntArray) -> IntArray:
        """Return the columns with the largest effects under an additive approximation, and the most deviant column."""
        column_count = self.source_indices.max() + 1
        if column_count <= CANDIDATE_COUNT:
            return np.tile(np.arange(column_count), (len(X), 1))
        offsets = X - self.reference
        knots = np.insert(RESPONSE_OFFSETS, len(RESPONSE_OFFSETS) // 2, 0)
        clipped_offsets = offsets.clip(knots[0], knots[-1])
        segments = np.searchsorted(knots[1:-1], clipped_offsets)
        fractions = (clipped_offsets - knots[segments]) / np.diff(knots)[segments]
        feature_indices = np.arange(X.shape[1])
        effects = (1 - fractions) * self._responses[feature_indices, segments, output_indices[:, None]]
        effects += fractions * self._responses[feature_indices, segments + 1, output_indices[:, None]]

        cell_indices = np.arange(len(X))[:, None] * column_count + self.source_indices
        column_effects = np.bincount(cell_indices.ravel(), effects.ravel()).reshape(len(X), column_count)
        column_effects[np.arange(len(X)), self.source_indices[np.abs(offsets).argmax(axis=1)]] = np.inf
        return np.argpartition(-column_effects, CANDIDATE_COUNT, axis=1)[:, :CANDIDATE_COUNT]

    @cached_property
    def _reference_scores(self) -> FloatArray:
        return self.compute_scores(self.reference[None])[0]

    @cached_property
    def _responses(self) -> FloatArray:
        """The change of the scores if one feature is offset, in shape (n_features, n_offsets + 1, n_outputs)."""
        feature_count = len(self.reference)
        scores = []
        for batch in gen_batches(feature_count, max(MAX_BATCH_CELLS // (len(RESPONSE_OFFSETS) * feature_count), 1)):
            feature_indices = np.arange(batch.start, batch.stop)
            variants = np.tile(self.reference, (len(feature_indices), len(RESPONSE_OFFSETS), 1))
            variants[np.arange(len(feature_indices)), :, feature_indices] += RESPONSE_OFFSETS
            scores.append(self.compute_scores(variants.reshape(-1, feature_count)))
        changes = np.concatenate(scores).reshape(feature_count, len(RESPONSE_OFFSETS), -1) - self._reference_scores
        return np.insert(changes, len(RESPONSE_OFFSETS) // 2, 0, axis=1)


def select_reference_values(encoder: TableEncoder, compute_costs: ScoreFunction) -> FloatArray:
    """Return an encoded row with the training median of each numeric column, and the categories of the lowest cost.

    `compute_costs` maps encoded rows to one number each.
    """
    values = np.zeros(len(encoder.columns))  # The encoder centers a numeric column on its median.
    category_counts = encoder.category_counts
    column_indices = np.flatnonzero(category_counts)
    if not len(column_indices):
        return values
    block_starts = np.cumsum(category_counts[column_indices])[:-1]
    varied_indices = np.repeat(column_indices, category_counts[column_indices])
    codes = np.concatenate([np.arange(count) for count in category_counts[column_indices]])
    for _ in range(min(CATEGORY_PASS_COUNT, len(column_indices))):
        variants = np.tile(values, (len(codes), 1))
        variants[np.arange(len(codes)), varied_indices] = codes
        values[column_indices] = [costs.argmin() for costs in np.split(compute_costs(variants), block_starts)]
    return values


def build_reasons(
    encoder: TableEncoder,
    design: FloatArray,
    imputed_mask: BoolArray,
    reference_values: FloatArray,
    column_indices: IntArray,
    contributions: FloatArray,
) -> list[list[Reason]]:
    """Convert the result of `find_main_columns` to JSON values, and omit the columns that do not raise the score.

    Parameters
    ----------
    encoder : TableEncoder
        The encoder of the columns.
    design : ndarray of shape (n_rows, n_design_columns)
        The values to report, as a complete design matrix.
    imputed_mask : bool array of shape (n_rows, n_columns)
        The cells whose values were imputed.
    reference_values : ndarray of shape (n_columns,)
        The encoded reference row.
    column_indices, contributions : arrays of shape (n_rows, n_reasons)
        The result of `find_main_columns`.
    """
    is_reported = contributions > MIN_CONTRIBUTION
    row_indices = np.nonzero(is_reported)[0]
    column_indices = column_indices[is_reported]
    values = np.empty(len(row_indices), dtype=object)
    expected_values = np.empty(len(row_indices), dtype=object)
    block_starts = np.searchsorted(encoder.source_column_indices, np.arange(len(encoder.columns) + 1))
    for column_index in np.unique(column_indices):
        column = encoder.columns[column_index]
        is_selected = column_indices == column_index
        block = design[row_indices[is_selected], block_starts[column_index] : block_starts[column_index + 1]]
        encoded = block.argmax(axis=1) if isinstance(column, CategoricalEncoder) else block[:, 0]
        *decoded, expected = _decode_json_values(column, np.append(encoded, reference_values[column_index]))
        values[is_selected] = decoded
        expected_values[is_selected] = expected

    names = [str(name) for name in encoder.names]
    reasons: list[list[Reason]] = [[] for _ in design]
    fields = (row_indices, column_indices, values, expected_values, contributions[is_reported])
    rows = zip(*(field.tolist() for field in fields), imputed_mask[row_indices, column_indices].tolist(), strict=True)
    for row_index, column_index, value, expected, contribution, is_imputed in rows:
        reason: Reason = {
            "feature": names[column_index],
            "value": value,
            "expected": expected,
            "contribution": contribution,
            "imputed": is_imputed,
        }
        reasons[row_index].append(reason)
    return reasons


def _decode_json_values(column: NumericEncoder | CategoricalEncoder, encoded: FloatArray) -> list[Any]:
    """Decode values to Python scalars. Numbers are rounded to remove the round-off of their encoding."""
    if isinstance(column, CategoricalEncoder):
        return [label.item() if isinstance(label, np.generic) else label for label in column.decode(encoded)]
    decimals = DECODED_DIGIT_COUNT - int(np.log10(abs(column.center) + column.scale))
    return column.decode(encoded).round(decimals).tolist()
