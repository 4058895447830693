"""Readings from a historian table, which has one row for each tag and time."""

import pytest
from factories import format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG

WIDE_GROUP = FILTERS_CONFIG["filters"]["air"] | {"environment": "dust"}


@pytest.mark.parametrize(
    ("tag_expression", "unit_column", "tag_settings"),
    [
        ("name", "unit", {}),
        ("'B1/' || unit || '.' || name", None, {"pattern": "B1/{unit}.{name}"}),
        ("CASE name WHEN 'dp' THEN 'T1' ELSE 'T2' END", None, {"units": {"F1": {"dp": "T1", "dust": "T2"}}}),
    ],
    ids=["unit column", "pattern", "tag list"],
)
def test_historian_gives_the_same_forecast_as_a_wide_table(plant_harness, tag_expression, unit_column, tag_settings):
    historian_group = WIDE_GROUP | {"table": "historian", "tags": {"tag": "tag", "value": "value"} | tag_settings}
    if unit_column is None:
        del historian_group["unit"]
    plant_harness.load_frame("readings", make_filter_readings({"F1": 80}, days=80).assign(dust=1.5))
    plant_harness.query_source(
        f"""CREATE TABLE historian AS SELECT unit, {tag_expression} AS tag, at - lag AS at, value
            FROM readings, LATERAL (
                VALUES ('dp', dp::text, interval '0'), ('dust', dust::text, '1 minute'), ('dust', 'Fault', '2 minutes')
            ) AS tag_values(name, value, lag)"""
    )
    plant_harness.write_config(filters={"wide": WIDE_GROUP, "historian": historian_group})
    assert "81 with an unparseable value" in plant_harness.run_cli("watch", "--as-of", format_day_offset(80)).stderr
    forecasts = {forecast.pop("group"): forecast for forecast in plant_harness.get_json("filters")}
    assert forecasts["historian"] == forecasts["wide"]
    assert forecasts["wide"]["rul_days"] > 0
