"""Applying a model's champion to a user's file."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from mfg_ops.context import PlantContext
from mfg_ops.enums import ModelAlias
from mfg_ops.errors import DataError, require_known_name
from mfg_ops.files import ReadOptions, read_table
from mfg_ops.kinds import load_predictor
from mfg_ops.lifecycle.protocols import Predictor
from mfg_ops.services.model_inputs import ModelInputs
from mfg_ops.store.loading import fetch_table_format


@dataclass(frozen=True)
class FilePredictions:
    """The output table of a predictor, and the notes about how the file was parsed."""

    predictions: pd.DataFrame
    notes: list[str]


def load_champion_predictor(plant: PlantContext, name: str) -> Predictor:
    """Download the champion of model `name` from MLflow."""
    require_known_name(name, plant.config.model_names, "model")
    with plant.open_registry() as registry:
        version = registry.get_aliases(name).get(ModelAlias.CHAMPION)
        if version is None:
            raise DataError(f"{name} has no champion yet. `mfg-ops models` shows its versions.")
        return load_predictor(registry.download_archive(registry.require_version(name, version)))


def apply_table_options(plant: PlantContext, name: str, options: ReadOptions) -> ReadOptions:
    """Return `options` with the time zone and the stored read options of the table that model `name` is trained on."""
    config = plant.config
    if name in config.filters:
        table_name = config.filters[name].table
        zone_name = config.filters[name].timezone
    else:
        table_name = config.get_relation(config.models[name].table).name
        zone_name = config.tables[config.models[name].table].timezone
    options = options.add_default_zone(zone_name or config.timezone)
    if config.source or not table_name:
        return options
    with plant.open_source() as source:
        return options.apply_table_format(fetch_table_format(source, table_name.removeprefix("public.")))


def predict_file(
    predictor: Predictor, path: Path, options: ReadOptions, inputs: ModelInputs | None = None
) -> FilePredictions:
    """Read the file at `path` under the model's column types, and predict from its rows."""
    inputs = inputs or ModelInputs()
    options = predictor.extend_read_options(options)
    numeric_columns = set(map(str, predictor.input_columns)) - options.categorical_columns - options.time_columns
    options = inputs.extend_read_options(options.add_columns(numeric=numeric_columns))
    table = read_table(path, replace(options, ignore_unknown_columns=True))
    format_notes = table.describe_formats()
    table = inputs.complete_table(table, [*map(str, predictor.input_columns)])
    return FilePredictions(predictor.predict_table(table), [*format_notes, *table.notes])
