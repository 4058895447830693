"""The DAG factory. Parsing a DAG reads only the config: it opens no connection and imports no data science library."""

import os
from datetime import timedelta
from pathlib import Path

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, CronTriggerTimetable, DeltaTriggerTimetable, Param, TaskGroup, TriggerRule, literal

from mfg_ops.config import PlantConfig, get_config_path, load_config
from mfg_ops.enums import DagName
from mfg_ops.orchestration import tasks
from mfg_ops.pipeline import DEFAULT_TIMEOUT, Step
from mfg_ops.steps.plan import build_plan, get_dag_id

MONITORING_SCHEDULE = "30 * * * *"
DESCRIPTIONS = {
    DagName.NIGHTLY: "Sync records, impute missing values, retrain models, forecast filter life and send alerts",
    DagName.MONITORING: "Sync readings, forecast filter life with the champion and send alerts",
    DagName.SCORING: "Sync new records, score them with the champions and send alerts",
}
# The offset exceeds every step priority, so that the short runs do not queue behind the nightly tasks.
PRIORITY_OFFSETS = {DagName.NIGHTLY: 0, DagName.MONITORING: 10, DagName.SCORING: 10}
DEFAULT_TASK_ARGUMENTS = {
    "retries": 2,
    "retry_delay": timedelta(seconds=20),
    "retry_exponential_backoff": 3,
    "execution_timeout": DEFAULT_TIMEOUT,
}


def build_dags(path: str | os.PathLike[str] | None = None) -> dict[str, DAG]:
    """Build the nightly DAG, the hourly monitoring DAG and the scoring DAG of a plant.

    Parameters
    ----------
    path : str or path-like, default=None
        The plant's config file. The default is the value of `MFG_OPS_CONFIG`.

    Returns
    -------
    dict of str to DAG
        The DAGs by id. A DAG that would have no steps is omitted, as is the scoring DAG if `scoring_interval` is null.
    """
    config_path = get_config_path(Path(path) if path else None)
    config = load_config(config_path)
    dags = {}
    for dag_name in DagName:
        if dag_name == DagName.SCORING and config.scoring_interval is None:
            continue
        steps = build_plan(config, dag_name)
        if steps:
            dag = _create_dag(config, dag_name)
            with dag:
                _TaskBuilder(config_path, dag_name).add_tasks(steps)
            dags[dag.dag_id] = dag
    return dags


def _create_timetable(config: PlantConfig, dag_name: DagName) -> CronTriggerTimetable | DeltaTriggerTimetable | None:
    """Return None for a DAG that runs only when it is triggered.

    With `schedule: null` that is every DAG, except the scoring DAG if the config sets `scoring_interval` explicitly.
    """
    if dag_name == DagName.SCORING and config.scoring_interval:
        is_scheduled = config.schedule or "scoring_interval" in config.model_fields_set
        return DeltaTriggerTimetable(config.scoring_interval) if is_scheduled else None
    if not config.schedule:
        return None
    cron = config.schedule if dag_name == DagName.NIGHTLY else MONITORING_SCHEDULE
    # With no start date, a new DAG waits for its next scheduled time instead of running the previous one at once.
    return CronTriggerTimetable(cron, timezone=config.timezone, run_immediately=False)


def _create_dag(config: PlantConfig, dag_name: DagName) -> DAG:
    """Return a DAG without tasks."""
    as_of_description = "The as-of time of the run, such as 2026-12-01T06:00. An empty value means now."
    return DAG(
        get_dag_id(dag_name),
        description=DESCRIPTIONS[dag_name],
        schedule=_create_timetable(config, dag_name),
        catchup=False,
        max_active_runs=1,
        params={"as_of": Param(None, type=["null", "string"], description=as_of_description)},
        default_args=DEFAULT_TASK_ARGUMENTS,
        tags={"mfg-ops"},
    )


class _TaskBuilder:
    """Adds the tasks of one plan to the DAG whose context is active."""

    def __init__(self, config_path: Path, dag_name: DagName) -> None:
        # Without `literal`, Airflow would render the path as a Jinja template.
        self._common_arguments = (literal(str(config_path)), dag_name.value)
        self._priority_offset = PRIORITY_OFFSETS[dag_name]
        self._task_groups: dict[tuple[str, ...], TaskGroup] = {}
        self._step_tasks: dict[str, PythonOperator] = {}

    def add_tasks(self, steps: list[Step]) -> None:
        """Add `start`, one task for each of `steps`, which are in dependency order, and `finish`."""
        start_task = PythonOperator(task_id="start", python_callable=tasks.start_run, op_args=self._common_arguments)
        # Airflow derives a run's state from its leaf tasks, so this task fails if any step has failed.
        finish_task = PythonOperator(
            task_id="finish",
            python_callable=tasks.finish_run,
            op_args=self._common_arguments,
            trigger_rule=TriggerRule.ALL_DONE,
        )
        for step in steps:
            task = self._add_step_task(step)
            task.set_upstream([self._step_tasks[name] for name in step.upstream_names] or start_task)
            if step.partition_callable:
                self._add_partition_tasks(step)
        finish_task.set_upstream([task for task in self._step_tasks.values() if not task.downstream_task_ids])

    def _add_step_task(self, step: Step) -> PythonOperator:
        task = PythonOperator(
            task_id=step.action,
            python_callable=tasks.execute_step,
            op_args=(*self._common_arguments, step.name),
            task_group=self._ensure_task_group(step),
            trigger_rule=TriggerRule.ALL_DONE if step.runs_after else TriggerRule.ALL_SUCCESS,
            execution_timeout=step.timeout,
            priority_weight=step.priority + self._priority_offset,
            weight_rule="absolute",
        )
        self._step_tasks[step.name] = task
        return task

    def _add_partition_tasks(self, step: Step) -> None:
        """Add a mapped task before `step`, with an instance for each partition that its first upstream step reports."""
        upstream_tasks = [self._step_tasks[name] for name in step.runs_after]
        partition_tasks = PythonOperator.partial(
            task_id=f"{step.action}_part",
            python_callable=tasks.execute_partition,
            op_args=(*self._common_arguments, step.name),
            task_group=self._ensure_task_group(step),
            trigger_rule=TriggerRule.ALL_DONE,
            priority_weight=step.priority + self._priority_offset,
            weight_rule="absolute",
        ).expand(op_kwargs=upstream_tasks[0].output)
        upstream_tasks >> partition_tasks >> self._step_tasks[step.name]

    def _ensure_task_group(self, step: Step) -> TaskGroup | None:
        """Return the task group "section.resource_name", which makes the task id equal to the step's name."""
        if not step.section:
            return None
        task_group = None
        for group_path in ((step.section,), (step.section, step.resource_name)):
            if group_path not in self._task_groups:
                self._task_groups[group_path] = TaskGroup(group_path[-1], parent_group=task_group)
            task_group = self._task_groups[group_path]
        return task_group
