"""Add the results of recent form submissions, and an index for listing imputed cells in key order."""

from alembic import op

revision = "0012"
down_revision = "0011"

STATEMENTS = """
CREATE TABLE form_submissions (
    digest     text PRIMARY KEY,
    message    text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX ON imputed_cells (table_name, length(key), key);
"""


def upgrade() -> None:
    op.execute(STATEMENTS)
