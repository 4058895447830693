"""Response times of the web UI, for 1,008 simulated filters, a year of history and three million predictions.

python benchmarks/pages.py
"""

import numpy as np
import pandas as pd
import requests
import yaml
from common import execute_sql, open_temporary_plant, print_table, run_command, time_call
from plant_data import AS_OF, load_tables, simulate_plant

from mfg_ops.demo.filters import READINGS_PER_DAY, simulate_filter_readings
from mfg_ops.demo.simulation import DEMO_CONFIG_PATH
from mfg_ops.embedded.airflow import ADMIN_USERNAME
from mfg_ops.kinds.remaining_life.accuracy_report import update_stored_report
from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
from mfg_ops.store.repositories.records import require_latest_snapshot

FLEET_COUNT = 84  # Each simulated fleet has 12 units.
HISTORY_DAYS = 365
PREDICTION_COUNT = 1_000_000  # For each of LARGE_MODELS, which has one model of each kind.
LARGE_MODELS = ("moulding_defects", "cement_strength", "compressor")
REQUEST_COUNT = 8
PAGE_PATHS = [
    "",
    *(f"predictions?model={name}" for name in LARGE_MODELS),
    "predictions?model=moulding_defects&result=all&since=2026-01-01&until=2026-03-31",
    "predictions?model=moulding_defects&result=no_prediction",
    "predictions?model=moulding_defects&key=17",
    "filters",
    "filters/air_filters?unit=AHU-01-0",
    "filters/air_filters/accuracy",
    "plan",
    "models",
    *(f"models/{name}" for name in (*LARGE_MODELS, "air_filters")),
    "data",
    "data/cement_lab",
    "data/cement_lab?column=cao_pct&page=20",
    "data/cement_lab?key=C-0017",
    "alerts",
    "filters/calendar.ics",
    "filters/air_filters/history.svg?unit=AHU-01-0",
    "filters/air_filters/forecasts.svg?unit=AHU-01-0",
    "models/moulding_defects/scores.svg",
    "models/cement_strength/charts/predictions.svg",
    "models/compressor/charts/control.svg",
]

# Replicates one model's predictions with their rows and imputed cells. The copies have distinct keys, and precede the
# real rows at intervals of 30 seconds.
REPLICATE_PREDICTIONS_SQL = """
CREATE TEMP TABLE copies ON COMMIT DROP AS
SELECT key AS original_key, index || '/' || key AS copy_key,
       min(time) OVER () - row_number() OVER (ORDER BY index, time DESC) * interval '30 seconds' AS copy_time
FROM predictions, generate_series(1, {row_count} / {original_count}) AS index WHERE model = {model};
ANALYZE copies;

INSERT INTO predictions
SELECT copy.* FROM predictions AS original JOIN copies ON key = original_key,
     jsonb_populate_record(original, jsonb_build_object('key', copy_key, 'time', copy_time)) AS copy
WHERE original.model = {model};

INSERT INTO {table}
SELECT copy.* FROM {table} AS original JOIN copies ON key = original_key,
     jsonb_populate_record(original, jsonb_build_object('key', copy_key)) AS copy;

INSERT INTO imputed_cells
SELECT copy.* FROM imputed_cells AS original JOIN copies ON key = original_key,
     jsonb_populate_record(original, jsonb_build_object('key', copy_key)) AS copy
WHERE original.table_name = {table_name}
"""

# Replicates the rows of one real nightly run over the preceding year, with a nightly run each day and a monitoring run
# each hour. The copies have negative ids, so that they sort before the real rows.
REPLICATE_HISTORY_SQL = """
SET search_path = mfg_ops;
CREATE TEMP TABLE past_days AS
SELECT day_count, day_count * interval '1 day' AS time_offset FROM generate_series(1, 365) AS day_count;

CREATE TEMP TABLE past_forecasts AS SELECT forecasts.*, time_offset FROM forecasts, past_days;
UPDATE past_forecasts SET as_of = as_of - time_offset;
ALTER TABLE past_forecasts DROP time_offset;
INSERT INTO forecasts TABLE past_forecasts;

INSERT INTO runs (id, dag, key, as_of, state, started_at, finished_at, is_full_run) OVERRIDING SYSTEM VALUE
SELECT -hour_count, CASE WHEN hour_count % 24 = 0 THEN 'night' ELSE 'watch' END, hour_count,
       as_of - hour_count * interval '1 hour', state, started_at, finished_at, true
FROM runs, generate_series(1, 365 * 24) AS hour_count WHERE id = 1;

INSERT INTO run_steps (run_id, step, position, state, seconds, message, metrics)
SELECT runs.id, step, position, run_steps.state, seconds, message, metrics FROM runs, run_steps
WHERE runs.id < 0 AND run_id = 1 AND (dag = 'night' OR step LIKE 'filters%');

INSERT INTO reviews (model, version, champion, as_of, cache_key, verdict, is_blocked, was_better, trained_at, score)
SELECT model, -day_count, champion, as_of - time_offset, cache_key, verdict, is_blocked, false,
       trained_at - time_offset, score
FROM reviews, past_days WHERE version = 1;

INSERT INTO monitoring_results (model, snapshot_id, version, as_of, live_row_count, live_score, drift)
SELECT model, -day_count, version, as_of - time_offset, 500, 0.8, '[]' FROM monitoring_results, past_days;

-- Each unit has a resolved alert every 90 days, with 12 reminders.
INSERT INTO alerts ("group", unit, kind, severity, max_severity, text, causes, raised_at, resolved_at)
SELECT "group", unit, 'filter_life', 'critical', 'critical', repeat('x', 100), '{}', as_of - time_offset, as_of
FROM latest_forecast_keys, past_days WHERE day_count % 90 = 0;
INSERT INTO notifications (alert_id, created_at, reason, severity, text)
SELECT id, raised_at + time_offset, 'reminder', severity, text FROM alerts, past_days
WHERE resolved_at IS NOT NULL AND day_count <= 12;

ANALYZE
"""


def simulate_daily_readings():
    """Return the last reading of each day for `FLEET_COUNT` simulated fleets, with distinct unit names."""
    rng = np.random.default_rng(101)
    fleets = []
    for fleet_index in range(FLEET_COUNT):
        readings = simulate_filter_readings(rng, AS_OF, HISTORY_DAYS)[READINGS_PER_DAY - 1 :: READINGS_PER_DAY]
        fleets.append(readings.assign(filter_id=readings["filter_id"] + f"-{fleet_index}"))
    return pd.concat(fleets)


def measure_page(session, url):
    """Return the milliseconds of the first request for `url`, and the median and maximum of the later requests."""
    milliseconds = []
    for _ in range(REQUEST_COUNT):
        response, seconds = time_call(session.get, url)
        response.raise_for_status()
        milliseconds.append(1000 * seconds)
    first, *later = milliseconds
    return {"first": first, "median": np.median(later), "max": max(later)}


def open_admin_session(airflow):
    """Return an HTTP session that is logged in to `airflow`."""
    credentials = {"username": ADMIN_USERNAME, "password": airflow.get_password(ADMIN_USERNAME)}
    response = requests.post(f"http://{airflow.address}/auth/token", json=credentials)
    session = requests.Session()
    session.cookies["_token"] = response.json()["access_token"]
    return session


def measure_pages(airflow):
    """Log in to `airflow`, and return the response times with one row for each of `PAGE_PATHS`."""
    airflow_url = f"http://{airflow.address}"
    with open_admin_session(airflow) as session:
        timings = {path or "overview": measure_page(session, f"{airflow_url}/plant/{path}") for path in PAGE_PATHS}
    return pd.DataFrame(timings).T


def build_config():
    config = yaml.safe_load(DEMO_CONFIG_PATH.read_text())
    for model_config in config["models"].values():
        if "budget" in model_config:
            model_config["budget"] = 1
    return config


def replicate_predictions(plant, model_name):
    table_name = plant.config.models[model_name].table
    with plant.open_store() as store, store.open_transaction():
        snapshot = require_latest_snapshot(store, table_name)
        store.execute(
            REPLICATE_PREDICTIONS_SQL,
            model=model_name,
            table=snapshot.table,
            table_name=table_name,
            row_count=PREDICTION_COUNT,
            original_count=snapshot.row_count,
        )
        count = store.fetch_value("SELECT count(*) FROM predictions WHERE model = {model}", model=model_name)
    assert count >= PREDICTION_COUNT, f"{model_name} has only {count:,} predictions."


def update_accuracy_reports(plant):
    """Score the replicated forecasts, as the next nightly run would. Otherwise the accuracy page is empty."""
    as_of = AS_OF.tz_localize(plant.config.zone).to_pydatetime()
    with plant.open_store() as store:
        for name, group in plant.config.filters.items():
            update_stored_report(FilterGroupData(store, name, group, as_of), plant.config)


def populate_store(plant):
    """Run one nightly run on simulated tables, and replicate its results."""
    plant.services.acquire(plant.services.mlflow)
    load_tables(plant, simulate_plant(1).tables | {"filter_readings": simulate_daily_readings()})
    run_command("run", "--as-of", AS_OF.isoformat())
    for model_name in LARGE_MODELS:
        replicate_predictions(plant, model_name)
    execute_sql(plant.services.get_url("store"), REPLICATE_HISTORY_SQL)
    update_accuracy_reports(plant)


def main():
    with open_temporary_plant(**build_config()) as plant:
        populate_store(plant)
        plant.services.acquire(plant.services.airflow)
        print_table("Milliseconds", measure_pages(plant.services.airflow), digits=0)


if __name__ == "__main__":
    main()
