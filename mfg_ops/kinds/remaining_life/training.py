"""Training a filter group's remaining useful life (RUL) model on its past service cycles."""

import hashlib
from typing import Any

from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
from mfg_ops.lifecycle.protocols import ModelTrainer, TrainingResult
from mfg_ops.pipeline import StepContext, compute_fingerprint, get_provenance
from mfg_ops.registry.client import Registry
from mfg_ops.registry.entities import CandidateModel, RunReport, TrainingRun
from mfg_ops.rul import FilterLifeModel
from mfg_ops.rul.cross_validation import MIN_VALIDATION_CYCLES, select_validation_targets
from mfg_ops.rul.readings import UnitReadings

SUMMARY_TEMPLATE = (
    "Mean error is {mae:.1f} days over {lives:.0f} complete service cycles, against {baseline_mae:.1f} for the trend "
    "and {calendar_mae:.1f} for a fixed replacement interval."
)
CENSORED_SUMMARY_TEMPLATE = (
    "Most filters were replaced before the limit, so each was scored against the level that it reached, typically "
    "{threshold:.4g}. Mean error is {mae:.1f} days over {validated_lives:.0f} service cycles, against "
    "{baseline_mae:.1f} for the trend. Beyond that level the forecast is an extrapolation."
)


class RULTrainer(ModelTrainer):
    """Fits a `FilterLifeModel` to the readings of a group's training units."""

    def __init__(self, context: StepContext, data: FilterGroupData) -> None:
        self.context = context
        self.data = data
        cycles = data.segmented_fleet.valid_cycles if data.training_fleet else []
        self._target_count = len(select_validation_targets(cycles))

    def find_skip_reason(self) -> str | None:
        if self._target_count >= MIN_VALIDATION_CYCLES:
            return None
        return (
            f"{self._target_count} filters were observed from new to the limit or to their replacement; "
            f"training needs {MIN_VALIDATION_CYCLES}"
        )

    def compute_fingerprint(self) -> str:
        """Return a digest of the parameters and of each unit's readings up to its last replacement.

        The readings of the installed filters are omitted. They change every day and hardly affect the model.
        """
        reading_digests = [
            _hash_readings(readings.truncate(cycles[-1].start_time))
            for readings, cycles in self.data.segmented_fleet.units
            if cycles
        ]
        return compute_fingerprint(reading_digests, self._target_count, self.data.create_model().get_params())

    def train(self, fingerprint: str, registry: Registry) -> TrainingResult:
        model = self.data.create_model().fit_segmented_fleet(self.data.segmented_fleet)
        input_example = self.data.load_readings(list(self.data.reading_counts)[:1])
        candidate = CandidateModel(model.method, model, input_example, _get_logged_params(model), model.metrics_)
        run = TrainingRun([candidate], RunReport(get_provenance(self.context)), self.context.as_of)
        return TrainingResult(run, self._build_metadata(model))

    def _build_metadata(self, model: FilterLifeModel) -> TrainingMetadata:
        metrics = model.metrics_
        is_better_than_trend = metrics["mae"] < metrics["baseline_mae"]
        return TrainingMetadata(
            as_of=self.context.as_of,
            summary=_format_summary(model),
            score=metrics["mae"],
            blocking_issues=[] if is_better_than_trend else ["It is no better than the trend."],
            summary_fields={
                "Method": model.method,
                "Limit": f"{model.limit:g}",
                "Complete service cycles": f"{metrics['lives']:,.0f}",
                "Censored service cycles": f"{metrics['censored_lives']:,.0f}",
                "Signal when new": f"{model.health_indicator_.baseline_signal:.4g}",
            },
            input_columns=model.reading_columns.measurement_names,
        )


def _format_summary(model: FilterLifeModel) -> str:
    metrics = model.metrics_
    if "validated_wear" not in metrics:
        return SUMMARY_TEMPLATE.format(**metrics)
    threshold = float(model.health_indicator_.convert_to_signal(metrics["validated_wear"]))
    return CENSORED_SUMMARY_TEMPLATE.format(threshold=threshold, **metrics)


def _get_logged_params(model: FilterLifeModel) -> dict[str, Any]:
    """Return the constructor parameters and the fitted signal normalization, by MLflow key."""
    params = model.get_params() | {"clean": model.health_indicator_.baseline_signal}
    if model.airflow:
        normalizer = model.health_indicator_.normalizer
        params |= {"rated_airflow": normalizer.rated_airflow, "airflow_exponent": normalizer.airflow_exponent}
    return params


def _hash_readings(readings: UnitReadings) -> str:
    arrays = (
        readings.time,
        readings.signal,
        readings.airflow,
        readings.environment,
        readings.logged_replacement_times,
        readings.logged_cleaning_times,
    )
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
