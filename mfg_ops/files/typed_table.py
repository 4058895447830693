"""The result of reading a file: normalized cells and a format for each column."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pyarrow as pa

from mfg_ops.cells.frames import parse_column
from mfg_ops.errors import DataError, format_suggestion
from mfg_ops.files.formats import NUMBER_TYPES, UNDECIDED_TYPES, ColumnFormat, ColumnType

MAX_REPORTED_COLUMNS = 10
DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "vertical bar"}


@dataclass(frozen=True)
class TypedTable:
    """A file's data rows, as strings in Postgres input syntax, indexed by line number.

    `notes` are messages for the user about skipped lines and non-numeric values.
    """

    cells: pd.DataFrame
    formats: dict[str, ColumnFormat]
    delimiter: str | None
    notes: list[str]

    @cached_property
    def types(self) -> dict[str, ColumnType]:
        """The type of each column."""
        return {name: column_format.type for name, column_format in self.formats.items()}

    def describe_formats(self, max_names: int | None = MAX_REPORTED_COLUMNS) -> list[str]:
        """Return a line for the delimiter, and one for each distinct format with up to `max_names` of its columns."""
        names_by_description = defaultdict(list)
        for name, column_format in self.formats.items():
            names_by_description[column_format.format_description()].append(f'"{name}"')
        lines = [f"Delimiter: {DELIMITER_NAMES[self.delimiter]}"] if self.delimiter else []
        for description, names in names_by_description.items():
            omitted_count = len(names) - len(names[:max_names])
            suffix = f" and {omitted_count:,} more" if omitted_count else ""
            lines.append(f"Read as {description}: {', '.join(names[:max_names])}{suffix}")
        return lines

    def to_frame(self, columns: Collection[str], numeric_columns: Collection[str]) -> pd.DataFrame:
        """Return `columns`, with numbers as the floats that a model receives.

        Raise DataError if one of `columns` is absent, or if one of `numeric_columns` has a non-numeric type.
        """
        absent_columns = [name for name in columns if name not in self.types]
        if absent_columns:
            quoted_names = ", ".join(f'"{name}"' for name in absent_columns[:MAX_REPORTED_COLUMNS])
            unused_columns = self.types.keys() - set(columns)
            remedy = format_suggestion(absent_columns[0], unused_columns, "Add it, empty if it was not measured.")
            raise DataError(f"The file has no column {quoted_names}. {remedy}")
        frame = self.cells[list(columns)]
        for name, cells in frame.items():
            column_type = self.types[name]
            if column_type in (*NUMBER_TYPES, ColumnType.EMPTY):
                frame[name] = pa.array(cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
            elif column_type == ColumnType.MOSTLY_NUMERIC or (
                column_type in UNDECIDED_TYPES and name in numeric_columns
            ):
                frame[name] = parse_column(cells, unit="")
            elif name in numeric_columns:
                line = cells.first_valid_index()
                raise DataError(f'Line {line}: column "{name}" must be numeric; got "{cells[line]}".')
        return frame
