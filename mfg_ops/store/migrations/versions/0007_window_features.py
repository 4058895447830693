"""The summaries of sensor readings from which the window features of record tables are selected."""

from alembic import op

revision = "0007"
down_revision = "0006"

STATEMENTS = """
-- The columns that are window features, and do not exist in the source.
ALTER TABLE snapshots ADD sensor_columns text[] NOT NULL DEFAULT '{}';

CREATE TABLE sensor_states (
    id                    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    table_name            text NOT NULL,
    sensor_name           text NOT NULL,
    definition_hash       text NOT NULL,
    config_hash           text,
    as_of                 timestamptz,
    summary_keys          jsonb NOT NULL DEFAULT '[]',
    gap_estimates         jsonb NOT NULL DEFAULT '{}',
    readings_per_window   double precision NOT NULL DEFAULT 0,
    reconciliation_count  bigint NOT NULL DEFAULT 0,
    UNIQUE (table_name, sensor_name, definition_hash)
);

CREATE TABLE window_summaries (
    sensor_id  bigint NOT NULL,
    window_id  bigint NOT NULL,
    cells      double precision[] NOT NULL,
    PRIMARY KEY (sensor_id, window_id)
);
ALTER TABLE window_summaries ALTER cells SET STORAGE EXTERNAL;
"""


def upgrade() -> None:
    op.get_bind().connection.cursor().execute(STATEMENTS)  # SQLAlchemy would parse % and : as parameters
