"""Input size limits. Input that exceeds one is rejected before it is processed."""

MAX_FILE_BYTES = 10**9  # After decompression.
MAX_WORKBOOK_CELLS = 20 * 10**6
MAX_COLUMNS = 900  # A row with more numeric columns does not fit in a Postgres page.
MAX_NAME_BYTES = 63  # Postgres truncates longer identifiers.

# These two limits apply to record tables, not to sensor readings.
MAX_ROWS = 10**7
MAX_CELLS = 2 * 10**8
