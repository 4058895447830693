"""Predictions by several versions for one snapshot, and the version that each model's last run published."""

from alembic import op

revision = "0004"
down_revision = "0003"

STATEMENTS = """
-- is_current: the prediction is for the row's present values, and is by the version that scored last.
ALTER TABLE predictions
    ADD is_current boolean NOT NULL DEFAULT false,
    DROP CONSTRAINT predictions_pkey,
    ADD PRIMARY KEY (model, version, key, snapshot_id);

DO $$
DECLARE
    scored record;
BEGIN
    FOR scored IN
        SELECT DISTINCT ON (model) model, champions.version, snapshot_id, layout
        FROM champions JOIN checkups USING (model) JOIN snapshots ON snapshots.id = snapshot_id
        ORDER BY model, snapshot_id DESC
    LOOP
        EXECUTE format(
            'UPDATE predictions SET is_current = true WHERE model = $1 AND version = $2 AND (key, snapshot_id) IN (
                 SELECT predictions.key, max(snapshot_id)
                 FROM predictions JOIN mfg_ops_rows.%I USING (key) JOIN snapshots ON snapshots.id = snapshot_id
                 WHERE model = $1 AND version = $2 AND layout = $4
                   AND added_in <= snapshot_id AND (removed_in > $3 OR removed_in IS NULL)
                 GROUP BY predictions.key
             )',
            'layout_' || scored.layout
        ) USING scored.model, scored.version, scored.snapshot_id, scored.layout;
    END LOOP;
END $$;

ALTER TABLE predictions ALTER is_current SET DEFAULT true;
CREATE UNIQUE INDEX ON predictions (model, key) WHERE is_current;

-- OR REPLACE preserves the grants on the view, and users' views that depend on it.
CREATE OR REPLACE VIEW latest_predictions AS
SELECT predictions.model, predictions.key, prediction, probability, predictions.version, as_of
FROM predictions
JOIN champions ON champions.model = predictions.model AND champions.version = predictions.version
JOIN snapshots ON snapshots.id = snapshot_id
WHERE is_current;

-- snapshot_id does not order checkups: a snapshot can be scored again, and a model's table can change.
ALTER TABLE checkups ADD sequence_number bigint;
UPDATE checkups SET sequence_number = snapshot_id;
ALTER TABLE checkups DROP CONSTRAINT checkups_pkey, ADD PRIMARY KEY (model, sequence_number);
ALTER TABLE checkups ALTER sequence_number ADD GENERATED ALWAYS AS IDENTITY;
SELECT setval(pg_get_serial_sequence('checkups', 'sequence_number'), max(sequence_number)) FROM checkups;

-- The version whose fingerprint matched the data and config in the model's last training step.
CREATE TABLE published_versions (
    model   text PRIMARY KEY,
    version integer NOT NULL
);
"""


def upgrade() -> None:
    op.get_bind().connection.cursor().execute(STATEMENTS)  # SQLAlchemy would parse % and : as parameters
