"""All SQL: access to the plant's source database, synchronization, and the repositories of the store."""
