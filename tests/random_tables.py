"""Random tables, and their text in random dialects, for the property tests of file reading."""

import csv
import io
import random
from dataclasses import dataclass
from datetime import datetime, timedelta

import pandas as pd

LABELS = ["None", "NA", "Scratch", "Süd", 'a "b"', "x, y; z", "Total", "two\nlines", "1,2,3"]
TIME_FORMATS = ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H.%M.%S", "%d-%b-%y %H:%M"]
MISSING_CELLS = ["", "N/A", "Bad Input"]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal_mark: str
    has_thousands: bool
    time_format: str
    missing_cell: str
    quoting: int
    line_ending: str
    title: str


def make_dialect(rng):
    return Dialect(
        delimiter=rng.choice(",;\t|"),
        decimal_mark=rng.choice(".,"),
        has_thousands=rng.random() < 0.5,
        time_format=rng.choice(TIME_FORMATS),
        missing_cell=rng.choice(MISSING_CELLS),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        line_ending=rng.choice(["\n", "\r\n", "\r"]),
        title=rng.choice(["", "", "Weekly report\n\n"]),
    )


def make_columns(rng, row_count):
    """Return the columns of a table by name. A missing number is None."""
    start = datetime(2026, 1, 1) + timedelta(days=rng.randrange(365))  # noqa: DTZ001
    labels = rng.sample(LABELS, 2)

    def make_numbers(maximum, digits):
        numbers = [round(rng.uniform(-maximum / 10, maximum), digits) for _ in range(row_count)]
        return [None if rng.random() < 0.15 else number for number in numbers]

    columns = {
        "code": [f"{index:03}" for index in range(row_count)],
        "at": [start + timedelta(hours=9 * index) for index in range(row_count)],
        "label": [rng.choice(labels) for _ in range(row_count)],
        "count": make_numbers(rng.choice([50, 3000]), None),
        "fine": make_numbers(rng.choice([1, 30]), 3),
        "coarse": [round(rng.uniform(0, 3000), 1) for _ in range(row_count)],
    }
    return dict(rng.sample(list(columns.items()), len(columns)))


def format_cell(value, dialect):
    if value is None:
        return dialect.missing_cell
    if isinstance(value, str):
        return value
    if isinstance(value, datetime):
        return f"{value:{dialect.time_format}}"
    text = f"{value:,}" if dialect.has_thousands else str(value)
    return text if dialect.decimal_mark == "." else text.translate(str.maketrans(".,", ",."))


def write_columns(path, columns, dialect, rows=slice(None)):
    """Write the selected `rows` of `columns` to `path`, and return `path`."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=dialect.delimiter, quoting=dialect.quoting, lineterminator=dialect.line_ending)
    writer.writerow(columns)
    writer.writerows(
        [format_cell(value, dialect) for value in row] for row in list(zip(*columns.values(), strict=True))[rows]
    )
    path.write_text(dialect.title + text.getvalue(), newline="")
    return path


def make_example(seed):
    """Return a random generator, the columns of a table and a dialect."""
    rng = random.Random(seed)
    return rng, make_columns(rng, rng.randrange(1, 13)), make_dialect(rng)


def list_values(table):
    """Return the columns of a TypedTable in the form of `make_columns`."""
    converters = {"timestamp": pd.Timestamp, "bigint": int, "double precision": float}
    return {
        name: [None if pd.isna(cell) else converters.get(table.types[name], str)(cell) for cell in cells]
        for name, cells in table.cells.items()
    }
