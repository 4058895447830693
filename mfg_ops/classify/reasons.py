"""The reasons for the predictions of a defect classifier. They need only the fitted model, and no training rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mfg_ops.classify.decision_rule import DecisionRule
from mfg_ops.evaluation.attribution import ColumnAttributor, Reason, build_reasons, select_reference_values
from mfg_ops.impute import GaussianImputer
from mfg_ops.impute.base import CLIP_Z_SCORE
from mfg_ops.impute.one_hot import OneHotGroup
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray, TableEncoder

PROBABILITY_OFFSET = 1e-4  # Without it, changes between negligible probabilities would dominate the log odds.
MIN_CATEGORY_FREQUENCY = 1e-6
REFERENCE_SAMPLE_COUNT = 256


def explain_classes(
    predict_proba: Callable[[FloatArray], FloatArray],
    imputer: GaussianImputer,
    decision_rule: DecisionRule,
    default_code: int,
    frame: pd.DataFrame,
    codes: IntArray,
) -> list[list[Reason]]:
    """Return the columns that raise the log odds of each row's class in `codes` against `default_code` most.

    `predict_proba` takes a design matrix, so interaction terms are computed from the changed columns, and their effect
    is attributed to their inputs.
    """
    encoder = imputer.encoder_

    def compute_log_odds(design: FloatArray) -> FloatArray:
        log_probabilities = np.log(predict_proba(design) + PROBABILITY_OFFSET)
        return log_probabilities - log_probabilities[:, [default_code]]

    reference_values = _select_reference(predict_proba, imputer, decision_rule, default_code)
    reference = encoder.build_design_matrix(reference_values[None])[0]
    design, imputed_mask = imputer.build_design_matrix_with_mask(frame)
    attributor = ColumnAttributor(compute_log_odds, reference, encoder.source_column_indices)
    column_indices, contributions = attributor.find_main_columns(design, codes)
    _restore_clipped_values(design, frame, encoder, imputed_mask)
    reasons = build_reasons(encoder, design, imputed_mask, reference_values, column_indices, contributions)
    groups = {group.name: group for group in imputer.one_hot_groups_}
    for row_reasons in reasons:
        for reason in row_reasons:
            if reason["feature"] in groups:
                _replace_group_with_member(reason, groups[reason["feature"]])
    return reasons


def _select_reference(
    predict_proba: Callable[[FloatArray], FloatArray],
    imputer: GaussianImputer,
    decision_rule: DecisionRule,
    default_code: int,
) -> FloatArray:
    """Return the encoded values of a typical row that is not flagged.

    It has the medians, and the categories that are most probable among good rows. If the model flags that row, the
    most clearly good one of some seeded samples from the imputer's distribution is used.
    """
    encoder = imputer.encoder_
    gaussian = imputer.gaussian_
    is_one_hot = encoder.category_counts[encoder.source_column_indices] > 0
    log_frequencies = np.log(gaussian.mean.clip(min=MIN_CATEGORY_FREQUENCY)) * is_one_hot

    def compute_costs(values: FloatArray) -> FloatArray:
        design = encoder.build_design_matrix(values)
        return -np.log(predict_proba(design)[:, default_code] + PROBABILITY_OFFSET) - design @ log_frequencies

    def is_unflagged(values: FloatArray) -> BoolArray:
        return decision_rule.predict(predict_proba(encoder.build_design_matrix(values))) == default_code

    median_values = select_reference_values(encoder, compute_costs)
    if is_unflagged(median_values[None])[0]:
        return median_values
    rng = np.random.default_rng(0)
    samples = rng.multivariate_normal(gaussian.mean, gaussian.covariance, REFERENCE_SAMPLE_COUNT, method="cholesky")
    sample_values = encoder.encode(encoder.decode_design_matrix(samples))
    sample_values = sample_values[is_unflagged(sample_values)]
    if not len(sample_values):
        return median_values
    return sample_values[compute_costs(sample_values).argmin()]


def _restore_clipped_values(
    design: FloatArray, frame: pd.DataFrame, encoder: TableEncoder, imputed_mask: BoolArray
) -> None:
    """Write the measured values from `frame` to the cells of `design` that the imputer has clipped."""
    is_clipped = (np.abs(design) == CLIP_Z_SCORE) & ~imputed_mask[:, encoder.source_column_indices]
    for design_index in np.flatnonzero(is_clipped.any(axis=0)):
        column = encoder.columns[encoder.source_column_indices[design_index]]
        row_mask = is_clipped[:, design_index]
        design[row_mask, design_index] = column.encode(frame[column.name][row_mask])


def _replace_group_with_member(reason: Reason, group: OneHotGroup) -> None:
    """Name the binary column that is 1 in the row or, if none is, the one that is 1 in the reference row."""
    has_member = reason["value"] < len(group.members)
    code = reason["value"] if has_member else min(reason["expected"], len(group.members) - 1)
    reason["feature"] = str(group.members[code])
    reason["value"] = int(has_member)
    reason["expected"] = int(not has_member)
