"""The columns of a table that a model does not use as features, with the reasons, for `check` and the model card."""

from collections.abc import Mapping

import pandas as pd
from pandas.api.types import is_numeric_dtype

from mfg_ops.config import PlantConfig
from mfg_ops.names import ROW_ID_COLUMN
from mfg_ops.preprocessing import CategoricalEncoder, get_missing_mask, mask_sentinels, normalize_label
from mfg_ops.preprocessing.encoding import MAX_CATEGORIES
from mfg_ops.store.source import TIME_TYPES
from mfg_ops.text import strip_control_characters

MAX_EXAMPLE_LENGTH = 40


def find_unused_columns(
    config: PlantConfig, model_name: str, column_types: Mapping[str, str], rows: pd.DataFrame
) -> dict[str, str]:
    """Return the reason for each of `column_types` that is neither the target nor a feature of the model.

    A column that the config and its SQL type allow as a feature is judged by its values in `rows`.
    """
    model = config.models[model_name]
    table = config.tables[model.table]
    role_reasons = dict.fromkeys([*table.ignore, *model.ignore], 'it is listed under "ignore"')
    for other_name, other_model in config.get_table_models(model.table).items():
        role_reasons |= dict.fromkeys(other_model.target_columns, f"it is the target of model {other_name}")
    role_reasons |= dict.fromkeys(model.group_columns, "it groups the rows")
    role_reasons |= dict.fromkeys(table.key, "it is the key")
    if table.time:
        role_reasons[table.time] = "it is the time of the rows"

    rows = mask_sentinels(rows, table.missing)
    reasons = {}
    for name, sql_type in column_types.items():
        reason = role_reasons.get(name)
        if reason is None and sql_type in TIME_TYPES:
            reason = "it is a date or a timestamp"
        if reason is None and name in rows:
            reason = _describe_unusable_values(rows[name])
        if reason and name not in (*model.target_columns, ROW_ID_COLUMN):
            reasons[name] = reason
    return reasons


def _describe_unusable_values(column: pd.Series) -> str | None:
    values = column[~get_missing_mask(column.to_frame())[column.name]]
    if values.empty:
        return "it is empty"
    if is_numeric_dtype(values):
        return "it is constant" if values.min() == values.max() else None
    if CategoricalEncoder.from_column(values) is None:
        example = strip_control_characters(values.iloc[0])[:MAX_EXAMPLE_LENGTH]
        return (
            f'it has over {MAX_CATEGORIES} distinct values, such as "{example}", and they are not read as numbers in '
            "one unit"
        )
    return "it is constant" if len({normalize_label(value) for value in values.unique()}) == 1 else None
