"""The conversion of the JSON fields that release 0.1.0 stored. tests/stored/ covers the upgrade of a whole store."""

import json
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib import import_module

import pytest
from pydantic import TypeAdapter

from mfg_ops.enums import Verdict
from mfg_ops.errors import DataError
from mfg_ops.evaluation.card import ModelCard, TrainingMetadata
from mfg_ops.evaluation.comparison import Comparison, MetricDifference
from mfg_ops.evaluation.drift import FeatureDrift
from mfg_ops.evaluation.policy import EvaluationResult
from mfg_ops.kinds import get_kind
from mfg_ops.reports.model_card import render_card_page
from mfg_ops.store.migrate import open_store
from mfg_ops.store.repositories import monitoring, versions

AS_OF = datetime(2026, 2, 5, tzinfo=UTC)
CONFUSION_MATRIX = {"classes": ["bad", "good"], "counts": [[20, 2], [3, 95]], "positive": 0}
# The user's column names equal old field names, and are in neither alphabetical nor jsonb order.
FEATURE_IMPORTANCES = {"snapshot": 0.7, "low": 0.2, "effect": 0.1}

OLD_METADATA = {
    "as_of": str(AS_OF),
    "summary": "F1 is 0.889.",
    "score": 0.889,
    "faults": ["A fault."],
    "made_of": {"Real rows": "480", "Filled cells": "2.1% of the real"},
    "columns": ["snapshot", "low", "effect"],
    "snapshot": 2,
    "confusion": CONFUSION_MATRIX,
    "leans_on": FEATURE_IMPORTANCES,
    "contest": {"snapshot": 1, "settings": "9fb9"},
}
OLD_DIFFERENCE = {"name": "all", "size": 120, "champion": 0.5, "challenger": 0.9, "gain": 0.4, "low": 0.3, "high": 0.6}
OLD_COMPARISON = {
    "measure": "F1",
    "overall": OLD_DIFFERENCE,
    "parts": [OLD_DIFFERENCE | {"name": "bad"}],
    "confidence": 0.95,
    "lacking": None,
}
OLD_DRIFT = [{"column": "low", "effect": 0.98, "usual": 0.18, "large": True, "was": "836 to 964", "now": "3 to 4"}]
OLD_CARD = {
    "model": "scrap",
    "version": 2,
    "champion": 1,
    "as_of": str(AS_OF),
    "verdict": {"name": "not better", "reasons": ["A fault."], "blocked": True},
    "origin": OLD_METADATA,
    "champion_origin": OLD_METADATA | {"summary": "It was trained elsewhere.", "confusion": None, "contest": None},
    "comparison": OLD_COMPARISON,
    "newest": OLD_COMPARISON | {"lacking": "Too few rows."},
    "confusions": {"champion": CONFUSION_MATRIX, "challenger": CONFUSION_MATRIX},
    "drift": OLD_DRIFT,
}

EXPECTED_METADATA = TrainingMetadata(
    as_of=AS_OF,
    summary="F1 is 0.889.",
    score=0.889,
    blocking_issues=["A fault."],
    summary_fields={"Real rows": "480", "Imputed cells": "2.1% of the real"},
    input_columns=["snapshot", "low", "effect"],
    snapshot_id=2,
    feature_importances=FEATURE_IMPORTANCES,
    details={"confusion_matrix": CONFUSION_MATRIX, "search": {"snapshot_id": 1, "settings_hash": "9fb9"}},
    kind="classification",
)
EXPECTED_DIFFERENCE = MetricDifference(
    name="all", sample_count=120, champion=0.5, challenger=0.9, gain=0.4, ci_lower=0.3, ci_upper=0.6
)
EXPECTED_COMPARISON = Comparison(
    metric_name="F1",
    overall=EXPECTED_DIFFERENCE,
    subsets=[replace(EXPECTED_DIFFERENCE, name="bad")],
    confidence=0.95,
    insufficient_data_reason=None,
)
EXPECTED_DRIFT = FeatureDrift(
    column="low",
    distance=0.98,
    baseline_distance=0.18,
    is_drifted=True,
    reference_summary="836 to 964",
    current_summary="3 to 4",
)
EXPECTED_CARD = ModelCard(
    model="scrap",
    version=2,
    champion=1,
    as_of=AS_OF,
    result=EvaluationResult(verdict=Verdict.NOT_BETTER, reasons=["A fault."], is_blocked=True),
    metadata=EXPECTED_METADATA,
    champion_metadata=replace(EXPECTED_METADATA, summary="It was trained elsewhere.", details={}, kind=None),
    comparison=EXPECTED_COMPARISON,
    recent_comparison=replace(EXPECTED_COMPARISON, insufficient_data_reason="Too few rows."),
    drift=[EXPECTED_DRIFT],
    details={"confusion_matrices": {"champion": CONFUSION_MATRIX, "challenger": CONFUSION_MATRIX}},
)


def create_initial_revision(harness):
    initial_migration = import_module("mfg_ops.store.migrations.versions.0001_tables")
    harness.query_store("CREATE SCHEMA mfg_ops; CREATE SCHEMA mfg_ops_rows")
    harness.query_store(initial_migration.TABLES)
    harness.query_store("CREATE TABLE alembic_version AS SELECT '0001'::varchar(32) AS version_num")


def to_stored_json(instance):
    return json.loads(json.dumps(asdict(instance), default=str))


def add_later_fields(stored_json, dataclass_type):
    """Add the defaults of the fields that were introduced after this revision."""
    return to_stored_json(TypeAdapter(dataclass_type).validate_python(stored_json))


class TestJsonConversion:
    @pytest.fixture(scope="class")
    @classmethod
    def store(cls, class_plant_harness):
        create_initial_revision(class_plant_harness)
        class_plant_harness.query_store(
            """INSERT INTO origins VALUES ('scrap', 'abc', %s), ('air', 'abc', %s);
               INSERT INTO reviews VALUES ('scrap', 1, NULL, now(), '', 'better', false, true, now(), 0.5, NULL),
                                          ('scrap', 2, 1, now(), '', 'not better', true, false, now(), 0.9, %s);
               INSERT INTO checkups VALUES ('scrap', 1, 1, now(), 0, NULL, '[]'),
                                           ('scrap', 2, 1, now(), 40, 0.75, %s)""",
            json.dumps(OLD_METADATA),
            json.dumps(OLD_METADATA | {"confusion": None, "contest": None}),
            json.dumps(OLD_CARD),
            json.dumps(OLD_DRIFT),
        )
        with open_store(class_plant_harness.services.get_url("store")) as store:
            yield store

    def test_migration_converts_training_metadata(self, store):
        metadata = versions.get_training_metadata(store, "scrap", "abc")
        assert add_later_fields(metadata, TrainingMetadata) == to_stored_json(EXPECTED_METADATA)

    def test_migration_assigns_metadata_without_a_confusion_matrix_to_remaining_life(self, store):
        assert versions.get_training_metadata(store, "air", "abc")["kind"] == "remaining_life"

    def test_migration_preserves_the_order_of_feature_importances(self, store):
        metadata = versions.get_training_metadata(store, "scrap", "abc")
        assert list(metadata["feature_importances"]) == list(FEATURE_IMPORTANCES)

    def test_migration_converts_model_cards(self, store):
        assert add_later_fields(versions.get_review(store, "scrap", 2).card, ModelCard) == to_stored_json(EXPECTED_CARD)

    def test_migration_produces_a_card_that_renders_like_a_new_one(self, store):
        kind = get_kind("classification")
        html = render_card_page(versions.get_review(store, "scrap", 2).card, kind.metric, kind.card_template)
        assert html == render_card_page(to_stored_json(EXPECTED_CARD), kind.metric, kind.card_template)
        assert "836 to 964" in html

    def test_migration_keeps_only_the_score_of_a_deleted_version(self, store):
        assert versions.get_review(store, "scrap", 1) is None
        assert [entry.score for entry in versions.list_version_scores(store, "scrap")] == [0.5, 0.9]

    def test_migration_converts_monitoring_results(self, store):
        results = monitoring.list_monitoring_results(store, "scrap")
        assert [(result.live_row_count, result.live_score, result.drift) for result in results] == [
            (40, 0.75, [asdict(EXPECTED_DRIFT)]),
            (0, None, []),
        ]


def test_migration_changes_nothing_if_a_user_view_has_a_new_table_name(plant_harness):
    create_initial_revision(plant_harness)
    plant_harness.query_store("CREATE VIEW notifications AS TABLE alert_history")
    with (
        pytest.raises(DataError, match=r"mfg_ops\.notifications.*Rename that object"),
        open_store(plant_harness.services.get_url("store")),
    ):
        pass
    assert plant_harness.query_store("SELECT version_num, (SELECT count(*) FROM fills) FROM alembic_version") == [
        ("0001", 0)
    ]
