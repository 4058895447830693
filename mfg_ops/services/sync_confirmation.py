"""Confirming that data which disappeared from the source was deleted on purpose, and undoing a deletion."""

from mfg_ops.context import PlantContext
from mfg_ops.enums import DagName
from mfg_ops.errors import UsageError, require_known_name
from mfg_ops.kinds.remaining_life import RemainingLifeKind
from mfg_ops.kinds.remaining_life.sync import sync_readings
from mfg_ops.pipeline import SYNC_ACTION, TABLES_SECTION, StepContext, StepOutput, format_step_name
from mfg_ops.steps.sync_table import sync_table
from mfg_ops.store.repositories import runs
from mfg_ops.store.sync import reading_days


def confirm_sync(plant: PlantContext, name: str) -> list[StepOutput]:
    """Sync the table or filter group `name` without the checks for lost columns and rows.

    The result has two outputs if a table and a filter group share the name.
    """
    config = plant.config
    require_known_name(name, [*config.tables, *config.filters], "table or filter group")
    outputs = []
    with plant.open_store() as store:
        # The refused sync is repeated with its own as-of time. Only nightly runs sync tables.
        latest_runs = [runs.get_latest_run(store, dag_name) for dag_name in (DagName.NIGHTLY, DagName.MONITORING)]
        as_of_times = [run.as_of for run in latest_runs if run]
        if not as_of_times:
            raise UsageError("Nothing has been synced yet, so there is nothing to confirm. Run `mfg-ops run` first.")
        as_of = as_of_times[0] if name in config.tables else max(as_of_times)
        context = StepContext(plant, store, name, as_of)
        if name in config.tables:
            store.acquire_lock(format_step_name(TABLES_SECTION, name, SYNC_ACTION))
            outputs.append(sync_table(context, confirmed=True))
        if name in config.filters:
            store.acquire_lock(format_step_name(RemainingLifeKind.section, name, SYNC_ACTION))
            outputs.append(sync_readings(context, confirmed=True))
    return outputs


def restore_deleted_readings(plant: PlantContext, name: str) -> int:
    """Restore the readings of filter group `name` that the latest deleting sync removed, and return their number."""
    require_known_name(name, plant.config.filters, "filter group")
    with plant.open_store() as store:
        store.acquire_lock(format_step_name(RemainingLifeKind.section, name, SYNC_ACTION))
        restored_count = reading_days.restore_deleted_readings(store, name, plant.config.filters[name])
    if not restored_count:
        raise UsageError(f"Filter group {name} has no deleted readings to restore.")
    return restored_count
