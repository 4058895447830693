"""The stored predictions of a regression model beside the lab results: the `out_of_spec` alert and the model page."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.enums import AlertKind, Severity
from mfg_ops.kinds.regression.config import Specification, get_regression_config
from mfg_ops.kinds.regression.metric import count_decimals
from mfg_ops.kinds.regression.predictor import flag_predictions, is_minimum_nearer
from mfg_ops.lifecycle.table_rows import parse_target_column
from mfg_ops.pipeline import StepContext
from mfg_ops.preprocessing import get_membership_mask
from mfg_ops.regress.quality_regressor import PREDICTION_COLUMNS
from mfg_ops.store.repositories import predictions, records
from mfg_ops.store.repositories.record_conditions import compose_key_condition
from mfg_ops.store.source import NUMERIC_TYPES

# A flagged row keeps the alert open for its label delay and this much longer, measured from the newest row.
ALERT_WINDOW_MARGIN = timedelta(days=1)
MAX_CHECKED_ROWS = 10_000
MAX_ROWS_IN_ALERT = 3
PAGE_ROW_COUNT = 200
LISTED_ROW_COUNT = 5


@dataclass(frozen=True)
class PageSummary:
    """The data of page.html. `newest_rows` are those of `load_recent_predictions`, newest first, with None for NaN."""

    target: str
    spec: Specification | None
    newest_rows: list[dict[str, object]]
    decimals: int


def check_specification(context: StepContext, scored: pd.DataFrame) -> CheckResult:
    """Check whether a recent row is predicted to be out of specification, and no lab result refutes that."""
    subject = AlertSubject.for_system(context.name)
    model_config = get_regression_config(context.config, context.name)
    spec = model_config.spec
    if spec is None:
        return CheckResult(subject, AlertKind.OUT_OF_SPEC, None)
    rows = _find_flagged_rows(context, spec, scored)
    if rows.empty:
        text = f"No recent row is predicted to have {model_config.target} out of specification."
        return CheckResult(subject, AlertKind.OUT_OF_SPEC, None, text)

    decimals = _count_prediction_decimals(rows)
    clauses = [
        f"{row.Index} is {row.prediction:.{decimals}f} (90% interval {row.lower:.{decimals}f} to "
        f"{row.upper:.{decimals}f}, {row.probability:.0%} likely out of specification)"
        for row in rows[::-1].head(MAX_ROWS_IN_ALERT).itertuples()
    ]
    if len(rows) > MAX_ROWS_IN_ALERT:
        clauses.append(f"and {len(rows) - MAX_ROWS_IN_ALERT:,} more")
    text = (
        f"{model_config.target} is predicted to be out of specification ({spec.format_limits()}) in {len(rows):,} "
        f"recent row(s): {'; '.join(clauses)}. Check the process, and hold or test the material."
    )
    # A new cause sends a notification, so each limit sends at most one for each day of production.
    days = rows["time"].fillna(context.as_of).dt.tz_convert(context.config.timezone).dt.strftime("%Y-%m-%d")
    causes = days + np.where(is_minimum_nearer(rows, spec), " below", " above")
    return CheckResult(subject, AlertKind.OUT_OF_SPEC, Severity.WARNING, text, frozenset(causes))


def load_recent_predictions(context: StepContext) -> pd.DataFrame | None:
    """Return the newest stored predictions with `label`, and `time` in the plant's zone, or None if there are none."""
    rows = _load_predictions(context, PAGE_ROW_COUNT)
    if rows.empty:
        return None
    spec = get_regression_config(context.config, context.name).spec
    if spec:
        rows = flag_predictions(rows, spec)
    return rows.assign(
        label=_load_labels(context, rows.index), time=rows["time"].dt.tz_convert(context.config.timezone)
    )


def load_page_summary(context: StepContext) -> PageSummary | None:
    """Return the data of the model page's section, or None if no row has been scored."""
    rows = load_recent_predictions(context)
    if rows is None:
        return None
    model_config = get_regression_config(context.config, context.name)
    newest = rows[::-1].head(LISTED_ROW_COUNT).reset_index().astype(object)
    newest_rows = newest.where(newest.notna(), None).to_dict("records")
    return PageSummary(model_config.target, model_config.spec, newest_rows, _count_prediction_decimals(rows))


def _find_flagged_rows(context: StepContext, spec: Specification, scored: pd.DataFrame) -> pd.DataFrame:
    """Return the flagged rows that are recent and have no lab result within `spec`, oldest first."""
    rows = _load_predictions(context, MAX_CHECKED_ROWS)
    label_delay = get_regression_config(context.config, context.name).label_delay
    is_recent = rows["time"] >= rows["time"].max() - label_delay - ALERT_WINDOW_MARGIN
    has_times = rows["time"].notna().any()
    # A new champion scores the whole table, which does not make its old rows recent.
    snapshot = records.require_latest_snapshot(context.store, context.config.models[context.name].table)
    if len(scored) < snapshot.row_count:
        is_recent |= get_membership_mask(rows.index, scored.index)
    rows = flag_predictions(rows, spec).assign(is_recent=is_recent).query("flagged")
    if has_times:
        rows = rows[rows["is_recent"]]
    labels = _load_labels(context, rows.index)
    is_refuted = labels.between(-np.inf if spec.min is None else spec.min, np.inf if spec.max is None else spec.max)
    # Without times, a row is recent for as long as it has no lab result.
    return rows[~is_refuted & (rows["is_recent"] | labels.isna())]


def _load_predictions(context: StepContext, row_count: int) -> pd.DataFrame:
    rows = predictions.load_current_predictions(context.store, context.name, limit=row_count)
    # The stored predictions are class labels if the model's kind has just been changed.
    return rows.assign(**{name: pd.to_numeric(rows[name], errors="coerce") for name in PREDICTION_COLUMNS})


def _load_labels(context: StepContext, keys: pd.Index) -> pd.Series:
    """Return the label of each of `keys`, or NaN."""
    model_config = context.config.models[context.name]
    (target,) = model_config.target_columns
    snapshot = records.require_latest_snapshot(context.store, model_config.table)
    if keys.empty or snapshot.columns.get(target) not in NUMERIC_TYPES:
        return pd.Series(np.nan, keys)
    frame = records.read_records(context.store, snapshot, [target], condition=compose_key_condition(keys.tolist()))
    return parse_target_column(context, frame[target]).labels.reindex(keys)


def _count_prediction_decimals(rows: pd.DataFrame) -> int:
    """Return the number of decimal places that shows two digits of the typical width of an interval."""
    return count_decimals((rows["upper"] - rows["lower"]).median(), significant_digits=2)
