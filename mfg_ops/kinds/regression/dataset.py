"""The checks on the data of a regression model: a numeric target, and no feature that repeats it."""

from collections.abc import Collection

import pandas as pd

from mfg_ops.context import PlantContext
from mfg_ops.errors import DataError, raise_if_problems
from mfg_ops.kinds.regression.config import get_regression_config
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.store.source import SourceTable
from mfg_ops.store.source.sampling import fetch_distinct_values

MAX_FETCHED_VALUES = 200
MAX_QUOTED_VALUES = 3
MIN_LEAK_CORRELATION = 0.999  # Two independent measurements of one quantity do not agree this well.
MIN_LEAK_ROWS = 20
MAX_LEAK_ROWS = 5_000


def validate_source_target(plant: PlantContext, model_name: str) -> None:
    """Raise DataError if the source's target column is absent, or has values of which none contains a number."""
    config = plant.config
    model_config = get_regression_config(config, model_name)
    config_key = f"models.{model_name}.target"
    with plant.open_source() as source:
        relation = config.get_relation(model_config.table)
        table = SourceTable.from_relation(source, relation, f"tables.{model_config.table}", config.timezone)
        raise_if_problems(table.find_missing_columns([(config_key, model_config.target)]))
        values = fetch_distinct_values(table, model_config.target, MAX_FETCHED_VALUES)
    if values and not any(character.isdigit() for value in values for character in value):
        examples = ", ".join(f'"{value}"' for value in sorted(values)[:MAX_QUOTED_VALUES])
        raise DataError(
            f'{config_key}: column "{model_config.target}" must be numeric; it has {examples}. '
            "For class labels, set `kind: classification`."
        )


def find_leaking_columns(labeled: TableRows, trusted_features: Collection[str]) -> dict[str, float]:
    """Return the numeric columns that almost determine the target, each with its rank correlation."""
    rows = labeled[-MAX_LEAK_ROWS:]
    features = rows.features.select_dtypes("number").drop(columns=list(trusted_features), errors="ignore")
    leaks = {}
    for name, values in features.items():
        pairs = pd.DataFrame({"feature": values, "label": rows.labels}).dropna()
        correlation = pairs.corr("spearman", min_periods=MIN_LEAK_ROWS).iloc[0, 1]
        if abs(correlation) >= MIN_LEAK_CORRELATION:
            leaks[str(name)] = float(correlation)
    return leaks
