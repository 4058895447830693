"""Views of the latest forecasts, the open alerts and the runs, and the config entries that the views depend on."""

from alembic import op

revision = "0015"
down_revision = "0014"

STATEMENTS = """
-- Each run updates these two tables from its config. Filter groups are models too.
CREATE TABLE config_models (
    name       text PRIMARY KEY,
    "limit"    double precision,  -- of a filter group
    is_removed boolean NOT NULL DEFAULT false
);
INSERT INTO config_models (name) SELECT model FROM champions UNION SELECT "group" FROM latest_forecast_keys;

CREATE TABLE config_units (
    "group"  text,
    unit     text,
    "limit"  double precision,
    area     text,
    asset_id text,
    PRIMARY KEY ("group", unit)
);

-- The lateral subquery with LIMIT forces one index lookup for each unit instead of a scan of the history.
CREATE VIEW latest_forecasts AS
SELECT forecast.*, coalesce(config_units."limit", config_models."limit") AS "limit", area, asset_id
FROM latest_forecast_keys AS latest
LEFT JOIN config_units USING ("group", unit)
LEFT JOIN config_models ON name = latest."group"
CROSS JOIN LATERAL (
    SELECT * FROM forecasts WHERE ("group", as_of, unit) = (latest."group", latest.as_of, latest.unit) LIMIT 1
) AS forecast
WHERE is_removed IS NOT TRUE;

-- OR REPLACE preserves the grants on the view, and users' views that depend on it.
CREATE OR REPLACE VIEW latest_predictions AS
SELECT predictions.model, predictions.key, prediction, probability, predictions.version, as_of,
       value, lower, upper, status, reasons, time, flagged, defect_probability
FROM predictions
JOIN champions ON champions.model = predictions.model AND champions.version = predictions.version
JOIN snapshots ON snapshots.id = snapshot_id
WHERE is_current AND champions.model NOT IN (SELECT name FROM config_models WHERE is_removed);

CREATE VIEW open_alerts AS
SELECT id, "group", unit, kind, severity, raised_at AS since, text, acknowledged_at,
       CASE WHEN silenced_until > now() THEN silenced_until END AS silenced_until, area, asset_id
FROM alerts
LEFT JOIN config_units USING ("group", unit)
LEFT JOIN (
    SELECT DISTINCT ON ("group", unit) "group", unit, silenced_until FROM operator_actions
    WHERE action = 'silence' ORDER BY "group", unit, id DESC
) AS latest_silences USING ("group", unit)
WHERE resolved_at IS NULL;

CREATE INDEX ON runs (dag, id);

CREATE VIEW run_history AS
SELECT id, dag AS pipeline, state, as_of, started_at, finished_at, is_full_run FROM runs;

CREATE VIEW run_step_history AS
SELECT run_id, dag AS pipeline, position, step, run_steps.state, seconds, message, metrics AS figures
FROM run_steps JOIN runs ON runs.id = run_id;

CREATE VIEW latest_runs AS
SELECT run_history.*, last_success_at FROM run_history JOIN (
    SELECT max(id) AS id, max(finished_at) FILTER (WHERE state = 'success' AND is_full_run) AS last_success_at
    FROM runs GROUP BY dag
) AS pipelines USING (id);
"""


def upgrade() -> None:
    op.execute(STATEMENTS)
