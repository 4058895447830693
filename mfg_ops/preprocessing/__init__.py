"""Building blocks that the estimators share: table encoding, missing values, and models stored as plain arrays."""

from mfg_ops.preprocessing.arrays import BoolArray, FloatArray, IntArray, ObjectArray, hash_rows
from mfg_ops.preprocessing.autocorrelation import compute_autocorrelation, estimate_autocorrelation_time
from mfg_ops.preprocessing.constraints import ValueConstraints
from mfg_ops.preprocessing.encoding import (
    MAX_CATEGORIES,
    UNKNOWN_CATEGORY_CODE,
    CategoricalEncoder,
    NumericEncoder,
    TableEncoder,
)
from mfg_ops.preprocessing.forest import Forest, draw_bootstrap_counts
from mfg_ops.preprocessing.frames import get_membership_mask, normalize_label, require_columns, to_float_array, to_frame
from mfg_ops.preprocessing.gaussian import Gaussian
from mfg_ops.preprocessing.input_domain import InputDomain
from mfg_ops.preprocessing.missing import Sentinels, get_missing_mask, mask_sentinels, sample_validation_mask

__all__ = [
    "MAX_CATEGORIES",
    "UNKNOWN_CATEGORY_CODE",
    "BoolArray",
    "CategoricalEncoder",
    "FloatArray",
    "Forest",
    "Gaussian",
    "InputDomain",
    "IntArray",
    "NumericEncoder",
    "ObjectArray",
    "Sentinels",
    "TableEncoder",
    "ValueConstraints",
    "compute_autocorrelation",
    "draw_bootstrap_counts",
    "estimate_autocorrelation_time",
    "get_membership_mask",
    "get_missing_mask",
    "hash_rows",
    "mask_sentinels",
    "normalize_label",
    "require_columns",
    "sample_validation_mask",
    "to_float_array",
    "to_frame",
]
