"""A regression model in the nightly run, and one whose sensors carry no signal."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from processes import Process

from mfg_ops import serialization
from mfg_ops.embedded import open_plant
from mfg_ops.kinds import get_kind
from mfg_ops.kinds.regression.monitoring import check_specification
from mfg_ops.pipeline import StepContext
from mfg_ops.reports.model_card import create_template_environment, render_card_page
from mfg_ops.services.models import find_model_chart, find_model_details

TIMEZONE = "Europe/Berlin"
DELAY_DAYS = 5
FIRST_ROW_COUNT = 300
ROW_COUNT = 315
WEAK_ROW = ROW_COUNT - 2
EMPTY_ROW = ROW_COUNT - 1
SENSORS = [f"sensor_{index}" for index in range(6)]


def simulate_lab():
    """Return daily samples across both changes of daylight saving time. One of the last samples is too weak."""
    X, y = Process(row_count=ROW_COUNT, drift=0.1).simulate(seed=0)
    lab = X[SENSORS].assign(strength=y, color=Process(row_count=ROW_COUNT, signal=0, drift=0.3).simulate(seed=1)[1])
    lab.loc[WEAK_ROW, "sensor_1"] = 12
    lab.loc[EMPTY_ROW, SENSORS] = np.nan
    return lab.round(3).assign(id=lab.index, at=pd.date_range("2026-01-01 06:00", periods=ROW_COUNT))


def get_lab_state(row_count):
    """Return the table as it is when it has `row_count` rows: the newest results are pending."""
    lab = simulate_lab()[:row_count]
    lab.loc[row_count - DELAY_DAYS :, ["strength", "color"]] = np.nan
    return lab


def write_config(harness, minimum):
    settings = {"kind": "regression", "table": "lab", "label_delay": f"{DELAY_DAYS}d", "budget": 0.01}
    harness.write_config(
        timezone=TIMEZONE,
        tables={"lab": {"key": "id", "time": "at"}},
        models={
            "strength": settings | {"target": "strength", "spec": {"min": minimum}},
            "color": settings | {"target": "color"},
        },
    )


def load_card(harness, model, version):
    return harness.query_store("SELECT card FROM reviews WHERE model = %s AND version = %s", model, version)[0][0]


def list_out_of_spec_alerts(harness):
    return [alert for alert in harness.get_json("alerts") if alert["kind"] == "out_of_spec"]


class TestRegressionKind:
    """Version 1 of `strength` is the champion, and has scored the rows of a second run."""

    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls, class_plant_harness):
        write_config(class_plant_harness, minimum=42)
        class_plant_harness.load_frame("lab", get_lab_state(FIRST_ROW_COUNT), "--key", "id")
        class_plant_harness.run_cli("run")
        class_plant_harness.load_frame("lab", get_lab_state(ROW_COUNT), "--key", "id")
        class_plant_harness.run_cli("run", "--only", "strength")
        return class_plant_harness

    @pytest.fixture(scope="class")
    @classmethod
    def stored(cls, harness):
        columns = ["key", "value", "lower", "upper", "probability", "flagged", "status", "reasons"]
        query = f"SELECT {', '.join(columns)} FROM predictions WHERE model = 'strength' AND is_current"
        rows = pd.DataFrame(harness.query_store(query), columns=columns).astype({"key": int})
        return rows.rename(columns={"value": "prediction"}).set_index("key").sort_index()

    @pytest.fixture(scope="class")
    @classmethod
    def champion(cls, harness):
        (archive,) = harness.query_store("SELECT archive FROM champions WHERE model = 'strength'")[0]
        return serialization.loads(bytes(archive))

    def test_train_step_promotes_only_the_model_with_signal(self, harness):
        champions = {status["name"]: status["champion"] for status in harness.get_json("models")}
        assert champions == {"strength": 1, "color": None}

    def test_card_says_that_sensors_add_nothing(self, harness):
        assert "The sensors add nothing" in load_card(harness, "color", 1)["result"]["reasons"][0]

    def test_card_shows_baselines_and_charts(self, harness):
        kind = get_kind("regression")
        page = render_card_page(load_card(harness, "strength", 1), kind.metric, kind.card_template)
        assert "The last known lab value" in page
        assert page.count("data:image/svg+xml") == 2

    def test_train_step_refits_and_validates_new_rows(self, harness):
        first, second = (load_card(harness, "strength", version) for version in (1, 2))
        assert second["metadata"]["details"]["search"] == first["metadata"]["details"]["search"]
        # The first rows after the champion's last label preceded that label's arrival.
        assert second["comparison"]["overall"]["sample_count"] == ROW_COUNT - FIRST_ROW_COUNT - DELAY_DAYS + 1

    def test_score_step_equals_run_backtest(self, stored, champion):
        rows = get_lab_state(ROW_COUNT)[FIRST_ROW_COUNT - DELAY_DAYS : EMPTY_ROW]
        expected = champion.run_backtest(rows, rows["strength"])
        np.testing.assert_allclose(stored.loc[rows.index, expected.columns], expected, rtol=0, atol=1e-9)

    def test_score_step_flags_row_with_reason(self, stored):
        assert stored.index[stored["flagged"].astype(bool)].tolist() == [WEAK_ROW]
        assert stored.loc[WEAK_ROW, "probability"] > 0.9
        reason = stored.loc[WEAK_ROW, "reasons"][0]
        assert (reason["feature"], reason["value"]) == ("sensor_1", 12)

    def test_score_step_abstains_on_empty_row(self, stored):
        assert stored.loc[EMPTY_ROW, "status"] == "insufficient_data"
        assert stored.loc[EMPTY_ROW, ["prediction", "lower", "upper", "probability"]].isna().all()

    def test_score_step_reports_production_error(self, harness):
        query = "SELECT live_row_count, live_score FROM monitoring_results WHERE live_score IS NOT NULL"
        assert harness.query_store(query)[0] == (ROW_COUNT - FIRST_ROW_COUNT, pytest.approx(0.45, abs=0.25))

    def test_score_step_raises_out_of_spec_alert(self, harness):
        (alert,) = list_out_of_spec_alerts(harness)
        assert f"(at least 42) in 1 recent row(s): {WEAK_ROW} is" in alert["text"]

    def test_check_specification_passes_once_lab_result_is_within_limits(self, harness):
        harness.query_source("UPDATE lab SET strength = 50 WHERE id = %s", WEAK_ROW)
        harness.run_cli("run", "--only", "lab")
        with open_plant(harness.config_path) as plant, plant.open_store() as store:
            context = StepContext(plant, store, "strength", datetime.now(UTC))
            assert check_specification(context, scored=pd.DataFrame()).severity is None

    def test_predict_command_appends_interval(self, harness, champion, tmp_path):
        rows = simulate_lab()[FIRST_ROW_COUNT:].drop(columns=["strength", "color"])
        rows.to_csv(tmp_path / "new.csv", index=False, date_format="%Y-%m-%d %H:%M")
        output = harness.run_cli("predict", "strength", tmp_path / "new.csv").csv
        assert output.columns[-4:].tolist() == ["prediction", "lower", "upper", "status"]
        np.testing.assert_allclose(output["prediction"][:-1], champion.predict(rows)[:-1], atol=1e-4)
        assert output["status"].iloc[-1] == "insufficient_data"

    def test_model_page_lists_and_plots_predictions(self, harness):
        with open_plant(harness.config_path) as plant:
            details = find_model_details(plant, "strength", None)
            assert b"Specification" in find_model_chart(plant, "strength", "predictions", 9)
            assert find_model_chart(plant, "color", "predictions", 9) is None
        template = create_template_environment("mfg_ops.web").from_string(details.status.kind.page_template.read_text())
        page = template.render(
            data=details.page_data, model=details.status, build_url=lambda *_, **__: "", format_time=str
        )
        assert "insufficient data" in page
        assert "badge warn" in page

    def test_check_command_rejects_text_target(self, harness):
        table = {"key": "id", "query": "SELECT id, sensor_0, 'good' AS grade FROM lab"}
        original_config = harness.config_path.read_text()
        harness.write_config(
            tables={"lab": table}, models={"m": {"kind": "regression", "table": "lab", "target": "grade"}}
        )
        result = harness.run_cli("check", expected_exit_code=2)
        harness.config_path.write_text(original_config)
        assert 'column "grade" must be numeric' in result.stdout + result.stderr
