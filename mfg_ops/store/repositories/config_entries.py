"""A copy of the config's models, filter groups and units, with which the reporting views filter and label rows."""

from mfg_ops.config import PlantConfig
from mfg_ops.store.database import Database, compose_json


def save_config_entries(store: Database, config: PlantConfig) -> None:
    """Record the models, filter groups and units of `config`, and mark all other models and groups as removed."""
    limits = {name: group.limit for name, group in config.filters.items()}
    models = [{"name": name, "limit": limits.get(name)} for name in config.model_names]
    units = [
        {"group": group_name, "unit": unit_name, **unit.model_dump()}
        for group_name, group in config.filters.items()
        for unit_name, unit in group.units.items()
    ]
    # The lock serializes runs that start together, and does not block readers.
    with store.open_transaction():
        store.execute(
            """LOCK config_models IN SHARE ROW EXCLUSIVE MODE;
               UPDATE config_models SET is_removed = true WHERE NOT is_removed;
               INSERT INTO config_models (name, "limit")
               SELECT name, "limit" FROM jsonb_populate_recordset(NULL::config_models, {models})
               ON CONFLICT (name) DO UPDATE SET "limit" = excluded."limit", is_removed = false;
               DELETE FROM config_units;
               INSERT INTO config_units SELECT * FROM jsonb_populate_recordset(NULL::config_units, {units})""",
            models=compose_json(models),
            units=compose_json(units),
        )
