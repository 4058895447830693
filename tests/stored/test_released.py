"""The current code opens everything that a release stored: the embedded home, the store and the registered models.

A release that changes a stored format adds its plant to released_plants.py, and records its own directory here:

    PYTHONPATH=tests python tests/stored/test_released.py
"""

import json
import tarfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import pandas as pd
import pytest
from factories import format_day_offset, make_parts_frame
from harness import CommandResult, PlantHarness
from markupsafe import escape
from released_plants import CLASSIFIER_NAMES, PLANTS_BY_RELEASE, RECORDING_DAY, ReleasedPlant

from mfg_ops import __version__
from mfg_ops.config import PlantConfig, load_config
from mfg_ops.embedded import EmbeddedServices
from mfg_ops.kinds import get_model_kind
from mfg_ops.reports.model_card import render_card_page
from mfg_ops.store.migrate import open_store
from mfg_ops.store.repositories import versions

RELEASES_DIRECTORY = Path(__file__).parent
BACKUP_FILE_NAME = "backup.tgz"
ANSWERS_FILE_NAME = "answers.json"
# A recorded backup omits the passwords, the ports and the charts.
OMITTED_FILE_SUFFIXES = ("secrets.json", "ports.json", ".svg")

READER_ROLE = "source"

# All tests of a release share one restored home, so they must run on one xdist worker.
pytestmark = pytest.mark.xdist_group("released")


@dataclass(frozen=True)
class SqlResults:
    """The results of the SQL that users may have written against a release, each as a multiset of rows."""

    user_views: dict[str, Counter]
    logged_queries: dict[str, Counter]


@dataclass(frozen=True)
class RestoredRelease:
    """The observations of a restored release, in the order in which they were made."""

    plant: ReleasedPlant
    expected_answers: dict[str, list[dict]]
    sql_before_upgrade: SqlResults
    answers: dict[str, list[dict]]
    sql_after_upgrade: SqlResults
    rendered_cards: list[tuple[versions.Review, str]]
    nightly_run: CommandResult
    latest_versions: dict[str, int]
    readable_relations: list[str]
    flagged_predictions: dict[str, list[dict]]


@pytest.fixture(
    scope="module",
    params=sorted(path.parent for path in RELEASES_DIRECTORY.glob(f"*/{BACKUP_FILE_NAME}")),
    ids=lambda release_directory: release_directory.name,
)
def restored_release(request, tmp_path_factory):
    """Restore a release's backup, upgrade it by reading it, and then continue with new rows and a nightly run."""
    release_directory = request.param
    plant = PLANTS_BY_RELEASE[release_directory.name]
    with open_empty_plant(tmp_path_factory.mktemp("restored plant"), plant) as harness:
        harness.run_cli("restore", release_directory / BACKUP_FILE_NAME)
        harness.services.acquire(harness.services.mlflow)
        create_user_views_and_grants(harness, plant)
        sql_before_upgrade = collect_sql_results(harness, plant)

        answers = collect_answers(harness, plant)
        sql_after_upgrade = collect_sql_results(harness, plant)
        rendered_cards = render_stored_cards(harness, plant)

        harness.load_frame("parts", make_parts_frame(3, seed=200))
        nightly_run = harness.run_cli("run", "--as-of", format_day_offset(420), expected_exit_code=None)
        return RestoredRelease(
            plant=plant,
            expected_answers=json.loads((release_directory / ANSWERS_FILE_NAME).read_text()),
            sql_before_upgrade=sql_before_upgrade,
            answers=answers,
            sql_after_upgrade=sql_after_upgrade,
            rendered_cards=rendered_cards,
            nightly_run=nightly_run,
            latest_versions={model["name"]: model["latest"] for model in harness.get_json("models")},
            readable_relations=list_readable_relations(harness, plant),
            flagged_predictions={name: harness.get_json("predictions", name, "--flagged") for name in CLASSIFIER_NAMES},
        )


def test_restored_release_gives_the_recorded_answers(restored_release):
    for name, expected_rows in restored_release.expected_answers.items():
        expected = pd.DataFrame(expected_rows)
        actual = pd.DataFrame(restored_release.answers[name])
        pd.testing.assert_frame_equal(actual[expected.columns], expected, atol=1e-4, obj=name)


def test_upgrade_preserves_the_rows_of_user_views(restored_release):
    expected = restored_release.sql_before_upgrade.user_views
    assert all(expected.values())
    assert restored_release.sql_after_upgrade.user_views == expected


def test_upgrade_preserves_the_rows_of_logged_training_set_queries(restored_release):
    expected = restored_release.sql_before_upgrade.logged_queries
    assert len(expected) >= len(CLASSIFIER_NAMES)
    assert all(expected.values())
    assert restored_release.sql_after_upgrade.logged_queries == expected


def test_upgrade_and_nightly_run_preserve_grants(restored_release):
    assert restored_release.readable_relations == list(restored_release.plant.public_relations)


def test_stored_model_cards_render(restored_release):
    assert len(restored_release.rendered_cards) == len(restored_release.plant.model_inputs)
    for review, html in restored_release.rendered_cards:
        expected_texts = [*review.card["result"]["reasons"], *review.card["metadata"]["summary_fields"].values()]
        assert [text for text in expected_texts if escape(text) not in html] == []


def test_nightly_run_trains_new_versions_after_the_upgrade(restored_release):
    restored_release.nightly_run.assert_exit_code(0)
    assert {restored_release.latest_versions[name] for name in CLASSIFIER_NAMES} == {2}


@pytest.mark.parametrize("name", CLASSIFIER_NAMES)
def test_nightly_run_stores_reasons_for_a_released_champion(restored_release, name):
    records = restored_release.flagged_predictions[name]
    assert {record["version"] for record in records} == {1}
    assert all(
        record["reasons"] and record["defect_probability"] == pytest.approx(record["probability"]) for record in records
    )


@contextmanager
def open_empty_plant(directory, plant):
    """Yield a harness with the config of `plant` and its own home in `directory`. Its services stop on exit."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MFG_OPS_HOME", str(directory / ".mfg-ops"))
        with EmbeddedServices(PlantConfig(), directory / "plant.yaml") as services:
            harness = PlantHarness(directory, services)
            harness.write_config(**plant.config)
            yield harness


def collect_answers(harness, plant):
    """Return the output of the CLI commands, and the predictions of version 1 of each model through plain MLflow."""
    tables = {}
    for command in plant.json_commands:
        tables[command] = pd.json_normalize(harness.run_cli(*command.split(), "--json").json)
    for command in plant.csv_commands:
        tables[command] = harness.run_cli(*command.split()).csv
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", harness.services.get_url("mlflow"))
        for name, model_input in plant.model_inputs.items():
            tables[name] = mlflow.pyfunc.load_model(f"models:/{name}/1").predict(model_input)
    return {name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}


def format_user_view_name(relation):
    return f"user_{relation.replace('.', '_')}"


def create_user_views_and_grants(harness, plant):
    for relation in plant.public_relations:
        harness.query_store(f"CREATE VIEW {format_user_view_name(relation)} AS SELECT * FROM {relation}")
        harness.query_store(f"GRANT SELECT ON {relation} TO {READER_ROLE}")


def list_readable_relations(harness, plant):
    query = "SELECT has_table_privilege(%s, %s, 'SELECT')"
    return [
        relation
        for relation in plant.public_relations
        if harness.query_store(query, READER_ROLE, relation) == [(True,)]
    ]


def collect_sql_results(harness, plant):
    """Query the user's views, and run the training set queries that MLflow has. This does not upgrade the store."""

    def count_rows(query):
        return Counter(harness.query_store(f"SELECT to_jsonb(result)::text FROM ({query}) AS result"))

    client = harness.mlflow_client
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    dataset_sources = [json.loads(entry.dataset.source) for run in runs for entry in run.inputs.dataset_inputs]
    logged_queries = [source["tags"]["sql"] for source in dataset_sources]
    return SqlResults(
        user_views={
            relation: count_rows(f"TABLE {format_user_view_name(relation)}") for relation in plant.public_relations
        },
        logged_queries={query: count_rows(query) for query in logged_queries},
    )


def render_stored_cards(harness, plant):
    """Return the review of version 1 of each model, with its model card as HTML."""
    config = load_config(harness.config_path)
    rendered_cards = []
    with open_store(harness.services.get_url("store")) as store:
        for name in plant.model_inputs:
            kind = get_model_kind(config, name)
            review = versions.get_review(store, name, 1)
            rendered_cards.append((review, render_card_page(review.card, kind.metric, kind.card_template)))
    return rendered_cards


def record_release(release_directory):
    """Write the backup and the answers of a small simulated plant after one nightly run to a new directory."""
    if release_directory.exists():
        raise FileExistsError(f"{release_directory} exists, and a recorded release must never change.")
    plant = PLANTS_BY_RELEASE[release_directory.name]
    with TemporaryDirectory() as temporary_directory, open_empty_plant(Path(temporary_directory), plant) as harness:
        harness.services.acquire(harness.services.mlflow)
        for table_name, frame in plant.tables.items():
            harness.load_frame(table_name, frame)
        harness.run_cli("run", "--as-of", format_day_offset(RECORDING_DAY))
        for command in plant.operator_commands:
            harness.run_cli(*command.split())
        full_backup_path = Path(temporary_directory, "full.tgz")
        harness.run_cli("backup", full_backup_path)
        answers = collect_answers(harness, plant)

        release_directory.mkdir()
        (release_directory / ANSWERS_FILE_NAME).write_text(json.dumps(answers) + "\n")
        with (
            tarfile.open(full_backup_path) as full_backup,
            tarfile.open(release_directory / BACKUP_FILE_NAME, "w:gz") as recorded_backup,
        ):
            for member in full_backup:
                if member.isfile() and not member.name.endswith(OMITTED_FILE_SUFFIXES):
                    recorded_backup.addfile(member, full_backup.extractfile(member))


if __name__ == "__main__":
    record_release(RELEASES_DIRECTORY / __version__)
