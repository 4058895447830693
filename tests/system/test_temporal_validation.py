"""Validation forward in time, through the nightly run on simulated, serially dependent rows."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from factories import START_TIME
from model_scenarios import (
    FAST_CLASSIFIER,
    configure_classifier,
    get_alert_texts,
    get_aliases,
    get_model_status,
    get_review_card,
)

from mfg_ops.evaluation.metric import F1_METRIC
from mfg_ops.reports.model_card import render_card_page

HOURS_PER_DAY = 24
OLD_PRODUCT_ROW_COUNT = 600
NEW_PRODUCT_ROW_COUNT = 600


def add_keys_and_times(rows, first_key=0):
    keys = first_key + np.arange(len(rows))
    return rows.assign(id=keys, at=START_TIME + pd.to_timedelta(keys, "h"))


def simulate_rows_without_signal(day_count=60):
    """The features are random walks, and defects occur on random days."""
    rng = np.random.default_rng(0)
    row_count = day_count * HOURS_PER_DAY
    features = pd.DataFrame(rng.normal(size=(row_count, 6)).cumsum(axis=0).round(2), columns=list("abcdef"))
    is_defect = np.repeat(rng.random(day_count) < 0.25, HOURS_PER_DAY)
    return add_keys_and_times(features.assign(result=np.where(is_defect, "bad", "good")))


def simulate_old_product():
    """A part is defective if its heat is high."""
    rng = np.random.default_rng(1)
    heat, speed, noise = rng.normal(size=(3, OLD_PRODUCT_ROW_COUNT)).round(3)
    result = np.where(heat + 0.3 * noise > 0.8, "bad", "good")
    return add_keys_and_times(pd.DataFrame({"heat": heat, "speed": speed, "result": result}))


def simulate_new_product():
    """The heat is always low, and half of the parts are defective for a cause that no sensor measures."""
    rng = np.random.default_rng(2)
    heat, speed, cause = rng.normal(size=(3, NEW_PRODUCT_ROW_COUNT)).round(3)
    rows = pd.DataFrame({"heat": heat - 5, "speed": speed, "result": np.where(cause > 0, "bad", "good")})
    return add_keys_and_times(rows, first_key=OLD_PRODUCT_ROW_COUNT)


class TestNoSignal:
    @pytest.fixture(scope="class")
    @classmethod
    def models(cls, class_plant_harness):
        """The status and the validation scheme of three models of the same rows."""
        plant = class_plant_harness
        table = {"from": "parts", "key": "id", "impute": "median"}
        plant.write_config(
            tables={"timed": table | {"time": "at"}, "untimed": table},
            models={
                "timed": FAST_CLASSIFIER | {"table": "timed"},
                "untimed": FAST_CLASSIFIER | {"table": "untimed"},
                "opted_out": FAST_CLASSIFIER | {"table": "timed", "validation": "random"},
            },
        )
        plant.load_frame("parts", simulate_rows_without_signal())
        plant.run_cli("run")
        schemes = dict(plant.query_store("SELECT model, metadata->>'validation_scheme' FROM training_metadata"))
        return {model["name"]: (schemes[model["name"]], model["champion"]) for model in plant.get_json("models")}

    def test_run_does_not_promote_with_time(self, models):
        assert models["timed"] == ("time", None)

    def test_run_does_not_promote_without_time(self, models):
        assert models["untimed"] == ("row_order", None)

    def test_random_validation_opts_out(self, models):
        assert models["opted_out"] == ("random", 1)


class TestNewProduct:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Add labeled rows of a product whose defects the champion never flags. Then add costs and promote."""
        plant = class_plant_harness
        results = SimpleNamespace()
        configure_classifier(plant, time="at", label_delay="10h")
        plant.load_frame("parts", simulate_old_product())
        plant.run_cli("run")
        plant.load_frame("parts", simulate_new_product())
        plant.run_cli("run")
        results.status = get_model_status(plant)
        results.card = get_review_card(plant, 2)
        results.alerts = get_alert_texts(plant, "failed_champion")

        costs = {"false_negative": 5, "false_positive": 1}
        configure_classifier(plant, time="at", label_delay="10h", costs=costs, promotion="auto")
        plant.run_cli("run")
        results.cost_card = get_review_card(plant, 3)
        results.cost_metrics = get_model_status(plant)["metrics"]
        return results

    def test_challenger_is_better(self, results):
        assert (results.status["champion"], results.status["challenger"], results.status["verdict"]) == (1, 2, "better")

    def test_verdict_states_that_the_challenger_does_not_beat_the_baseline(self, results):
        assert "no better than the baseline" in results.card["result"]["reasons"][-1]

    def test_challenger_is_trained_on_the_newest_rows(self, results):
        assert results.card["metadata"]["summary_fields"]["Real rows"] == "1,200"

    def test_comparison_uses_only_rows_after_the_champions_training(self, results):
        overall = results.card["comparison"]["overall"]
        assert overall["sample_count"] < NEW_PRODUCT_ROW_COUNT
        assert overall["champion"] < 0.1

    def test_comparison_has_no_subset_for_the_good_class(self, results):
        assert [subset["name"] for subset in results.card["comparison"]["subsets"]] == ["bad"]

    def test_champion_is_scored_on_rows_that_arrive_labeled(self, results):
        assert results.status["live_f1"] < 0.1

    def test_alert_reports_the_failed_champion(self, results):
        (text,) = results.alerts
        assert f"on {NEW_PRODUCT_ROW_COUNT} newly labeled rows" in text

    def test_card_names_the_scheme_and_scores_each_period(self, results):
        html = render_card_page(results.card, F1_METRIC, None)
        periods = results.card["metadata"]["period_scores"]
        assert "forward in time" in html
        assert len(periods) > 1
        assert all(period["name"] in html and f"{period['score']:.3f}" in html for period in periods)
        assert periods[-1]["name"].endswith("to 2025-02-19")

    def test_costs_are_reported_and_compared(self, results):
        assert results.cost_metrics["baseline_cost"] == pytest.approx(0.5, abs=0.05)  # Every part is flagged.
        assert f"cost of errors is {results.cost_metrics['cost']:.3f}" in results.cost_card["metadata"]["summary"]
        assert "Comparison with the champion: cost" in render_card_page(results.cost_card, F1_METRIC, None)

    @pytest.mark.usefixtures("results")
    def test_promotion_resolves_the_alert(self, class_plant_harness):
        champion, _ = get_aliases(class_plant_harness)
        assert champion > 1
        assert get_alert_texts(class_plant_harness, "failed_champion") == []
