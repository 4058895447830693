"""The deletion of expired model versions, which limits the disk usage of nightly training."""

from mfg_ops.lifecycle.aliases import AliasManager
from mfg_ops.store.repositories import decisions, versions

MIN_RETAINED_VERSIONS = 3


def prune_versions(alias_manager: AliasManager) -> None:
    """Delete the versions that are older than `keep_days`, with their runs, metadata and training sets.

    Past and current champions, versions with an alias, the newest `MIN_RETAINED_VERSIONS`, and versions that mfg-ops
    did not register are retained.
    """
    registry = alias_manager.registry
    model_name = alias_manager.model_name
    cutoff = alias_manager.context.retention_cutoff
    all_versions = registry.list_versions(model_name)
    protected_numbers = {
        *decisions.get_champion_versions(alias_manager.decision_log),
        *registry.get_aliases(model_name).values(),
        *(version.number for version in all_versions[:MIN_RETAINED_VERSIONS]),
    }
    retained_versions = []
    for version in all_versions:
        if version.number in protected_numbers or version.as_of is None or version.as_of >= cutoff:
            retained_versions.append(version)
        else:
            registry.delete_version(version)

    retained_run_ids = {version.run_id for version in retained_versions}
    registry.delete_runs(model_name, lambda run: run.id not in retained_run_ids)
    versions.delete_expired_versions(
        alias_manager.store,
        model_name,
        [version.fingerprint for version in retained_versions],
        [version.number for version in retained_versions],
        cutoff,
    )
