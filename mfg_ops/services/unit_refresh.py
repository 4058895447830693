"""The immediate update of a unit's forecast and alerts after an operator has changed its history."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import reopen_alert, update_alerts
from mfg_ops.context import PlantContext
from mfg_ops.enums import AlertKind
from mfg_ops.kinds import get_model_kind
from mfg_ops.pipeline import StepContext
from mfg_ops.steps.runner import get_effective_time
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import alerts, forecasts
from mfg_ops.store.repositories.alerts import Alert
from mfg_ops.store.repositories.forecasts import Forecast
from mfg_ops.store.repositories.replacements import UNIT_CHANGE_LOCK


@contextmanager
def open_unit_change(plant: PlantContext) -> Iterator[Database]:
    """Yield the store inside a transaction. Concurrent changes to units run one after the other."""
    with plant.open_store() as store, store.hold_lock(UNIT_CHANGE_LOCK), store.open_transaction():
        yield store


def list_subject_alerts(store: Database, subject: AlertSubject) -> list[Alert]:
    """Return the open alerts of `subject`."""
    return [alert for alert in alerts.list_open_alerts(store) if alert.subject == subject]


def refresh_unit(
    plant: PlantContext,
    store: Database,
    group: str,
    unit: str,
    *,
    min_as_of: datetime | None = None,
    reopenable_alert_ids: Sequence[int] = (),
) -> Forecast | None:
    """Forecast `unit` from its stored readings, update its alerts, and return the forecast if it has readings.

    Each of `reopenable_alert_ids` is reopened with its acknowledgment, unless the new forecast would resolve it. The
    next run delivers the notifications.
    """
    from mfg_ops.kinds.remaining_life.forecast import refresh_unit_forecast  # This imports pandas and scikit-learn.

    # A forecast becomes the unit's latest only if no other has a later as-of time.
    previous_times = [forecast.as_of for forecast in forecasts.list_unit_forecasts(store, group, unit, limit=1)]
    as_of = max(filter(None, [get_effective_time(store), min_as_of, *previous_times]))
    context = StepContext(plant, store, group, as_of)
    forecast = refresh_unit_forecast(context, unit)

    subject = AlertSubject.for_unit(group, unit)
    alerts.lock_alerts(store)
    # A replacement that was recorded before a merge refers to alerts of the old name.
    resolved_alerts = [
        alert for alert in alerts.list_resolved_alerts(store, reopenable_alert_ids) if alert.subject == subject
    ]
    alerts_by_kind = {alert.kind: alert for alert in [*list_subject_alerts(store, subject), *resolved_alerts]}
    results = _check_unit(context, subject, list(alerts_by_kind.values()))
    passed_kinds = {result.kind for result in results if result.severity is None}
    if resolved_alerts:
        for alert in resolved_alerts:
            if alert.kind not in passed_kinds:
                reopen_alert(store, alert, as_of)
        results = _check_unit(context, subject, list_subject_alerts(store, subject))
    # The source was not synced, so the age of the last stored reading is no evidence of a silent sensor.
    results = [result for result in results if result.kind != AlertKind.STALE_SENSOR or result.severity is None]
    update_alerts(store, results, as_of)
    return forecast


def _check_unit(context: StepContext, subject: AlertSubject, open_alerts: Sequence[Alert]) -> list[CheckResult]:
    results = get_model_kind(context.config, context.name).check_alerts(context, open_alerts)
    return [result for result in results if result.subject == subject]
