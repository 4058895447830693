"""Response times of the JSON API and the metrics in the embedded Airflow, for 10,000 simulated filters.

python benchmarks/api.py [DIRECTORY]

The plant is created in DIRECTORY and reused by later calls. The default is a temporary directory.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import requests
import yaml
from common import execute_sql, print_table, run_command, time_call

from mfg_ops.embedded import open_plant

UNIT_COUNT = 10_000
HISTORY_DAYS = 30
PREDICTION_COUNT = 200_000
REQUEST_COUNT = 6
PATHS = [
    "openapi.json",
    "metrics",
    "v1/forecasts",
    "v1/forecasts?limit=10000",
    "v1/plan?limit=10000",
    "v1/alerts?limit=10000",
    "v1/models/scrap/predictions?limit=10000",
    "v1/runs",
    "v1/models",
]
TABLE_CONFIG = {
    "schedule": None,
    "tables": {"parts": {"key": "id", "impute": "median"}},
    "models": {"scrap": {"table": "parts", "target": "result", "methods": "lightgbm", "budget": 1}},
}
GROUP_CONFIG = {"table": "readings", "unit": "unit", "time": "at", "signal": "dp", "limit": 500, "lead_time_days": 14}

# Every unit has a month of forecasts and an open alert. The run history has a year of hourly runs.
SEED_SQL = f"""
SET search_path = mfg_ops;
INSERT INTO forecasts ("group", as_of, unit, state, rul_days, lower_days, upper_days, at_least, replace_by, chance_due,
                       unseen, age_days, replacements, reading, read_at, at_limit, stuck_days, note, valid_at)
SELECT 'air', as_of, 'AHU-' || unit_index, 'ok', days, 0.8 * days, 1.3 * days, false, current_date + (0.8 * days)::int,
       random(), 0, 100 * random(), 3, 500 * random(), as_of, false, 0, '', as_of
FROM generate_series(now() - interval '{HISTORY_DAYS} days', now(), '1 day') AS as_of,
     (SELECT unit_index, 200 * random() AS days FROM generate_series(1, {UNIT_COUNT}) AS unit_index) AS units;
INSERT INTO latest_forecast_keys ("group", unit, as_of, run_id)
SELECT "group", unit, max(as_of), 1 FROM forecasts GROUP BY "group", unit;

INSERT INTO alerts ("group", unit, kind, severity, max_severity, text, causes, raised_at)
SELECT "group", unit, 'filter_life', 'warning', 'warning', repeat('x', 100), '{{}}', as_of FROM latest_forecast_keys;
INSERT INTO notifications (alert_id, created_at, reason, severity, text)
SELECT id, raised_at, 'raised', severity, text FROM alerts WHERE "group" = 'air';

INSERT INTO runs (dag, key, as_of, state, started_at, finished_at, is_full_run)
SELECT 'watch', as_of::text, as_of, 'success', as_of, as_of, true
FROM generate_series(now() - interval '1 year', now(), '1 hour') AS as_of;
INSERT INTO run_steps (run_id, step, position, state, seconds, message, metrics)
SELECT id, step, position, run_steps.state, seconds, message, metrics FROM runs, run_steps WHERE id > 1 AND run_id = 1;

INSERT INTO predictions (model, key, snapshot_id, version, prediction, probability, flagged, reasons)
SELECT model, key || '-' || copy_index, snapshot_id, version, prediction, probability, flagged, reasons
FROM predictions, generate_series(1, {PREDICTION_COUNT} / (SELECT count(*) FROM predictions) - 1) AS copy_index;
ANALYZE
"""


def create_plant(config_path: Path) -> None:
    """Train one classifier, and then add a filter group whose results are inserted with SQL."""
    heat, speed = np.random.default_rng(0).normal(size=(2, 1000))
    parts = pd.DataFrame({"heat": heat, "speed": speed, "result": np.where(heat + speed > 1.2, "bad", "good")})
    csv_path = config_path.with_name("parts.csv")
    parts.to_csv(csv_path, index_label="id")
    config_path.write_text(yaml.safe_dump(TABLE_CONFIG))
    with open_plant(config_path) as plant:
        store_url = plant.services.get_url("store")
        run_command("load", csv_path, "--table", "parts")
        run_command("run")
        execute_sql(store_url, SEED_SQL)
    units = {f"AHU-{index}": {"area": f"hall {index % 20}"} for index in range(1, UNIT_COUNT + 1)}
    config_path.write_text(yaml.safe_dump(TABLE_CONFIG | {"filters": {"air": GROUP_CONFIG | {"units": units}}}))


def measure_path(session: requests.Session, url: str) -> dict[str, float]:
    """Return the size of the response, the milliseconds of the first request, and those of the later requests."""
    milliseconds = []
    for _ in range(REQUEST_COUNT):
        response, seconds = time_call(session.get, url)
        response.raise_for_status()
        milliseconds.append(1000 * seconds)
    first, *later = milliseconds
    item_count = len(response.text.splitlines()) if url.endswith("metrics") else len(response.json().get("items", ()))
    return {"items or lines": item_count, "first": first, "median": np.median(later), "max": max(later)}


def measure_api(directory: Path) -> pd.DataFrame:
    config_path = directory.absolute() / "plant.yaml"
    os.environ.update(MFG_OPS_CONFIG=str(config_path), MFG_OPS_HOME=str(config_path.with_name("home")))
    if not config_path.exists():
        create_plant(config_path)
    with open_plant(config_path) as plant, requests.Session() as session:
        services = plant.services
        services.acquire(services.mlflow, services.airflow)
        session.headers["Authorization"] = f"Bearer {services.airflow.get_api_token()}"
        api_url = f"http://{services.airflow.address}/plant/api"
        return pd.DataFrame({path: measure_path(session, f"{api_url}/{path}") for path in PATHS}).T


def main() -> None:
    with TemporaryDirectory() as temporary_directory:
        timings = measure_api(Path(sys.argv[1] if len(sys.argv) > 1 else temporary_directory))
    print_table(f"Milliseconds, with {UNIT_COUNT:,} filters and as many open alerts", timings, digits=0)


if __name__ == "__main__":
    main()
