"""Detection of the header among a file's first lines, and the column names that it gives."""

from collections.abc import Collection, Mapping
from itertools import accumulate, pairwise, takewhile

from mfg_ops.errors import DataError
from mfg_ops.files.body import Body, Row, get_label
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.raw_cells import MAX_QUOTED_LENGTH
from mfg_ops.limits import MAX_NAME_BYTES

HEADER_SEARCH_LINE_COUNT = 100
MIN_HEADER_FILL_FRACTION = 0.75  # The fraction of the columns that a header names.


def detect_header_line(rows: Mapping[int, Row], body: Body, options: ReadOptions) -> int:
    """Return the number of the last line with column names, among the first non-empty `rows` of a file.

    It is the line that has the known names. Otherwise it is the first mostly filled line with text in a numeric column,
    or a line of more specific names below that.
    """
    known_names = {name.casefold() for name in options.known_columns}
    for line, row in rows.items():
        names = [" ".join(cell.split()).casefold() for cell in row if cell]
        if len(known_names.intersection(names)) >= MIN_HEADER_FILL_FRACTION * max(len(names), body.filled_column_count):
            return line

    filled_lines = [line for line in rows if _is_mostly_filled(rows, line, body)]
    candidates = [
        line
        for line in filled_lines
        if not body.numeric_columns or (any(body.get_text_flags(rows[line])) and not body.has_time(rows[line]))
    ]
    if not candidates:  # A header can lack the names of several columns.
        last_text_line = max(takewhile(lambda line: not body.is_data_row(rows[line]), rows), default=0)
        if _is_group_row(rows.get(last_text_line, ())):
            return last_text_line
    # A line that follows data rows and has text in only some numeric columns is a data row with invalid values.
    if not candidates or (candidates[0] != filled_lines[0] and body.is_data_row(rows[candidates[0]])):
        raise DataError("No header line was found. Add one, or pass its line number with --header-line.")

    header_line = candidates[0]
    lines = [line for line in rows if line >= header_line]
    for line, next_line in pairwise(lines[:-1]):  # The last line cannot be the header of any row.
        row = rows[next_line]
        if get_label(row) in options.kept_labels or not body.numeric_columns or body.is_data_row(row):
            break
        has_unnamed_column = any(row[index] and not rows[line][index] for index in body.numeric_columns)
        if _has_duplicates(rows[line]) or has_unnamed_column:
            header_line = next_line  # The upper line has group names or export metadata.
        elif body.is_unit_row(row) or next_line not in filled_lines:
            break
        elif next_line > line + 1 or sum(map(bool, rows[line])) < sum(map(bool, row)):
            header_line = next_line
        elif len(body.numeric_columns) > 1:
            raise DataError(f"Lines {line} and {next_line} both look like a header. Select one with --header-line.")
        else:
            break
    return header_line


def join_header_lines(rows: Mapping[int, Row], header_line: int, known_columns: Collection[str]) -> Row:
    """Return the cells of the header. If they are incomplete, prefix them with the group names on the lines above."""
    names = rows[header_line]
    line = header_line - 1
    while _is_group_row(rows.get(line, ())):
        upper_row = rows[line]
        # A merged cell that spans both lines is empty in a CSV file, and repeated in a workbook.
        has_vertical_merge = any(upper and name in ("", upper) for upper, name in zip(upper_row, names, strict=True))
        is_known = any(name in known_columns for name, upper in zip(names, upper_row, strict=True) if name != upper)
        if not _has_duplicates(names) and (is_known or not has_vertical_merge):
            break
        groups = accumulate(upper_row, _select_group)
        names = [
            _join_names(group if name else upper, name)
            for group, upper, name in zip(groups, upper_row, names, strict=True)
        ]
        line -= 1
    return names


def build_column_names(header: Mapping[int, str], known_columns: Collection[str]) -> list[str]:
    """Return the names of `header`, which maps 0-based positions to cells, in the spelling of `known_columns`."""
    known_names_by_key = {name.casefold(): name for name in known_columns}
    names: list[str] = []
    for position, cell in header.items():
        default_name = f"column_{position + 1}"
        name = " ".join(cell.split()) or default_name
        if name not in known_columns:
            name = known_names_by_key.get(name.casefold()) or known_names_by_key.get(default_name, name)
        if name in names or len(name.encode()) > MAX_NAME_BYTES:
            raise DataError(
                f"In the header, column {position + 1} needs a unique name of at most {MAX_NAME_BYTES} bytes; "
                f'got "{name[:MAX_QUOTED_LENGTH]}".'
            )
        names.append(name)
    return names


def _is_mostly_filled(rows: Mapping[int, Row], line: int, body: Body) -> bool:
    """Return whether a line fills most columns, if necessary together with a line of group names above it."""
    row = rows[line]
    upper_row = rows.get(line - 1, ())
    filled_count = sum(map(bool, row))
    if filled_count > 1 and _is_group_row(upper_row):
        filled_count = sum(map(any, zip(row, upper_row, strict=True)))
    return filled_count >= MIN_HEADER_FILL_FRACTION * body.filled_column_count


def _is_group_row(row: Row) -> bool:
    """Return whether `row` has more than a title in its first cell."""
    return any(row[1:])


def _has_duplicates(row: Row) -> bool:
    names = list(filter(None, row))
    return len(set(names)) < len(names)


def _join_names(group: str, name: str) -> str:
    return name if f"{name} ".startswith(f"{group} ") else f"{group} {name}".strip()


def _select_group(left_group: str, cell: str) -> str:
    return cell or left_group
