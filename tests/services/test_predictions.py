"""The listing of stored predictions: filters, paging, counts, and the output of the command `predictions`."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from factories import START_TIME

from mfg_ops.config import load_config
from mfg_ops.context import PlantContext
from mfg_ops.errors import UsageError
from mfg_ops.services.flagged_rates import MAX_PERIOD_COUNT, load_flagged_rates, select_periods
from mfg_ops.services.predictions import build_prediction_filter, iter_predictions, list_predictions
from mfg_ops.store.repositories import predictions, records
from mfg_ops.store.repositories.prediction_counts import PredictionCounts
from mfg_ops.store.repositories.prediction_listing import ResultFilter

ZONE = "Asia/Kathmandu"  # Its offset is 5:45.
ROW_COUNT = 300
REASON = {"feature": "=heat", "value": 231.42, "expected": 200.07, "contribution": 4.0, "imputed": False}


def make_predictions(seed):
    """Simulate predictions with equal times, missing times and abstentions."""
    rng = np.random.default_rng(seed)
    times = pd.Series(
        pd.Timestamp("2025-03-01", tz=ZONE) + pd.to_timedelta(rng.integers(0, 150, ROW_COUNT) * 50, "min")
    )
    statuses = rng.choice(["ok", "out_of_range"], ROW_COUNT, p=[0.9, 0.1])
    is_flagged = (rng.random(ROW_COUNT) < 0.3) & (statuses == "ok")
    columns = {
        "prediction": pd.Series(np.where(is_flagged, "bad", "good")).where(statuses == "ok"),
        "time": times.mask(rng.random(ROW_COUNT) < 0.1),
        "flagged": is_flagged,
        "status": statuses,
        "reasons": [[REASON] if flag else [] for flag in is_flagged],
    }
    return pd.DataFrame(columns).set_axis([str(number) for number in range(ROW_COUNT)])


ROWS = make_predictions(seed=1)


@pytest.fixture(scope="module")
def plant(module_plant_harness):
    """A plant in which version 2 has replaced the predictions of version 1 with `ROWS`."""
    harness = module_plant_harness
    harness.write_config(
        timezone=ZONE,
        tables={"parts": {"key": "id", "time": "at"}, "untimed": {"key": "id"}},
        models={"scrap": {"table": "parts", "target": "result"}, "other": {"table": "untimed", "target": "result"}},
    )
    plant = PlantContext(load_config(harness.config_path), harness.services)
    with plant.open_store() as store:
        snapshot = records.create_snapshot(
            store, "parts", START_TIME, columns={}, key=["id"], row_count=ROW_COUNT, layout_id=None, columns_per_group=0
        )
        predictions.add_predictions(store, "scrap", snapshot, 1, make_predictions(seed=0))
        predictions.add_predictions(store, "other", snapshot, 1, ROWS.drop(columns="time"))
        predictions.invalidate_predictions(store, "scrap", snapshot, 2)
        predictions.add_predictions(store, "scrap", snapshot, 2, make_predictions(seed=2))
        predictions.invalidate_predictions(store, "scrap", snapshot, 2)
        predictions.add_predictions(store, "scrap", snapshot, 2, ROWS)
    return plant


def sort_keys(rows):
    """Return the keys of `rows`, newest first."""
    return rows[::-1].sort_values("time", ascending=False, kind="stable").index.tolist()


@pytest.mark.parametrize(
    ("result", "mask"),
    [
        (ResultFilter.ALL, ROWS["status"].notna()),
        (ResultFilter.FLAGGED, ROWS["flagged"]),
        (ResultFilter.NOT_FLAGGED, ROWS["prediction"] == "good"),
        (ResultFilter.NO_PREDICTION, ROWS["prediction"].isna()),
    ],
)
def test_list_predictions_returns_each_matching_row_once_across_pages(plant, result, mask):
    row_filter = build_prediction_filter(plant.config, "scrap", result)
    pages = [list_predictions(plant, row_filter, 20)]
    while pages[-1].next_cursor:
        pages.append(list_predictions(plant, row_filter, 20, pages[-1].next_cursor))
    assert [record["key"] for page in pages for record in page.records] == sort_keys(ROWS[mask])
    assert all(len(page.records) == 20 for page in pages[:-1])


@pytest.mark.parametrize("cursor", ["x", "é", "WzFd", "WyJ4IiwgMSwgImEiXQ=="])
def test_list_predictions_rejects_an_invalid_cursor(plant, cursor):
    with pytest.raises(UsageError, match="cursor is invalid"):
        list_predictions(plant, build_prediction_filter(plant.config, "scrap"), 20, cursor)


def test_iter_predictions_reports_the_first_prediction_of_a_rescored_row(plant):
    first_rows = make_predictions(seed=0).query("status == 'ok'")
    listed = pd.DataFrame(iter_predictions(plant, build_prediction_filter(plant.config, "scrap"))).set_index("key")
    assert listed.loc[first_rows.index, "first_flagged"].tolist() == first_rows["flagged"].tolist()
    assert set(listed.loc[first_rows.index, "first_version"]) == {1}


def test_load_flagged_rates_counts_the_current_predictions_of_each_local_day(plant):
    history = load_flagged_rates(plant, build_prediction_filter(plant.config, "scrap"))
    days = ROWS.groupby(ROWS["time"].dt.floor("D"))
    assert history.periods == [
        (day, PredictionCounts(len(rows), rows["flagged"].sum(), rows["prediction"].isna().sum())) for day, rows in days
    ]
    assert history.total.row_count == ROW_COUNT


def test_load_flagged_rates_agrees_with_the_listing_of_a_period(plant):
    end = datetime.fromisoformat("2025-03-03")
    row_filter = build_prediction_filter(plant.config, "scrap", ResultFilter.FLAGGED, end=end)
    expected_count = ROWS["flagged"][ROWS["time"] < "2025-03-03"].sum()
    assert load_flagged_rates(plant, row_filter).total.flagged_count == expected_count
    assert len(list(iter_predictions(plant, row_filter))) == expected_count


@pytest.mark.parametrize(
    ("first_time", "expected_unit", "expected_count"),
    [
        ("2025-10-25T22:00Z", "hour", 25),  # Daylight saving time ends on this day.
        ("2025-10-01T12:00Z", "day", 26),
        ("2025-01-01T12:00Z", "week", 43),
        ("1900-01-01T12:00Z", "month", MAX_PERIOD_COUNT),
    ],
)
def test_select_periods_returns_distinct_ascending_starts(first_time, expected_unit, expected_count):
    last_time = datetime(2025, 10, 26, 22, 45, tzinfo=UTC)
    unit, starts = select_periods(datetime.fromisoformat(first_time), last_time, ZoneInfo("Europe/Berlin"))
    assert (unit, len(starts)) == (expected_unit, expected_count)
    assert (np.diff([start.timestamp() for start in starts]) >= 3600).all()


@pytest.mark.usefixtures("plant")
class TestPredictionsCommand:
    def test_predictions_json_has_the_flagged_rows_since_a_local_time(self, module_plant_harness):
        listed = module_plant_harness.get_json("predictions", "scrap", "--flagged", "--since", "2025-03-03T06:00")
        expected_rows = ROWS[ROWS["flagged"] & (ROWS["time"] >= "2025-03-03 06:00")]
        assert [record["key"] for record in listed] == sort_keys(expected_rows)
        assert listed[0]["reasons"] == [REASON]
        assert listed[0]["time"] == expected_rows["time"].max().isoformat()

    def test_predictions_json_is_an_empty_array_without_rows(self, module_plant_harness):
        assert module_plant_harness.get_json("predictions", "scrap", "--since", "2999-01-01") == []

    def test_predictions_csv_has_one_header_and_escapes_formulas(self, module_plant_harness, monkeypatch):
        monkeypatch.setattr("mfg_ops.services.predictions.CSV_BATCH_SIZE", 7)
        table = module_plant_harness.run_cli("predictions", "scrap", "--flagged", "--csv").csv
        assert table["reason_1_feature"].tolist() == ["'=heat"] * ROWS["flagged"].sum()

    def test_predictions_table_describes_reasons_and_reports_omitted_rows(self, module_plant_harness):
        result = module_plant_harness.run_cli("predictions", "other", "--flagged")
        assert result.stdout.count("=heat is 231 (typically 200)") == 50
        assert "--limit" in result.stderr

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["scarp"], 'Did you mean "scrap"?'),
            (["scrap", "--since", "yesterday"], '"yesterday" is not a time'),
            (["scrap", "--since", "0001-01-01"], "outside the years"),
            (["other", "--since", "2025-01-01"], 'set "time" in tables.untimed'),
        ],
    )
    def test_predictions_rejects_invalid_arguments(self, module_plant_harness, arguments, message):
        assert message in module_plant_harness.run_cli("predictions", *arguments, expected_exit_code=2).stderr
