"""Terminal output: progress lines on stderr, and tables, JSON and CSV on stdout."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from mfg_ops.enums import StepState
from mfg_ops.errors import UsageError
from mfg_ops.services.listing_formats import encode_csv, format_json
from mfg_ops.text import strip_control_characters

if TYPE_CHECKING:
    from mfg_ops.store.repositories.runs import StepResult

OK_LABEL = "ok"
FAILED_LABEL = "FAILED"
STEP_STATE_LABELS = {StepState.SUCCESS: OK_LABEL, StepState.FAILED: FAILED_LABEL}
REDIRECTED_OUTPUT_WIDTH = 200
MAX_WRAPPED_ROW_COUNT = 200  # Rich takes about a millisecond to lay out a row.
COLUMN_SEPARATOR = "   "


class OutputFormat(Enum):
    """The format in which a command prints a listing."""

    TABLE = auto()
    JSON = auto()
    CSV = auto()


def select_output_format(as_json: bool, as_csv: bool) -> OutputFormat:
    """Return the format that the options `--json` and `--csv` select. Call it before the command does any work."""
    if as_json and as_csv:
        raise UsageError("--json and --csv cannot be combined. Pass one of them.")
    if as_json:
        return OutputFormat.JSON
    return OutputFormat.CSV if as_csv else OutputFormat.TABLE


def print_listing(
    output_format: OutputFormat,
    columns: Iterable[str],
    records: Iterable[Mapping[str, object]],
    print_as_table: Callable[[], None],
) -> None:
    """Print `records` as a JSON array or as CSV with the header `columns`, or call `print_as_table`."""
    match output_format:
        case OutputFormat.JSON:
            print_json(list(records))
        case OutputFormat.CSV:
            print_csv(columns, records)
        case OutputFormat.TABLE:
            print_as_table()


def print_progress(message: str) -> None:
    """Print `message` on stderr, so that stdout contains only the command's result."""
    print(message, file=sys.stderr, flush=True)


def format_status_line(label: str, text: str) -> str:
    """Return `text` after a fixed-width status label. Further lines of `text` are aligned with the first."""
    prefix = f"  {label:7} "
    return prefix + text.replace("\n", "\n" + " " * len(prefix))


def format_step_result(result: StepResult) -> str:
    """Return a step's state, name, message and duration as one status line."""
    text = result.step
    if result.message:
        text += f": {result.message}"
    if result.seconds is not None:
        text += f" ({result.seconds:.1f} s)"
    return format_status_line(STEP_STATE_LABELS.get(result.state, result.state), text)


def print_step_progress(result: StepResult) -> None:
    """Report a finished step on stderr."""
    print_progress(format_step_result(result))


def print_json(value: Any) -> None:
    """Print `value` as JSON, with dates and times in ISO 8601 format."""
    print(format_json(value, indent=2))


def print_csv(columns: Iterable[str], records: Iterable[Mapping[str, object]]) -> None:
    """Print `records` as CSV with the header `columns`. The encoding is UTF-8 in every locale."""
    sys.stdout.buffer.write(encode_csv(columns, records))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], empty_message: str = "", total_row_count: int = 0
) -> None:
    """Print a table, or `empty_message` if there are no rows. None is shown as "-".

    Cells contain users' text, so markup is disabled and control characters are removed. Cells are wrapped to fit the
    terminal, unless there are more than `MAX_WRAPPED_ROW_COUNT` rows. If the table is one section of a listing,
    `total_row_count` is the row count of all sections.
    """
    text_rows = [["-" if cell is None else strip_control_characters(cell) for cell in row] for row in rows]
    if max(len(text_rows), total_row_count) > MAX_WRAPPED_ROW_COUNT:
        _print_unwrapped_table(header, text_rows)
    else:
        _print_wrapped_table(header, text_rows, empty_message)


def _print_wrapped_table(header: Sequence[str], rows: Sequence[Sequence[str]], empty_message: str) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(title, overflow="fold") for title in header), box=SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*row)
    width = None if sys.stdout.isatty() else REDIRECTED_OUTPUT_WIDTH
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    console.print(table if rows else empty_message)


def _print_unwrapped_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print one line for each row, in the layout of `_print_wrapped_table`."""
    from rich.cells import cell_len

    padded_columns = []
    for cells in zip(header, *rows, strict=True):
        cell_widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        column_width = max(cell_widths)
        padded_columns.append(
            [cell + " " * (column_width - width) for cell, width in zip(cells, cell_widths, strict=True)]
        )
    header_line, *lines = (f" {COLUMN_SEPARATOR.join(cells)} " for cells in zip(*padded_columns, strict=True))
    print("\n".join([header_line, "─" * cell_len(header_line), *lines]))
