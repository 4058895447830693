"""The units of parsed columns, and the limits of censored cells."""

from alembic import op

revision = "0006"
down_revision = "0005"

STATEMENTS = """
-- The unit of each column that is parsed from text. It is empty for plain numbers.
ALTER TABLE snapshots ADD units json NOT NULL DEFAULT '{}';

-- censored_cells maps a column name to "<LIMIT", ">LIMIT" or "ND". It is NULL if the row has no censored cell.
DO $$
DECLARE
    layout_table name;
BEGIN
    FOR layout_table IN SELECT tablename FROM pg_tables WHERE schemaname = 'mfg_ops_rows' AND tablename ~ '^layout_'
    LOOP
        EXECUTE format('ALTER TABLE mfg_ops_rows.%I ADD censored_cells jsonb', layout_table);
    END LOOP;
END $$;

ALTER TABLE imputed_cells ADD censoring text;
CREATE OR REPLACE VIEW filled_cells AS
SELECT table_name, key, "column", value, lower, upper, probability, censoring
FROM imputed_cells WHERE value IS NOT NULL;
"""


def upgrade() -> None:
    op.get_bind().connection.cursor().execute(STATEMENTS)  # SQLAlchemy would parse % and : as parameters
