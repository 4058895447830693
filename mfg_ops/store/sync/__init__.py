"""Change capture from the source into the store, for record tables, sensor readings and replacement logs."""
