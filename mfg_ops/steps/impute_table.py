"""The step that imputes a table's missing values for reports and other readers. Models impute their own input."""

import logging
from typing import TYPE_CHECKING

from mfg_ops.pipeline import TABLES_SECTION, StepContext, StepOutput, compute_fingerprint
from mfg_ops.store.repositories import imputations, records
from mfg_ops.store.repositories.imputations import ImputationState

if TYPE_CHECKING:
    from mfg_ops.steps.imputation_job import TableImputationJob

logger = logging.getLogger(__name__)


def impute_table(context: StepContext) -> StepOutput:
    """Impute the latest snapshot of the table, publish the imputed view, and log a report to MLflow.

    The step does nothing if the snapshot and the settings have already been imputed and logged.
    """
    snapshot = records.require_latest_snapshot(context.store, context.name, include_partial=False)
    settings_hash = _compute_settings_hash(context)
    fingerprint = compute_fingerprint(snapshot.id, snapshot.as_of, settings_hash)
    state = imputations.get_imputation_state(context.store, context.name)
    if state and state.fingerprint == fingerprint and state.is_logged:
        return StepOutput(f"nothing new; {state.imputed_cell_count:,} cells remain imputed")

    # The import is deferred, so that a run with nothing new does not load the imputers.
    from mfg_ops.steps.imputation_job import TableImputationJob

    job = TableImputationJob.from_snapshot(context.store, context.config, snapshot)
    if state is None or state.fingerprint != fingerprint:
        state = _update_imputed_cells(context, job, state, fingerprint, settings_hash)
    imputations.publish_imputed_view(context.store, snapshot)
    # The imputed values are already stored. If MLflow is down, only the report is delayed until the next run.
    _log_report(context, job, state)
    return StepOutput(_format_summary(state))


def _compute_settings_hash(context: StepContext) -> str:
    """Return the fingerprint of the table's config and of the target and group columns of its models."""
    models = context.config.get_table_models(context.name).values()
    # An empty string stands for an absent column. Changing this form would change the stored hashes.
    model_columns = sorted({(*(model.target_columns or [""]), *(model.group_columns or [""])) for model in models})
    return compute_fingerprint(context.config.tables[context.name].model_dump(), model_columns)


def _update_imputed_cells(
    context: StepContext,
    job: TableImputationJob,
    previous_state: ImputationState | None,
    fingerprint: str,
    settings_hash: str,
) -> ImputationState:
    """Impute the table, store the imputed cells, and return the new state.

    Only the changed rows are imputed if the settings are the same and few rows have changed since the last full
    imputation.
    """
    store = context.store
    snapshot = job.snapshot
    if (
        previous_state
        and previous_state.settings_hash == settings_hash
        and records.is_below_change_threshold(store, snapshot, previous_state.last_full_snapshot_id)
    ):
        changed_keys = records.read_changed_keys(store, snapshot, previous_state.snapshot_id)
        logger.info("Imputing table %s: %d changed rows", context.name, len(changed_keys))
        previous_cells = imputations.load_imputed_cells(store, context.name)
        cells, column_stats = job.impute_changed_rows(changed_keys, previous_cells, previous_state.column_stats)
        last_full_snapshot_id = previous_state.last_full_snapshot_id
    else:
        logger.info("Imputing table %s: all %d rows", context.name, len(job.frame))
        cells, column_stats = job.impute_all_rows()
        last_full_snapshot_id = snapshot.id
    state = ImputationState(
        fingerprint=fingerprint,
        settings_hash=settings_hash,
        snapshot_id=snapshot.id,
        last_full_snapshot_id=last_full_snapshot_id,
        imputed_cell_count=len(cells),
        column_stats=column_stats,
        missing_fraction_by_time=job.compute_missing_fraction_by_time(),
        is_logged=False,
    )
    imputations.replace_imputed_cells(store, snapshot, state, job.add_sentinel_cells(cells))
    return state


def _log_report(context: StepContext, job: TableImputationJob, state: ImputationState) -> None:
    """Store the charts for the web UI, and log the report to MLflow unless an earlier attempt has logged it."""
    report = job.build_report(context, state, imputations.load_imputed_cells(context.store, context.name))
    imputations.save_charts(context.store, context.name, report.charts)
    experiment_name = f"{TABLES_SECTION}/{context.name}"
    with context.plant.open_registry() as registry:
        if not registry.has_finished_run(experiment_name, state.fingerprint):
            registry.log_report(experiment_name, state.fingerprint, report, context.retention_cutoff)
    imputations.mark_logged(context.store, context.name)


def _format_summary(state: ImputationState) -> str:
    """Return the step's message, which names the columns whose missing values were not imputed."""
    summary = f"{state.imputed_cell_count:,} cells imputed"
    skipped_columns = [stats["column"] for stats in state.column_stats if stats["missing"] and not stats["learner"]]
    if skipped_columns:
        summary += f"; not imputed, as free text or never measured: {', '.join(skipped_columns)}"
    return summary
