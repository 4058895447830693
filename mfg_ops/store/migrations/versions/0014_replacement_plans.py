"""The planned stops of filter groups, and the economic replacement date in each forecast."""

from alembic import op

revision = "0014"
down_revision = "0013"

STATEMENTS = """
ALTER TABLE forecasts
    ADD economic_date date,
    ADD annual_saving double precision,
    ADD economic_age_days double precision,
    ADD economic_reading double precision,
    ADD present_age_days double precision;

-- A forecast after a manual replacement belongs to no run.
ALTER TABLE latest_forecast_keys ALTER run_id DROP NOT NULL, ADD last_replace_by date;
UPDATE latest_forecast_keys AS latest SET last_replace_by = (
    SELECT replace_by FROM forecasts WHERE ("group", as_of, unit) = (latest."group", latest.as_of, latest.unit)
);

CREATE TABLE planned_stops (
    "group"   text,
    stop_date date,
    PRIMARY KEY ("group", stop_date)
);
"""


def upgrade() -> None:
    op.execute(STATEMENTS)
