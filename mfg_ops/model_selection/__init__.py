"""Validation schemes, their data splits, and the time budget of a model search."""

from mfg_ops.model_selection.budget import SearchBudget
from mfg_ops.model_selection.rolling_origin import Fold, compute_origins, split_rolling_origin, to_time_axis
from mfg_ops.model_selection.scheme import ValidationScheme, assign_class_blocks, choose_validation_scheme
from mfg_ops.model_selection.splitting import (
    CrossValidationData,
    assign_folds,
    build_split_groups,
    downsample_large_classes,
)

__all__ = [
    "CrossValidationData",
    "Fold",
    "SearchBudget",
    "ValidationScheme",
    "assign_class_blocks",
    "assign_folds",
    "build_split_groups",
    "choose_validation_scheme",
    "compute_origins",
    "downsample_large_classes",
    "split_rolling_origin",
    "to_time_axis",
]
