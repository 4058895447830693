"""The retention of partial snapshots, of which the scoring runs can add a hundred a day to each table."""

from datetime import datetime

from mfg_ops.store.database import Database
from mfg_ops.store.repositories.records import get_snapshot


def prune_partial_snapshots(store: Database, table_name: str, cutoff: datetime) -> None:
    """Prune the partial snapshots that a full snapshot superseded before `cutoff`.

    Their column lists are cleared, and the row versions that belong to no full snapshot are deleted. The id and the
    as-of time of a pruned snapshot remain, because its predictions refer to them.
    """
    with store.open_transaction():
        layouts = store.fetch_all(
            """WITH pruned AS (
                   UPDATE snapshots SET columns = '{{}}', units = '{{}}', sensor_columns = '{{}}'
                   WHERE table_name = {table_name} AND is_partial AND columns::text <> '{{}}' AND id < (
                       SELECT max(id) FROM snapshots
                       WHERE table_name = {table_name} AND NOT is_partial AND as_of < {cutoff}
                   ) RETURNING id, layout_id
               ) SELECT layout_id, array_agg(id) AS snapshot_ids FROM pruned GROUP BY layout_id""",
            table_name=table_name,
            cutoff=cutoff,
        )
        for layout in layouts:
            store.execute(
                """DELETE FROM {table} WHERE added_in = ANY({snapshot_ids}) AND removed_in <= (
                       SELECT min(id) FROM snapshots
                       WHERE table_name = {table_name} AND NOT is_partial AND id > added_in
                   )""",
                table=get_snapshot(store, layout.layout_id).table,
                snapshot_ids=layout.snapshot_ids,
                table_name=table_name,
            )
