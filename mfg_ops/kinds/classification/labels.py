"""The classes of a classifier's target: their spellings, the established set, and the alert on other values."""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd
import yaml
from pandas.api.types import is_numeric_dtype

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.enums import AlertKind, Severity
from mfg_ops.kinds.classification.config import (
    ClassificationConfig,
    format_label,
    get_classifier_config,
    normalize_spelling,
)
from mfg_ops.kinds.classification.dataset import validate_target_values
from mfg_ops.lifecycle.champion import load_champion
from mfg_ops.lifecycle.table_rows import ParsedTarget
from mfg_ops.pipeline import StepContext
from mfg_ops.store.repositories import records, training_sets
from mfg_ops.text import strip_control_characters

# Unless the config names it, a rarer value is not a class: it cannot be validated, and is usually a typing error.
MIN_CLASS_ROWS = 10
MAX_LISTED_VALUES = 5
MAX_ALERT_CAUSES = 100
MAX_VALUE_LENGTH = 40
CLASSES_DETAIL_KEY = "classes"


def parse_class_labels(context: StepContext, target: pd.Series) -> ParsedTarget:
    """Convert a target column to class labels. A row whose value is not an established class is unlabeled."""
    model_config = get_classifier_config(context.config, context.name)
    values = target.dropna().astype(object)
    value_counts = values.value_counts()
    keys = pd.Series([normalize_spelling(value) for value in value_counts.index], value_counts.index, dtype=object)
    value_counts = value_counts[keys != ""]
    keys = keys[keys != ""]
    row_counts = value_counts.groupby(keys).sum().sort_values(ascending=False, kind="stable")
    spellings = {key: value for value, key in keys.drop_duplicates().items()}  # The most frequent spelling of each.

    if model_config.labels:
        classes_by_key: dict[str, Any] = dict(model_config.classes_by_spelling)
        class_keys = {name: normalize_spelling(name) for name in model_config.labels}
        if is_numeric_dtype(target) and set(class_keys.values()) <= set(spellings):  # Keep the column's data type.
            classes_by_key = {key: spellings[class_keys[name]] for key, name in classes_by_key.items()}
    else:
        classes_by_key = _infer_classes(context, model_config, row_counts, spellings)

    labels = values.map({value: key for value, key in keys.items() if key in classes_by_key}).dropna()
    unknown_counts = {spellings[key]: count for key, count in row_counts.items() if key not in classes_by_key}
    check_result = _check_unknown_labels(context, model_config, classes_by_key.values(), unknown_counts)
    return ParsedTarget(labels.map(classes_by_key), [check_result])


def translate_label(model_config: ClassificationConfig, label: Any) -> str:
    """Return the current name of a class that an earlier version may have spelled differently."""
    return format_label(model_config.classes_by_spelling.get(normalize_spelling(label), label))


def _infer_classes(
    context: StepContext, model_config: ClassificationConfig, row_counts: pd.Series, spellings: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the classes by normalized spelling: the frequent values, among the champion's classes if there is one."""
    champion_classes = {normalize_spelling(name): name for name in _find_champion_classes(context, model_config)}
    named_keys = {normalize_spelling(label) for _, label in model_config.list_class_references()}
    if champion_classes:
        row_counts = row_counts[row_counts.index.isin([*champion_classes, *named_keys])]
    validate_target_values(context.name, model_config, row_counts.index)
    return {
        key: champion_classes.get(key, spellings[key])
        for rank, (key, row_count) in enumerate(row_counts.items())
        if rank < 2 or row_count >= MIN_CLASS_ROWS or key in named_keys
    }


def _find_champion_classes(context: StepContext, model_config: ClassificationConfig) -> list[Any]:
    """Return the champion's classes. The list is empty if no champion was trained on the configured target column."""
    champion = load_champion(context)
    if champion is None or champion.metadata.snapshot_id is None:
        return []
    table_name = records.get_snapshot(context.store, champion.metadata.snapshot_id).table_name
    columns = training_sets.find_training_columns(context.store, context.name, champion.fingerprint)
    if not columns or (table_name, columns[-1]) != (model_config.table, model_config.target):
        return []
    return champion.metadata.details.get(CLASSES_DETAIL_KEY) or champion.estimator.classes_.tolist()


def _check_unknown_labels(
    context: StepContext, model_config: ClassificationConfig, classes: Collection[Any], row_counts: Mapping[Any, int]
) -> CheckResult:
    subject = AlertSubject.for_system(context.name)
    if not row_counts:
        return CheckResult(subject, AlertKind.UNKNOWN_LABEL, None)
    values = [strip_control_characters(format_label(value))[:MAX_VALUE_LENGTH] for value in row_counts]
    clauses = [f'"{value}" ({count:,})' for value, count in zip(values, row_counts.values(), strict=True)]
    if len(clauses) > MAX_LISTED_VALUES:
        clauses[MAX_LISTED_VALUES:] = [f"and {len(clauses) - MAX_LISTED_VALUES:,} more"]
    current_labels = model_config.labels or dict.fromkeys(map(format_label, classes), ())
    example = {name: list(spellings) for name, spellings in current_labels.items()}
    example[values[0]] = []
    example_text = yaml.safe_dump(example, default_flow_style=True, sort_keys=False, allow_unicode=True, width=10_000)
    text = (
        f'{sum(row_counts.values()):,} row(s) count as unlabeled, because their "{model_config.target}" is not a known '
        f"class: {', '.join(clauses)}. If a value is no result, add it to tables.{model_config.table}.missing. "
        f"If it is another spelling, add it to its class's list in models.{context.name}.labels. "
        f"If it is a new class, set `labels: {example_text.strip()}`."
    )
    causes = frozenset(map(normalize_spelling, values[:MAX_ALERT_CAUSES]))
    return CheckResult(subject, AlertKind.UNKNOWN_LABEL, Severity.WARNING, text, causes)
