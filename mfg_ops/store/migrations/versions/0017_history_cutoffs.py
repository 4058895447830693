"""The day from which the monitoring run reads each unit's readings, and a counter of changes to older readings."""

from alembic import op

revision = "0017"
down_revision = "0016"

STATEMENTS = """
ALTER TABLE reading_sync_states ADD history_revision bigint NOT NULL DEFAULT 0;

CREATE TABLE history_cutoffs (
    "group"                   text,
    unit                      text COLLATE "C",
    verified_at               timestamptz NOT NULL,
    fingerprint               text NOT NULL,
    start_day                 date,  -- in UTC; NULL if the whole history is needed
    event_digest              text NOT NULL,
    skipped_replacement_count integer NOT NULL,
    skipped_reading_count     bigint NOT NULL,
    PRIMARY KEY ("group", unit)
);
"""


def upgrade() -> None:
    op.execute(STATEMENTS)
