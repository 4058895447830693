"""The defect probability of each prediction, and the indexes and counts for listing predictions."""

from alembic import op

revision = "0011"
down_revision = "0010"

STATEMENTS = """
ALTER TABLE predictions ADD defect_probability double precision;

-- The next nightly run scores these models' rows again, which adds their defect probabilities and reasons.
UPDATE monitoring_results SET scoring_hash = NULL
WHERE model IN (SELECT model FROM predictions WHERE is_current AND probability IS NOT NULL);

CREATE INDEX flagged_predictions_in_order ON predictions (model, time NULLS FIRST, snapshot_id, length(key), key)
WHERE is_current AND flagged;
CREATE INDEX abstentions_in_order ON predictions (model, time NULLS FIRST, snapshot_id, length(key), key)
WHERE is_current AND status <> 'ok';
CREATE INDEX superseded_predictions ON predictions (model, key) WHERE NOT is_current;

-- The current predictions in each interval of 15 minutes, of which every time zone's offset is a multiple.
CREATE TABLE prediction_counts (
    model            text COLLATE "C",
    interval_start   timestamptz,  -- -infinity for the rows without a time
    row_count        bigint NOT NULL,
    flagged_count    bigint NOT NULL,
    abstention_count bigint NOT NULL,
    PRIMARY KEY (model, interval_start)
);

-- Adds the rows of the transition table changed_rows, multiplied by the trigger's argument.
CREATE FUNCTION update_prediction_counts() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    factor integer := TG_ARGV[0];
BEGIN
    INSERT INTO mfg_ops.prediction_counts AS counts
    SELECT model, coalesce(date_bin('15 minutes', time, '2000-01-01Z'), '-infinity'), factor * count(*),
           factor * count(*) FILTER (WHERE flagged), factor * count(*) FILTER (WHERE status <> 'ok')
    FROM changed_rows WHERE is_current GROUP BY 1, 2
    ON CONFLICT (model, interval_start) DO UPDATE SET
        row_count = counts.row_count + excluded.row_count,
        flagged_count = counts.flagged_count + excluded.flagged_count,
        abstention_count = counts.abstention_count + excluded.abstention_count;
    RETURN NULL;
END $$;

CREATE TRIGGER count_inserted_rows AFTER INSERT ON predictions REFERENCING NEW TABLE AS changed_rows
EXECUTE FUNCTION update_prediction_counts('1');
CREATE TRIGGER count_new_rows AFTER UPDATE ON predictions REFERENCING NEW TABLE AS changed_rows
EXECUTE FUNCTION update_prediction_counts('1');
CREATE TRIGGER count_old_rows AFTER UPDATE ON predictions REFERENCING OLD TABLE AS changed_rows
EXECUTE FUNCTION update_prediction_counts('-1');
CREATE TRIGGER count_deleted_rows AFTER DELETE ON predictions REFERENCING OLD TABLE AS changed_rows
EXECUTE FUNCTION update_prediction_counts('-1');

INSERT INTO prediction_counts
SELECT model, coalesce(date_bin('15 minutes', time, '2000-01-01Z'), '-infinity'), count(*),
       count(*) FILTER (WHERE flagged), count(*) FILTER (WHERE status <> 'ok')
FROM predictions WHERE is_current GROUP BY 1, 2;
"""


def upgrade() -> None:
    op.get_bind().connection.cursor().execute(STATEMENTS)  # SQLAlchemy would parse % and : as parameters
