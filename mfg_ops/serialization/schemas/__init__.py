"""The schemas of the built-in classes, with one table for each package. The tables import no estimator code."""

from mfg_ops.serialization.schemas import anomaly, classify, impute, preprocessing, regress, rul

BUILTIN_SCHEMAS = (
    *preprocessing.SCHEMAS,
    *impute.SCHEMAS,
    *classify.SCHEMAS,
    *rul.SCHEMAS,
    *anomaly.SCHEMAS,
    *regress.SCHEMAS,
)
