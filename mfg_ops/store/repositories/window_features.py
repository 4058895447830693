"""The summaries of sensor readings in the windows of records. They outlive the readings in the source.

A window is identified by a digest of its join values and times, and not by the key of a record. Its `cells` are the
concatenated summaries, in the order of `SensorState.summary_keys`. Keys are only appended, so old arrays are shorter.
"""

import io
import struct
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray
from psycopg2.sql import SQL

from mfg_ops.preprocessing.arrays import FloatArray
from mfg_ops.sensors.features import SummaryKey
from mfg_ops.sensors.statistics import SUMMARY_LENGTH, GapEstimate
from mfg_ops.store.database import Database, compose_json

FLOAT8_OID = 701
COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
COPY_TRAILER = struct.pack(">h", -1)
ARRAY_ELEMENT = np.dtype([("length", ">i4"), ("value", ">f8")])
ARRAY_HEADER_FIELDS = 5  # The dimension count, the NULL flag, the element type, the length and the lower bound.


@dataclass
class SensorState:
    """What the syncs of one sensor have found, under one definition of its windows.

    Attributes
    ----------
    config_hash : str or None
        A digest of the config of the last sync, or None if the table's rows were last computed under another state.
    gap_estimates : dict of str to GapEstimate
        The estimate for each measurement.
    readings_per_window : float
        The number of readings that the last reconciliation transferred for each window.
    reconciliation_count : int
        The number of nightly runs that checked a part of the older windows. It selects the next part.
    """

    id: int
    config_hash: str | None
    as_of: datetime | None
    summary_keys: list[SummaryKey]
    gap_estimates: dict[str, GapEstimate]
    readings_per_window: float
    reconciliation_count: int


def find_sensor_state(store: Database, table_name: str, sensor_name: str, definition_hash: str) -> SensorState | None:
    """Return the sensor's state, or None if it has never been synced with this definition."""
    row = store.fetch_one(
        """SELECT id, config_hash, as_of, summary_keys, gap_estimates, readings_per_window, reconciliation_count
           FROM sensor_states
           WHERE table_name = {table_name} AND sensor_name = {sensor_name} AND definition_hash = {definition_hash}""",
        table_name=table_name,
        sensor_name=sensor_name,
        definition_hash=definition_hash,
    )
    if row is None:
        return None
    state = SensorState(**row._asdict())
    state.summary_keys = [SummaryKey(*key) for key in row.summary_keys]
    state.gap_estimates = {name: GapEstimate(*estimate) for name, estimate in row.gap_estimates.items()}
    return state


def create_sensor_state(store: Database, table_name: str, sensor_name: str, definition_hash: str) -> SensorState:
    """Insert and return an empty state."""
    state_id = store.fetch_value(
        """INSERT INTO sensor_states (table_name, sensor_name, definition_hash)
           VALUES ({table_name}, {sensor_name}, {definition_hash}) RETURNING id""",
        table_name=table_name,
        sensor_name=sensor_name,
        definition_hash=definition_hash,
    )
    return SensorState(state_id, None, None, [], {}, 0, 0)


def save_sensor_state(store: Database, state: SensorState) -> None:
    """Update `state`, and mark it as the one from which the table's rows have their features."""
    json_parameters = {name: compose_json(getattr(state, name)) for name in ("summary_keys", "gap_estimates")}
    store.execute(
        """UPDATE sensor_states SET config_hash = NULL
           WHERE (table_name, sensor_name) = (SELECT table_name, sensor_name FROM sensor_states WHERE id = {id});
           UPDATE sensor_states
           SET config_hash = {config_hash}, as_of = {as_of}, summary_keys = {summary_keys},
               gap_estimates = {gap_estimates}, readings_per_window = {readings_per_window},
               reconciliation_count = {reconciliation_count}
           WHERE id = {id}""",
        **vars(state) | json_parameters,
    )


def load_summaries(
    store: Database, state: SensorState, window_ids: NDArray[np.int64]
) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Return the windows' summaries, with shape (n_windows, n_keys, SUMMARY_LENGTH), and the mask of stored windows."""
    cells = np.full((len(window_ids), len(state.summary_keys) * SUMMARY_LENGTH), np.nan)
    rows = store.fetch_all(
        """SELECT requested.position - 1 AS row_index, array_send(cells) AS cells
           FROM unnest({window_ids}::bigint[]) WITH ORDINALITY AS requested(window_id, position)
           JOIN window_summaries USING (window_id) WHERE sensor_id = {sensor_id}""",
        window_ids=format_array(window_ids),
        sensor_id=state.id,
    )
    is_stored = np.zeros(len(window_ids), dtype=bool)
    for row in rows:
        is_stored[row.row_index] = True
        values = np.frombuffer(row.cells[4 * ARRAY_HEADER_FIELDS :], ARRAY_ELEMENT)["value"]
        cells[row.row_index, : len(values)] = values
    return cells.reshape(len(window_ids), len(state.summary_keys), SUMMARY_LENGTH), is_stored


def delete_summaries(store: Database, state: SensorState, window_ids: NDArray[np.int64]) -> None:
    """Delete the summaries of the windows."""
    store.execute(
        """DELETE FROM window_summaries USING unnest({window_ids}::bigint[]) AS deleted(id)
           WHERE sensor_id = {sensor_id} AND window_id = deleted.id""",
        sensor_id=state.id,
        window_ids=format_array(window_ids),
    )


def insert_summaries(store: Database, state: SensorState, window_ids: NDArray[np.int64], cells: FloatArray) -> None:
    """Insert the summaries of the windows. `cells` has the shape that `load_summaries` returns."""
    if not len(window_ids):
        return
    cell_count = cells[0].size
    integer_field = [("length", ">i4"), ("value", ">i8")]
    rows = np.empty(
        len(window_ids),
        [
            ("field_count", ">i2"),
            ("sensor_id", integer_field),
            ("window_id", integer_field),
            ("array_length", ">i4"),
            ("array_header", ">i4", ARRAY_HEADER_FIELDS),
            ("cells", ARRAY_ELEMENT, (cell_count,)),
        ],
    )
    rows["field_count"] = 3
    values = {
        "sensor_id": state.id,
        "window_id": window_ids,
        "cells": cells.reshape(len(window_ids), cell_count),
    }
    for name, value in values.items():
        rows[name]["length"] = 8
        rows[name]["value"] = value
    rows["array_length"] = 4 * ARRAY_HEADER_FIELDS + ARRAY_ELEMENT.itemsize * cell_count
    rows["array_header"] = [1, 0, FLOAT8_OID, cell_count, 1]
    statement = SQL("COPY window_summaries (sensor_id, window_id, cells) FROM STDIN (FORMAT binary)")
    store.execute_copy(statement, io.BytesIO(COPY_HEADER + rows.tobytes() + COPY_TRAILER))


def format_array(integers: NDArray[np.int64]) -> str:
    """Return `integers` as an array literal, which Postgres parses much faster than an ARRAY expression."""
    return f"{{{','.join(map(str, integers.tolist()))}}}"
