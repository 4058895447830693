"""Loading of files into the embedded source database."""

from mfg_ops.store.loading.schema import fetch_table_format
from mfg_ops.store.loading.table import LoadRequest, RowCounts, load_table

__all__ = ["LoadRequest", "RowCounts", "fetch_table_format", "load_table"]
