"""The schedule of the scoring DAG."""

from datetime import timedelta

import pytest
import yaml
from harness import PARTS_CONFIG

from mfg_ops.errors import UsageError


@pytest.fixture
def build_scoring_dag(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    from mfg_ops.orchestration import build_dags

    def build_dag(settings):
        config_path = tmp_path / "plant.yaml"
        config_path.write_text(yaml.safe_dump(PARTS_CONFIG | settings))
        return build_dags(config_path).get("mfg_ops_score")

    return build_dag


@pytest.mark.parametrize(
    ("settings", "expected_interval"),
    [
        ({}, timedelta(minutes=15)),
        ({"schedule": None}, None),
        ({"schedule": None, "scoring_interval": "2h"}, timedelta(hours=2)),
    ],
)
def test_scoring_dag_has_configured_interval(build_scoring_dag, settings, expected_interval):
    assert getattr(build_scoring_dag(settings).timetable, "delta", None) == expected_interval


def test_null_interval_removes_scoring_dag(build_scoring_dag):
    assert build_scoring_dag({"scoring_interval": None}) is None


@pytest.mark.parametrize("interval", [15, "10s", "soon"])
def test_invalid_interval_names_its_key(build_scoring_dag, interval):
    with pytest.raises(UsageError, match="scoring_interval"):
        build_scoring_dag({"scoring_interval": interval})
