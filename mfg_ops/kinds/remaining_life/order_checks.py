"""The alert `order_due`, which is raised once for each installed filter when its order date arrives."""

from collections.abc import Iterable, Iterator, Sequence

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.config import FilterGroupConfig
from mfg_ops.enums import AlertKind, Severity
from mfg_ops.kinds.remaining_life.alert_checks import get_observation_time, is_replaced_since
from mfg_ops.kinds.remaining_life.planning import PlanLine, build_plan_line
from mfg_ops.pipeline import StepContext
from mfg_ops.store.repositories.alerts import Alert
from mfg_ops.store.repositories.forecasts import Forecast
from mfg_ops.store.repositories.planned_stops import list_upcoming_stops


def check_orders(
    context: StepContext, open_alerts: Sequence[Alert], forecasts: Iterable[Forecast]
) -> Iterator[CheckResult]:
    """Check the order date of each of `forecasts`. An alert is resolved if its group has lost its lead time."""
    config = context.config
    today = context.as_of.astimezone(config.zone).date()
    stops_by_group = {
        name: list_upcoming_stops(context.store, name, group, today)
        for name, group in config.filters.items()
        if group.lead_time_days is not None
    }
    order_alerts = {alert.subject: alert for alert in open_alerts if alert.kind == AlertKind.ORDER_DUE}
    for forecast in forecasts:
        group = config.filters[forecast.group]
        subject = AlertSubject.for_unit(forecast.group, forecast.unit)
        if group.lead_time_days is not None and forecast.unit not in group.retired:
            line = build_plan_line(forecast, group, stops_by_group[forecast.group], today, config.zone)
            yield from check_order(order_alerts.get(subject), forecast, line, group)
        elif subject in order_alerts:
            yield CheckResult(subject, AlertKind.ORDER_DUE, None)


def check_order(
    open_alert: Alert | None, forecast: Forecast, line: PlanLine, group: FilterGroupConfig
) -> Iterator[CheckResult]:
    """Check one unit. `open_alert` is its open `order_due` alert.

    Only a replacement resolves the alert, so an order date that moves with the forecast cannot make it flap. The
    resolution has no text and therefore sends no notification, because `filter_life` reports the replacement.
    """
    subject = AlertSubject.for_unit(forecast.group, forecast.unit)
    if open_alert and is_replaced_since(open_alert, forecast):
        yield CheckResult(subject, AlertKind.ORDER_DUE, None)
        open_alert = None
    if line.order_by is None or not (line.is_order_due or open_alert):
        return
    occasion = f"at the stop on {line.planned_stop}" if line.planned_stop else f"by {line.replace_by}"
    text = (
        f"Order a filter, to replace it {occasion}. With a lead time of {group.lead_time_days:g} days, "
        f"the order date is {line.order_by}. {line.note}"
    )
    yield CheckResult(
        subject,
        AlertKind.ORDER_DUE,
        Severity.WARNING,
        text.strip(),
        # The offset sorts these alerts after the `filter_life` warnings, which have fewer than `warn_days` left.
        days_left=group.warn_days + (forecast.lower_days or 0),
        read_at=get_observation_time(forecast),
    )
