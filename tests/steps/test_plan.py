"""The names, dependencies and priorities of the plan's steps, which are also the Airflow tasks."""

from pkgutil import resolve_name

import pytest
from harness import FILTERS_CONFIG, PARTS_CONFIG

from mfg_ops.config import PlantConfig
from mfg_ops.enums import DagName, Severity
from mfg_ops.errors import UsageError
from mfg_ops.steps.plan import build_plan

CONFIG = PlantConfig(**FILTERS_CONFIG, **PARTS_CONFIG)


def summarize_steps(steps):
    return [(step.name, step.priority, step.requires_success_of, step.runs_after) for step in steps]


def test_build_plan_orders_nightly_steps():
    leaf_names = ("filters.air.forecast", "filters.air.backtest", "tables.parts.pull", "tables.parts.fill")
    assert summarize_steps(build_plan(CONFIG, DagName.NIGHTLY)) == [
        ("filters.air.pull", 5, (), ()),
        ("filters.air.fit", 3, ("filters.air.pull",), ()),
        ("filters.air.forecast", 2, (), ("filters.air.pull", "filters.air.fit")),
        ("filters.air.backtest", 1, ("filters.air.forecast",), ()),
        ("tables.parts.pull", 5, (), ()),
        ("tables.parts.fill", 0, ("tables.parts.pull",), ()),
        ("models.scrap.train", 4, ("tables.parts.pull",), ()),
        ("models.scrap.score", 2, ("tables.parts.pull",), ("models.scrap.train",)),
        ("alert", 2, (), (*leaf_names, "models.scrap.score")),
    ]


def test_build_plan_omits_training_from_monitoring_run():
    assert summarize_steps(build_plan(CONFIG, DagName.MONITORING)) == [
        ("filters.air.pull", 5, (), ()),
        ("filters.air.forecast", 2, (), ("filters.air.pull",)),
        ("alert", 2, (), ("filters.air.forecast",)),
    ]


def test_build_plan_is_empty_for_monitoring_run_without_filters():
    assert build_plan(PlantConfig(**PARTS_CONFIG), DagName.MONITORING) == []


@pytest.mark.parametrize("only", [None, "parts", "scrap"])
def test_build_plan_omits_training_and_filters_from_scoring_run(only):
    assert summarize_steps(build_plan(CONFIG, DagName.SCORING, only)) == [
        ("tables.parts.pull_recent", 5, (), ()),
        ("models.scrap.score_recent", 2, ("tables.parts.pull_recent",), ()),
        ("alert", 2, (), ("tables.parts.pull_recent", "models.scrap.score_recent")),
    ]


def test_build_plan_refers_filter_group_to_monitoring_run():
    with pytest.raises(UsageError, match="mfg-ops watch"):
        build_plan(CONFIG, DagName.SCORING, only="air")


def test_build_plan_makes_failures_critical_only_if_filters_are_unmonitored():
    steps = build_plan(CONFIG, DagName.NIGHTLY)
    critical_names = [step.name for step in steps if step.failure_severity == Severity.CRITICAL]
    assert critical_names == ["filters.air.pull", "filters.air.forecast"]


def test_build_plan_names_importable_functions():
    steps = build_plan(CONFIG, DagName.NIGHTLY)
    paths = [path for step in steps for path in (step.callable, step.partition_callable) if path]
    assert [path for path in paths if not callable(resolve_name(path))] == []


def test_build_plan_only_includes_required_steps():
    step_names = [step.name for step in build_plan(CONFIG, DagName.NIGHTLY, only="scrap")]
    assert step_names == ["tables.parts.pull", "models.scrap.train", "models.scrap.score", "alert"]


def test_build_plan_only_suggests_similar_name():
    with pytest.raises(UsageError, match='Did you mean "parts"'):
        build_plan(CONFIG, DagName.NIGHTLY, only="prats")
