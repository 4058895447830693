"""The temporary table `incoming`, which holds a file's rows while they are merged into a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.cells.syntax import MISSING_WORDS, NUMBER_PATTERN
from mfg_ops.errors import DataError
from mfg_ops.files import ColumnType
from mfg_ops.files.formats import FRACTION_TYPES, TIME_TYPES
from mfg_ops.names import ROW_ID_COLUMN
from mfg_ops.preprocessing.arrays import IntArray
from mfg_ops.store.database import Database, compose, join_identifiers, join_sql
from mfg_ops.store.loading.binary_copy import copy_cells
from mfg_ops.store.loading.matching import UNMATCHED, RowHashes, match_readings, match_records
from mfg_ops.store.loading.repeated_hour import find_other_passes, find_repeated_times

MAX_IDENTIFIER_COLUMNS = 3
MAX_READINGS_PER_TIME = 2  # A local time occurs twice when daylight saving time ends.
MAX_FULLY_COMPARED_ROWS = 200_000  # A larger table is compared only in the time range of the file.
IDENTIFIER_TYPES = (ColumnType.BIGINT, ColumnType.NUMERIC, ColumnType.TEXT, *TIME_TYPES)
TIMESTAMP_TYPES = (ColumnType.TIMESTAMP, ColumnType.TIMESTAMPTZ)
ROW_ID = Identifier(ROW_ID_COLUMN)


@dataclass(frozen=True)
class StagedRows:
    """A file's rows in `incoming`, whose ROW_ID_COLUMN numbers them from 0. `existing` is the alias of `table`."""

    source: Database
    table: Identifier
    types: dict[str, ColumnType]  # The table's type of each column of the file.
    cells: pd.DataFrame  # Indexed by line number.
    zone_name: str | None  # The zone of the timestamps that have none.

    def create(self) -> None:
        """Create and fill `incoming`, which is dropped at the end of the transaction."""
        self.source.execute(
            """CREATE TEMP TABLE incoming ON COMMIT DROP AS SELECT {columns} FROM {table} LIMIT 0;
               ALTER TABLE incoming ADD {row_id} bigint GENERATED ALWAYS AS IDENTITY (MINVALUE 0 START 0 CACHE 1000)""",
            columns=join_identifiers(self.types),
            table=self.table,
            row_id=ROW_ID,
        )
        copy_cells(self.source, Identifier("incoming"), self.cells, self.types)
        self.source.execute("ANALYZE incoming, {table}", table=self.table)

    def merge_by_key(self, key: Sequence[str]) -> tuple[int, int]:
        """Merge the rows by a unique `key`. Return the numbers of inserted and of updated rows."""
        self._reject_repeated_keys(key)
        keys_match = compose(
            "({existing}) = ({incoming})",
            existing=join_identifiers(key, "existing"),
            incoming=join_identifiers(key, "incoming"),
        )
        updated_count = self._update(SQL("incoming"), keys_match)
        stored_row = compose(
            "SELECT FROM {table} AS existing WHERE {keys_match}", table=self.table, keys_match=keys_match
        )
        return self._insert(stored_row), updated_count

    def merge_by_content(self, reading_key: Sequence[str], has_row_ids: bool) -> tuple[int, int]:
        """Merge the rows as `matching` describes. Return the numbers of inserted and of updated rows."""
        self._create_candidates(reading_key or list(self.types), has_row_ids)
        matches = self._match_rows(reading_key)
        matched_positions = np.flatnonzero(matches != UNMATCHED)
        self._create_pairs(matched_positions, matches[matched_positions])
        joined_rows = compose(
            """incoming JOIN pairs ON pairs.incoming_position = incoming.{row_id}
               JOIN candidates ON candidates.position = pairs.stored_position""",
            row_id=ROW_ID,
        )
        updated_count = self._update(joined_rows, SQL("existing.ctid = candidates.location"))
        pair = compose("SELECT FROM pairs WHERE pairs.incoming_position = incoming.{row_id}", row_id=ROW_ID)
        return self._insert(pair), updated_count

    def _reject_repeated_keys(self, key: Sequence[str]) -> None:
        """Raise DataError if a row may share its `key` with a stored row only because the clock repeated an hour."""
        is_repeated = find_repeated_times(self.cells, self.types, key, self.zone_name)
        if not is_repeated.any():
            return
        self._create_candidates(key, has_row_ids=False)
        hashes = self._fetch_hashes(list(self.types), [list(key)])
        incoming, stored = (RowHashes(frame["content"], frame["0"]) for frame in hashes)
        is_other_pass = find_other_passes(incoming, stored, is_repeated)
        if is_other_pass.any():
            raise self._build_repeated_hour_error(is_other_pass, "export the times with their UTC offset")

    def _detach_other_passes(self, incoming: RowHashes, stored: RowHashes, identifier: Sequence[str]) -> RowHashes:
        """Return `incoming` without the identifiers of the rows that are the other pass of a repeated hour."""
        is_repeated = find_repeated_times(self.cells, self.types, identifier, self.zone_name)
        if incoming.identifier is None or not is_repeated.any():
            return incoming
        is_other_pass = find_other_passes(incoming, stored, is_repeated)
        if is_other_pass.any() and incoming.identifier.isin(stored.identifier).all():
            raise self._build_repeated_hour_error(is_other_pass, "pass --append")
        return replace(incoming, identifier=incoming.identifier.mask(is_other_pass))

    def _build_repeated_hour_error(self, is_other_pass: pd.Series, new_row_remedy: str) -> DataError:
        return DataError(
            f"Line {self.cells.index[is_other_pass.idxmax()]} has the time of a stored row, in the hour that "
            f"{self.zone_name} repeats. If it is a new row, {new_row_remedy}. If it is a correction, include a stored "
            "row from outside that hour in the file. Nothing was loaded."
        )

    def _update(self, from_items: Composable, condition: Composable) -> int:
        return self.source.execute(
            """UPDATE {table} AS existing SET ({columns}) = ROW({new_values}) FROM {from_items}
               WHERE {condition} AND {old_row} IS DISTINCT FROM {new_row}""",
            table=self.table,
            columns=join_identifiers(self.types),
            new_values=join_identifiers(self.types, "incoming"),
            from_items=from_items,
            condition=condition,
            old_row=self._compose_row("existing", list(self.types)),
            new_row=self._compose_row("incoming", list(self.types)),
        )

    def _insert(self, match_query: Composable) -> int:
        return self.source.execute(
            """INSERT INTO {table} ({columns})
               SELECT {columns} FROM incoming WHERE NOT EXISTS ({match_query}) ORDER BY {row_id}""",
            table=self.table,
            columns=join_identifiers(self.types),
            match_query=match_query,
            row_id=ROW_ID,
        )

    def _create_candidates(self, columns: Sequence[str], has_row_ids: bool) -> None:
        """Create `candidates`, which numbers the stored rows that the file can contain, in the order of loading."""
        condition: Composable = SQL("true")
        time_column = next((name for name in columns if self.types[name] in TIME_TYPES), None)
        if time_column and self.source.has_rows(compose("TABLE {table}", table=self.table), MAX_FULLY_COMPARED_ROWS):
            condition = compose(
                """({time} BETWEEN (SELECT min({time}) FROM incoming) AND (SELECT max({time}) FROM incoming))
                   IS NOT FALSE""",
                time=Identifier(time_column),
            )
        self.source.execute(
            """CREATE TEMP TABLE candidates ON COMMIT DROP AS
               SELECT row_number() OVER (ORDER BY {order}) - 1 AS position, ctid AS location FROM {table}
               WHERE {condition};
               ANALYZE candidates""",
            order=ROW_ID if has_row_ids else SQL("ctid"),
            table=self.table,
            condition=condition,
        )

    def _create_pairs(self, incoming_positions: IntArray, stored_positions: IntArray) -> None:
        self.source.execute(
            """DROP TABLE IF EXISTS pg_temp.pairs;
               CREATE TEMP TABLE pairs (position bigint, incoming_position bigint, stored_position bigint)
               ON COMMIT DROP"""
        )
        pairs = pd.DataFrame({"incoming_position": incoming_positions, "stored_position": stored_positions})
        pairs = pairs.reset_index(names="position")
        copy_cells(self.source, Identifier("pairs"), pairs, dict.fromkeys(pairs.columns, ColumnType.BIGINT))
        self.source.execute("ANALYZE pairs")

    def _match_rows(self, reading_key: Sequence[str]) -> IntArray:
        # A column that has no stored value, such as a new one, cannot distinguish rows.
        value_counts = self.source.fetch_value(
            "SELECT ARRAY[{counts}] FROM {stored_rows}",
            counts=join_sql(compose("count({value})", value=Identifier("existing", name)) for name in self.types),
            stored_rows=self._compose_stored_rows(),
        )
        columns = [name for name, count in zip(self.types, value_counts, strict=True) if count]
        if not columns or self.cells.empty:
            return np.full(len(self.cells), UNMATCHED)

        # The candidates for the identifier are the first, the first two and the first three discrete columns.
        discrete_columns = [name for name in columns if self.types[name] in IDENTIFIER_TYPES][:MAX_IDENTIFIER_COLUMNS]
        identifiers = [discrete_columns[:length] for length in range(1, len(discrete_columns) + 1)]
        if reading_key:
            identifiers = [list(reading_key)]
        incoming, stored = self._fetch_hashes(columns, identifiers)

        def select_hashes(index: int | None) -> tuple[RowHashes, RowHashes]:
            new_rows, old_rows = (RowHashes(frame["content"], frame.get(str(index))) for frame in (incoming, stored))
            return self._detach_other_passes(new_rows, old_rows, [] if index is None else identifiers[index]), old_rows

        if reading_key:
            has_timestamp = any(self.types[name] in TIMESTAMP_TYPES for name in reading_key)
            return match_readings(*select_hashes(0), self.cells.index, MAX_READINGS_PER_TIME if has_timestamp else 1)
        unique_indexes = (
            index
            for index in range(len(identifiers))
            if all(
                hashes[str(index)].dropna().is_unique and hashes[str(index)].notna().any()
                for hashes in (incoming, stored)
            )
        )
        index = next(unique_indexes, None)
        has_times = any(self.types[name] in TIME_TYPES for name in columns)
        compare_pairs = partial(self._compare_pairs, columns, [] if index is None else identifiers[index])
        return match_records(*select_hashes(index), self.cells.index, has_times, compare_pairs)

    def _fetch_hashes(self, columns: list[str], identifiers: list[list[str]]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the 64-bit hashes of the incoming and the stored rows.

        "content" is the hash of `columns`. "0" is that of the first identifier, or null if it is incomplete, and so on.
        """

        def fetch_frame(alias: str, rows: Composable, order: Composable) -> pd.DataFrame:
            hashes = [compose("hashtextextended({row}::text, 0)", row=self._compose_row(alias, columns))]
            for names in identifiers:
                template = "CASE WHEN {row} IS NOT NULL THEN hashtextextended({row}::text, 0) END"
                hashes.append(compose(template, row=self._compose_row(alias, names)))
            query = compose("SELECT {order}, {hashes} FROM {rows}", hashes=join_sql(hashes), rows=rows, order=order)
            labels = ["position", "content", *map(str, range(len(identifiers)))]
            frame = self.source.fetch_frame(query, dict.fromkeys(labels, "int64"))
            return frame.astype({"content": int}).sort_values("position", ignore_index=True)

        return (
            fetch_frame("incoming", SQL("incoming"), ROW_ID),
            fetch_frame("existing", self._compose_stored_rows(), SQL("candidates.position")),
        )

    def _compare_pairs(
        self, columns: list[str], identifier: list[str], incoming_positions: IntArray, stored_positions: IntArray
    ) -> pd.DataFrame:
        """Count, for each pair of rows, the stored values that are equal or changed in each class of columns."""

        def compose_count(
            template: str, types: Sequence[ColumnType] | None = None, names: Sequence[str] = ()
        ) -> Composable:
            terms = [
                compose(
                    f"coalesce(({template})::int, 0)",
                    old=self._compose_value("existing", name),
                    new=self._compose_value("incoming", name),
                )
                for name in columns
                if types is None or self.types[name] in types or name in names
            ]
            return SQL(" + ").join([SQL("0"), *terms])

        is_changed = "{old} IS NOT NULL AND {old} IS DISTINCT FROM {new}"
        counts = {
            "compared": compose_count("{old} IS NOT NULL"),
            "changed": compose_count(is_changed),
            "changed_identifiers": compose_count(is_changed, TIME_TYPES, identifier),
            "changed_texts": compose_count(is_changed, [ColumnType.TEXT]),
            "changed_fractions": compose_count(is_changed, FRACTION_TYPES),
            "equal_fractions": compose_count("{old} = {new}", FRACTION_TYPES),
            "equal_times": compose_count("{old} = {new}", TIME_TYPES),
            "equal_timestamps": compose_count("{old} = {new}", TIMESTAMP_TYPES),
        }
        self._create_pairs(incoming_positions, stored_positions)
        query = compose(
            """SELECT {counts} FROM {stored_rows} JOIN pairs ON pairs.stored_position = candidates.position
               JOIN incoming ON incoming.{row_id} = pairs.incoming_position ORDER BY pairs.position""",
            counts=join_sql(counts.values()),
            stored_rows=self._compose_stored_rows(),
            row_id=ROW_ID,
        )
        return self.source.fetch_frame(query, dict.fromkeys(counts, "int64")).astype(int)

    def _compose_stored_rows(self) -> Composable:
        return compose("{table} AS existing JOIN candidates ON candidates.location = existing.ctid", table=self.table)

    def _compose_row(self, alias: str, columns: Sequence[str]) -> Composable:
        return compose("ROW({values})", values=join_sql(self._compose_value(alias, name) for name in columns))

    def _compose_value(self, alias: str, name: str) -> Composable:
        """Return an expression that is equal for equal values. A text column can spell one number in several ways."""
        if self.types[name] != ColumnType.MOSTLY_NUMERIC:
            return Identifier(alias, name)
        return compose(
            """CASE WHEN {value} ~ {pattern} THEN trim_scale({value}::numeric)::text
                    WHEN lower({value}) <> ALL({missing_words}) THEN translate({value}, ', ', '.') END""",
            value=Identifier(alias, name),
            pattern=f"^{NUMBER_PATTERN}$",
            missing_words=sorted(MISSING_WORDS),
        )
