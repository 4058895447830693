"""The checks that a classifier's target column holds class labels."""

import pandas as pd

from mfg_ops.context import PlantContext
from mfg_ops.errors import DataError, format_suggestion, raise_if_problems
from mfg_ops.kinds.classification.config import ClassificationConfig, get_classifier_config, normalize_spelling
from mfg_ops.preprocessing import MAX_CATEGORIES
from mfg_ops.store.source import SourceTable
from mfg_ops.store.source.sampling import fetch_distinct_values

# This exceeds MAX_CATEGORIES because several spellings can denote one class.
MAX_FETCHED_LABELS = 10 * MAX_CATEGORIES
# A numeric target with more distinct values than these is taken for a measurement, not for class codes.
MAX_FRACTIONAL_CLASSES = 10
MAX_INTEGER_CLASSES = 20
MIN_NUMERIC_FRACTION = 0.9  # of the distinct values; a lab column also has values such as "<0.05"


def validate_target_values(model_name: str, model_config: ClassificationConfig, values: pd.Index) -> None:
    """Raise DataError if the distinct, normalized `values` of the target are not class labels."""
    prefix = f'models.{model_name}.target: column "{model_config.target}"'
    numbers = pd.to_numeric(pd.Series(values), errors="coerce").dropna()
    is_numeric = len(numbers) >= MIN_NUMERIC_FRACTION * len(values)
    max_class_count = MAX_INTEGER_CLASSES if (numbers % 1 == 0).all() else MAX_FRACTIONAL_CLASSES
    if "kind" in model_config.model_fields_set:
        max_class_count = MAX_CATEGORIES
    if is_numeric and len(numbers) > max_class_count:
        raise DataError(
            f"{prefix} has over {max_class_count} distinct numbers. To predict its value, set `kind: regression`. "
            f"If they are codes of up to {MAX_CATEGORIES} classes, set `kind: classification`."
        )
    if len(values) > MAX_CATEGORIES:
        raise DataError(
            f"{prefix} has over {MAX_CATEGORIES} distinct values. A target must contain class labels: list them under "
            '"labels", or derive them in a "query".'
        )


def validate_source_labels(plant: PlantContext, model_name: str) -> None:
    """Raise DataError if the source's target column is absent, has no class labels, or lacks a configured class."""
    config = plant.config
    model_config = get_classifier_config(config, model_name)
    with plant.open_source() as source:
        relation = config.get_relation(model_config.table)
        table = SourceTable.from_relation(source, relation, f"tables.{model_config.table}", config.timezone)
        raise_if_problems(table.find_missing_columns([(f"models.{model_name}.target", model_config.target)]))
        labels = fetch_distinct_values(table, model_config.target, MAX_FETCHED_LABELS)
    if not labels:
        return

    keys = {normalize_spelling(label) for label in labels}
    if model_config.labels:
        class_names = [name for key, name in model_config.classes_by_spelling.items() if key in keys]
        keys = {normalize_spelling(name) for name in class_names}
    else:
        validate_target_values(model_name, model_config, pd.Index(sorted(keys)))
    problems = []
    if not keys:
        examples = ", ".join(sorted(labels)[:MAX_FRACTIONAL_CLASSES])
        problems.append(f"models.{model_name}.labels: no row has any of these classes. The values include {examples}.")
    for key, label in model_config.list_class_references():
        if normalize_spelling(label) not in keys:
            hint = format_suggestion(label, labels, f"The classes are {', '.join(sorted(labels))}.")
            problems.append(f'models.{model_name}.{key}: no row has the class "{label}". {hint}')
    raise_if_problems(problems)
