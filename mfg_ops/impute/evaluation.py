"""Evaluation of an imputer by masking observed cells and comparing their imputed values with the true values."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from sklearn.base import clone

from mfg_ops.impute.base import BaseImputer
from mfg_ops.impute.extreme_values import mask_extreme_values
from mfg_ops.impute.one_hot import find_one_hot_groups
from mfg_ops.preprocessing import get_missing_mask, mask_sentinels, normalize_label, sample_validation_mask

MAX_ROWS = 100_000
PFC_TOLERANCES = {"pfc_5": 0.05, "pfc_1": 0.01}
METRIC_NAMES = [*PFC_TOLERANCES, "nrmse"]  # These have no unit, so they can be averaged over columns.
MAE_NAME = "mae"


def evaluate_imputer(
    imputer: BaseImputer, frame: pd.DataFrame, columns: Sequence[Hashable], seed: int = 0
) -> pd.DataFrame:
    """Score a clone of `imputer` on masked cells, with the metrics of Bae, Choi and Bae (2025).

    PFC (proportion of falsely classified entries) is the fraction of imputed numbers whose error exceeds 5% or 1% of
    the true value, or the fraction of incorrect categories. NRMSE is the root mean squared error divided by the
    range of the column. The mean absolute error (MAE) is in the column's unit.

    Parameters
    ----------
    imputer : BaseImputer
        The imputer to evaluate. It is not modified.
    frame : DataFrame
        The table. At most `MAX_ROWS` rows are sampled from it.
    columns : sequence of column names
        The columns to mask and score.
    seed : int, default=0
        The seed of the mask. The same seed masks the same cells for every imputer.

    Returns
    -------
    scores : DataFrame
        One row for each of `columns` and one column for each of `METRIC_NAMES` and `MAE_NAME`. An undefined score
        is NaN.
    """
    sample = mask_sentinels(frame, imputer.missing).sample(min(len(frame), MAX_ROWS), random_state=seed)
    sample = mask_extreme_values(sample.reset_index(drop=True))
    observed_mask = ~get_missing_mask(sample)
    validation_mask = _build_validation_mask(sample, observed_mask, columns, seed)

    fitted_imputer = clone(imputer)
    imputed = fitted_imputer.fit_transform(sample.mask(validation_mask))
    scores = {}
    for name in columns:
        if not validation_mask[name].any() or name not in fitted_imputer.input_columns:
            continue
        y_true = sample[name][validation_mask[name]]
        y_imputed = imputed[name][validation_mask[name]]
        if name in fitted_imputer.constraints_:
            value_range = np.ptp(sample[name][observed_mask[name]].to_numpy(dtype=float))
            scores[name] = _score_numeric(y_true, y_imputed, value_range)
        else:
            scores[name] = _score_categorical(y_true, y_imputed)
    score_frame = pd.DataFrame.from_dict(scores, orient="index")
    return score_frame.reindex(index=list(columns), columns=[*METRIC_NAMES, MAE_NAME]).astype(float)


def _build_validation_mask(
    frame: pd.DataFrame, observed_mask: pd.DataFrame, columns: Sequence[Hashable], seed: int
) -> pd.DataFrame:
    """Select the observed cells of `columns` that are masked for scoring."""
    candidate_mask = observed_mask.to_numpy() & frame.columns.isin(columns)
    validation_mask = pd.DataFrame(sample_validation_mask(candidate_mask, seed), columns=frame.columns)
    # The members of a one-hot group are masked in the same rows, because the others would determine a masked one.
    for group in find_one_hot_groups(frame):
        members = list(group.members)
        member_masks = validation_mask[members].to_numpy()
        row_mask = member_masks[:, [member_masks.sum(axis=0).argmax()]]
        validation_mask[members] = observed_mask[members].to_numpy() & row_mask
    return validation_mask


def _score_numeric(y_true: pd.Series, y_imputed: pd.Series, value_range: float) -> dict[str, float]:
    """Return the PFC at each tolerance, the NRMSE and the MAE."""
    errors = (y_imputed - y_true).abs().astype(float)
    scores = {name: (errors > tolerance * y_true.abs()).mean() for name, tolerance in PFC_TOLERANCES.items()}
    scores["nrmse"] = np.sqrt((errors**2).mean()) / (value_range or 1)
    scores[MAE_NAME] = errors.mean()
    return scores


def _score_categorical(y_true: pd.Series, y_imputed: pd.Series) -> dict[str, float]:
    """Return the error rate as the PFC at each tolerance."""
    is_incorrect = [
        normalize_label(true_label) != normalize_label(imputed_label)
        for true_label, imputed_label in zip(y_true, y_imputed, strict=True)
    ]
    return dict.fromkeys(PFC_TOLERANCES, float(np.mean(is_incorrect)))
