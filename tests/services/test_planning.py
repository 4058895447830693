"""The command `plan` and its calendar, from readings in the source to the output."""

import sys
import time
from types import SimpleNamespace

import pytest
from factories import format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG, get_received_alerts, run_command
from icalendar import Calendar
from webhook_server import WebhookServer

COSTS = {"replacement": 60, "energy_per_kwh": 0.25, "airflow_m3_per_s": 1, "fan_efficiency": 0.6}
FORMULA_UNIT = "=F3"
GROUP = FILTERS_CONFIG["filters"]["air"] | {
    "lead_time_days": 14,
    "planned_stops": "stops",
    "costs": COSTS,
    "units": {"F1": {"area": "paint", "asset_id": "4711"}},
}
STOP_DAYS = (380, 410, 430, 600)


def format_date(day_offset):
    return format_day_offset(day_offset)[:10]


def index_events(plant):
    """Return the calendar's events by summary."""
    return {str(event["summary"]): event for event in Calendar.from_ical(plant.run_cli("plan", "--ics").stdout).events}


def run_monitoring(plant, day_offset):
    plant.run_cli("watch", "--as-of", format_day_offset(day_offset))


@pytest.fixture(scope="module")
def outputs(module_plant_harness):
    """The outputs on day 400, when F1 has 20 days left, F2 has 80 and F3 has 5, and after changes to F1."""
    plant = module_plant_harness
    readings = make_filter_readings({"F1": 79, "F2": 19, FORMULA_UNIT: 94})
    plant.write_config(filters={"air": GROUP})
    plant.load_frame("readings", readings)
    # 23:00 UTC is on the next day in the plant's zone.
    stop_times = [f"{format_day_offset(day - 1 / 24)}Z" for day in STOP_DAYS]
    statement = "CREATE TABLE stops AS SELECT unnest(%s::timestamptz[]) AS starts_at, 'cleaning' AS reason"
    plant.query_source(statement, [*stop_times, None, "0001-01-01"])
    outputs = SimpleNamespace()
    with WebhookServer() as webhook:
        alerts = {"to": [webhook.url], "remind": "1d"}
        plant.write_config(filters={"air": GROUP | {"timezone": "UTC"}}, timezone="Europe/Berlin", alerts=alerts)
        plant.run_cli("run", "--as-of", format_day_offset(400.25))
        outputs.lines = {line["unit"]: line for line in plant.get_json("plan")}
        outputs.csv = plant.run_cli("plan", "--csv").csv
        outputs.text = plant.run_cli("plan").stdout
        outputs.events = [index_events(plant)]
        run_monitoring(plant, 401.5)
        outputs.messages = "\n".join(message["message"] for message in webhook.messages)
        outputs.first_headings = get_received_alerts(SimpleNamespace(messages=webhook.messages[:1]))
        outputs.ordered_units = []
        for day_offset, option in [(401.6, f"--at={format_day_offset(401.4)}"), (401.7, "--undo")]:
            plant.run_cli("replaced", "F1", option)
            run_monitoring(plant, day_offset)
            time.sleep(1)  # The sequence number counts seconds.
            outputs.events.append(index_events(plant))
            open_alerts = plant.get_json("alerts")
            outputs.ordered_units.append({alert["unit"] for alert in open_alerts if alert["kind"] == "order_due"})
    plant.query_store("UPDATE forecasts SET replace_by = NULL WHERE unit = 'F2'")
    outputs.events_without_date = index_events(plant)
    plant.run_cli("retire", FORMULA_UNIT)
    outputs.events_after_retirement = index_events(plant)
    return outputs


def test_plan_assigns_each_unit_its_stop_and_order_date(outputs):
    actual = [(unit, line["status"], line["planned_stop"]) for unit, line in outputs.lines.items()]
    assert actual == [
        (FORMULA_UNIT, "no_stop_in_time", None),
        ("F1", "scheduled", format_date(410)),
        ("F2", "scheduled", format_date(430)),
    ]
    assert outputs.lines["F2"]["order_by"] == format_date(416)


def test_plan_has_the_economic_date_of_the_simulated_curve(outputs):
    # The simulated pressure drop is 100 + 400 * (0.3 * x + 0.7 * x**3) at the age 99 * x. Its best age is 66 days.
    line = outputs.lines["F2"]
    assert format_date(444) <= line["economic_date"] <= format_date(450)
    assert line["annual_saving"] == pytest.approx(365 * (2.906 - 2.516), rel=0.05)  # The costs per day at 99 and 66.


def test_csv_has_the_json_keys_and_escapes_formulas(outputs):
    assert list(outputs.csv.columns) == list(outputs.lines["F1"])
    assert list(outputs.csv["unit"]) == [f"'{FORMULA_UNIT}", "F1", "F2"]


def test_text_has_the_warning_then_the_stops_then_the_assumptions(outputs):
    headings = ["WARNING: No stop comes in time (1)", f"{format_date(410)} (1)", f"{format_date(430)} (1)", "kWh costs"]
    indices = [outputs.text.index(heading) for heading in headings]
    assert indices == sorted(indices)


def test_order_alerts_follow_the_filter_life_alerts_and_have_no_reminder(outputs):
    assert outputs.first_headings == ["CRITICAL =F3", "WARNING F1", "WARNING =F3", "WARNING F1"]
    assert "F1 (air), reminder" in outputs.messages
    assert outputs.messages.count("Order a filter") == 2


def test_replacement_resolves_the_order_alert_until_it_is_undone(outputs):
    assert outputs.ordered_units == [{FORMULA_UNIT}, {FORMULA_UNIT, "F1"}]


@pytest.mark.parametrize(
    ("summary", "offset"), [("Replace the filter of F1 (air)", 0), ("Order a filter for F1 (air)", -14)]
)
def test_calendar_event_moves_after_a_replacement_and_its_undo(outputs, summary, offset):
    events = [events_by_summary[summary] for events_by_summary in outputs.events]
    assert len({event["uid"] for event in events}) == 1
    assert events[0]["sequence"] < events[1]["sequence"] < events[2]["sequence"]
    assert [str(event.start) for event in events] == [format_date(day + offset) for day in (410, 430, 410)]


def test_calendar_cancels_the_events_of_a_unit_without_a_date(outputs):
    canceled = {summary for summary, event in outputs.events_without_date.items() if event["status"] == "CANCELLED"}
    assert canceled == {"Replace the filter of F2 (air)", "Order a filter for F2 (air)"}


@pytest.mark.parametrize("action", ["Replace the filter of", "Order a filter for"])
def test_calendar_cancels_the_events_of_a_retired_unit(outputs, action):
    summary = f"{action} {FORMULA_UNIT} (air)"
    before, after = outputs.events_without_date[summary], outputs.events_after_retirement[summary]
    assert (before["status"], after["status"]) == ("CONFIRMED", "CANCELLED")
    assert before["uid"] == after["uid"]


@pytest.mark.usefixtures("outputs")
def test_plan_selects_an_area(module_plant_harness):
    assert [line["asset_id"] for line in module_plant_harness.get_json("plan", "--area", "paint")] == ["4711"]
    assert 'Did you mean "paint"?' in module_plant_harness.run_cli("plan", "--area=pain", expected_exit_code=2).stderr


@pytest.mark.usefixtures("outputs")
def test_plan_imports_no_numerical_library(module_plant_harness):
    plant = module_plant_harness
    launcher = (sys.executable, "-X", "importtime", "-m", "mfg_ops")
    result = run_command(plant.directory, "plan", launcher=launcher, MFG_OPS_HOME=str(plant.services.home.path))
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "F1" in result.stdout
    assert not imported_modules & {"numpy", "pandas", "pyarrow", "sklearn"}


@pytest.mark.usefixtures("outputs")
@pytest.mark.parametrize(
    ("stops", "expected_message"),
    [
        ("stop", 'Did you mean "stops"?'),
        ({"table": "stops", "time": "reason"}, 'column "reason" of table stops has type text'),
        ({"query": "SELECT now() AS a, now() AS b"}, "planned_stops.time: the query has 2 date or timestamp columns"),
    ],
)
def test_check_reports_an_invalid_table_of_stops(module_plant_harness, stops, expected_message):
    plant = module_plant_harness
    config_text = plant.config_path.read_text()
    plant.write_config(filters={"air": GROUP | {"planned_stops": stops}})
    result = plant.run_cli("check", expected_exit_code=None)
    plant.config_path.write_text(config_text)
    assert expected_message in result.stdout + result.stderr
