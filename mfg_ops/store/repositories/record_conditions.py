"""SQL conditions for `records.read_records` that select given rows of a snapshot, and the rows that precede them."""

from collections.abc import Sequence
from datetime import timedelta

from psycopg2.sql import SQL, Composable

from mfg_ops.store.database import compose, join_sql
from mfg_ops.store.repositories.records import Snapshot

type RowCondition = Composable  # A boolean SQL expression on `Snapshot.from_clause`.


def compose_key_condition(keys: Sequence[str]) -> RowCondition:
    """Select the rows with these keys."""
    return compose("snapshot_row.key = ANY({keys}::text[])", keys=list(keys))


def compose_history_condition(
    snapshot: Snapshot,
    condition: RowCondition,
    time_column: str | None,
    duration: timedelta,
    row_count: int,
    partition_columns: Sequence[str],
) -> RowCondition:
    """Select the rows from the first to the last that meet `condition`, and the history before them.

    The order is that of `time_column` or, if it is None, that of the key. The history is the rows within `duration`,
    and `row_count` earlier rows for each combination of `partition_columns` among the rows that meet `condition`.
    """
    key_columns = [snapshot.compose_column(name) for name in snapshot.key]
    position_columns = [snapshot.compose_column(time_column)] if time_column else key_columns
    position = join_sql(position_columns)
    descending = join_sql(compose("{column} DESC", column=column) for column in [*position_columns, *key_columns])
    # OFFSET 0 prevents a plan that follows the index on the position through the whole table.
    target_rows = compose(
        "FROM (SELECT * {from_clause} AND ({condition}) AND ({position}) IS NOT NULL OFFSET 0) AS snapshot_row",
        from_clause=snapshot.from_clause,
        condition=condition,
        position=position,
    )
    offset = compose(" - {duration}", duration=duration) if time_column else SQL("")

    def compose_bound(values: Composable, order: Composable) -> Composable:
        template = "(SELECT {values} {target_rows} ORDER BY {order} LIMIT 1)"
        return compose(template, values=values, target_rows=target_rows, order=order)

    start = compose_bound(position + offset, position)
    # An index serves each alternative. The range of the first column lets the planner estimate that it is narrow.
    return compose(
        """{first_column} BETWEEN {first_start} AND {first_end} AND ({position}) >= {start} AND ({position}) <= {end}
           OR ({condition})
           OR snapshot_row.key = ANY(ARRAY(
               SELECT earlier_row.key
               FROM (SELECT DISTINCT {partition} AS label {target_rows}) AS target_partition, LATERAL (
                   SELECT key {from_clause} AND ({position}) < {start} AND {partition} = target_partition.label
                   ORDER BY {descending} LIMIT {row_count}
               ) AS earlier_row
           ))""",
        first_column=position_columns[0],
        first_start=compose_bound(position_columns[0] + offset, position),
        first_end=compose_bound(position_columns[0], descending),
        end=compose_bound(position, descending),
        position=position,
        condition=condition,
        start=start,
        target_rows=target_rows,
        descending=descending,
        partition=compose("ROW({columns})::text", columns=join_sql(map(snapshot.compose_column, partition_columns))),
        from_clause=snapshot.from_clause,
        row_count=row_count,
    )
