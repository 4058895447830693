"""Classification of the stored readings that the source lacks.

A reading can be absent because the source aged it out, because its table is being reloaded, or because a user deleted
it. Only in the last case is it deleted from the store. The functions read the temporary tables of
`ReadingSynchronizer.sync_changes`, and set `changed_days.action` for each unit and day:

- `replace`: the source's readings replace the day's, and the missing readings are soft-deleted.
- `age_out`: the missing readings precede the range that the source covers densely, and are kept.
- `defer`: the missing readings are in that range, but a guard keeps them until the user confirms the loss.
- `keep`: the source has no dense range to compare with, as after a TRUNCATE, so the missing readings are kept.

The table is analyzed after its actions change, because stale statistics turn the joins on it into nested loops.
"""

from datetime import datetime

from mfg_ops.store.database import Database, compose
from mfg_ops.store.source.readings import ALL_TIME, ReadingSource

MIN_DENSE_DAYS = 3  # This many consecutive dense days start a range. Fewer may be misdated rows.
MAX_GAP_DAYS = 45  # A longer interval without readings ends a range.
MAX_LOST_FRACTION = 0.25  # Of a unit's readings in its dense ranges.
MIN_GUARDED_READINGS = 10


def classify_missing_readings(
    store: Database, group_name: str, source: ReadingSource, source_start: datetime | None, is_full_comparison: bool
) -> None:
    """Set the action of each day with missing readings to `replace`, `age_out` or `keep`.

    `source_start` is the earliest time in the source. With `is_full_comparison`, `source_days` has the entire history.
    """
    store.execute(
        """UPDATE changed_days
           SET action = CASE WHEN first_missing_time < {source_start} OR (aged_out AND source_count < stored_count)
                             THEN 'age_out' ELSE 'keep' END,
               is_first_missing = incomplete_days.is_first_missing
           FROM (
               SELECT unit, day, min(time) AS first_missing_time, bool_or(is_first) AS is_first_missing
               FROM missing_readings GROUP BY unit, day
           ) AS incomplete_days
           WHERE (changed_days.unit, changed_days.day) = (incomplete_days.unit, incomplete_days.day)""",
        source_start=source_start,
    )
    units = [row.unit for row in store.fetch_all("SELECT DISTINCT unit FROM changed_days WHERE action = 'keep'")]
    _count_source_readings(store, source, units, is_full_comparison)
    _find_dense_ranges(store, group_name, units, source.as_of)
    # The source's retention may end in the middle of a range's first day, which then lacks its first reading.
    store.execute(
        """UPDATE changed_days SET action = CASE
               WHEN day_coverage.day > range_start OR (day_coverage.day = range_start AND NOT is_first_missing)
                   THEN 'replace'
               WHEN day_coverage.day <= last_run_start THEN 'age_out'
               ELSE 'keep' END
           FROM day_coverage
           WHERE (day_coverage.unit, day_coverage.day) = (changed_days.unit, changed_days.day) AND action = 'keep';
           ANALYZE changed_days"""
    )


def defer_suspect_deletions(store: Database, source: ReadingSource, has_config_changed: bool) -> dict[str, int]:
    """Change `replace` to `defer` for each unit whose loss looks like a reload. Return their missing reading counts.

    A loss is suspect if it reaches MAX_LOST_FRACTION, or if, from some time on, more readings of a series are missing
    than present. Without its newest readings a unit would be forecast from an earlier state, possibly that of the
    previous filter. The second guard does not apply when the timestamps have shifted: after a change of the source
    config, or when most readings are missing although the count is nearly unchanged.
    """
    rows = store.fetch_all(
        """WITH lost_readings AS (
               SELECT unit, time, series_index FROM missing_readings JOIN changed_days USING (unit, day)
               WHERE action = 'replace'
           ), unit_totals AS (
               SELECT unit, lost_count, sum(stored_count) AS stored_total, sum(source_count) AS source_total
               FROM day_coverage
               JOIN (SELECT unit, count(*) AS lost_count FROM lost_readings GROUP BY unit) AS lost_counts USING (unit)
               WHERE day >= range_start GROUP BY unit, lost_count
           ), deficits AS (
               SELECT unit, series_index, time, 1.0 AS deficit FROM lost_readings
               UNION ALL
               SELECT unit, series_index, time, -1 FROM incoming_readings WHERE time <= {as_of}
               UNION ALL
               SELECT unit, series_index, day, -source_count::numeric / {series_count}
               FROM day_coverage, generate_series(1, {series_count}) AS series_index
               WHERE NOT EXISTS (SELECT FROM changed_days WHERE (unit, day) = (day_coverage.unit, day_coverage.day))
           ), truncated_units AS (
               SELECT DISTINCT unit FROM (
                   SELECT unit, sum(deficit) OVER (PARTITION BY unit, series_index ORDER BY time DESC) AS deficit
                   FROM deficits WHERE unit IN (SELECT unit FROM unit_totals)
               ) AS cumulative WHERE deficit > 0
           )
           SELECT unit, lost_count FROM unit_totals
           WHERE stored_total - source_total >= greatest({max_fraction} * stored_total, {min_count})
              OR (unit IN (TABLE truncated_units) AND NOT {has_config_changed} AND NOT (
                      2 * lost_count > stored_total AND stored_total - source_total < {max_fraction} * stored_total
                  ))
           ORDER BY unit""",
        as_of=source.as_of,
        series_count=len(source.group.measured_columns) if source.group.tags else 1,
        max_fraction=MAX_LOST_FRACTION,
        min_count=MIN_GUARDED_READINGS,
        has_config_changed=has_config_changed,
    )
    store.execute(
        """UPDATE changed_days SET action = 'defer'
           WHERE action = 'replace' AND unit = ANY({units}::text[])
             AND (unit, day) IN (SELECT unit, day FROM missing_readings);
           ANALYZE changed_days""",
        units=[row.unit for row in rows],
    )
    return dict(rows)


def _count_source_readings(store: Database, source: ReadingSource, units: list[str], is_full_comparison: bool) -> None:
    """Create `source_day_counts`, with the source's number of readings for every day of `units`."""
    if is_full_comparison or not units:
        store.execute(
            """CREATE TEMP TABLE source_day_counts ON COMMIT DROP AS
               SELECT unit, day, source_count FROM source_days WHERE unit = ANY({units}::text[])""",
            units=units,
        )
        return
    query = compose(
        "SELECT unit, time::date, count(*) FROM ({readings}) AS readings WHERE unit = ANY({units}) GROUP BY 1, 2",
        readings=source.compose_query([ALL_TIME]),
        units=units,
    )
    columns = 'unit text COLLATE "C", day date, source_count bigint'
    store.copy_to_temp_table("source_day_counts", columns, source.table.database, query)


def _find_dense_ranges(store: Database, group_name: str, units: list[str], as_of: datetime) -> None:
    """Create `day_coverage`, with the counts of every day of `units` and the start of the dense range in its segment.

    A day is dense if the source has at least half as many readings as the store. An aged-out day or a long gap starts
    a new segment, so old rows in the source are no evidence about the days after it. A segment's dense range extends
    from its first run of dense days to its end.
    """
    store.execute(
        """CREATE TEMP TABLE day_coverage ON COMMIT DROP AS
           WITH stored AS (
               SELECT unit, day, aged_out,
                      CASE WHEN last_time <= {as_of} THEN reading_count
                           ELSE (SELECT count(*) FROM unnest(times) AS time WHERE time <= {as_of}) END AS stored_count
               FROM reading_days WHERE "group" = {group_name} AND unit = ANY({units}::text[]) AND day <= {as_of}::date
           ), days AS (
               SELECT unit, day,
                      coalesce(source.source_count, 0) AS source_count,
                      coalesce(stored.stored_count, 0) AS stored_count,
                      (action = 'age_out'
                       OR (stored.aged_out AND coalesce(source.source_count, 0) < stored.stored_count)
                      ) IS TRUE AS aged_out,
                      day - lag(day) OVER (PARTITION BY unit ORDER BY day) AS gap_days
               FROM stored FULL JOIN source_day_counts AS source USING (unit, day)
               LEFT JOIN changed_days USING (unit, day)
           ), segments AS (
               SELECT *, source_count > 0 AND 2 * source_count >= stored_count AND NOT aged_out AS is_dense,
                      count(*) FILTER (WHERE aged_out OR gap_days > {max_gap})
                          OVER (PARTITION BY unit ORDER BY day) AS segment
               FROM days
           ), dense_runs AS (
               SELECT *, bool_and(is_dense) OVER (
                   PARTITION BY unit, segment ORDER BY day ROWS BETWEEN CURRENT ROW AND {following_days} FOLLOWING
               ) AS starts_run FROM segments
           )
           SELECT unit, day, source_count, stored_count,
                  min(day) FILTER (WHERE starts_run) OVER (PARTITION BY unit, segment) AS range_start,
                  max(day) FILTER (WHERE starts_run) OVER (PARTITION BY unit) AS last_run_start
           FROM dense_runs;
           ANALYZE day_coverage, changed_days""",
        group_name=group_name,
        units=units,
        as_of=as_of,
        max_gap=MAX_GAP_DAYS,
        following_days=MIN_DENSE_DAYS - 1,
    )
