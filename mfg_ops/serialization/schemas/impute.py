"""The schemas of the stored classes in `mfg_ops.impute`."""

from mfg_ops.serialization.schema import Field, FieldValues, Schema


def _add_column_names(values: FieldValues) -> FieldValues:
    """Reconstruct the column names, which version 1 of the Gaussian imputer did not store.

    The order of named columns is not recoverable, so one-hot members and skipped columns come last. The columns of
    an array are named by their indices, so sorting restores their order.
    """
    group_members = {group.name: group.members for group in values["one_hot_groups"]}
    names = [member for name in values["encoder"].names for member in group_members.get(name, [name])]
    names += values["skipped_columns"]
    if all(isinstance(name, int) for name in names):
        names.sort()
    return values | {"column_names": names}


SCHEMAS = [
    Schema("impute.one_hot_group", "mfg_ops.impute.one_hot:OneHotGroup", ["members", "category_count"]),
    Schema(
        "impute.gaussian_imputer",
        "mfg_ops.impute.gaussian:GaussianImputer",
        [
            "missing",
            "bounds",
            "never_fill",
            "random_state",
            Field("column_names", "column_names_"),
            Field("skipped_columns", "skipped_columns_"),
            Field("one_hot_groups", "one_hot_groups_"),
            Field("encoder", "encoder_"),
            Field("constraints", "constraints_"),
            Field("seed", "seed_"),
            Field("gaussian", "gaussian_", optional=True),  # Absent if every column was skipped.
        ],
        version=2,
        upgrades={1: _add_column_names},
    ),
]
