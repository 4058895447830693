"""Soft deletion of readings, and the flags for aged-out and quarantined days."""

from alembic import op

revision = "0003"
down_revision = "0002"

STATEMENTS = """
ALTER TABLE reading_days
    ADD aged_out    boolean NOT NULL DEFAULT false,  -- the store has the only copy of some of the day's readings
    ADD quarantined boolean NOT NULL DEFAULT false;  -- the date is implausible, so no forecast or fit reads the day
CREATE INDEX ON reading_days ("group", unit) WHERE quarantined;

UPDATE reading_days SET quarantined = true WHERE day < '1981-01-01';
UPDATE reading_pulls
SET first = (SELECT min(day) FROM reading_days WHERE "group" = reading_pulls."group" AND NOT quarantined)
WHERE first < '1981-01-01';

CREATE TABLE deleted_readings (
    "group"    text NOT NULL,
    unit       text COLLATE "C" NOT NULL,
    time       timestamptz NOT NULL,
    columns    text[] NOT NULL,
    cells      double precision[] NOT NULL,  -- one for each of the columns, with NaN for a missing value
    superseded boolean NOT NULL DEFAULT false,  -- replaced by other values for the same time, and not deleted
    deleted_at timestamptz NOT NULL DEFAULT now()  -- equal for all readings that one pull deleted
);
CREATE INDEX ON deleted_readings ("group", unit, time);
"""


def upgrade() -> None:
    op.execute(STATEMENTS)
