"""Evaluation, promotion, rollback and retention of model versions, against real Postgres and MLflow."""

import getpass
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from factories import make_parts_frame
from harness import get_received_alerts
from model_scenarios import (
    ROW_COUNT,
    WEAK_SETTINGS,
    configure_classifier,
    get_alert_texts,
    get_aliases,
    get_model_status,
    run_nightly,
    train_weak_and_better_version,
)
from webhook_server import WebhookServer

from mfg_ops.embedded import open_plant
from mfg_ops.errors import UsageError
from mfg_ops.services.promotion import promote_version

MISSING_FRACTION = 0.02


def list_decisions(plant):
    return [(row["action"], row["version"], row["by"]) for row in plant.get_json("decisions", "scrap")]


def parse_evidence_count(tags):
    return int(tags["evidence"].removesuffix(" rows"))


def move_alias(plant, alias, version):
    plant.mlflow_client.set_registered_model_alias("scrap", alias, str(version))


class TestManualReview:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Let a better challenger wait for one run, and then make each type of decision."""
        plant = class_plant_harness
        results = SimpleNamespace()
        with WebhookServer() as webhook:
            train_weak_and_better_version(plant, webhook, MISSING_FRACTION)
            results.new_version = plant.mlflow_client.get_model_version("scrap", "2")
            card_query = {"run_uuid": results.new_version.run_id, "path": "card.html"}
            results.card = requests.get(f"{plant.services.get_url('mlflow')}/get-artifact", card_query).text

            plant.load_frame("parts", make_parts_frame(50, seed=30))
            run_nightly(plant, 2)
            results.aliases_after_new_rows = get_aliases(plant)
            results.tags_after_new_rows = plant.mlflow_client.get_model_version("scrap", "2").tags
            results.received_alerts = get_received_alerts(webhook)

            plant.run_cli("promote", "scrap", "--reason", "uses speed")
            results.aliases_after_promotion = get_aliases(plant)
            results.alerts_after_promotion = plant.get_json("alerts")
            results.worse_promotion = plant.run_cli("promote", "scrap", 1, expected_exit_code=1)
            plant.run_cli("rollback", "scrap", "--reason", "the line was not ready")
            results.second_rollback = plant.run_cli("rollback", "scrap", expected_exit_code=2)

            move_alias(plant, "champion", 3)
            move_alias(plant, "challenger", 1)
            run_nightly(plant, 3)
            plant.run_cli("reject", "scrap")
            plant.run_cli("promote", "scrap", 1, "--force")
        return results

    def test_version_description_starts_with_the_verdict(self, results):
        assert results.new_version.description.startswith("Verdict against version 1: better. On ")

    def test_version_tags_have_the_verdict_and_sample_size(self, results):
        assert results.new_version.tags["verdict"] == "better"
        assert ROW_COUNT / 5 <= parse_evidence_count(results.new_version.tags) <= ROW_COUNT / 2

    @pytest.mark.parametrize("text", ["Feature importance", "Imputed cells", "Confusion matrix", "speed, power"])
    def test_model_card_describes_the_version(self, results, text):
        assert text in results.card

    def test_better_challenger_keeps_its_alias_against_a_newer_version(self, results):
        assert results.aliases_after_new_rows == (1, 2)

    def test_challenger_is_evaluated_again_on_all_new_rows(self, results):
        assert parse_evidence_count(results.tags_after_new_rows) == parse_evidence_count(results.new_version.tags) + 50

    def test_better_challenger_is_notified_once(self, results):
        assert results.received_alerts == ["INFO scrap"]

    def test_promote_moves_the_challenger_to_champion(self, results):
        assert results.aliases_after_promotion == (2, None)

    def test_promote_resolves_the_review_alert(self, results):
        assert results.alerts_after_promotion == []

    def test_promote_refuses_a_worse_version(self, results):
        assert "is worse" in results.worse_promotion.stderr

    def test_rollback_refuses_without_an_earlier_champion(self, results):
        assert "no earlier champion" in results.second_rollback.stderr

    @pytest.mark.usefixtures("results")
    def test_decisions_lists_every_action_with_its_actor(self, class_plant_harness):
        username = getpass.getuser()
        assert list_decisions(class_plant_harness) == [
            ("promote", 1, "mfg-ops"),
            ("promote", 2, username),
            ("rollback", 1, username),
            ("promote", 3, "MLflow"),
            ("reject", 1, username),
            ("promote", 1, username),
        ]

    @pytest.mark.usefixtures("results")
    def test_decision_tag_has_the_reason(self, class_plant_harness):
        assert "uses speed" in class_plant_harness.mlflow_client.get_model_version("scrap", "2").tags["decision"]


class TestAutomaticPromotion:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Train a better version, one on shuffled labels, and another better one after a rollback."""
        plant = class_plant_harness
        results = SimpleNamespace()
        train_weak_and_better_version(plant, missing_fraction=MISSING_FRACTION, promotion="auto")
        results.aliases_after_better_version = get_aliases(plant)

        plant.query_source("CREATE TABLE original_parts AS TABLE parts")
        rows = make_parts_frame(ROW_COUNT, missing_fraction=MISSING_FRACTION)
        plant.load_frame("parts", rows.assign(result=np.random.default_rng(0).permutation(rows["result"])))
        run_nightly(plant, 2)
        results.aliases_after_shuffled_labels = get_aliases(plant)

        plant.run_cli("rollback", "scrap")
        plant.query_source("TRUNCATE parts; INSERT INTO parts SELECT * FROM original_parts WHERE id > 0")
        run_nightly(plant, 3)
        results.status_after_rollback = get_model_status(plant)
        return results

    def test_run_promotes_a_better_version(self, results):
        assert results.aliases_after_better_version == (2, None)

    def test_run_does_not_promote_a_version_trained_on_shuffled_labels(self, results):
        assert results.aliases_after_shuffled_labels == (2, 3)

    def test_rollback_pauses_automatic_promotion(self, results):
        status = results.status_after_rollback
        assert (status["champion"], status["challenger"], status["verdict"]) == (1, 4, "better")


class TestMetricThresholds:
    @pytest.fixture(scope="class")
    @classmethod
    def refused_promotion(cls, class_plant_harness):
        """The result of `promote` under an unreachable F1 floor. A run without the floor follows."""
        plant = class_plant_harness
        train_weak_and_better_version(plant, missing_fraction=MISSING_FRACTION)
        configure_classifier(plant, promotion="auto", floors={"f1": 0.999})
        result = plant.run_cli("promote", "scrap", expected_exit_code=1)
        configure_classifier(plant, promotion="auto")
        run_nightly(plant, 3)
        return result

    def test_threshold_blocks_a_better_version(self, refused_promotion):
        assert "below the floor of 0.999" in refused_promotion.stderr

    @pytest.mark.usefixtures("refused_promotion")
    def test_run_promotes_the_version_once_the_threshold_is_removed(self, class_plant_harness):
        assert get_aliases(class_plant_harness) == (2, None)


def test_run_replaces_a_champion_whose_columns_were_dropped_or_retyped(plant_harness):
    configure_classifier(plant_harness, promotion="auto")
    plant_harness.load_frame("parts", make_parts_frame(600))
    run_nightly(plant_harness, 0)
    plant_harness.query_source(
        """ALTER TABLE parts ADD kw float8;
           UPDATE parts SET kw = power;
           ALTER TABLE parts DROP power, ALTER heat TYPE text USING 'hot', ALTER speed TYPE text USING 'fast'"""
    )
    plant_harness.run_cli("confirm", "parts")
    run_nightly(plant_harness, 1)
    assert get_aliases(plant_harness) == (2, None)


class TestChampionChanges:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Promote version 2 twice concurrently, revert the config to that of version 1, and reject version 1."""
        plant = class_plant_harness
        results = SimpleNamespace()
        train_weak_and_better_version(plant)
        with open_plant(plant.config_path) as context, ThreadPoolExecutor() as executor:
            context.services.get_url("mlflow")
            futures = [executor.submit(promote_version, context, "scrap", actor, reason="") for actor in ("a", "b")]
            results.errors = [future.exception() for future in futures if future.exception()]
        results.aliases_after_promotion = get_aliases(plant)
        results.decisions = list_decisions(plant)

        configure_classifier(plant, **WEAK_SETTINGS)
        run_nightly(plant, 2)
        results.aliases_after_revert = get_aliases(plant)

        plant.run_cli("reject", "scrap")
        for settings in ({}, WEAK_SETTINGS):
            configure_classifier(plant, **settings)
            run_nightly(plant, 3)
        results.aliases_after_rejection = get_aliases(plant)
        return results

    def test_concurrent_promotions_refuse_the_second(self, results):
        (error,) = results.errors
        assert isinstance(error, UsageError)
        assert "no challenger" in str(error)

    def test_concurrent_promotions_record_one_decision(self, results):
        assert results.aliases_after_promotion == (2, None)
        assert [version for _, version, _ in results.decisions] == [1, 2]

    def test_reverted_config_makes_the_existing_version_the_challenger(self, results):
        assert results.aliases_after_revert == (2, 1)

    def test_reverted_config_does_not_restore_a_rejected_version(self, results):
        assert results.aliases_after_rejection == (2, None)


def test_run_with_unchanged_config_does_not_reverse_a_manual_promotion(plant_harness):
    train_weak_and_better_version(plant_harness)
    plant_harness.run_cli("promote", "scrap")
    plant_harness.run_cli("promote", "scrap", 1, "--force")
    configure_classifier(plant_harness, promotion="auto")
    run_nightly(plant_harness, 2)
    assert get_aliases(plant_harness) == (1, None)


class TestBlockedChampion:
    @pytest.fixture(scope="class")
    @classmethod
    def alert_texts(cls, class_plant_harness):
        """The open alerts two runs after the champion alias was moved to a blocked version. It is then moved back."""
        plant = class_plant_harness
        train_weak_and_better_version(plant)
        configure_classifier(plant, floors={"f1": 0.999})  # The stored review of version 2 predates this threshold.
        move_alias(plant, "champion", 2)
        run_nightly(plant, 2)
        run_nightly(plant, 3)
        texts = get_alert_texts(plant, "blocked_champion")
        configure_classifier(plant)
        move_alias(plant, "champion", 1)
        run_nightly(plant, 4)
        return texts

    def test_alert_names_the_version_and_the_reason(self, alert_texts):
        (text,) = alert_texts
        assert "version 2, which is blocked" in text
        assert "below the floor of 0.999" in text

    @pytest.mark.usefixtures("alert_texts")
    def test_alert_is_raised_once_and_resolved_by_the_next_champion(self, class_plant_harness):
        query = "SELECT unit, event FROM alert_history WHERE kind = 'blocked_champion' ORDER BY id"
        assert class_plant_harness.query_store(query) == [("scrap", "raised"), ("scrap", "resolved")]


class TestRetention:
    VERSION_COUNT = 6

    @pytest.fixture(scope="class")
    @classmethod
    def retained(cls, class_plant_harness):
        """The versions and model card files that remain after a new version every other day, with keep_days=1."""
        plant = class_plant_harness

        def list_card_paths():
            return set(plant.services.mlflow.directory.glob("artifacts/*/*/artifacts/card.html"))

        configure_classifier(plant, keep_days=1)
        unrelated_card_paths = list_card_paths()
        for index in range(cls.VERSION_COUNT):
            plant.load_frame("parts", make_parts_frame(10 if index else 200, seed=100 * index))
            run_nightly(plant, 2 * index)
        versions = {int(version.version) for version in plant.mlflow_client.search_model_versions("name = 'scrap'")}
        return SimpleNamespace(versions=versions, card_paths=list_card_paths() - unrelated_card_paths)

    def test_retention_keeps_only_aliased_and_recent_versions(self, retained, class_plant_harness):
        _, challenger = get_aliases(class_plant_harness)
        assert retained.versions == {1, challenger, 4, 5, 6}
        assert len(retained.versions) < self.VERSION_COUNT

    def test_retention_deletes_the_files_of_deleted_versions(self, retained):
        assert len(retained.card_paths) == len(retained.versions)

    def test_retention_deletes_the_training_sets_of_deleted_versions(self, retained, class_plant_harness):
        assert class_plant_harness.query_store("SELECT count(*) FROM training_sets") == [(len(retained.versions),)]

    @pytest.mark.usefixtures("retained")
    def test_retention_keeps_the_training_set_of_the_champion(self, class_plant_harness):
        assert len(class_plant_harness.run_cli("training-set", "scrap", 1).csv) == 200
