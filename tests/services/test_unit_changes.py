"""Replacements, retirements and merges update a unit's forecast and alerts at once, and can be undone."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pandas as pd
import pytest
from factories import format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG, get_received_alerts
from webhook_server import EventServer

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.config import load_config
from mfg_ops.context import PlantContext
from mfg_ops.enums import AlertKind
from mfg_ops.errors import UsageError
from mfg_ops.services import alerts, replacements
from mfg_ops.store.repositories.readings import count_readings_by_unit, read_readings

GROUP_CONFIG = FILTERS_CONFIG["filters"]["air"] | {"units": {"F1": {"area": "paint", "asset_id": "4711"}}}
LAST_DAY = 195
F1 = AlertSubject.for_unit("air", "F1")


def make_readings():
    """On `LAST_DAY`, the second filter of F1 has four days left, and that of F2 is 30 days old."""
    return make_filter_readings({"F1": 95, "F2": 30}, days=LAST_DAY)


def run_monitoring(harness, day=LAST_DAY + 0.1):
    harness.run_cli("watch", "--as-of", format_day_offset(day))


def get_forecasts(harness):
    return {forecast["unit"]: forecast for forecast in harness.get_json("filters")}


def get_alert_keys(harness):
    return sorted((alert["unit"], alert["kind"]) for alert in harness.get_json("alerts"))


def create_context(harness):
    return PlantContext(load_config(harness.config_path), harness.services)


@pytest.fixture
def server():
    with EventServer() as server:
        yield server


@pytest.fixture
def plant(plant_harness, server, webhook):
    """A plant whose unit F1 has a delivered and acknowledged critical alert."""
    plant_harness.write_config(filters={"air": GROUP_CONFIG}, alerts={"to": [server.entry, webhook.url]})
    plant_harness.load_frame("readings", make_readings())
    run_monitoring(plant_harness, LAST_DAY)
    plant_harness.run_cli("ack", "F1")
    return plant_harness


def test_replacement_and_undo_update_forecast_and_alert_without_a_run(plant, server):
    original_forecast = get_forecasts(plant)["F1"]
    (original_alert,) = plant.get_json("alerts")
    assert original_alert["acknowledged_at"]

    plant.run_cli("replaced", "F1")
    forecast = get_forecasts(plant)["F1"]
    # Without a champion, a filter with no readings has no forecast.
    assert (forecast["state"], round(forecast["age_days"])) == ("unknown", 0)
    assert plant.get_json("alerts") == []

    plant.run_cli("replaced", "F1", "--undo")
    forecast = get_forecasts(plant)["F1"]
    assert forecast["state"] == "critical"
    assert forecast["rul_days"] == pytest.approx(original_forecast["rul_days"], abs=0.05)
    assert plant.get_json("alerts") == [original_alert | {"delivered": False}]

    run_monitoring(plant)
    assert plant.get_json("alerts")[0]["acknowledged_at"] == original_alert["acknowledged_at"]
    assert server.list_events() == ["raised F1 critical", "resolved F1 critical", "raised F1 critical"]
    raised, resolved, reopened = (message["data"] for message in server.messages)
    assert raised["alert_uuid"] == resolved["alert_uuid"] == reopened["alert_uuid"]
    assert (raised["asset_id"], raised["area"], raised["title"]) == ("4711", "paint", "Replace the filter: F1")
    assert (raised["due_date"], resolved["due_date"]) == (original_forecast["replace_by"], None)
    assert all(raised[name] == original_forecast[name] for name in ("rul_days", "lower_days", "upper_days"))


def test_undo_replaces_the_alert_of_a_new_filter_that_is_also_due(plant, server, webhook):
    (original_alert,) = plant.get_json("alerts")
    group_config = GROUP_CONFIG | {"max_age_days": 5, "retired": ["F2"]}
    plant.write_config(filters={"air": group_config}, alerts={"to": [server.entry, webhook.url]})
    plant.run_cli("replaced", "F1")
    run_monitoring(plant)
    assert plant.get_json("alerts")[0]["acknowledged_at"] is None

    plant.run_cli("replaced", "F1", "--undo")
    run_monitoring(plant, LAST_DAY + 0.2)
    (alert,) = plant.get_json("alerts")
    assert (alert["acknowledged_at"], alert["delivered"]) == (original_alert["acknowledged_at"], True)
    assert get_received_alerts(webhook) == ["CRITICAL F1"] * 3
    assert [event.split()[0] for event in server.list_events()] == ["raised", "resolved"] * 2 + ["raised"]


def test_undo_keeps_alert_resolved_if_a_later_replacement_remains(plant):
    for day in (LAST_DAY + 0.25, LAST_DAY + 0.5):
        plant.run_cli("replaced", "F1", "--at", format_day_offset(day))
    context = create_context(plant)
    replacements.undo_replacement(context, "F1", None, "ann", at=format_day_offset(LAST_DAY + 0.25))
    assert plant.get_json("alerts") == []
    with pytest.raises(UsageError, match="to remove at that time"):
        replacements.undo_replacement(context, "F1", None, "ann", at=format_day_offset(LAST_DAY + 0.25))
    assert replacements.find_manual_replacement(context, F1).isoformat().startswith(format_day_offset(LAST_DAY + 0.5))
    assert [event.event for event in alerts.list_alert_events(context, F1)].count("raised") == 1


def test_concurrent_and_repeated_submits_record_one_replacement(plant):
    context = create_context(plant)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: replacements.record_replacement(context, "F1", "air", "", "ann"), range(4)))
    nearby_time = (results[0].time - timedelta(minutes=1)).isoformat()
    results.append(replacements.record_replacement(context, "F1", "air", nearby_time, "bob"))
    assert [result.is_duplicate for result in results].count(False) == 1
    assert plant.query_store("SELECT replaced_at FROM replacements") == [(results[-1].time,)]
    assert [event.event for event in alerts.list_alert_events(context, F1)].count("replaced") == 1


def test_replacement_raises_no_sensor_alert_while_no_run_has_synced(plant):
    plant.run_cli("replaced", "F1", "--at", format_day_offset(LAST_DAY + 10))
    assert plant.get_json("alerts") == []


def test_retired_unit_has_no_forecast_or_alert_until_it_is_reinstated(plant, server, webhook):
    (original_alert,) = plant.get_json("alerts")
    plant.run_cli("retire", "F1", "--reason", "line removed")
    assert (list(get_forecasts(plant)), plant.get_json("alerts")) == (["F2"], [])
    run_monitoring(plant)
    assert (list(get_forecasts(plant)), plant.get_json("alerts")) == (["F2"], [])
    assert get_received_alerts(webhook) == ["CRITICAL F1", "RESOLVED F1"]
    assert server.messages[-1]["data"]["description"] == "The unit was retired."
    assert [(entry["unit"], entry["reason"]) for entry in plant.get_json("retired")] == [("F1", "line removed")]
    assert "F1 is retired" in plant.run_cli("replaced", "F1", expected_exit_code=2).stderr

    plant.run_cli("reinstate", "F1")
    assert get_forecasts(plant)["F1"]["state"] == "critical"
    assert plant.get_json("alerts")[0]["acknowledged_at"] == original_alert["acknowledged_at"]
    assert plant.get_json("retired") == []


@pytest.mark.parametrize("has_copied_history", [False, True])
def test_merged_units_have_the_forecast_of_one_unit_until_they_are_reinstated(plant_harness, has_copied_history):
    """The unit "whole" was never renamed. An identical unit was renamed from A to B and then, at noon, to C."""
    daily = make_readings().query("unit == 'F1'")
    whole = pd.concat([daily, daily.assign(at=daily["at"] + pd.Timedelta(hours=12), dp=daily["dp"] + 0.5)])
    day = (whole["at"] - whole["at"].min()) / pd.Timedelta(days=1)
    parts = {"whole": whole, "A": whole[day < 120], "B": whole[day.between(120, 190)], "C": whole[day > 190]}
    if has_copied_history:
        parts["C"] = whole[day >= 150]
    harness = plant_harness
    harness.write_config(filters={"air": GROUP_CONFIG | {"replacements": "changes"}})
    harness.load_frame("readings", pd.concat(part.assign(unit=unit) for unit, part in parts.items()))
    harness.load_frame("changes", pd.DataFrame({"unit": ["whole", "A"], "at": pd.Timestamp(format_day_offset(100))}))
    run_monitoring(harness, LAST_DAY + 0.5)
    stored_days = harness.query_store("SELECT unit, day, series FROM reading_days ORDER BY 1, 2")
    original_forecasts = get_forecasts(harness)
    original_alert_keys = get_alert_keys(harness)
    assert ("A", AlertKind.STALE_SENSOR) in original_alert_keys
    assert "cannot be the old name" in harness.run_cli("merge", "C", "A", expected_exit_code=2).stderr

    harness.run_cli("merge", "A", "B")
    harness.run_cli("merge", "B", "C")
    assert round(get_forecasts(harness)["C"]["age_days"]) == round(original_forecasts["whole"]["age_days"])
    run_monitoring(harness, LAST_DAY + 0.6)
    forecasts = get_forecasts(harness)
    assert forecasts.keys() == {"whole", "C"}
    for field_name in ("age_days", "replacements", "inferred", "state"):
        assert forecasts["C"][field_name] == forecasts["whole"][field_name]
    assert get_alert_keys(harness) == [("C", AlertKind.FILTER_LIFE), ("whole", AlertKind.FILTER_LIFE)]
    context = create_context(harness)
    with context.open_store() as store:
        as_of = pd.Timestamp(format_day_offset(LAST_DAY + 1), tz="UTC").to_pydatetime()
        assert count_readings_by_unit(store, "air", as_of) == {"C": len(whole), "whole": len(whole)}
        merged = read_readings(store, "air", context.config.filters["air"], as_of, ["C"])
    assert merged["dp"].tolist() == pytest.approx(whole.sort_values("at")["dp"].tolist())

    harness.run_cli("reinstate", "A")
    harness.run_cli("reinstate", "B")
    for unit, forecast in get_forecasts(harness).items():
        assert forecast["replacements"] == original_forecasts[unit]["replacements"]
    assert get_forecasts(harness).keys() == original_forecasts.keys()
    assert set(original_alert_keys) <= set(get_alert_keys(harness))
    assert harness.query_store("SELECT unit, day, series FROM reading_days ORDER BY 1, 2") == stored_days


class TestOperatorInput:
    @pytest.fixture(scope="class")
    @classmethod
    def context(cls, class_plant_harness):
        class_plant_harness.write_config(**FILTERS_CONFIG, timezone="Asia/Tokyo")
        class_plant_harness.load_frame("readings", make_readings())
        run_monitoring(class_plant_harness)
        return create_context(class_plant_harness)

    @pytest.mark.parametrize(
        ("time", "expected_message"),
        [
            ("0027-01-06T06:00", "is before 1981"),
            ("2015-06-01", "more than 5 years before the first reading of F1"),
            ("2999-01-01", "is in the future"),
            ("yesterday", "is not a time"),
        ],
    )
    def test_implausible_replacement_time_is_refused(self, context, class_plant_harness, time, expected_message):
        with pytest.raises(UsageError, match=f"^Replacement time: .*{expected_message}"):
            replacements.record_replacement(context, "F1", None, time, "ann")
        assert class_plant_harness.query_store("SELECT * FROM replacements") == []

    @pytest.mark.parametrize(
        ("arguments", "expected_message"),
        [
            (["merge", "F1", "F1"], "cannot be merged into itself"),
            (["merge", "F1", "F9"], 'Unknown unit "F9"'),
            (["reinstate", "F1"], "was not retired or merged"),
        ],
    )
    @pytest.mark.usefixtures("context")
    def test_invalid_unit_is_refused(self, class_plant_harness, arguments, expected_message):
        assert expected_message in class_plant_harness.run_cli(*arguments, expected_exit_code=2).stderr

    def test_silence_is_listed_in_the_plant_zone_until_it_is_ended(self, context):
        subject = replace(F1, name="F2")
        until = alerts.silence_alerts(context, "F2", None, "2d", "ann", "shutdown").until
        (silence,) = alerts.list_silences(context)
        assert (silence.subject, silence.actor, silence.reason, silence.until) == (subject, "ann", "shutdown", until)
        local_date = until.astimezone(context.config.zone).date()
        assert local_date != until.date()
        assert alerts.list_alert_events(context, subject)[0].text == f"Until {local_date}. shutdown"

        for _ in range(2):
            alerts.end_silence(context, "F2", None, "bob")
        assert alerts.list_silences(context) == []
        assert [event.by for event in alerts.list_alert_events(context, subject)] == ["bob", "ann"]
