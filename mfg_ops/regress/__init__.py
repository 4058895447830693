"""Prediction of numeric quality values from process data, with intervals."""

from mfg_ops.regress.intervals import compute_out_of_spec_probability
from mfg_ops.regress.quality_regressor import QualityRegressor

__all__ = ["QualityRegressor", "compute_out_of_spec_probability"]
