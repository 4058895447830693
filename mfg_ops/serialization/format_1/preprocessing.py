"""The format-1 names of the stored classes in `mfg_ops.preprocessing`."""

from mfg_ops.serialization.format_1.mapping import ClassMapping

CLASS_MAPPINGS = {
    "Quantity": ClassMapping("preprocessing.numeric_encoder", {"centre": "center"}),
    "Category": ClassMapping("preprocessing.categorical_encoder", {"levels": "categories"}),
    "Encoding": ClassMapping("preprocessing.table_encoder"),
    "Domain": ClassMapping(
        "preprocessing.value_constraints",
        {"low": "minimum", "high": "maximum", "steps": "allowed_values", "pitch": "resolution"},
    ),
    "Forest": ClassMapping("preprocessing.forest"),
    "Gaussian": ClassMapping("preprocessing.gaussian"),
}
