"""The commands `alerts`, `ack`, `silence` and `test-alert`."""

from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Annotated

import typer

from mfg_ops.cli.common import CsvOption, ExitCode, GroupOption, JsonOption, ReasonOption, get_user_name, open_plant
from mfg_ops.cli.output import OutputFormat, print_listing, print_table, select_output_format
from mfg_ops.services.listing_records import AlertRecord, build_alert_record
from mfg_ops.services.messages import format_acknowledgment, format_alert_state, format_silence

if TYPE_CHECKING:
    from mfg_ops.context import PlantContext

SubjectArgument = Annotated[str, typer.Argument(help="A unit, table, model or step, as `mfg-ops alerts` lists it.")]
NOT_ACCEPTED_MESSAGE = "NOT ACCEPTED. Check the URL and its server. A redirect counts as a failure."


def list_alerts(
    context: typer.Context,
    history: Annotated[
        bool, typer.Option("--history", help="List the last 1,000 notifications and operator actions instead.")
    ] = False,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """List the open alerts, most urgent first."""
    output_format = select_output_format(as_json, as_csv)
    with open_plant(context) as plant:
        if history:
            _print_alert_events(plant, output_format)
        else:
            _print_open_alerts(plant, output_format)


def acknowledge_alerts(
    context: typer.Context, unit: SubjectArgument, reason: ReasonOption = "", group: GroupOption = None
) -> None:
    """Stop the reminders for a unit's open alerts."""
    from mfg_ops.services import alerts

    with open_plant(context) as plant:
        print(format_acknowledgment(alerts.acknowledge_alerts(plant, unit, group, get_user_name(), reason)))


def silence_alerts(
    context: typer.Context,
    unit: SubjectArgument,
    duration: Annotated[
        str, typer.Option("--for", metavar="TIME", help="The duration, such as 12h or 7d. 0 ends a silence.")
    ],
    reason: ReasonOption = "",
    group: GroupOption = None,
) -> None:
    """Suppress a unit's notifications for a period."""
    from mfg_ops.services import alerts

    with open_plant(context) as plant:
        silence = alerts.silence_alerts(plant, unit, group, duration, get_user_name(), reason)
        print(format_silence(silence, plant.config))


def send_test_message(context: typer.Context) -> None:
    """Send a test message to every channel."""
    from mfg_ops.services import alerts

    with open_plant(context) as plant:
        results = alerts.send_test_message(plant)
    for result in results:
        outcome = "sent" if result.is_accepted else NOT_ACCEPTED_MESSAGE
        cause = f" ({result.error})" if result.error else ""
        print(f"{result.label} ({result.service_name}): {outcome}{cause}")
    if not all(result.is_accepted for result in results):
        raise typer.Exit(ExitCode.FAILURE)


def _print_open_alerts(plant: PlantContext, output_format: OutputFormat) -> None:
    from mfg_ops.services.alerts import list_open_alerts

    open_alerts = list_open_alerts(plant)
    format_time = plant.config.format_local_time
    rows = (
        [
            alert.subject.name,
            alert.severity,
            format_time(alert.raised_at),
            format_alert_state(alert, plant.config),
            alert.text,
        ]
        for alert in open_alerts
    )
    print_listing(
        output_format,
        AlertRecord.__annotations__,
        map(build_alert_record, open_alerts),
        lambda: print_table(["unit", "severity", "since", "state", "message"], rows, "There are no open alerts."),
    )


def _print_alert_events(plant: PlantContext, output_format: OutputFormat) -> None:
    from mfg_ops.services.alerts import list_alert_events
    from mfg_ops.store.repositories.alerts import AlertEvent

    events = list_alert_events(plant)
    format_time = plant.config.format_local_time
    rows = (
        [format_time(event.at), event.unit, event.event, event.severity or event.by, event.text] for event in events
    )
    header = ["time", "unit", "event", "severity or user", "message"]
    print_listing(
        output_format,
        [field.name for field in fields(AlertEvent)],
        map(asdict, events),
        lambda: print_table(header, rows, "The alert history is empty."),
    )
