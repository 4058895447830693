"""Let a table that is too wide for one heap row store its columns in composite groups."""

from alembic import op

revision = "0002"
down_revision = "0001"

STATEMENTS = """
ALTER TABLE snapshots ADD columns_per_group integer NOT NULL DEFAULT 0;  -- 0 if the columns are not grouped

CREATE OR REPLACE FUNCTION training_rows(text, text)
RETURNS TABLE (place bigint, origin text, used boolean, cells jsonb) LANGUAGE plpgsql STABLE AS $$
DECLARE
    training_set mfg_ops.training_sets;
    snapshot     mfg_ops.snapshots;
    select_list  text;
BEGIN
    SELECT * INTO training_set FROM mfg_ops.training_sets WHERE model = $1 AND fingerprint = $2;
    IF NOT FOUND THEN RETURN; END IF;
    SELECT * INTO snapshot FROM mfg_ops.snapshots WHERE id = training_set.snapshot_id;
    SELECT string_agg(
        concat('(g' || (n - 1) / nullif(snapshot.columns_per_group, 0) || ').', format('c%s AS %I', n - 1, name)), ', '
    ) INTO select_list FROM json_object_keys(snapshot.columns) WITH ORDINALITY AS source_columns(name, n);
    RETURN QUERY EXECUTE format(
        $q$SELECT place, 'real', true, (SELECT to_jsonb(named.*) FROM (SELECT %s) AS named)
           FROM unnest($1) WITH ORDINALITY AS training_keys(key, place) JOIN mfg_ops_rows.layout_%s USING (key)
           WHERE added_in <= $2 AND (removed_in > $2 OR removed_in IS NULL) ORDER BY place$q$,
        select_list, snapshot.layout
    ) USING training_set.keys, snapshot.id;
    RETURN QUERY SELECT cardinality(training_set.keys) + n, sample->>'origin', training_set.used,
                        (sample->'cells')::jsonb
                 FROM json_array_elements(training_set.synthetic) WITH ORDINALITY AS samples(sample, n);
END $$;
"""


def upgrade() -> None:
    op.get_bind().connection.cursor().execute(STATEMENTS)  # SQLAlchemy would read % and : as parameters.
