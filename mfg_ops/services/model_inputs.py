"""Preparation of a file for a table model as the sync prepares its table: units, sentinels and window features."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from mfg_ops.config import TableConfig
from mfg_ops.config.sensors import SensorConfig
from mfg_ops.context import PlantContext
from mfg_ops.errors import DataError, ServiceError, UsageError, require_known_name
from mfg_ops.files import ColumnType, ReadOptions, TypedTable, read_table
from mfg_ops.files.formats import MEASUREMENT_TYPES, ColumnFormat, TableFormat
from mfg_ops.sensors.features import is_summary_selected
from mfg_ops.sensors.frames import compute_sensor_features
from mfg_ops.steps.sensor_features import find_sensor_state
from mfg_ops.store.loading import fetch_table_format
from mfg_ops.store.repositories import records
from mfg_ops.store.repositories.window_features import SensorState


@dataclass(frozen=True)
class SensorReadings:
    """A sensor's readings from a file, the notes about how it was read, and what the sensor's sync has stored."""

    frame: pd.DataFrame
    notes: list[str]
    state: SensorState


@dataclass(frozen=True)
class ModelInputs:
    """What a file for a model needs from the model's table. The default suits a model that has no table."""

    table: TableConfig | None = None
    timezone: str = "UTC"
    units: Mapping[str, str] = field(default_factory=dict)
    readings: Mapping[str, SensorReadings] = field(default_factory=dict)  # By sensor name.

    @classmethod
    def load(
        cls, plant: PlantContext, model_name: str, reading_paths: Mapping[str, Path], options: ReadOptions
    ) -> Self:
        """Look up the table of `model_name`, and read the file of each sensor in `reading_paths`."""
        config = plant.config
        if model_name not in config.models:
            if reading_paths:
                raise UsageError(
                    f"--readings applies to a model whose table has sensors. {model_name} is a filter group."
                )
            return cls()
        table_name = config.models[model_name].table
        table = config.tables[table_name]
        timezone = table.timezone or config.timezone
        readings = {}
        for name, path in reading_paths.items():
            sensor = table.sensors[require_known_name(name, table.sensors, "sensor")]
            with plant.open_store() as store:
                state = find_sensor_state(store, config, table_name, name)
            if state is None:
                raise DataError(f"tables.{table_name}.sensors.{name} has not been synced. Run `mfg-ops run` first.")
            sensor_options = _build_reading_options(plant, sensor, options, sensor.timezone or timezone)
            readings[name] = _read_readings(path, sensor, state, sensor_options)
        snapshot = None
        # Without the store, a prediction is still possible: each column then has its most frequent unit in the file.
        with suppress(ServiceError), plant.open_store() as store:
            snapshot = records.find_latest_snapshot(store, table_name)
        return cls(table, timezone, snapshot.units if snapshot else {}, readings)

    def extend_read_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` with the units of the table's parsed columns, and the columns that define its windows."""
        if self.table is None:
            return options
        formats = {name: ColumnFormat(ColumnType.MOSTLY_NUMERIC, unit) for name, unit in self.units.items()}
        table_format = replace(options.table_format, columns=formats | options.table_format.columns)
        options = replace(options, table_format=table_format)
        for name in self.readings:
            sensor = self.table.sensors[name]
            join_columns = set(sensor.join) - options.numeric_columns
            options = options.add_columns(categorical=join_columns, time=filter(None, [self.table.time, sensor.start]))
        return options

    def complete_table(self, table: TypedTable, input_columns: Collection[str]) -> TypedTable:
        """Return `table` without its sentinel words, and with the window features among `input_columns`."""
        if self.table is None:
            return table
        cells = table.cells.copy(deep=False)
        for name in input_columns:
            if table.types.get(name) == ColumnType.MOSTLY_NUMERIC:
                cells[name] = cells[name].mask(cells[name].str.lower().isin(self.table.get_text_sentinels(name)))
        table = replace(table, cells=cells)
        for name in self.table.sensors:
            feature_names = [column for column in input_columns if column.startswith(f"{name}.")]
            if name in self.readings:
                table = self._add_features(table, name, feature_names)
            elif not table.types.keys() >= set(feature_names):
                raise DataError(
                    f'The model uses window features such as "{feature_names[0]}". Pass their readings with '
                    f"--readings {name}=FILE."
                )
        return table

    def _add_features(self, table: TypedTable, sensor_name: str, feature_names: list[str]) -> TypedTable:
        assert self.table is not None
        readings = self.readings[sensor_name]
        features = compute_sensor_features(
            _to_label_frame(table),
            readings.frame,
            self.table.sensors[sensor_name],
            sensor_name,
            self.table.time,
            timezone=self.timezone,
            summary_keys=readings.state.summary_keys,
            gap_estimates=readings.state.gap_estimates,
        )
        features = features.filter(feature_names).astype("str")
        return replace(
            table,
            cells=pd.concat([table.cells.drop(columns=features.columns, errors="ignore"), features], axis=1),
            formats=table.formats | dict.fromkeys(features.columns, ColumnFormat(ColumnType.DOUBLE_PRECISION)),
            notes=[*table.notes, *readings.notes],
        )


def _build_reading_options(
    plant: PlantContext, sensor: SensorConfig, options: ReadOptions, timezone: str
) -> ReadOptions:
    """Return the notation in the user's `options`, and the read options that the sensor's table stores."""
    table_format = TableFormat()
    if sensor.table and not plant.config.source:
        with plant.open_source() as source:
            table_format = fetch_table_format(source, sensor.table.removeprefix("public."))
    notation = ReadOptions(encoding=options.encoding, decimal_mark=options.decimal_mark, date_order=options.date_order)
    return notation.add_default_zone(timezone).apply_table_format(table_format)


def _read_readings(path: Path, sensor: SensorConfig, state: SensorState, options: ReadOptions) -> SensorReadings:
    value_columns = [sensor.tags.value] if sensor.tags else []
    if not sensor.tags:
        value_columns = list({key.measurement: None for key in state.summary_keys if is_summary_selected(key, sensor)})
    time_columns = [sensor.time] if sensor.time else []
    timestamp_columns = time_columns if sensor.needs_timestamps else []
    options = options.add_columns([*time_columns, *value_columns], sensor.label_columns, timestamp_columns)
    table = read_table(path, replace(options, ignore_unknown_columns=True))
    # A boolean is a measurement of 0 or 1.
    boolean_columns = [name for name in value_columns if table.types.get(name) == ColumnType.BOOLEAN]
    numeric_columns = [name for name in time_columns if table.types.get(name) in MEASUREMENT_TYPES]
    numeric_columns += [name for name in value_columns if name not in boolean_columns]
    try:
        numbers = table.to_frame(numeric_columns, numeric_columns)
    except DataError as error:
        raise DataError(f"{path.name}: {error}") from None
    frame = _to_label_frame(table).assign(**numbers)
    for name in boolean_columns:
        frame[name] = frame[name].map({"true": 1.0, "false": 0.0})
    return SensorReadings(frame, [f"{path.name}: {note}" for note in table.notes], state)


def _to_label_frame(table: TypedTable) -> pd.DataFrame:
    """Return the cells as the text that Postgres gives for them."""
    boolean_columns = [name for name, column_type in table.types.items() if column_type == ColumnType.BOOLEAN]
    return table.cells.assign(**{name: table.cells[name].str.lower() for name in boolean_columns})
