"""Response times of the Predictions page, with the predictions for a million simulated parts from two years.

python benchmarks/prediction_pages.py
"""

import html
import re

import pandas as pd
from common import execute_sql, open_temporary_plant, print_table, run_command, time_call
from pages import measure_page, open_admin_session

PART_COUNT = 1_000_000
CONFIG = {
    "timezone": "Asia/Kolkata",
    "tables": {"parts": {"key": "id", "time": "made_at", "impute": "median"}},
    "models": {"scrap": {"table": "parts", "target": "result", "positive": "NG", "budget": 3, "methods": "lightgbm"}},
}
# One part a minute. One in 200 has a lab result, and one in 5,000 has an error code, on which the model abstains.
CREATE_PARTS_SQL = f"""
SELECT setseed(0);
CREATE FUNCTION draw_normal(mean float8, std float8) RETURNS float8 LANGUAGE sql
AS 'SELECT mean + std * sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())';
CREATE TABLE parts AS
SELECT id, timestamptz '2025-01-01Z' + id * interval '1 minute' AS made_at, round(heat::numeric, 1)::float8 AS heat,
       round(speed::numeric, 1)::float8 AS speed, CASE WHEN id % 5000 = 1 THEN 9999 ELSE id * 7 % 40 END AS pressure,
       CASE WHEN id % 200 <> 0 THEN NULL WHEN heat + speed + draw_normal(0, 1) > 268 THEN 'NG' ELSE 'OK' END AS result
FROM (SELECT id, draw_normal(200, 10) AS heat, draw_normal(50, 5) AS speed FROM generate_series(1, {PART_COUNT}) id)
    AS measurements
"""
RESULTS = ("flagged", "not_flagged", "no_prediction", "all")
PERIODS = {
    "all time": "",
    "a year": "&since=2025-03-01&until=2026-02-28",
    "a day": "&since=2025-06-01&until=2025-06-01",
    "no rows": "&until=2024-01-01",
}


def measure_pages(airflow):
    """Return the response times of each filter, of a second page and of a search, and the seconds of a download."""
    page_url = f"http://{airflow.address}/plant/predictions"
    queries = {f"{result}, {name}": f"result={result}{query}" for result in RESULTS for name, query in PERIODS.items()}
    with open_admin_session(airflow) as session:
        first_page = session.get(f"{page_url}?result=all{PERIODS['a year']}").text
        queries["second page"] = html.unescape(re.search(r'\?(cursor=[^"]+)', first_page)[1])
        queries["one key"] = f"key={PART_COUNT // 2}"
        timings = {name: measure_page(session, f"{page_url}?{query}") for name, query in queries.items()}
        response, seconds = time_call(session.get, f"{page_url}/download.csv?result=flagged")
    print(f"Downloaded {len(response.content.splitlines()) - 1:,} flagged rows in {seconds:.1f} s")
    return pd.DataFrame(timings).T


def main():
    with open_temporary_plant(**CONFIG) as plant:
        services = plant.services
        services.acquire(services.mlflow)
        execute_sql(services.get_url("source"), CREATE_PARTS_SQL)
        run_command("run")
        services.acquire(services.airflow)
        timings = measure_pages(services.airflow)
    print_table(f"Milliseconds, with {PART_COUNT:,} predictions", timings, digits=0)


if __name__ == "__main__":
    main()
