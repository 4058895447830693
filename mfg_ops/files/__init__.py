"""Reading and writing of CSV, Excel and Parquet files. Ambiguous input raises an error that names the option to set.

A file is read in three stages:

1. `delimited`, `workbook` or `parquet` splits it into cells of text.
2. `header` finds the column names, and `rows` separates the data rows from units, totals and remarks.
3. `columns` selects the type of each column, which `numbers` or `times` then converts.
"""

from mfg_ops.files.formats import ColumnFormat, ColumnType, TableFormat
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.reading import read_table
from mfg_ops.files.typed_table import TypedTable
from mfg_ops.files.writing import write_csv

__all__ = ["ColumnFormat", "ColumnType", "ReadOptions", "TableFormat", "TypedTable", "read_table", "write_csv"]
