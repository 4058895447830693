"""A Postgres connection wrapper. Identifiers and values enter SQL only through `compose`, which quotes them."""

import fcntl
import io
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING, Any, Literal

import psycopg2
from psycopg2 import sql
from psycopg2.extras import NamedTupleCursor
from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.errors import DataError, ServiceError

if TYPE_CHECKING:
    import pandas as pd

COPY_BUFFER_BYTES = 2**20
CSV_BLOCK_BYTES = 2**24
MAX_SPOOL_MEMORY_BYTES = 64 * 2**20  # A larger COPY result is written to a temporary file.
CONNECT_TIMEOUT_SECONDS = 10
KEEPALIVE_IDLE_SECONDS = 60
# Row hashes and keys are computed from text, which must not depend on the settings of a server or a role.
TEXT_FORMAT_SETTINGS = ("timezone = 'UTC'", "datestyle = 'ISO'", "intervalstyle = 'postgres'", "extra_float_digits = 3")


def compose(template: str | Composable, /, **parameters: Any) -> Composable:
    """Substitute `parameters` for the {fields} of `template`.

    A `Composable` parameter is inserted as SQL, and any other value as a quoted literal.
    """
    if isinstance(template, Composable):
        return template
    return SQL(template).format(**{name: _to_composable(value) for name, value in parameters.items()})


def join_sql(items: Iterable[Any]) -> Composable:
    """Join SQL fragments and literal values with commas."""
    return SQL(", ").join(_to_composable(item) for item in items)


def join_identifiers(columns: Iterable[str], *qualifiers: str) -> Composable:
    """Join quoted column names with commas. `qualifiers`, such as a table alias, prefix each name."""
    return join_sql(Identifier(*qualifiers, column) for column in columns)


def compose_json(value: Any, sql_type: Literal["json", "jsonb"] = "jsonb") -> Composable:
    """Serialize `value` as a literal of `sql_type`. Unlike jsonb, json preserves the order of keys."""
    text = json.dumps(value, allow_nan=False, default=str)
    return compose("{text}::{sql_type}", text=text, sql_type=SQL(sql_type))


def format_database_error(error: psycopg2.Error) -> str:
    """Return the primary message of `error` on one line."""
    return error.diag.message_primary or " ".join(str(error).split())


def _compute_lock_id(name: str) -> int:
    return zlib.crc32(f"mfg_ops {name}".encode())


def _to_composable(value: Any) -> Composable:
    return value if isinstance(value, Composable) else sql.Literal(value)


class Database:
    """A connection in autocommit mode: each statement commits separately, except inside `open_transaction`.

    Methods that take a `template` and `parameters` pass them to `compose`.
    """

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._in_transaction = False

    def execute(self, template: str | Composable, /, **parameters: Any) -> int:
        """Run a statement and return the number of affected rows."""
        with self.connection.cursor() as cursor:
            cursor.execute(compose(template, **parameters))
            return cursor.rowcount

    def fetch_all(self, template: str | Composable, /, **parameters: Any) -> list[Any]:
        """Run a query and return its rows as named tuples."""
        with self.connection.cursor(cursor_factory=NamedTupleCursor) as cursor:
            cursor.execute(compose(template, **parameters))
            return cursor.fetchall()

    def fetch_one(self, template: str | Composable, /, **parameters: Any) -> Any:
        """Run a query and return its first row as a named tuple, or None if it has no rows."""
        return next(iter(self.fetch_all(template, **parameters)), None)

    def fetch_value(self, template: str | Composable, /, **parameters: Any) -> Any:
        """Run a query and return the first column of its first row, or None if it has no rows."""
        row = self.fetch_one(template, **parameters)
        return None if row is None else row[0]

    def fetch_frame(self, query: Composable, types: Mapping[str, str]) -> pd.DataFrame:
        """Return the rows of `query` as a DataFrame, without type inference.

        `types` maps the name of each result column, in order, to an Arrow type alias.
        """
        import pandas as pd
        import pyarrow as pa
        from pyarrow import csv

        schema = pa.schema({name: pa.type_for_alias(alias) for name, alias in types.items()})
        with self.spool_query(query, "csv, HEADER") as file:
            table = csv.read_csv(
                file,
                csv.ReadOptions(column_names=schema.names, skip_rows_after_names=1, block_size=CSV_BLOCK_BYTES),
                csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
                csv.ConvertOptions(
                    column_types=schema,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                    true_values=["t"],
                    false_values=["f"],
                ),
            )
        nullable_dtypes = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
        return table.to_pandas(types_mapper=nullable_dtypes.get)

    def has_rows(self, query: Composable, more_than: int = 0) -> bool:
        """Return whether `query` has more than `more_than` rows, without counting the rest."""
        template = "SELECT 1 AS marker FROM ({query}) AS subquery OFFSET {offset} LIMIT 1"
        return self.fetch_one(template, query=query, offset=more_than) is not None

    def fetch_type_oids(self, query: Composable) -> dict[str, int]:
        """Return the Postgres type OID of each column of `query`. Raise DataError if two columns share a name."""
        with self.connection.cursor() as cursor:
            cursor.execute(compose("SELECT * FROM ({query}) AS subquery LIMIT 0", query=query))
            column_names = [column.name for column in cursor.description]
            for name in column_names:
                if column_names.count(name) > 1:
                    raise DataError(f'The query has two columns named "{name}". Rename one with AS.')
            return {column.name: column.type_code for column in cursor.description}

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Run the block in one transaction. A nested block joins the outer transaction."""
        if self._in_transaction:
            yield
            return
        self._in_transaction = True
        try:
            with self.connection:
                yield
        finally:
            self._in_transaction = False

    def prefer_index_scans(self) -> None:
        """Make the planner use indexes for a few thousand rows of a large table, until the connection closes."""
        self.execute("SET random_page_cost = 1; SET jit = off; SET max_parallel_workers_per_gather = 0")

    def acquire_lock(self, name: str) -> None:
        """Wait for the advisory lock `name`, and hold it until the connection closes."""
        self.execute("SELECT pg_advisory_lock({lock_id})", lock_id=_compute_lock_id(name))

    @contextmanager
    def hold_lock(self, name: str) -> Iterator[None]:
        """Wait for the advisory lock `name`, and hold it for the duration of the block."""
        self.acquire_lock(name)
        try:
            yield
        finally:
            if not self.connection.closed:
                self.execute("SELECT pg_advisory_unlock({lock_id})", lock_id=_compute_lock_id(name))

    def execute_copy(self, statement: Composable, file: IO[bytes]) -> None:
        """Run a COPY statement with `file` as its STDIN or STDOUT."""
        with self.connection.cursor() as cursor:
            cursor.copy_expert(statement, file, size=COPY_BUFFER_BYTES)

    def copy_frame(self, target: Composable, frame: pd.DataFrame) -> None:
        """Append the rows of `frame` to `target`, which is a table name with an optional column list."""
        # With this line terminator, pandas also quotes a value that contains a lone carriage return.
        text = frame.to_csv(index=False, header=False, lineterminator="\r\n")
        self.execute_copy(compose("COPY {target} FROM STDIN (FORMAT csv)", target=target), io.BytesIO(text.encode()))

    @contextmanager
    def spool_query(self, query: Composable, copy_format: str) -> Iterator[IO[bytes]]:
        """Yield a temporary file with the rows of `query` in `copy_format`, such as "binary" or "csv, HEADER"."""
        statement = compose("COPY ({query}) TO STDOUT (FORMAT {format})", query=query, format=SQL(copy_format))
        with SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES) as file:
            self.execute_copy(statement, file)
            file.seek(0)
            yield file

    def stream_copy(self, table: Composable, source: Database, query: Composable, freeze: bool = False) -> None:
        """Stream the rows of `query` from the database `source` into `table`.

        `freeze` sets COPY's FREEZE option, which requires that the current transaction created `table`.
        """
        read_descriptor, write_descriptor = os.pipe()
        with suppress(OSError):
            fcntl.fcntl(write_descriptor, fcntl.F_SETPIPE_SZ, COPY_BUFFER_BYTES)

        def send_rows() -> None:
            with os.fdopen(write_descriptor, "wb", COPY_BUFFER_BYTES) as writer:
                source.execute_copy(compose("COPY ({query}) TO STDOUT (FORMAT binary)", query=query), writer)

        statement = compose("COPY {table} FROM STDIN (FORMAT binary, FREEZE {freeze})", table=table, freeze=freeze)
        with ThreadPoolExecutor(1) as executor:
            send_future = executor.submit(send_rows)
            try:
                with os.fdopen(read_descriptor, "rb", 0) as reader:
                    self.execute_copy(statement, reader)
            except psycopg2.DataError:
                # A truncated stream is caused by an error in the source, so that error takes precedence.
                send_future.result()
                raise
            except BaseException:
                with suppress(psycopg2.Error):
                    source.connection.cancel()
                raise
            send_future.result()

    def copy_to_temp_table(
        self, table_name: str, column_definitions: str | Composable, source: Database, query: Composable
    ) -> None:
        """Copy the rows of `query` from the database `source` into a new table that is dropped at commit."""
        table = Identifier(table_name)
        self.execute(
            "CREATE TEMP TABLE {table} ({columns}) ON COMMIT DROP", table=table, columns=compose(column_definitions)
        )
        self.stream_copy(table, source, query)
        self.execute("ANALYZE {table}", table=table)


@contextmanager
def connect(url: str, config_key: str, *, read_only: bool = False) -> Iterator[Database]:
    """Connect to `url`. Error messages start with `config_key`, which is "source" or "store".

    With `read_only`, all statements run in one repeatable-read transaction. The settings are local to it, so they
    also hold behind a transaction pooler and do not leak to its other clients.
    """
    try:
        connection = psycopg2.connect(
            url, connect_timeout=CONNECT_TIMEOUT_SECONDS, keepalives_idle=KEEPALIVE_IDLE_SECONDS, client_encoding="UTF8"
        )
    except psycopg2.ProgrammingError:  # Its message quotes the URL, including the password.
        raise DataError(f"{config_key}: Postgres cannot parse the URL. Percent-encode the password.") from None
    except psycopg2.OperationalError as error:
        cause = format_database_error(error)
        raise ServiceError(f"{config_key}: cannot connect. Check the URL and the server. {cause}") from None
    with closing(connection):
        connection.autocommit = True
        database = Database(connection)
        try:
            if read_only:
                database.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            scope = "LOCAL" if read_only else "SESSION"
            database.execute("; ".join(f"SET {scope} {setting}" for setting in TEXT_FORMAT_SETTINGS))
            yield database
        except (psycopg2.OperationalError, psycopg2.InterfaceError) as error:
            if error.cursor is not None and error.cursor.connection is not connection:
                raise
            raise ServiceError(f"{config_key}: {format_database_error(error)}") from None
