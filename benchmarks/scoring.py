"""The duration of `mfg-ops score` for 1,000 new rows, in a small and a large table of simulated parts.

    python benchmarks/scoring.py [--kind KIND] [--rows N] [--no-time] [--dag] [--directory PATH [--prepare SECONDS]]

With `--directory`, the plants are kept and used again. `--prepare` only fills them, for about that many seconds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd
import yaml
from common import execute_sql, print_table, run_command, time_call

from mfg_ops.context import PlantContext
from mfg_ops.embedded import EmbeddedServices, open_plant
from mfg_ops.store.database import connect

SMALL_ROW_COUNT = 20_000
TRAINING_ROW_COUNT = 5_000
NEW_ROW_COUNT = 1_000
FILL_ROW_COUNT = 250_000
REPETITION_COUNT = 3
START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
ROW_INTERVAL = timedelta(minutes=15) / NEW_ROW_COUNT
POLL_INTERVAL_SECONDS = 0.2
LIBRARY_IMPORTS = "import lightgbm, numpy, pandas, psycopg2, sklearn"
MODELS = {
    "classification": {"target": "result", "ignore": ["strength"], "methods": "lightgbm", "budget": 2},
    "regression": {"target": "strength", "ignore": ["result"], "label_delay": "10m", "spec": {"min": 37}, "budget": 2},
    "anomaly": {"mode": "line", "ignore": ["result", "strength"]},
}
# About 5% of the parts are defective.
SELECT_PARTS = """
SELECT id, timestamptz '{start}' + id * interval '{seconds} s' AS at, 200 + 10 * a AS heat, 50 + 5 * b AS speed,
       900 + 40 * a + 30 * random() AS power, random() AS humidity, (ARRAY['north', 'south'])[1 + id % 2] AS line,
       CASE WHEN a + b + 0.2 * random() > 1.47 THEN 'bad' ELSE 'good' END AS result, 40 + 2 * a + random() AS strength
FROM (SELECT id, 2 * random() - 1 AS a, 2 * random() - 1 AS b
      FROM generate_series({first_id}, {last_id}) AS id) AS draws"""


class PartsPlant:
    """A plant with one table of parts and one model."""

    def __init__(self, context: PlantContext) -> None:
        self.context = context
        self.source_url = context.services.get_url("source")
        self.store_url = context.services.get_url("store")
        execute_sql(self.source_url, f"CREATE TABLE IF NOT EXISTS parts AS {format_query(1, 0)}")

    def count_rows(self) -> int:
        with connect(self.source_url, "source") as source:
            return source.fetch_value("SELECT coalesce(max(id), 0) FROM parts")

    def insert_rows(self, row_count: int) -> str:
        """Append `row_count` parts, and return the time of the last one."""
        last_id = self.count_rows() + row_count
        insert_statement = f"INSERT INTO parts {format_query(last_id - row_count + 1, last_id)}"
        execute_sql(self.source_url, f"SELECT setseed(1.0 / {last_id})", insert_statement)
        return (START_TIME + last_id * ROW_INTERVAL).isoformat()

    def fill_table(self, row_count: int, deadline: float) -> bool:
        """Train a champion, and score rows until there are `row_count`. Return False if `deadline` passes first."""
        if self.count_rows() == 0:
            run_command("run", "--as-of", self.insert_rows(TRAINING_ROW_COUNT))
        while (missing_count := row_count - self.count_rows()) > 0:
            if time.monotonic() > deadline:
                return False
            self.create_indexes()
            run_command("score", "--as-of", self.insert_rows(min(missing_count, FILL_ROW_COUNT)))
            if missing_count <= FILL_ROW_COUNT:
                execute_sql(self.store_url, "VACUUM ANALYZE")  # Autovacuum does this in a running plant.
                execute_sql(self.source_url, "VACUUM ANALYZE")
        return True

    def create_indexes(self) -> None:
        execute_sql(
            self.source_url,
            "CREATE UNIQUE INDEX IF NOT EXISTS parts_by_id ON parts (id)",
            "CREATE INDEX IF NOT EXISTS parts_by_time ON parts (at)",
        )

    def count_read_rows(self) -> int:
        """Return the number of table rows and index entries that the source and the store have read so far."""
        query = """SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
                          + coalesce((SELECT sum(idx_tup_read) FROM pg_stat_user_indexes), 0)"""
        time.sleep(POLL_INTERVAL_SECONDS)  # A closed connection's server process reports its counts as it exits.
        with connect(self.source_url, "source") as source, connect(self.store_url, "store") as store:
            return int(source.fetch_value(query) + store.fetch_value(query))

    def measure_command(self) -> dict[str, float]:
        """Return the median duration of `score` for `NEW_ROW_COUNT` new rows, and the rows that its last run read."""
        durations = []
        for _ in range(REPETITION_COUNT):
            as_of = self.insert_rows(NEW_ROW_COUNT)
            read_count = self.count_read_rows()
            durations.append(time_call(run_command, "score", "--as-of", as_of)[1])
            read_count = self.count_read_rows() - read_count
        with connect(self.store_url, "store") as store:
            scored_count = store.fetch_value("SELECT count(*) FROM mfg_ops.predictions WHERE is_current")
        assert scored_count == self.count_rows()
        return {"seconds": statistics.median(durations), "rows read": read_count}

    def measure_dag(self) -> float:
        """Start Airflow, and return the seconds from the trigger of the scoring DAG to its end."""
        services = self.context.services
        assert isinstance(services, EmbeddedServices)
        services.acquire(services.airflow)
        client = services.airflow.create_client()
        self.insert_rows(NEW_ROW_COUNT)
        dag_run = client.trigger_dag("mfg_ops_score")
        started_at = time.perf_counter()
        while (state := client.get_final_state(dag_run)) is None:
            time.sleep(POLL_INTERVAL_SECONDS)
        assert state == "success", run_command("status")
        return time.perf_counter() - started_at


def format_query(first_id: int, last_id: int) -> str:
    seconds = ROW_INTERVAL.total_seconds()
    return SELECT_PARTS.format(start=START_TIME.isoformat(), seconds=seconds, first_id=first_id, last_id=last_id)


@contextmanager
def open_parts_plant(directory: Path, kind: str, has_time: bool) -> Iterator[PartsPlant]:
    directory.mkdir(parents=True, exist_ok=True)
    table = {"key": "id", "impute": "median"} | ({"time": "at"} if has_time else {"ignore": ["at"]})
    model = {"kind": kind, "table": "parts"} | MODELS[kind]
    if not has_time:
        model.pop("label_delay", None)
    config_path = directory / "plant.yaml"
    config_path.write_text(yaml.safe_dump({"schedule": None, "tables": {"parts": table}, "models": {"model": model}}))
    with (
        patch.dict(os.environ, MFG_OPS_CONFIG=str(config_path), MFG_OPS_HOME=str(directory / "home")),
        open_plant(config_path) as context,
    ):
        yield PartsPlant(context)


def measure_import_time() -> float:
    command = [sys.executable, "-c", LIBRARY_IMPORTS]
    return statistics.median(time_call(subprocess.check_call, command)[1] for _ in range(REPETITION_COUNT))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=MODELS, default="classification")
    parser.add_argument("--rows", type=int, nargs="+", default=[SMALL_ROW_COUNT, 2_000_000])
    parser.add_argument("--no-time", action="store_true", help="Configure the table without its time column.")
    parser.add_argument("--dag", action="store_true", help="Time the DAG on the last table instead of the command.")
    parser.add_argument("--directory", type=Path)
    parser.add_argument("--prepare", type=float, metavar="SECONDS")
    options = parser.parse_args()
    deadline = time.monotonic() + (options.prepare or float("inf"))
    results = {}
    with nullcontext(options.directory) if options.directory else TemporaryDirectory() as directory:
        for row_count in options.rows[-1:] if options.dag else options.rows:
            plant_directory = Path(directory, f"{options.kind}-{row_count}")
            with open_parts_plant(plant_directory, options.kind, not options.no_time) as plant:
                is_filled = plant.fill_table(row_count, deadline)
                if options.prepare:
                    print(f"{plant.count_rows():,} of {row_count:,} rows: {'ready' if is_filled else 'run again'}")
                    continue
                plant.create_indexes()
                if options.dag:
                    print(f"The DAG took {plant.measure_dag():.1f} s on {row_count:,} rows.")
                    continue
                results["indexed", row_count] = plant.measure_command()
                execute_sql(plant.source_url, "DROP INDEX parts_by_id, parts_by_time")
                results["no index", row_count] = plant.measure_command()
    if results:
        table = pd.DataFrame(results).T.sort_index()
        import_seconds = measure_import_time()
        table["to the small table"] = table["seconds"] / table["seconds"].groupby(level=0).transform("first")
        table["to the imports"] = table["seconds"] / import_seconds
        print_table(f"score, {options.kind}; the imports take {import_seconds:.2f} s", table, digits=2)


if __name__ == "__main__":
    main()
