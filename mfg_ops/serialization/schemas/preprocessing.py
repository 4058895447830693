"""The schemas of the stored classes in `mfg_ops.preprocessing`."""

from mfg_ops.serialization.schema import Schema

SCHEMAS = [
    Schema(
        "preprocessing.numeric_encoder",
        "mfg_ops.preprocessing.encoding:NumericEncoder",
        ["name", "center", "scale"],
    ),
    Schema(
        "preprocessing.categorical_encoder",
        "mfg_ops.preprocessing.encoding:CategoricalEncoder",
        ["name", "categories"],
    ),
    Schema(
        "preprocessing.table_encoder",
        "mfg_ops.preprocessing.encoding:TableEncoder",
        ["columns"],
    ),
    Schema(
        "preprocessing.value_constraints",
        "mfg_ops.preprocessing.constraints:ValueConstraints",
        ["minimum", "maximum", "allowed_values", "decimals", "origin", "resolution"],
    ),
    Schema(
        "preprocessing.input_domain",
        "mfg_ops.preprocessing.input_domain:InputDomain",
        ["numeric_ranges", "categorical_columns", "min_observed_count", "requires_numeric_value"],
    ),
    Schema(
        "preprocessing.numeric_range",
        "mfg_ops.preprocessing.input_domain:NumericRange",
        ["name", "minimum", "maximum", "is_counter"],
    ),
    Schema(
        "preprocessing.forest",
        "mfg_ops.preprocessing.forest:Forest",
        ["roots", "feature", "threshold", "children", "value"],
    ),
    Schema(
        "preprocessing.gaussian",
        "mfg_ops.preprocessing.gaussian:Gaussian",
        ["mean", "covariance"],
    ),
]
