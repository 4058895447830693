"""The condition of each unit in its forecasts, and the cleaning logs of filter groups."""

from alembic import op

revision = "0009"
down_revision = "0008"

STATEMENTS = """
ALTER TABLE forecasts
    ADD condition text NOT NULL DEFAULT 'normal',
    ADD normalized_reading double precision,
    ADD valid_at timestamptz,
    ADD inferred boolean NOT NULL DEFAULT false,
    ADD cleanings integer NOT NULL DEFAULT 0,
    ADD age_limited boolean NOT NULL DEFAULT false,
    ADD max_silence_days double precision DEFAULT 0;

CREATE TABLE cleanings (
    "group"    text,
    unit       text,
    cleaned_at timestamptz,
    PRIMARY KEY ("group", unit, cleaned_at)
);
"""


def upgrade() -> None:
    op.execute(STATEMENTS)
