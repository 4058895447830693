"""The plan: the steps of a run and their dependencies. The local executor and the DAG factory both use it."""

from mfg_ops.config import PlantConfig
from mfg_ops.enums import DagName
from mfg_ops.errors import UsageError, format_suggestion
from mfg_ops.kinds import get_model_kind
from mfg_ops.pipeline import (
    IMPUTATION_PRIORITY,
    RECENT_SYNC_ACTION,
    SYNC_ACTION,
    SYNC_PRIORITY,
    TABLES_SECTION,
    TRAINING_TIMEOUT,
    Step,
)

NOTIFY_STEP_NAME = "alert"
SYNC_STEP_CALLABLE = "mfg_ops.steps.sync_table:sync_table"
RECENT_SYNC_STEP_CALLABLE = "mfg_ops.steps.sync_recent_rows:sync_recent_rows"
IMPUTE_STEP_CALLABLE = "mfg_ops.steps.impute_table:impute_table"
NOTIFY_STEP_CALLABLE = "mfg_ops.steps.notify:send_notifications"


def get_dag_id(dag_name: DagName) -> str:
    """Return the id of the DAG in Airflow."""
    return f"mfg_ops_{dag_name}"


def build_plan(config: PlantConfig, dag_name: DagName, only: str | None = None) -> list[Step]:
    """Return the steps of the DAG `dag_name` in dependency order, or an empty list if it has nothing to do.

    `only` restricts the plan to one table, model or filter group and the steps that it requires. The last step is
    always the notification step.
    """
    steps = []
    if dag_name != DagName.SCORING:  # The monitoring run updates the forecasts of filter groups.
        for group_name in config.filters:
            steps += get_model_kind(config, group_name).build_steps(config, group_name, dag_name)
    for table_name in config.tables:
        if dag_name == DagName.NIGHTLY:
            steps += _build_table_steps(table_name)
        elif dag_name == DagName.SCORING and config.get_table_models(table_name):
            steps.append(
                Step(TABLES_SECTION, table_name, RECENT_SYNC_ACTION, RECENT_SYNC_STEP_CALLABLE, priority=SYNC_PRIORITY)
            )
        for model_name in config.get_table_models(table_name):
            steps += get_model_kind(config, model_name).build_steps(config, model_name, dag_name)
    if only is not None and dag_name == DagName.SCORING:
        steps = _select_scoring_steps(config, steps, only)
    elif only is not None:
        steps = _select_resource_steps(steps, only)
    if not steps:
        return []
    return [*steps, _build_notify_step(steps)]


def _build_table_steps(table_name: str) -> list[Step]:
    """Return the sync step and the imputation step of a table."""
    sync_step = Step(TABLES_SECTION, table_name, SYNC_ACTION, SYNC_STEP_CALLABLE, priority=SYNC_PRIORITY)
    impute_step = Step(
        TABLES_SECTION,
        table_name,
        "fill",
        IMPUTE_STEP_CALLABLE,
        requires_success_of=(sync_step.name,),
        timeout=TRAINING_TIMEOUT,
        priority=IMPUTATION_PRIORITY,
    )
    return [sync_step, impute_step]


def _build_notify_step(steps: list[Step]) -> Step:
    """Return the notification step, which runs after all `steps` have ended, whether or not they have succeeded."""
    # A step that another step runs after needs no edge of its own, because the dependency is transitive.
    transitive_names = {name for step in steps for name in step.runs_after}
    upstream_names = tuple(step.name for step in steps if step.name not in transitive_names)
    return Step("", "", NOTIFY_STEP_NAME, NOTIFY_STEP_CALLABLE, runs_after=upstream_names)


def _select_scoring_steps(config: PlantConfig, steps: list[Step], resource_name: str) -> list[Step]:
    """Return the steps that score the model `resource_name`, or all models of the table `resource_name`."""
    if resource_name in config.models:
        return _select_resource_steps(steps, resource_name)
    if table_models := config.get_table_models(resource_name):
        return [
            step
            for step in steps
            if step.resource_name in ([resource_name] if step.section == TABLES_SECTION else table_models)
        ]
    if resource_name in config.filters:
        raise UsageError(f'--only: "{resource_name}" is a filter group. `mfg-ops watch` updates its forecasts.')
    if resource_name in config.tables:
        raise UsageError(f'--only: table "{resource_name}" has no model to score with. Add one under "models".')
    return _select_resource_steps(steps, resource_name) if steps else []


def _select_resource_steps(steps: list[Step], resource_name: str) -> list[Step]:
    """Return the steps of `resource_name` and the steps whose success they require."""
    resource_steps = [step for step in steps if step.resource_name == resource_name]
    if not resource_steps:
        known_names = sorted({step.resource_name for step in steps})
        hint = format_suggestion(resource_name, known_names, f"Choose among {', '.join(known_names)}.")
        raise UsageError(f'--only: the config has no table, model or filter group "{resource_name}". {hint}')
    selected_names = {name for step in resource_steps for name in (step.name, *step.requires_success_of)}
    return [step for step in steps if step.name in selected_names]
