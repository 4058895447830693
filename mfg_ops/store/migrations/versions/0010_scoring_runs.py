"""Partial snapshots, the progress of scoring, the indexes that a scoring run needs, and defect rate episodes."""

from alembic import op

revision = "0010"
down_revision = "0009"

STATEMENTS = """
-- A scoring run creates a partial snapshot: it has compared only the recent rows with the source.
ALTER TABLE snapshots ADD is_partial boolean NOT NULL DEFAULT false;

-- The snapshot of which every row has a current prediction.
ALTER TABLE monitoring_results ADD scored_snapshot_id bigint;
UPDATE monitoring_results SET scored_snapshot_id = snapshot_id WHERE scoring_hash IS NOT NULL;

DROP INDEX predictions_model_time_idx;
CREATE INDEX predictions_in_order ON predictions (model, time NULLS FIRST, snapshot_id, length(key), key)
WHERE is_current;
CREATE INDEX predictions_previously_flagged ON predictions (model, key) WHERE flagged AND NOT is_current;

-- The rows during which a model's flagged share was above its control limit.
CREATE TABLE defect_rate_episodes (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    model          text NOT NULL,
    first_key      text NOT NULL,
    last_key       text,  -- NULL until the episode ends
    baseline_share double precision NOT NULL,
    upper_share    double precision NOT NULL,
    dispersion     double precision NOT NULL
);
"""


def upgrade() -> None:
    op.get_bind().connection.cursor().execute(STATEMENTS)  # SQLAlchemy would parse % and : as parameters
