"""The promotion rule of anomaly models, which needs no labels."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from mfg_ops.anomaly import AnomalyDetector
from mfg_ops.enums import Verdict
from mfg_ops.evaluation.policy import EvaluationResult
from mfg_ops.kinds.anomaly.config import get_anomaly_config
from mfg_ops.kinds.anomaly.dataset import get_modes, load_rows
from mfg_ops.kinds.anomaly.predictor import score_rows
from mfg_ops.kinds.anomaly.ranges import MAX_WIDENING, find_widened_ranges
from mfg_ops.kinds.anomaly.selection import find_normal_rows
from mfg_ops.kinds.anomaly.training import get_baseline_record
from mfg_ops.lifecycle.evaluator import EvaluatedVersion, ModelEvaluator
from mfg_ops.lifecycle.reasons import format_pair
from mfg_ops.lifecycle.table_dataset import TableDataset
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.pipeline import StepContext

COMPARED_ROW_COUNT = 20_000
MIN_CLEAR_SCORE = 2  # An anomaly with a lower score may be one of the champion's false alarms.
MIN_RETAINED_FRACTION = 0.9
MAX_FALSE_ALARM_FACTOR = 2
MAX_LISTED_RANGES = 3


@dataclass(frozen=True)
class FlagComparison:
    """The challenger's flags on the champion's clear anomalies, and on the rows outside the champion's events."""

    on_anomalies: pd.Series
    on_normal_rows: pd.Series


class AnomalyEvaluator(ModelEvaluator):
    """Accepts a version that has more baseline rows or new settings, and that keeps the champion's alarms."""

    def __init__(self, context: StepContext, dataset: TableDataset) -> None:
        self.context = context
        self.dataset = dataset
        self.model = get_anomaly_config(context.config, context.name)

    def get_cache_key(self) -> tuple[Any, ...]:
        return self.dataset.snapshot.id, self.model.model_dump()

    def compare_versions(self, champion: EvaluatedVersion, challenger: EvaluatedVersion, alpha: float) -> None:
        return None

    def describe_incompatibility(self, version: EvaluatedVersion) -> str:
        record = get_baseline_record(version.metadata)
        if record is None:
            return "another store, which has the record of its baseline"
        return " and ".join(
            f"the {key} {record.normal_state[key]} (the config has {value})"
            for key, value in self.model.describe_normal_state().items()
            if record.normal_state[key] != value
        )

    def decide_verdict(
        self, champion: EvaluatedVersion, challenger: EvaluatedVersion, blocking_issues: list[str]
    ) -> EvaluationResult:
        champion_record = get_baseline_record(champion.metadata)
        record = get_baseline_record(challenger.metadata)
        assert champion_record is not None  # An incompatible version is not compared.
        assert record is not None
        has_new_settings = record.settings_hash != champion_record.settings_hash
        issues = list(blocking_issues)
        rows = load_rows(self.context, self.dataset)[-COMPARED_ROW_COUNT:]
        flags = compare_flags(champion.estimator, challenger.estimator, rows)
        # A lower false alarm rate is a request for wider limits.
        if challenger.estimator.false_alarm_rate >= champion.estimator.false_alarm_rate:
            issues += describe_widened_ranges(pd.DataFrame(champion_record.accepted_ranges), challenger.estimator)
            issues += describe_missed_anomalies(flags)
        # With new settings or sensors, further flags can be intended.
        if not has_new_settings:
            issues += describe_false_alarms(flags, challenger.estimator.false_alarm_rate)
        if issues:
            remedy = (
                f"To accept the current state as normal, set models.{self.context.name}.baseline.start "
                "to its beginning."
            )
            return EvaluationResult(Verdict.NOT_BETTER, [*issues, remedy], is_blocked=True)

        counts = f"Its baseline has {record.row_count:,} rows, against the champion's {champion_record.row_count:,}."
        if has_new_settings:
            return EvaluationResult(Verdict.BETTER, ["It has the changed settings or sensors.", counts])
        if record.row_count < champion_record.row_count or challenger.number <= champion.number:
            return EvaluationResult(Verdict.NOT_BETTER, [counts])
        checks = "It keeps the champion's anomalies, the accepted range of each sensor, and the false alarm rate."
        return EvaluationResult(Verdict.BETTER, [counts, checks])


def describe_widened_ranges(accepted_ranges: pd.DataFrame, challenger: AnomalyDetector) -> list[str]:
    """Return a sentence for each of the sensors whose range under `challenger` extends the most too far."""
    widened_ranges = find_widened_ranges(accepted_ranges, challenger.compute_detectable_shifts())
    sentences = []
    for row in widened_ranges.head(MAX_LISTED_RANGES).itertuples():
        sensor = f'{row.feature} in mode "{row.mode}"' if row.mode else row.feature
        accepted_range = _format_range(row.accepted_center, row.accepted_long_term_shift)
        sentences.append(
            f"It would take {sensor} as normal {_format_range(row.center, row.long_term_shift)}, which is beyond "
            f"{MAX_WIDENING:g} times the accepted range, {accepted_range}."
        )
    return sentences


def compare_flags(champion: AnomalyDetector, challenger: AnomalyDetector, rows: TableRows) -> FlagComparison:
    """Compare the versions on the `rows` of the modes that `champion` has a baseline for."""
    modes = get_modes(rows.features, None if champion.mode is None else str(champion.mode))
    champion_rows = score_rows(champion, rows.features, rows.times)
    is_flagged = score_rows(challenger, rows.features, rows.times)["flagged"]
    is_normal = pd.Series(False, rows.keys)
    is_compared = modes.isin(champion.compute_detectable_shifts()["mode"])
    for mode in modes[is_compared].unique():
        is_mode = (modes == mode).to_numpy()
        is_normal[is_mode] = find_normal_rows(champion, rows[is_mode])
    # The anomalies of a sensor that the challenger does not monitor cannot be kept.
    features = set(challenger.features_)
    is_monitored = champion_rows["reasons"].map(lambda reasons: bool(reasons) and reasons[0]["feature"] in features)
    is_clear = is_compared & ~is_normal & is_monitored & (champion_rows["prediction"] >= MIN_CLEAR_SCORE)
    return FlagComparison(is_flagged[is_clear], is_flagged[is_normal])


def describe_missed_anomalies(flags: FlagComparison) -> list[str]:
    """Return a sentence if the challenger flags too few of the champion's clear anomalies."""
    flagged_count = flags.on_anomalies.sum()
    if flagged_count >= MIN_RETAINED_FRACTION * len(flags.on_anomalies):
        return []
    return [f"It flags only {flagged_count:,} of the champion's {len(flags.on_anomalies):,} clear anomalies."]


def describe_false_alarms(flags: FlagComparison, false_alarm_rate: float) -> list[str]:
    """Return a sentence if the challenger flags too many of the rows that are normal under the champion."""
    if flags.on_normal_rows.sum() <= MAX_FALSE_ALARM_FACTOR * false_alarm_rate * len(flags.on_normal_rows):
        return []
    return [
        f"It flags {flags.on_normal_rows.mean():.1%} of the rows that are normal under the champion, which is over "
        f"{MAX_FALSE_ALARM_FACTOR} times the false alarm rate."
    ]


def _format_range(center: float, shift: float) -> str:
    lower, upper = format_pair(center - shift, center + shift)
    return f"from {lower} to {upper}"
