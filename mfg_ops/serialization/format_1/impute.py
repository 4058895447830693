"""The format-1 names of the stored classes in `mfg_ops.impute`."""

from mfg_ops.serialization.format_1.mapping import ClassMapping

CLASS_MAPPINGS = {
    "OneHot": ClassMapping("impute.one_hot_group", {"n_levels": "category_count"}),
    "GaussianImputer": ClassMapping(
        "impute.gaussian_imputer",
        {
            "unfilled_": "skipped_columns",
            "one_hots_": "one_hot_groups",
            "encoding_": "encoder",
            "domains_": "constraints",
            "seed_": "seed",
            "gaussian_": "gaussian",
        },
    ),
}
