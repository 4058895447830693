"""The training of an anomaly model."""

import base64
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mfg_ops.anomaly import AnomalyDetector
from mfg_ops.anomaly.detector import MIN_BASELINE_ROWS, select_features
from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.kinds.anomaly import DETECTABLE_SHIFT_METRIC
from mfg_ops.kinds.anomaly.charts import plot_control_chart
from mfg_ops.kinds.anomaly.config import get_anomaly_config
from mfg_ops.kinds.anomaly.dataset import get_eligible_mask, get_modes, load_rows
from mfg_ops.kinds.anomaly.events import CHART_ROW_COUNT, ScoreHistory
from mfg_ops.kinds.anomaly.predictor import score_rows
from mfg_ops.kinds.anomaly.ranges import find_widened_ranges, inherit_ranges
from mfg_ops.kinds.anomaly.selection import (
    MIN_MODE_ROWS,
    count_baseline_rows,
    find_normal_rows,
    limit_row_count,
    select_initial_rows,
)
from mfg_ops.lifecycle.champion import LoadedChampion, load_champion
from mfg_ops.lifecycle.protocols import ModelTrainer, TrainingResult
from mfg_ops.lifecycle.table_dataset import TableDataset
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.pipeline import SEED, StepContext, compute_digest, compute_fingerprint, get_provenance
from mfg_ops.preprocessing import IntArray, get_membership_mask, mask_sentinels
from mfg_ops.registry.client import Registry
from mfg_ops.registry.entities import CandidateModel, RunReport, TrainingRun
from mfg_ops.store.repositories import training_sets
from mfg_ops.store.repositories.anomaly_history import load_baseline_keys

EXAMPLE_ROW_COUNT = 5


@dataclass(frozen=True)
class BaselineRecord:
    """What a version's successors and its review need to know. It is `details["baseline"]` of its metadata.

    Attributes
    ----------
    normal_state : dict
        The result of `AnomalyConfig.describe_normal_state`.
    settings_hash : str
        A digest of the other settings and of the sensor columns.
    initial_rows : dict
        For each mode, the number of rows from which its first baseline was chosen, and their digest.
    row_count : int
        The number of baseline rows.
    accepted_ranges : list of dict
        The records of a table of ranges. See `mfg_ops.kinds.anomaly.ranges`.
    """

    normal_state: dict[str, str]
    settings_hash: str
    initial_rows: dict[str, tuple[int, str]]
    row_count: int
    accepted_ranges: list[dict[str, Any]]


def get_baseline_record(metadata: TrainingMetadata) -> BaselineRecord | None:
    """Return the record of a version, or None if it was trained with another store."""
    values = metadata.details.get("baseline")
    return BaselineRecord(**values) if values else None


class AnomalyTrainer(ModelTrainer):
    """Fits a detector to the rows that the config declares as normal or, without `baseline.end`, that it selects."""

    def __init__(self, context: StepContext, dataset: TableDataset) -> None:
        self.context = context
        self.dataset = dataset
        self.model = get_anomaly_config(context.config, context.name)
        self.table = context.config.tables[self.model.table]
        self.rows = load_rows(context, dataset)
        self.modes = get_modes(self.rows.features, self.model.mode)
        candidates = self.rows.features.drop(columns=list(self.model.mode_columns))
        self.sensor_columns = select_features(mask_sentinels(candidates, self.table.missing))
        self.settings_hash = compute_digest(
            self.model.model_dump(exclude={"promotion"}), self.table.missing, self.table.time, self.sensor_columns
        )

    def find_skip_reason(self) -> str | None:
        if self._indices_by_mode:
            return None
        scope = f' of one value of "{self.model.mode}"' if self.model.mode else ""
        return (
            f"a baseline needs at least {MIN_MODE_ROWS} rows{scope} with numeric sensor values, "
            f"{self.model.describe_normal_state()['baseline']}."
        )

    def compute_fingerprint(self) -> str:
        """Digest the declared rows, or else the number of rows: which ones are selected depends on the champion."""
        if self.model.baseline.end:
            return compute_fingerprint(self.settings_hash, [*map(self._digest_rows, self._indices_by_mode.values())])
        return compute_fingerprint(self.settings_hash, self._initial_rows, self._row_counts)

    def train(self, fingerprint: str, registry: Registry) -> TrainingResult:
        context = self.context
        selections = [self._select_rows(mode, indices) for mode, indices in self._candidate_indices.items()]
        baseline_rows = self.rows[np.sort(np.concatenate(selections))]
        detector = self._fit_detector(baseline_rows)
        ranges = detector.compute_detectable_shifts()
        score = float((ranges["detectable_shift"] / ranges["std"]).median())
        record = BaselineRecord(
            normal_state=self.model.describe_normal_state(),
            settings_hash=self.settings_hash,
            initial_rows=self._initial_rows,
            row_count=len(baseline_rows),
            accepted_ranges=self._accept_ranges(ranges).to_dict("records"),
        )
        self._save_training_set(fingerprint, baseline_rows)

        history = self._score_newest_rows(detector)
        chart = plot_control_chart(history, self.rows.features, context.config.timezone)
        input_columns = [*map(str, detector.features_), *self.model.mode_columns]
        metadata = TrainingMetadata(
            as_of=context.as_of,
            summary=(
                f"The baseline has {len(baseline_rows):,} rows of {len(detector.features_):,} sensors. "
                f"The median detectable shift is {DETECTABLE_SHIFT_METRIC.format_value(score)}."
            ),
            score=score,
            summary_fields=self._build_summary_fields(detector, baseline_rows),
            input_columns=input_columns,
            snapshot_id=self.dataset.snapshot.id,
            details={
                "baseline": asdict(record),
                "ranges": ranges.to_dict("records"),
                "history": history.summarize_events(context.config),
                "chart": base64.b64encode(chart).decode(),
            },
            training_cutoff=None if baseline_rows.times is None else baseline_rows.times.max().to_pydatetime(),
            unused_columns=dict.fromkeys(
                self.rows.features.columns.difference(input_columns),
                "it is not numeric, or has too few values in the baseline",
            ),
        )
        example = self._build_frame(baseline_rows[:EXAMPLE_ROW_COUNT])
        parameters = {"false_alarm_rate": self.model.false_alarm_rate, **record.normal_state}
        metrics = {DETECTABLE_SHIFT_METRIC.key: score, "baseline_rows": len(baseline_rows)}
        candidate = CandidateModel("control_charts", detector, example, parameters, metrics)
        report = RunReport(get_provenance(context), tables={"sensitivity": ranges}, charts={"control chart": chart})
        return TrainingResult(TrainingRun([candidate], report, context.as_of), metadata)

    @cached_property
    def _predecessor(self) -> tuple[LoadedChampion, BaselineRecord] | None:
        """The champion and its record, unless the config has since redefined what is normal."""
        champion = load_champion(self.context)
        record = get_baseline_record(champion.metadata) if champion else None
        if champion and record and record.normal_state == self.model.describe_normal_state():
            return champion, record
        return None

    @cached_property
    def _indices_by_mode(self) -> dict[str, IntArray]:
        """The indices of the rows that the config allows and that have a reading, for each mode that has enough."""
        has_reading = self.rows.features[self.sensor_columns].notna().any(axis=1).to_numpy()
        eligible_indices = np.flatnonzero(get_eligible_mask(self.context, self.rows) & has_reading)
        modes = self.modes.iloc[eligible_indices]
        groups = modes.groupby(modes.array).indices
        return {mode: eligible_indices[indices] for mode, indices in groups.items() if len(indices) >= MIN_MODE_ROWS}

    @cached_property
    def _initial_rows(self) -> dict[str, tuple[int, str]]:
        inherited_rows = self._predecessor[1].initial_rows if self._predecessor else {}
        return {
            mode: inherited_rows.get(mode) or (len(indices), self._digest_rows(indices))
            for mode, indices in self._indices_by_mode.items()
        }

    @cached_property
    def _row_counts(self) -> dict[str, int]:
        """For each mode, the number of its oldest rows from which the baseline is chosen."""
        if self.model.baseline.end:
            return {mode: len(indices) for mode, indices in self._indices_by_mode.items()}
        return {
            mode: count_baseline_rows(len(indices), self._initial_rows[mode][0])
            for mode, indices in self._indices_by_mode.items()
        }

    @property
    def _candidate_indices(self) -> dict[str, IntArray]:
        return {
            mode: limit_row_count(indices[: self._row_counts[mode]], len(self.sensor_columns))
            for mode, indices in self._indices_by_mode.items()
        }

    def _digest_rows(self, row_indices: IntArray) -> str:
        return self.rows[row_indices].compute_digest()

    def _select_rows(self, mode: str, row_indices: IntArray) -> IntArray:
        """Return those of the `row_indices` of `mode` that are normal."""
        if self.model.baseline.end:
            return row_indices
        rows = self.rows[row_indices]
        if self._predecessor is None or mode not in self._predecessor[1].initial_rows:
            return row_indices[select_initial_rows(rows, self._fit_detector)]
        is_selected = get_membership_mask(rows.keys, self._frozen_keys)
        if is_selected.sum() < MIN_BASELINE_ROWS:
            is_selected = find_normal_rows(self._predecessor[0].estimator, rows)
        # If the source has only rows of a fault left, the promotion rule blocks the version.
        return row_indices[is_selected] if is_selected.sum() >= MIN_BASELINE_ROWS else row_indices

    @cached_property
    def _frozen_keys(self) -> list[str]:
        """The champion's baseline rows if this version has new settings or a new mode, and otherwise none.

        Such a version does not also grow the existing baselines, which could get it blocked.
        """
        assert self._predecessor is not None
        champion, record = self._predecessor
        if record.settings_hash == self.settings_hash and self._initial_rows.keys() <= record.initial_rows.keys():
            return []
        return load_baseline_keys(self.context.store, self.context.name, champion.fingerprint)

    def _build_frame(self, rows: TableRows) -> pd.DataFrame:
        frame = rows.features[[*self.sensor_columns, *self.model.mode_columns]]
        return frame if rows.times is None else frame.assign(**{str(self.table.time): rows.times})

    def _fit_detector(self, rows: TableRows) -> AnomalyDetector:
        time_column = None if rows.times is None else self.table.time
        detector = AnomalyDetector(self.model.false_alarm_rate, time_column, self.model.mode, self.table.missing, SEED)
        return detector.fit(self._build_frame(rows))

    def _accept_ranges(self, ranges: pd.DataFrame) -> pd.DataFrame:
        """Return the accepted ranges of the new version.

        A version that exceeds its predecessor's is blocked, so it becomes the champion only if a reviewer accepts its
        own ranges.
        """
        if self._predecessor is None or self._predecessor[1].settings_hash != self.settings_hash:
            return ranges
        accepted_ranges = pd.DataFrame(self._predecessor[1].accepted_ranges)
        return inherit_ranges(accepted_ranges, ranges) if find_widened_ranges(accepted_ranges, ranges).empty else ranges

    def _score_newest_rows(self, detector: AnomalyDetector) -> ScoreHistory:
        rows = self.rows[-CHART_ROW_COUNT:]
        times = pd.NaT if rows.times is None else rows.times
        return ScoreHistory(score_rows(detector, rows.features, rows.times).assign(time=times, mode=self.modes))

    def _build_summary_fields(self, detector: AnomalyDetector, baseline_rows: TableRows) -> dict[str, str]:
        baselines = [detector.baselines_.get(mode if self.model.mode else None) for mode in self._indices_by_mode]
        screened_count = sum(baseline.screened_row_count for baseline in baselines if baseline)
        fields = {
            "Baseline rows": f"{len(baseline_rows):,} of {len(self.rows):,}",
            "Outliers removed from them": f"{screened_count:,}",
            "False alarm rate": f"at most {100 * self.model.false_alarm_rate:g}% of rows",
        }
        if baseline_rows.times is not None:
            fields["Oldest training row"] = f"{baseline_rows.times.min():%Y-%m-%d}"
        if self.model.mode:
            fields["Modes"] = f"{len(self._indices_by_mode):,} values of {self.model.mode}"
        return fields

    def _save_training_set(self, fingerprint: str, baseline_rows: TableRows) -> None:
        record = training_sets.TrainingSetRecord(
            model=self.context.name,
            fingerprint=fingerprint,
            snapshot_id=self.dataset.snapshot.id,
            columns=[*map(str, self.sensor_columns), *self.model.mode_columns],
            keys=baseline_rows.keys.tolist(),
            sampler=None,
            is_synthetic_used=False,
            synthetic_rows_json="[]",
        )
        training_sets.save_training_set(self.context.store, record)
