"""Queries and row types for the store's tables, with one module for each group of related tables.

No module imports pandas at import time, because the CLI and runs with no new data use them.
"""
