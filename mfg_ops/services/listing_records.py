"""The records of listings that both the CLI and the JSON API return. Their keys are a documented interface."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict, get_type_hints

from mfg_ops.enums import RunState, Severity, StepState

if TYPE_CHECKING:
    from mfg_ops.services.alerts import OpenAlert
    from mfg_ops.services.models import RegisteredModel
    from mfg_ops.services.status import RunSummary


class AlertRecord(TypedDict):
    """An open alert. For an alert on a table, model or step, `group` is empty and `unit` is its name."""

    group: str
    unit: str
    kind: str
    severity: Severity
    since: datetime
    text: str
    acknowledged_at: datetime | None
    silenced_until: datetime | None
    delivered: bool


class ModelRecord(TypedDict):
    """A registered model. `live_f1` is the champion's live score in the model's own metric."""

    name: str
    champion: int | None
    challenger: int | None
    latest: int | None
    verdict: str | None
    metrics: dict[str, float | None]
    live_f1: float | None


class StepRecord(TypedDict):
    """The result of one step of a run."""

    step: str
    state: StepState
    seconds: float | None
    message: str
    figures: dict[str, Any]


class RunRecord(TypedDict):
    """A run of a pipeline, with its steps in the order of the plan."""

    state: RunState
    as_of: datetime
    started_at: datetime
    finished_at: datetime | None
    steps: list[StepRecord]


def get_forecast_record_types() -> dict[str, Any]:
    """Return the keys of the records that `build_forecast_record` returns, in order, with their types."""
    from mfg_ops.config.filters import UnitConfig  # The CLI imports this module at startup.
    from mfg_ops.store.repositories.forecasts import Forecast

    return get_type_hints(Forecast) | {name: field.annotation for name, field in UnitConfig.model_fields.items()}


def build_alert_record(alert: OpenAlert) -> AlertRecord:
    """Return one element of the output of `alerts`."""
    subject_columns = alert.subject.to_columns()
    return AlertRecord(
        group=subject_columns["group"],
        unit=subject_columns["unit"],
        kind=alert.kind,
        severity=alert.severity,
        since=alert.raised_at,
        text=alert.text,
        acknowledged_at=alert.acknowledged_at,
        silenced_until=alert.silenced_until,
        delivered=alert.is_delivered,
    )


def build_model_record(model: RegisteredModel) -> ModelRecord:
    """Return one element of the output of `models`."""
    status = model.registry_status
    return ModelRecord(
        name=status.name,
        champion=status.champion,
        challenger=status.challenger,
        latest=status.latest,
        verdict=status.verdict,
        metrics={**status.metrics},
        live_f1=model.live_score,
    )


def build_run_record(run: RunSummary) -> RunRecord:
    """Return a run as `status` prints it."""
    steps = [
        StepRecord(step=step.step, state=step.state, seconds=step.seconds, message=step.message, figures=step.metrics)
        for step in run.steps
    ]
    return RunRecord(
        state=run.state, as_of=run.as_of, started_at=run.started_at, finished_at=run.finished_at, steps=steps
    )
