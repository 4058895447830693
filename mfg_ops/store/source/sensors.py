"""The readings of a `sensors` entry in the source: validation of its keys, and the query that transfers them.

The server concatenates the binary values of each series, which costs a fraction of sending them row by row.
"""

import re
import struct
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import IO, Self
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.config import PlantConfig, RelationConfig
from mfg_ops.config.sensors import SensorConfig
from mfg_ops.errors import raise_if_problems
from mfg_ops.names import ROW_ID_COLUMN
from mfg_ops.preprocessing.arrays import FloatArray
from mfg_ops.sensors.readings import (
    MICROSECOND,
    NUMERIC_TIME_SCALE,
    JoinKey,
    ReadingGroup,
    convert_timestamps,
    normalize_number_label,
)
from mfg_ops.store.database import Database, compose, join_identifiers, join_sql
from mfg_ops.store.source.catalog import find_relation, list_relations
from mfg_ops.store.source.column_types import NUMERIC_TYPES, TIME_TYPES, get_stored_type
from mfg_ops.store.source.historians import open_historian
from mfg_ops.store.source.table import MAX_DATE, MIN_DATE, UNIX_EPOCH, SourceTable, compose_raw_column

ROW_NUMBER_COLUMNS = ("id", ROW_ID_COLUMN)  # They are no measurements, even without a primary key.
VALUE_TYPES = (*NUMERIC_TYPES, "boolean")
POSTGRES_EPOCH_MICROSECONDS = 946_684_800 * 10**6
MIN_TIME = (MIN_DATE - UNIX_EPOCH.date()) / MICROSECOND
MAX_TIME = (MAX_DATE - UNIX_EPOCH.date()) / MICROSECOND
COPY_HEADER_BYTES = 19
# By default, the server would sort a batch on disk instead of hashing it, and could scan the whole table each time.
FETCH_SETTINGS = {"work_mem": "256MB", "enable_sort": "off", "enable_seqscan": "off", "jit": "off"}
INTEGER_PATTERN = re.compile(r"-?[0-9]{1,18}")

type TimeRange = tuple[float, float]  # Inclusive bounds, in microseconds.


@dataclass(frozen=True)
class SensorSource:
    """The readings of the sensor `name` in `table`, and the `records` to which they are joined."""

    name: str
    config_key: str
    config: SensorConfig
    table: SourceTable
    value_columns: list[str]
    records: SourceTable
    record_time_column: str | None

    @classmethod
    def from_config(
        cls, config: PlantConfig, table_name: str, name: str, records: SourceTable, known_numeric: Collection[str] = ()
    ) -> Self:
        """Look up the readings. Raise DataError if they or the `records` do not match the config.

        The text columns in `known_numeric` are read as numbers, whatever their first rows contain.
        """
        table_config = config.tables[table_name]
        sensor = table_config.sensors[name]
        config_key = f"tables.{table_name}.sensors.{name}"
        table, primary_key = _open_table(records.database, sensor, config_key, sensor.timezone or records.timezone)
        references = [(f"{config_key}.join", column) for column in sensor.join_columns]
        references += [
            (f"{config_key}.{key}", getattr(sensor, key)) for key in ("time", "phase") if getattr(sensor, key)
        ]
        if sensor.tags:
            references.append((f"{config_key}.tags.tag", sensor.tags.tag))
            value_references = [(f"{config_key}.tags.value", sensor.tags.value)]
            checked_references = value_references
        else:
            value_references = [(f"{config_key}.columns", column) for column in sensor.columns]
            checked_references = [*value_references, *((f"{config_key}.bounds", column) for column in sensor.bounds)]
        raise_if_problems(table.find_missing_columns(references + checked_references))

        value_columns = [column for _, column in value_references]
        excluded_columns = {*sensor.label_columns, sensor.time, *primary_key, *ROW_NUMBER_COLUMNS}
        candidates = value_columns or [column for column in table.columns if column not in excluded_columns]
        table = table.parse_numeric_text(candidates, {*value_columns, *known_numeric})
        value_columns = value_columns or [column for column in candidates if table.get_type(column) in VALUE_TYPES]
        source = cls(name, config_key, sensor, table, value_columns, records, table_config.time)
        problems = source._find_type_errors()
        for reference_key, column in value_references:
            problems += table.find_type_errors(reference_key, column, VALUE_TYPES)
        raise_if_problems(problems)
        return source

    @property
    def has_timestamps(self) -> bool:
        """Whether the readings have a time that can be compared with that of a record."""
        return self.config.time is not None and self.table.get_type(self.config.time) in TIME_TYPES

    @property
    def is_limited_by_record_time(self) -> bool:
        """Whether the time of a record ends its window."""
        return self.record_time_column is not None and self.has_timestamps

    @property
    def join_names(self) -> list[str]:
        """The names of the join values in a query or a frame of windows."""
        return [f"join_{index}" for index in range(len(self.config.join))]

    @property
    def window_types(self) -> dict[str, str]:
        """The columns that determine a window, with their Arrow types after `compose_window_values`."""
        return {"time": "double", "start": "double"} | dict.fromkeys(self.join_names, "string")

    def compose_window_query(self, record_key: Composable, as_of: datetime) -> Composable:
        """Return a query for the `key` and the `window_types` of the records that have all values for a window.

        `time` is NULL if it does not limit the readings, and `start` is NULL if the config has none.
        """
        values = {name: compose("{value}::text", value=compose_raw_column(column)) for name, column in self._join_items}
        if self.record_time_column and self.has_timestamps:
            values["time"] = self.records.compose_timestamp(self.record_time_column)
        if self.config.start:
            values["start"] = self.records.compose_timestamp(self.config.start)
        return compose(
            """SELECT * FROM (SELECT {key}, {values} {from_clause}) AS records(key, {names})
               WHERE num_nulls({required_names}) = 0""",
            key=record_key,
            values=join_sql(values.get(name, SQL("NULL::timestamptz")) for name in self.window_types),
            from_clause=self.records.compose_from_clause(self.record_time_column, as_of),
            names=join_identifiers(self.window_types),
            required_names=join_identifiers(values),
        )

    def compose_window_values(self) -> Composable:
        """Return a select list that converts a result of `compose_window_query` to `window_types`."""
        times = [SQL(f"round(date_part('epoch', {name}) * 1e6)") for name in ("time", "start")]
        return join_sql([*times, *map(Identifier, self.join_names)])

    def normalize_join_values(self, windows: pd.DataFrame) -> pd.DataFrame:
        """Return `windows` with its join values in the form that the labels of the readings have."""
        names = [name for name, column in self._join_items if _has_fractions(self.records, column)]
        return windows.assign(**{name: windows[name].map(normalize_number_label) for name in names})

    def fetch_newest_windows(self, count: int, as_of: datetime) -> pd.DataFrame:
        """Return the `window_types` of the `count` newest records that have a window."""
        query = compose(
            "SELECT {values} FROM ({query}) AS windows ORDER BY windows.time DESC LIMIT {count}",
            values=self.compose_window_values(),
            query=self.compose_window_query(SQL("NULL"), as_of),
            count=count,
        )
        return self.records.database.fetch_frame(query, self.window_types)

    def fetch_groups(
        self, keys: Collection[JoinKey], time_ranges: Sequence[TimeRange], max_row_count: int
    ) -> list[ReadingGroup] | None:
        """Return at least the readings of `keys` in `time_ranges`, or None if there are over `max_row_count`."""
        label_columns = self.config.label_columns
        labels = [compose_raw_column(name) for name in label_columns]
        send_function = "float8send"
        if self.has_timestamps:
            send_function = "timestamp_send" if self._is_zoneless else "timestamptz_send"
        arrays = [compose("{function}({time})", function=SQL(send_function), time=self._compose_time())]
        arrays += [compose("float8send({value})", value=self._compose_value(name)) for name in self.value_columns]
        label_names = [Identifier(f"label_{index}") for index in range(len(labels))]
        array_names = [Identifier(f"array_{index}") for index in range(len(arrays))]
        query = compose(
            """SELECT {results} FROM (SELECT {expressions} {from_clause} AND {condition} LIMIT {limit})
                   AS readings({names})
               GROUP BY {group_names} HAVING count(*) > 0""",
            results=join_sql(
                [compose("{name}::text", name=name) for name in label_names]
                + [compose("string_agg({name}, '')", name=name) for name in array_names]
            ),
            expressions=join_sql([*labels, *arrays]),
            from_clause=self.table.compose_from_clause(),
            condition=SQL(" AND ").join(self._compose_conditions(keys, time_ranges)),
            limit=max_row_count + 1,
            names=join_sql([*label_names, *array_names]),
            group_names=join_sql(label_names) if label_names else SQL("()"),
        )
        database = self.table.database
        database.execute("; ".join(f"SET LOCAL {name} = '{value}'" for name, value in FETCH_SETTINGS.items()))
        with database.spool_query(query, "binary") as file:
            rows = list(_read_copy_rows(file))
        database.execute("; ".join(f"SET LOCAL {name} TO DEFAULT" for name in FETCH_SETTINGS))
        groups = self._decode_groups(rows)
        return None if sum(len(group.times) for group in groups) > max_row_count else groups

    def _decode_groups(self, rows: list[list[bytes]]) -> list[ReadingGroup]:
        if not rows:
            return []
        label_columns = self.config.label_columns
        normalizers = [normalize_number_label if _has_fractions(self.table, name) else str for name in label_columns]
        time_arrays = [np.frombuffer(row[len(label_columns)], ">i8" if self.has_timestamps else ">f8") for row in rows]
        times = self._convert_times(np.concatenate(time_arrays))
        group_times = np.split(times, np.cumsum([len(array) for array in time_arrays])[:-1])
        groups = []
        for row, times in zip(rows, group_times, strict=True):
            fields = zip(label_columns, normalizers, row, strict=False)
            labels = {name: normalize(field.decode()) for name, normalize, field in fields}
            value_fields = zip(self.value_columns, row[len(label_columns) + 1 :], strict=True)
            groups.append(
                ReadingGroup(labels, times, {name: np.frombuffer(field, ">f8") for name, field in value_fields})
            )
        return groups

    def _convert_times(self, raw_times: np.ndarray) -> FloatArray:
        if not self.has_timestamps:
            return raw_times * NUMERIC_TIME_SCALE
        times = raw_times + POSTGRES_EPOCH_MICROSECONDS
        if self._is_zoneless:
            return convert_timestamps(pd.DatetimeIndex(times.view("datetime64[us]")), self.table.timezone)
        return times.astype(float)

    def _find_type_errors(self) -> list[str]:
        config = self.config
        time_key = f"{self.config_key}.time"
        time_types = TIME_TYPES if config.needs_timestamps else (*TIME_TYPES, *NUMERIC_TYPES)
        problems = self.table.find_type_errors(time_key, config.time, time_types)
        problems += self.records.find_type_errors(f"{self.config_key}.start", config.start, TIME_TYPES)
        if not self.value_columns:
            problems.append(
                f"{self.config_key}: {self.table.description} has no numeric column. If it has a row for each tag, "
                'set "tags".'
            )
        return problems

    @property
    def _join_items(self) -> list[tuple[str, str]]:
        """Each of `join_names`, with its column of the records."""
        return list(zip(self.join_names, self.config.join, strict=True))

    @property
    def _is_zoneless(self) -> bool:
        return self.has_timestamps and self.table.get_type(self.config.time or "") != "timestamptz"

    def _compose_time(self) -> Composable:
        if self.config.time is None:
            return SQL("0::float8")
        value = compose_raw_column(self.config.time)
        if not self.has_timestamps:
            return compose("{value}::float8", value=value)
        return compose("{value}::timestamp", value=value) if self._is_zoneless else value

    def _compose_value(self, column: str) -> Composable:
        value = self.table.compose_column(column)
        if self.table.get_type(column) == "boolean":
            value = compose("{value}::integer", value=value)
        return compose("coalesce({value}::float8, 'NaN')", value=value)

    def _compose_conditions(self, keys: Collection[JoinKey], time_ranges: Sequence[TimeRange]) -> Iterator[Composable]:
        config = self.config
        yield SQL("true")
        for name in config.label_columns:
            yield compose("{value} IS NOT NULL", value=compose_raw_column(name))
        for index, (record_column, column) in enumerate(config.join.items()):
            if column in config.join_columns:
                yield self._compose_key_condition(record_column, column, {key[index] for key in keys})
        if config.tags and not config.historian:
            tag = compose_raw_column(config.tags.tag)
            if config.tags.pattern != "{name}":
                yield compose("{tag}::text ~ {regex}", tag=tag, regex=config.build_tag_regex())
            elif config.columns:
                yield compose("{tag}::text = ANY({names})", tag=tag, names=list(config.columns))
        if self.has_timestamps:
            # Without an index, the overall range spares most rows the test of each range.
            yield self._compose_range_condition((time_ranges[0][0], time_ranges[-1][1]))
            if len(time_ranges) > 1:
                conditions = SQL(" OR ").join(map(self._compose_range_condition, time_ranges))
                yield compose("({conditions})", conditions=conditions)
        elif config.time:
            yield compose("abs({time}) < 'Infinity'", time=self._compose_time())

    def _compose_key_condition(self, record_column: str, column: str, labels: set[str]) -> Composable:
        """Return a condition for the join values `labels`. Where the types allow it, an index can serve it."""
        value: Composable = compose_raw_column(column)
        if self.table.type_oids[column] == self.records.type_oids[record_column]:
            literal = self.table.database.fetch_value("SELECT {labels}::text[]::text", labels=sorted(labels))
            return compose("{value} = ANY({literal})", value=value, literal=literal)
        if self.table.get_type(column) == "bigint":
            integers = [int(label) for label in labels if INTEGER_PATTERN.fullmatch(label)]
            return compose("{value} = ANY({integers}::bigint[])", value=value, integers=integers)
        if _has_fractions(self.table, column):
            numbers = pd.to_numeric(pd.Series(sorted(labels)), errors="coerce").dropna().tolist()
            template = "{value} = ANY({numbers}::{sql_type}[])"
            sql_type = SQL(self.table.get_type(column))
            return compose(template, value=self.table.compose_column(column), numbers=numbers, sql_type=sql_type)
        return compose("{value}::text = ANY({labels}::text[])", value=value, labels=sorted(labels))

    def _compose_range_condition(self, time_range: TimeRange) -> Composable:
        assert self.config.time is not None
        start, end = (UNIX_EPOCH + timedelta(microseconds=time) for time in np.clip(time_range, MIN_TIME, MAX_TIME))
        if not self._is_zoneless:
            return self.table.compose_index_condition(self.config.time, start, end)
        zone = ZoneInfo(self.table.timezone)
        return compose(
            "{value} BETWEEN {start} AND {end}",
            value=compose_raw_column(self.config.time),
            start=min(_list_local_times(start, zone)),
            end=max(_list_local_times(end, zone)),
        )


def _open_table(
    source: Database, sensor: SensorConfig, config_key: str, timezone: str
) -> tuple[SourceTable, list[str]]:
    """Return the table of the readings and its primary key, which identifies rows and is no measurement."""
    if sensor.historian:
        historian_key = f"{config_key}.historian"
        historian = open_historian(source, sensor.historian, historian_key, timezone)
        historian = historian.filter_tags(compose("tag ~ {regex}", regex=sensor.build_tag_regex()))
        raise_if_problems(historian.find_ambiguous_tags(historian_key))
        return historian, []
    relation = RelationConfig(name=sensor.table, query=sensor.query)
    table = SourceTable.from_relation(source, relation, f"{config_key}.table", timezone)
    if sensor.table is None:
        return table, []
    return table, find_relation(list_relations(source), sensor.table, config_key).primary_key


def _has_fractions(table: SourceTable, column: str) -> bool:
    return get_stored_type(table.type_oids[column]) in ("double precision", "numeric")


def _list_local_times(time: datetime, zone: ZoneInfo) -> list[datetime]:
    """Return `time` without a zone, under the offsets of the day before and the day after."""
    offsets = [(time + timedelta(days=days)).astimezone(zone).utcoffset() or timedelta(0) for days in (-1, 1)]
    return [(time + offset).replace(tzinfo=None) for offset in offsets]


def _read_copy_rows(file: IO[bytes]) -> Iterator[list[bytes]]:
    """Yield the fields of each row in Postgres's binary COPY format. No field may be NULL."""
    file.read(COPY_HEADER_BYTES)
    while (field_count := struct.unpack(">h", file.read(2))[0]) >= 0:
        yield [file.read(struct.unpack(">i", file.read(4))[0]) for _ in range(field_count)]
