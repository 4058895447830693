"""Validation predictions in place of the holdout, and the time and the flag of each prediction."""

from alembic import op

revision = "0008"
down_revision = "0007"

STATEMENTS = """
-- The rows that a model has been trained or evaluated on. An earlier version's holdout is its rows in this table that
-- are not in its training set.
CREATE TABLE labeled_rows (
    model                     text,
    key                       text COLLATE "C",
    feature_hash              bigint NOT NULL,  -- equal for rows with equal features
    first_labeled_snapshot_id bigint NOT NULL,
    PRIMARY KEY (model, key)
);
INSERT INTO labeled_rows
SELECT DISTINCT ON (model, key) model, key, feature_hash, first_labeled_snapshot_id FROM split_assignments
ORDER BY model, key, first_labeled_snapshot_id;
DROP TABLE split_assignments;

CREATE TABLE validation_predictions (
    model       text,
    fingerprint text,
    parquet     bytea NOT NULL,
    PRIMARY KEY (model, fingerprint)
);

ALTER TABLE predictions
    DROP is_out_of_sample,  -- labeled_rows determines it
    ADD time    timestamptz,  -- of the row
    ADD flagged boolean;  -- NULL for a prediction that was stored before this revision
CREATE INDEX ON predictions (model, time NULLS FIRST) WHERE is_current;

-- OR REPLACE preserves the grants on the view, and users' views that depend on it.
CREATE OR REPLACE VIEW latest_predictions AS
SELECT predictions.model, predictions.key, prediction, probability, predictions.version, as_of,
       value, lower, upper, status, reasons, time, flagged
FROM predictions
JOIN champions ON champions.model = predictions.model AND champions.version = predictions.version
JOIN snapshots ON snapshots.id = snapshot_id
WHERE is_current;

-- No fingerprint matches the default, so the next run evaluates every champion again.
ALTER TABLE monitoring_results
    ADD fingerprint  text NOT NULL DEFAULT '',
    ADD scoring_hash text;  -- of the settings under which every row was then scored
"""


def upgrade() -> None:
    op.get_bind().connection.cursor().execute(STATEMENTS)  # SQLAlchemy would parse % and : as parameters
