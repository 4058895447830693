"""Measure window features: their speed beside an indexed SQL range join, and their accuracy on the ladle data.

Usage: python benchmarks/window_features.py [speed] [ladle] [--scale FRACTION]
"""

import argparse
import io
from datetime import UTC, datetime, timedelta
from importlib import import_module

import numpy as np
import pandas as pd
from common import (
    SHARED_DIRECTORY,
    execute_sql,
    open_temporary_plant,
    print_table,
    run_command,
    run_in_subprocess,
    time_call,
)

from mfg_ops.config import get_config_path
from mfg_ops.context import PlantContext
from mfg_ops.embedded import open_plant
from mfg_ops.enums import DagName
from mfg_ops.steps.plan import build_plan
from mfg_ops.steps.runner import execute_step, start_run
from mfg_ops.store.repositories import records

RECORD_COUNT = 100_000
READINGS_PER_RECORD = 200
LINE_COUNT = 10
READING_INTERVAL = timedelta(seconds=18)  # Each line has one record an hour.
NEW_FRACTION = 0.01
START_TIME = datetime(2024, 1, 1, tzinfo=UTC)
# With windows of 1h, each reading is in exactly one window, which is the best case for the range join.
WINDOWS_BY_TABLE = {"lab_1h": ["1h"], "lab_1h_8h": ["1h", "8h"]}
JOINED_FRACTIONS = {"lab_1h": 1, "lab_1h_8h": 0.1}  # The join's time is linear in the records, and is scaled up.

INSERT_ROWS = """
INSERT INTO readings SELECT line, at, 900 + 10 * random()
FROM generate_series(timestamptz '{start}' + interval '{interval}', '{end}', '{interval}') AS at,
     generate_series(1, {line_count}) AS line;
INSERT INTO lab (line, at, strength) SELECT line, at - line * interval '1 minute', 50 * random()
FROM generate_series(timestamptz '{start}' + interval '1 hour', '{end}', '1 hour') AS at,
     generate_series(1, {line_count}) AS line"""
# The statistics are not weighted by time, which spares the query a window function.
RANGE_JOIN = """
LEFT JOIN LATERAL (
    SELECT avg(heat) AS mean_{window}, stddev_pop(heat) AS std_{window}, min(heat) AS min_{window},
           max(heat) AS max_{window}, (array_agg(heat ORDER BY at))[1] AS first_{window},
           (array_agg(heat ORDER BY at))[count(*)] AS last_{window},
           3600 * regr_slope(heat, date_part('epoch', at)) AS slope_{window}, sum(heat) AS sum_{window},
           count(*) AS count_{window}
    FROM readings WHERE line = lab.line AND at > lab.at - interval '{window}' AND at <= lab.at
) AS window_{window} ON true"""


LADLE_TEST_FRACTION = 0.25
# A heat's last temperature is the target. It is NULL if that reading is blank, or is also the first.
HEATS_QUERY = """
SELECT heat, max(time) AS at, (array_agg(temperature ORDER BY time))[1] AS first_temperature,
       CASE WHEN count(*) > 1 THEN (array_agg(temperature ORDER BY time DESC))[1] END AS final_temperature
FROM ladle_temperature GROUP BY heat"""
LADLE_SENSORS = {
    "arc": {"table": "ladle_arc", "time": "start", "join": "heat", "bounds": {"reactive_power": [0, None]}},
    "additions": {
        "table": "ladle_additions",
        "time": "time",
        "join": "heat",
        "tags": {"tag": "material", "value": "amount"},
        "statistics": "sum",
        "min_coverage": 0,
    },
}


def insert_rows(source_url: str, start: datetime, end: datetime) -> None:
    execute_sql(source_url, INSERT_ROWS.format(start=start, end=end, interval=READING_INTERVAL, line_count=LINE_COUNT))


def time_sync_step(table_name: str, as_of: datetime) -> float:
    """Return the seconds that the table's nightly sync takes, without the imports."""
    for module_name in ("pyarrow.csv", "mfg_ops.steps.sync_table", "mfg_ops.steps.sensor_features"):
        import_module(module_name)
    with open_plant(get_config_path()) as plant:
        sync_step = build_plan(plant.config, DagName.NIGHTLY, table_name)[0]
        run = start_run(plant, DagName.NIGHTLY, str(datetime.now(UTC)), as_of.isoformat(), [sync_step])
        _, seconds = time_call(execute_step, plant, run, sync_step)
    return seconds


def time_range_join(plant: PlantContext, table_name: str, record_count: int) -> float:
    """Return the seconds that the range join takes for all records. Assert that the sync has the same statistics."""
    source_url = plant.services.get_url("source")
    windows = WINDOWS_BY_TABLE[table_name]
    joins = "".join(RANGE_JOIN.format(window=window) for window in windows)
    sample_count = round(record_count * JOINED_FRACTIONS[table_name])
    statement = f"CREATE UNLOGGED TABLE joined_{table_name} AS SELECT * FROM lab {joins} WHERE id <= {sample_count}"
    _, seconds = time_call(execute_sql, source_url, "SET jit = off", statement)

    names = [f"{statistic}_{windows[-1]}" for statistic in ("max", "last", "sum", "count")]
    with plant.open_source() as source, plant.open_store() as store:
        expected = source.fetch_all(f"SELECT {', '.join(names)} FROM joined_{table_name} ORDER BY id")
        snapshot = records.require_latest_snapshot(store, table_name)
        actual = records.read_records(store, snapshot, [f"kiln.heat.{name}" for name in names])[:sample_count]
    warmup_count = 8 * LINE_COUNT  # The first windows are mostly empty.
    np.testing.assert_allclose(actual[warmup_count:], np.array(expected[warmup_count:], dtype=float))
    return seconds / JOINED_FRACTIONS[table_name]


def build_speed_tables() -> dict[str, object]:
    """Return the `tables` section of the simulated plant."""
    sensor = {"table": "readings", "time": "at", "join": "line"}
    return {"lab": {"key": "id", "time": "at"}} | {
        name: {"from": "lab", "key": "id", "time": "at", "sensors": {"kiln": sensor | {"windows": windows}}}
        for name, windows in WINDOWS_BY_TABLE.items()
    }


def get_end_time(record_count: float) -> datetime:
    return START_TIME + timedelta(hours=round(record_count / LINE_COUNT))


def create_speed_data(plant: PlantContext, record_count: int) -> None:
    source_url = plant.services.get_url("source")
    execute_sql(
        source_url,
        "CREATE UNLOGGED TABLE readings (line integer, at timestamptz, heat float8)",
        "CREATE TABLE lab (id serial PRIMARY KEY, line integer, at timestamptz, strength float8)",
    )
    insert_rows(source_url, START_TIME, get_end_time(record_count))
    execute_sql(source_url, "CREATE INDEX ON readings (line, at)", "VACUUM ANALYZE readings, lab")


def measure_speed(plant: PlantContext, record_count: int) -> None:
    """Time the first sync, the range join, and a sync after NEW_FRACTION more rows."""
    end_time = get_end_time(record_count)
    results = {"lab": {"first sync s": run_in_subprocess(time_sync_step, "lab", end_time)[0]}}  # It has no sensors.
    for name in WINDOWS_BY_TABLE:
        seconds, peak_memory = run_in_subprocess(time_sync_step, name, end_time)
        join_seconds = time_range_join(plant, name, record_count)
        results[name] = {"range join s": join_seconds, "first sync s": seconds, "peak GiB": peak_memory}
    later_time = get_end_time(record_count * (1 + NEW_FRACTION))
    insert_rows(plant.services.get_url("source"), end_time, later_time)
    for name, result in results.items():
        result["1% new s"], _ = run_in_subprocess(time_sync_step, name, later_time)
    title = f"{record_count:,} records, {record_count * READINGS_PER_RECORD:,} simulated readings"
    print_table(title, pd.DataFrame(results).T, digits=2)


def measure_ladle() -> None:
    """Train on the first heats through the CLI, and predict the others from a file without the target."""
    tables = {"heats": {"query": HEATS_QUERY, "key": "heat", "time": "at", "sensors": LADLE_SENSORS}}
    models = {"temperature": {"kind": "regression", "table": "heats", "target": "final_temperature"}}
    paths = {name: SHARED_DIRECTORY / f"data/ladle_{name}.csv.gz" for name in ("temperature", *LADLE_SENSORS)}
    with open_temporary_plant(tables=tables, models=models) as plant:
        for name, path in paths.items():
            run_command("load", path, "--table", f"ladle_{name}")
        with plant.open_source() as source:
            heats = pd.DataFrame(source.fetch_all(f"{HEATS_QUERY} ORDER BY at")).dropna(subset="final_temperature")
        training_count = round(len(heats) * (1 - LADLE_TEST_FRACTION))
        training_heats = heats[:training_count]
        test_heats = heats[training_count:]
        run_command("run", "--only", "temperature", "--as-of", training_heats["at"].iloc[-1].isoformat())
        test_path = get_config_path().with_name("test.csv")
        test_heats.drop(columns="final_temperature").to_csv(test_path, index=False)
        reading_options = [f"--readings={name}={paths[name]}" for name in LADLE_SENSORS]
        output = pd.read_csv(io.StringIO(run_command("predict", "temperature", test_path, *reading_options)))

    training_median = training_heats["final_temperature"].astype(float).median()
    actual = test_heats["final_temperature"].to_numpy(dtype=float)
    results = {
        "training heats": training_count,
        "test heats": len(actual),
        "abstentions": output["prediction"].isna().sum(),  # They are scored as the training median.
        "MAE": (output["prediction"].fillna(training_median) - actual).abs().mean(),
        "MAE of the median": np.abs(training_median - actual).mean(),
    }
    print_table("The final temperature of ladle heats", pd.DataFrame([results]), digits=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["speed", "ladle"])
    parser.add_argument("--scale", type=float, default=1, help="The fraction of the simulated rows.")
    arguments = parser.parse_args()
    parts = arguments.parts or ["speed", "ladle"]
    if "ladle" in parts:
        measure_ladle()
    if "speed" in parts:
        record_count = round(RECORD_COUNT * arguments.scale)
        with open_temporary_plant(tables=build_speed_tables()) as plant:
            create_speed_data(plant, record_count)
            measure_speed(plant, record_count)


if __name__ == "__main__":
    main()
