"""Time the record sync against dlt and pandas, and the reading sync for two history lengths and for a historian.

All tables are simulated.

Usage: python benchmarks/pulls.py [records] [peers] [sensors] [historian]
"""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from statistics import median_low
from tempfile import TemporaryDirectory

import pandas as pd
from common import execute_sql, open_temporary_plant, print_table, run_in_subprocess, time_call

from mfg_ops.config import get_config_path
from mfg_ops.context import PlantContext
from mfg_ops.embedded import open_plant
from mfg_ops.enums import DagName
from mfg_ops.steps.plan import build_plan
from mfg_ops.steps.runner import execute_step, start_run

RECORD_COUNTS = (200_000, 2_000_000)
READING_COUNTS = (5_000_000, 50_000_000)
UNIT_COUNT = 100
READING_INTERVAL = timedelta(minutes=10)
MONITORING_INTERVAL = timedelta(hours=1)
MONITORING_RUN_COUNT = 5
INITIAL_AS_OF = datetime(2026, 6, 1, 12, tzinfo=UTC)
GROUP_CONFIG = {"table": "readings", "unit": "unit", "time": "at", "signal": "dp", "limit": 500, "environment": "dust"}

SELECT_RECORDS = """
SELECT id::bigint, timestamp '2020-01-01' + id * interval '1 minute' AS at,
    'line ' || id % 7 AS line, (random() * 100)::numeric(5, 2)::float8 AS a, random() AS b, nullif(id % 50, 0) AS c,
    random() * 9 AS d, CASE WHEN random() < 0.1 THEN 'bad' ELSE 'good' END AS result
FROM generate_series({first_id}, {last_id}) AS id"""
CREATE_READINGS = "CREATE UNLOGGED TABLE readings (unit text, at timestamptz, dp float8, dust float8)"
# Each month's table has the primary key and the time index that Ignition creates.
CREATE_IGNITION_TABLES = f"""
CREATE TABLE sqlth_te AS SELECT id, 'F' || id || '/dp' AS tagpath FROM generate_series(1, {UNIT_COUNT}) AS id;
CREATE TABLE sqlth_partitions AS
SELECT to_char(month, '"sqlt_data_1_"YYYY_MM') AS pname, 0 AS blocksize, month,
       (date_part('epoch', month) * 1000)::bigint AS start_time
FROM (SELECT min(at), max(at) FROM readings) AS times,
     generate_series(date_trunc('month', min), max, '1 month') AS month;
DO $$ DECLARE partition record; BEGIN FOR partition IN TABLE sqlth_partitions LOOP
    EXECUTE format($create$
        CREATE UNLOGGED TABLE %1$I AS
        SELECT substr(unit, 2)::int AS tagid, NULL::bigint AS intvalue, dp AS floatvalue, 192 AS dataintegrity,
               (date_part('epoch', at) * 1000)::bigint AS t_stamp
        FROM readings WHERE at >= %2$L AND at < %2$L::timestamptz + interval '1 month';
        ALTER TABLE %1$I ADD PRIMARY KEY (tagid, t_stamp);
        CREATE INDEX ON %1$I (t_stamp)$create$, partition.pname, partition.month);
END LOOP; END $$"""


def insert_readings(source_url: str, first_time: datetime, last_time: datetime) -> None:
    """Insert a random reading for each unit and interval from `first_time` to `last_time`, inclusive."""
    execute_sql(
        source_url,
        f"""INSERT INTO readings SELECT 'F' || unit, at, 100 + random() * 400, random()
            FROM generate_series(timestamptz '{first_time}', '{last_time}', interval '{READING_INTERVAL}') AS at,
                 generate_series(1, {UNIT_COUNT}) AS unit""",
    )


def time_sync_step(
    dag_name: DagName = DagName.NIGHTLY, as_of: datetime = INITIAL_AS_OF, resource_name: str | None = None
) -> float:
    """Return the seconds that the first step of the plan or of `resource_name`, which is a sync, takes."""
    with open_plant(get_config_path()) as plant:
        sync_step = next(
            step for step in build_plan(plant.config, dag_name) if resource_name in (None, step.resource_name)
        )
        run = start_run(plant, dag_name, str(datetime.now(UTC)), as_of.isoformat(), [sync_step])
        _, seconds = time_call(execute_step, plant, run, sync_step)
    return seconds


def to_sqlalchemy_url(url: str) -> str:
    return url.replace(":", "+psycopg2:", 1)


def time_pandas_copy(source_url: str, store_url: str) -> float:
    """Return the seconds that `read_sql` and `to_sql` take to copy the table."""
    from sqlalchemy import create_engine

    source = create_engine(to_sqlalchemy_url(source_url))
    store = create_engine(to_sqlalchemy_url(store_url))

    def copy_table() -> None:
        pd.read_sql("SELECT * FROM lab", source).to_sql("pandas_copy", store, index=False, chunksize=50_000)

    _, seconds = time_call(copy_table)
    return seconds


def time_dlt_copy(source_url: str, store_url: str) -> float:
    """Return the seconds that dlt takes to copy the table, with its pyarrow backend and CSV loading."""
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    import dlt
    from dlt.sources.sql_database import sql_table

    with TemporaryDirectory() as directory:
        destination = dlt.destinations.postgres(store_url)
        pipeline = dlt.pipeline("benchmark", directory, destination=destination, dataset_name="dlt_copy")
        table = sql_table(to_sqlalchemy_url(source_url), "lab", backend="pyarrow", chunk_size=100_000)
        _, seconds = time_call(lambda: pipeline.run(table, loader_file_format="csv"))
    return seconds


@contextmanager
def open_record_plant(row_count: int, **config_sections: object) -> Iterator[PlantContext]:
    """Yield a plant whose source has the table `lab` with `row_count` rows, and whose store is empty."""
    with open_temporary_plant(tables={"lab": {"key": "id", "time": "at"}}, **config_sections) as plant:
        statement = f"CREATE TABLE lab AS {SELECT_RECORDS.format(first_id=1, last_id=row_count)}"
        execute_sql(plant.services.get_url("source"), statement, "VACUUM ANALYZE lab")
        yield plant


def run_record_benchmark() -> None:
    """Print the time and peak memory of the initial sync, and of later syncs with and without changes."""
    results = {}
    for row_count in RECORD_COUNTS:
        new_rows = SELECT_RECORDS.format(first_id=row_count + 1, last_id=row_count + row_count // 100)
        statements = {
            "initial sync": [],
            "no changes": [],
            "1% changed at random": ["UPDATE lab SET a = a + 1 WHERE random() < 0.01", "VACUUM lab"],
            "1% appended": [f"INSERT INTO lab {new_rows}", "VACUUM lab"],
        }
        with open_record_plant(row_count) as plant:
            for name, case_statements in statements.items():
                execute_sql(plant.services.get_url("source"), *case_statements)
                results[row_count, name] = run_in_subprocess(time_sync_step)
        # The stored rows of a table with a model get the indexes that the scoring run needs.
        with open_record_plant(row_count, models={"scrap": {"table": "lab", "target": "result"}}):
            results[row_count, "initial sync, with a model"] = run_in_subprocess(time_sync_step)
    table = pd.DataFrame(results, index=["seconds", "GB"]).T
    table["of the initial sync"] = table["seconds"] / table["seconds"].groupby(level=0).transform("first")
    print_table("Records", table, digits=2)


def run_peer_benchmark() -> None:
    """Print the time and peak memory of the initial sync, and of a copy by dlt and by pandas."""
    results = {}
    for row_count in RECORD_COUNTS:
        with open_record_plant(row_count) as plant:
            urls = plant.services.get_url("source"), plant.services.get_url("store")
            results[row_count, "initial sync"] = run_in_subprocess(time_sync_step)
            results[row_count, "dlt"] = run_in_subprocess(time_dlt_copy, *urls)
            results[row_count, "pandas"] = run_in_subprocess(time_pandas_copy, *urls)
    print_table("Copy of a record table", pd.DataFrame(results, index=["seconds", "GB"]).T, digits=2)


def run_reading_benchmark() -> None:
    """Print the time and peak memory of the initial sync, and of the syncs of later monitoring and nightly runs."""
    results = {}
    for reading_count in READING_COUNTS:
        with open_temporary_plant(filters={"air": GROUP_CONFIG}) as plant:
            source_url = plant.services.get_url("source")
            history_length = READING_INTERVAL * (reading_count // UNIT_COUNT - 1)
            execute_sql(source_url, CREATE_READINGS)
            insert_readings(source_url, INITIAL_AS_OF - history_length, INITIAL_AS_OF)
            execute_sql(source_url, "CREATE INDEX ON readings (at)", "VACUUM ANALYZE readings")
            results[reading_count, "initial sync"] = run_in_subprocess(time_sync_step)
            execute_sql(plant.services.get_url("store"), "VACUUM ANALYZE mfg_ops.reading_days")

            as_of = INITIAL_AS_OF
            monitoring_results = []
            for _ in range(MONITORING_RUN_COUNT):
                insert_readings(source_url, as_of + READING_INTERVAL, as_of + MONITORING_INTERVAL)
                as_of += MONITORING_INTERVAL
                monitoring_results.append(run_in_subprocess(time_sync_step, DagName.MONITORING, as_of))
            results[reading_count, f"monitoring, median of {MONITORING_RUN_COUNT}"] = median_low(monitoring_results)
            results[reading_count, "nightly"] = run_in_subprocess(time_sync_step, DagName.NIGHTLY, as_of)
    print_table("Readings", pd.DataFrame(results, index=["seconds", "GB"]).T, digits=2)


def run_historian_benchmark(reading_count: int = READING_COUNTS[-1]) -> None:
    """Print the time of the hourly sync from Ignition's tables, beside a plain table with the same readings."""
    plain_group = {"table": "readings", "unit": "unit", "time": "at", "signal": "dp", "limit": 500}
    ignition_group = {"historian": "ignition", "signal": "dp", "limit": 500}
    with open_temporary_plant(filters={"plain": plain_group, "ignition": ignition_group}) as plant:
        source_url = plant.services.get_url("source")
        first_time = INITIAL_AS_OF - READING_INTERVAL * (reading_count // UNIT_COUNT - 1)
        execute_sql(source_url, CREATE_READINGS)
        insert_readings(source_url, first_time, INITIAL_AS_OF + MONITORING_RUN_COUNT * MONITORING_INTERVAL)
        execute_sql(source_url, "CREATE INDEX ON readings (at)", CREATE_IGNITION_TABLES, "VACUUM ANALYZE")
        results = {}
        for group_name in plant.config.filters:
            results[group_name, "initial sync"] = time_sync_step(resource_name=group_name)
        execute_sql(plant.services.get_url("store"), "VACUUM ANALYZE mfg_ops.reading_days")
        for run_number in range(1, MONITORING_RUN_COUNT + 1):
            for group_name in plant.config.filters:
                as_of = INITIAL_AS_OF + run_number * MONITORING_INTERVAL
                results[group_name, f"monitoring {run_number}"] = time_sync_step(DagName.MONITORING, as_of, group_name)
    print_table(f"Seconds to sync {reading_count:,} readings", pd.Series(results).unstack(0), digits=2)


def main() -> None:
    benchmarks = {
        "records": run_record_benchmark,
        "peers": run_peer_benchmark,
        "sensors": run_reading_benchmark,
        "historian": run_historian_benchmark,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=benchmarks)
    for part in parser.parse_args().parts or benchmarks:
        benchmarks[part]()


if __name__ == "__main__":
    main()
