"""A model's view and listing, for a table with a composite key and a lab result that arrives after the prediction."""

from datetime import date

import pytest
from factories import make_parts_frame

LATE_KEY = '["2025-01-01", 7]'


@pytest.fixture(scope="module")
def harness(module_plant_harness):
    """A plant after a nightly run, and a scoring run that found the lab result of one very hot part."""
    harness = module_plant_harness
    harness.write_config(
        tables={"parts": {"key": ["day", "version"], "impute": "median"}},
        models={"scrap": {"table": "parts", "target": "result", "methods": "lightgbm", "budget": 0.5}},
    )
    parts = make_parts_frame().drop(columns="power").rename(columns={"id": "version"}).assign(day="2025-01-01")
    parts.loc[7, ["heat", "speed", "result"]] = [225.5, 54.0, None]
    harness.load_frame("parts", parts)
    harness.run_cli("run")
    harness.query_source("UPDATE parts SET result = 'bad' WHERE version = 7")
    harness.run_cli("score")
    return harness


def test_prediction_view_has_typed_keys_and_the_lab_result(harness):
    query = "SELECT day, version, version_, flagged, actual FROM mfg_ops_predictions.scrap WHERE version = 7"
    assert harness.query_store(query) == [(date(2025, 1, 1), 7, 1, True, "bad")]


def test_defect_probability_is_the_complement_for_a_good_part(harness):
    query = """SELECT DISTINCT flagged, round((CASE WHEN flagged THEN probability ELSE 1 - probability END
                                               - defect_probability)::numeric, 9)
               FROM mfg_ops_predictions.scrap ORDER BY 1"""
    assert harness.query_store(query) == [(False, 0), (True, 0)]


def test_scoring_stores_reasons_for_exactly_the_flagged_rows(harness):
    records = harness.get_json("predictions", "scrap")
    assert [bool(record["reasons"]) for record in records] == [record["flagged"] for record in records]


def test_predictions_marks_only_the_lab_results_that_the_champion_was_trained_on(harness):
    (record,) = (record for record in harness.get_json("predictions", "scrap") if not record["labeled_at_training"])
    reason = record["reasons"][0]
    assert (record["key"], record["actual"], reason["feature"], reason["value"]) == (LATE_KEY, "bad", "heat", 225.5)
