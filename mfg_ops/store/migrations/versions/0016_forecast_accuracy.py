"""The latest forecast accuracy report of each filter group."""

from alembic import op

revision = "0016"
down_revision = "0015"

STATEMENTS = """
CREATE TABLE accuracy_reports (
    "group" text PRIMARY KEY,
    as_of   timestamptz NOT NULL,
    summary json NOT NULL,  -- what the page shows
    lives   json NOT NULL   -- the records of its CSV download
);
"""


def upgrade() -> None:
    op.execute(STATEMENTS)
