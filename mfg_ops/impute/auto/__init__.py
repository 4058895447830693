"""`AutoImputer` and the regressors of its per-column ensembles."""

from mfg_ops.impute.auto.imputer import AutoImputer

__all__ = ["AutoImputer"]
