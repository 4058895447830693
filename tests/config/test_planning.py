"""The keys `lead_time_days`, `planned_stops` and `costs`."""

from datetime import date

import jsonschema
import pytest
import yaml

from mfg_ops.config import load_config
from mfg_ops.config.json_schema import build_json_schema
from mfg_ops.errors import UsageError

FAN_KEYS = "replacement: 160, energy_per_kwh: 1, airflow_m3_per_s: 0.944"


@pytest.fixture
def load_group(tmp_path):
    def load_keys(keys):
        path = tmp_path / "plant.yaml"
        path.write_text(f"filters: {{air: {{table: r, unit: u, time: t, signal: s, limit: 450, {keys}}}}}")
        group = load_config(path).filters["air"]
        jsonschema.validate(yaml.load(path.read_text(), yaml.BaseLoader), build_json_schema())
        return group

    return load_keys


@pytest.mark.parametrize(
    ("value", "expected_dates", "expected_table"),
    [
        ("[2027-03-06, 2027-06-05]", (date(2027, 3, 6), date(2027, 6, 5)), None),
        ("2027-03-06", (date(2027, 3, 6),), None),
        ("[]", (), None),
        ("shutdowns", None, "shutdowns"),
        ("{table: shutdowns, time: starts_at}", None, "shutdowns"),
    ],
)
def test_planned_stops_accepts_dates_or_a_table(load_group, value, expected_dates, expected_table):
    stops = load_group(f"planned_stops: {value}").planned_stops
    assert (stops.dates, stops.table) == (expected_dates, expected_table)


@pytest.mark.parametrize(("value", "expected_days"), [("0", 0), ("14", 14), ("3w", 21)])
def test_lead_time_accepts_zero_and_durations(load_group, value, expected_days):
    assert load_group(f"lead_time_days: {value}").lead_time_days == expected_days


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ("planned_stops: [2027-02-30]", 'planned_stops.*"2027-02-30" is not a valid date'),
        ("planned_stops: 06.03.2027", "Write it as in 2027-03-06"),
        ("planned_stops: {table: a, query: SELECT 1}", "set either a list of dates"),
        ("lead_time_days: -3", "lead_time_days"),
        (f"costs: {{{FAN_KEYS}}}", "costs.fan_efficiency: this key is required"),
        (f"costs: {{{FAN_KEYS}, fan_efficiency: 50}}", "costs.fan_efficiency"),
    ],
)
def test_invalid_value_is_rejected_with_its_key(load_group, keys, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        load_group(keys)


@pytest.mark.parametrize(("unit", "expected_kwh"), [("Pa", 11.33), ("mbar", 1_133)])
def test_energy_cost_follows_the_eurovent_formula(load_group, unit, expected_kwh):
    costs = load_group(f"costs: {{{FAN_KEYS}, fan_efficiency: 0.5, hours_per_year: 6000, pressure_unit: {unit}}}").costs
    assert 365 * costs.daily_energy_cost == pytest.approx(expected_kwh, rel=1e-3)
