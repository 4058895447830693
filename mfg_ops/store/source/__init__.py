"""Access to the plant's source database. It is read-only, except for loading files into the embedded source."""

from mfg_ops.store.source.column_types import NUMERIC_TYPES, TIME_TYPES
from mfg_ops.store.source.connection import open_source
from mfg_ops.store.source.table import MAX_DATE, MIN_DATE, SourceTable

__all__ = ["MAX_DATE", "MIN_DATE", "NUMERIC_TYPES", "TIME_TYPES", "SourceTable", "open_source"]
