"""The registry client against a real MLflow server. tests/system/ covers the registration of trained models."""

from datetime import UTC, datetime, timedelta

import pytest

from mfg_ops.enums import ModelAlias
from mfg_ops.errors import DataError, UsageError
from mfg_ops.registry.client import MAX_TEXT_LENGTH, open_registry
from mfg_ops.registry.entities import RunReport

AS_OF = datetime(2026, 2, 5, tzinfo=UTC)


@pytest.fixture(scope="module")
def mlflow_client(module_plant_harness):
    return module_plant_harness.mlflow_client


@pytest.fixture
def registry(module_plant_harness):
    with open_registry(module_plant_harness.services.get_url("mlflow")) as registry:
        yield registry


@pytest.fixture
def name(request):
    """A model and experiment name that no other test uses."""
    return request.node.name


@pytest.fixture
def external_version(mlflow_client, registry, name):
    """A model version that was registered without mfg-ops."""
    run_info = mlflow_client.create_run("0").info
    mlflow_client.create_registered_model(name)
    mlflow_client.create_model_version(name, run_info.artifact_uri, run_info.run_id)
    return registry.require_version(name)


def log_report(registry, name, fingerprint, as_of, keep_since=AS_OF, **metrics):
    registry.log_report(name, fingerprint, RunReport({"as_of": as_of.isoformat()}, metrics), keep_since)


def list_runs(mlflow_client, name):
    return mlflow_client.search_runs([mlflow_client.get_experiment_by_name(f"mfg-ops/{name}").experiment_id])


def test_log_report_deletes_only_expired_runs(registry, name):
    log_report(registry, name, "expired", AS_OF - timedelta(days=1))
    log_report(registry, name, "retained", AS_OF)
    log_report(registry, name, "new", AS_OF + timedelta(days=1))
    assert not registry.has_finished_run(name, "expired")
    assert registry.has_finished_run(name, "retained")


def test_log_report_sanitizes_metric_keys_and_omits_nan(registry, mlflow_client, name):
    log_report(registry, name, "abc", AS_OF, **{"../flow [m3/h]//error": 1.5, "undefined": float("nan")})
    [run] = list_runs(mlflow_client, name)
    assert run.data.metrics == {"__/flow _m3/h_/error": 1.5}


def test_delete_runs_keeps_a_run_that_a_user_logged(registry, mlflow_client, name):
    log_report(registry, name, "abc", AS_OF)
    [logged_run] = list_runs(mlflow_client, name)
    user_run = mlflow_client.create_run(logged_run.info.experiment_id)
    registry.delete_runs(name, lambda run: True)
    assert [run.info.run_id for run in list_runs(mlflow_client, name)] == [user_run.info.run_id]


def test_require_version_names_a_missing_version(registry, name):
    with pytest.raises(UsageError, match=f"{name} has no version 7"):
        registry.require_version(name, 7)


def test_get_aliases_is_empty_for_an_unregistered_model(registry, name):
    assert registry.get_aliases(name) == {}


def test_set_alias_deletes_the_alias_for_none(registry, external_version, name):
    registry.set_alias(name, ModelAlias.CHAMPION, external_version.number)
    registry.set_alias(name, ModelAlias.CHALLENGER, external_version.number)
    registry.set_alias(name, ModelAlias.CHALLENGER, None)
    assert registry.get_aliases(name) == {"champion": 1}


def test_set_version_tags_deletes_a_tag_for_none(registry, external_version, name):
    registry.set_version_tags(name, external_version.number, {"blocked": "yes", "against": 3})
    registry.set_version_tags(name, external_version.number, {"blocked": None, "never set": None})
    assert registry.require_version(name).tags == {"against": "3"}


def test_publish_review_escapes_and_truncates_the_description(registry, mlflow_client, external_version, name):
    registry.publish_review(external_version, "<b>[x]*" + "y" * MAX_TEXT_LENGTH, {}, "<html></html>")
    description = mlflow_client.get_model_version(name, "1").description
    assert description.startswith("&lt;b>&#91;x]&#42;y")
    assert len(description) == MAX_TEXT_LENGTH
    assert f"/runs/{external_version.run_id}/artifacts/card.html" in description


def test_download_archive_rejects_a_model_of_another_framework(registry, external_version):
    with pytest.raises(DataError, match="is not an mfg-ops model"):
        registry.download_archive(external_version)
