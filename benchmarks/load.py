"""The time and peak memory of `mfg-ops load` on a simulated CSV file, beside pandas and a bare COPY.

Usage: python benchmarks/load.py [MEGABYTES [PATH]]. The file is written to PATH, unless it exists.
"""

import io
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psycopg2
import pyarrow as pa
from common import execute_sql, open_temporary_plant, print_table, run_in_subprocess, time_call
from pyarrow import csv

from mfg_ops.cli import main as run_cli

DEFAULT_MEGABYTES = 500
BATCH_ROW_COUNT = 100_000
MEASUREMENT_COUNT = 10
COPY_BUFFER_BYTES = 2**20
MEASUREMENT_COLUMNS = ", ".join(f"x{index} double precision" for index in range(MEASUREMENT_COUNT))
CREATE_STATEMENT = f"CREATE TABLE parts (id bigint, at timestamp, line text, result text, {MEASUREMENT_COLUMNS})"


def write_file(path: Path, megabytes: int) -> None:
    """Write rows with an id, a time, two labels and measurements, of which 2% are missing."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        ids = np.arange(BATCH_ROW_COUNT)
        while file.tell() < megabytes * 10**6:
            columns = {
                "id": ids,
                "at": np.datetime64("2026-01-01T00:00:00") + ids,
                "line": rng.choice(["north", "south", "east"], len(ids)),
                "result": rng.choice(["OK", "NG"], len(ids)),
            }
            for index in range(MEASUREMENT_COUNT):
                values = rng.normal(100, 30, len(ids)).round(2 + index % 3)
                columns[f"x{index}"] = pa.array(values, mask=rng.random(len(ids)) < 0.02)
            options = csv.WriteOptions(include_header=ids[0] == 0, quoting_style="none", quoting_header="none")
            csv.write_csv(pa.table(columns), file, options)
            ids += BATCH_ROW_COUNT


def copy_file(url: str, file: io.IOBase) -> None:
    """Create the table and COPY into it in one transaction, which lets Postgres skip its write-ahead log."""
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(CREATE_STATEMENT)
        cursor.copy_expert("COPY parts FROM STDIN (FORMAT csv, HEADER, FREEZE)", file, COPY_BUFFER_BYTES)


def load_with_copy(url: str, path: Path) -> None:
    with path.open("rb") as file:
        copy_file(url, file)


def load_with_pandas(url: str, path: Path) -> None:
    buffer = io.BytesIO()
    pd.read_csv(path).to_csv(buffer, index=False)
    buffer.seek(0)
    copy_file(url, buffer)


def load_with_command(url: str, path: Path) -> None:
    try:
        run_cli(["load", str(path), "--table", "parts"])
    except SystemExit as error:
        if error.code:
            raise


def measure_loads(path: Path) -> pd.DataFrame:
    """Run each method in a new process. The times exclude the start of Python."""
    methods = {
        "bare COPY": load_with_copy,
        "mfg-ops load": load_with_command,
        "pandas.read_csv, to_csv and COPY": load_with_pandas,
    }
    results = {}
    with open_temporary_plant() as plant:
        url = plant.services.get_url("source")
        for name, function in methods.items():
            execute_sql(url, "DROP TABLE IF EXISTS parts")
            (_, seconds), peak_gib = run_in_subprocess(time_call, function, url, path)
            results[name] = {"seconds": seconds, "client peak GiB": peak_gib}
            print(name, results[name], file=sys.stderr, flush=True)
    return pd.DataFrame(results).T


def main() -> None:
    megabytes = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_MEGABYTES
    with TemporaryDirectory() as directory:
        path = Path(sys.argv[2]) if len(sys.argv) > 2 else Path(directory, "parts.csv")
        if not path.exists():
            write_file(path, megabytes)
        print_table(f"Loading {path.stat().st_size / 10**6:.0f} MB of CSV", measure_loads(path), digits=2)


if __name__ == "__main__":
    main()
