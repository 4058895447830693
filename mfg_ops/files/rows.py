"""Separation of the data rows from the other lines below the header: units, limits, totals and remarks.

A row with a valid time or key is data. Another line is skipped only if two facts agree, such as its label and a
missing identifier. A line with only one of them is refused.
"""

import re
from collections.abc import Collection
from itertools import takewhile

import numpy as np
import pandas as pd

from mfg_ops.errors import DataError
from mfg_ops.files.body import BODY_SAMPLE_LINE_COUNT, Body, Row, compute_shape, get_label, is_absent_number, list_rows
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.raw_cells import MAX_QUOTED_LENGTH, match_pattern
from mfg_ops.files.times import TIMESTAMP_PATTERN

EDGE_LINE_COUNT = 5  # Units, limits and remarks are expected among this many first or last lines.
LABEL_COLUMN_COUNT = 3  # The label of a total is expected among this many first columns.
SUM_COLUMN_COUNT = 5  # A row without a label is compared with the sums of this many columns.
MIN_REMARK_WORD_COUNT = 3

SUBTOTAL_WORDS = "sub-? ?totals?|grand totals?|zwischensumme|sous-total|소계|小計|小计"
TOTAL_WORDS = f"{SUBTOTAL_WORDS}|totals?|sum|summe|gesamt|합계|총계|合計|合计|总计|итого"
MEAN_WORDS = "average|avg|mean|mittelwert|평균|平均"
LIMIT_WORDS = (
    r"min|minimum|max|maximum|median|count|std\.? ?(?:dev\.?)?|sd|lo[dqr]|[mp]?[dqr]l|(?:detection |reporting )?limits?"
    "|[lu][sc]l|spec|specification|target|nominal|tolerance|method|units?|grenzwert|sollwert|기준|규격|規格"
)
SUMMARY_PATTERN = f"(?i)(?:(?:.* )?(?:{TOTAL_WORDS})(?:[ :].*)?|(?:{MEAN_WORDS}|{LIMIT_WORDS}):?)"


def drop_labeled_rows(cells: pd.DataFrame, labels: Collection[str]) -> tuple[pd.DataFrame, list[int]]:
    """Return the rows whose first non-empty cell is not in `labels`, and the line numbers of the others."""
    if not labels:
        return cells, []
    is_labeled = _get_labels(cells).isin(labels)
    return cells[~is_labeled], cells.index[is_labeled].tolist()


def find_non_data_lines(
    rows: pd.DataFrame, header: Row, body: Body, is_ragged: pd.Series, options: ReadOptions
) -> dict[str, list[int]]:
    """Return the line numbers of the `rows` that are not data, by reason. Raise DataError if a line is ambiguous."""
    footer_start = max(len(rows) - (options.footer_lines or 0), 0)
    footer_lines = rows.index[footer_start:].tolist()
    rows = rows.iloc[:footer_start] if footer_lines else rows
    first_rows = list_rows(rows.head(EDGE_LINE_COUNT))
    last_rows = list_rows(rows.tail(EDGE_LINE_COUNT)) if options.footer_lines is None else {}

    def is_unit_row(line: int) -> bool:
        return body.is_unit_row(first_rows[line]) and get_label(first_rows[line]) not in options.kept_labels

    def is_remark(line: int) -> bool:
        is_kept = get_label(last_rows[line]) in options.kept_labels or line in unit_lines
        return not is_kept and _is_remark(last_rows[line], body, is_ragged.get(line, False))

    unit_lines = list(takewhile(is_unit_row, first_rows))
    remark_lines = sorted(takewhile(is_remark, reversed(last_rows)))
    if unit_lines or remark_lines:
        rows = rows.iloc[len(unit_lines) : len(rows) - len(remark_lines)]
    lines_by_reason = {
        "a row of units": unit_lines,
        "a repeated header": _find_repeated_headers(rows, header),
        "a summary or a limit": _find_summary_lines(rows, body, options),
        "the sum of the rows above": _find_unlabeled_sums(rows, body),
        "a footer": remark_lines + footer_lines,
    }

    # A key in the first column does not count, because a label such as "Goal" is in that column too.
    key_names = {name.casefold() for name in options.key_columns}
    key_indexes = [index for index, name in enumerate(header) if index and name.casefold() in key_names]
    skipped_lines = {line for lines in lines_by_reason.values() for line in lines}
    for edge_rows in (first_rows.items(), reversed(last_rows.items())):
        line, row = next((item for item in edge_rows if item[0] not in skipped_lines), (0, ()))
        if not row or get_label(row) in options.kept_labels or any(row[index] for index in key_indexes):
            continue
        if _lacks_identifier(row, body, follows_units=line - 1 in unit_lines):
            raise _build_ambiguity_error(line, get_label(row))
    return {reason: lines for reason, lines in lines_by_reason.items() if lines}


def _get_labels(rows: pd.DataFrame) -> pd.Series:
    """Return the first non-empty cell of each row."""
    labels = rows.iloc[:, 0]
    for _, column in rows.items():
        if labels.hasnans:
            labels = labels.fillna(column)
    return labels


def _is_remark(row: Row, body: Body, is_ragged: bool) -> bool:
    """Return whether a line at the end of the file is a remark. A truncated data row is not."""
    cells = list(filter(None, row))
    if len(row) == 1 or body.has_time(row) or re.fullmatch(TIMESTAMP_PATTERN, cells[0]):
        return False
    if len(cells) > 1:  # A record count, as in the archives of Siemens panels.
        has_invalid_time = any(row[index] for index in body.time_columns)
        return is_ragged and has_invalid_time and len(cells) <= len(row) / 2
    word_count = len(re.findall(r"[^\W\d]{2,}", cells[0]))
    if is_ragged:
        return " " in cells[0] and word_count > 0
    has_identifiers = "9" in "".join(body.shapes[0].keys() - {compute_shape(cells[0])})
    return bool(row[0]) and has_identifiers and word_count >= MIN_REMARK_WORD_COUNT


def _lacks_identifier(row: Row, body: Body, follows_units: bool) -> bool:
    """Return whether `row` lacks the time or the numbered identifier with which the other rows start."""
    has_identifiers = any("9" in shape for shape in body.shapes[0])
    if not has_identifiers or body.has_time(row) or re.search(r"\d", row[0]):
        return False
    if follows_units and 0 not in body.numeric_columns:  # Laboratories list their limits here.
        return True
    # In a first column of measurements, a word is only an invalid value.
    integers = [other[0] for other in body.rows if other[0].isdigit()]
    has_serial_numbers = len(set(integers)) == len(integers) >= len(body.rows) / 2
    return not is_absent_number(row[0]) and (has_serial_numbers or bool(body.time_columns))


def _find_unlabeled_sums(rows: pd.DataFrame, body: Body) -> list[int]:
    """Return the lines that have no identifier, and whose numbers are the sums of a section or of all rows above."""
    is_blank = rows.iloc[:, 0].isna()
    if not is_blank.any():
        return []
    measurement_indexes = sorted(body.numeric_columns - body.time_columns - {0})
    is_blank &= rows.drop(columns=rows.columns[measurement_indexes]).isna().all(axis=1)
    if not 0 < is_blank.mean() < 0.5:
        return []
    texts = rows.iloc[:, measurement_indexes[:SUM_COLUMN_COUNT]]
    numbers = texts.apply(_parse_addends)
    addends = numbers.mask(is_blank, axis=0).fillna(0)
    sections = is_blank.shift(fill_value=False).cumsum()
    is_sum = pd.Series(False, rows.index)
    for groups in (sections, sections * 0):
        has_several_addends = (addends != 0).groupby(groups).cumsum() > 1
        is_equal = np.isclose(numbers, addends.groupby(groups).cumsum(), rtol=1e-9) & has_several_addends
        is_sum |= is_equal.any(axis=1) & (is_equal | numbers.isna()).all(axis=1)
    return rows.index[is_blank & is_sum].tolist()


def _parse_addends(texts: pd.Series) -> pd.Series:
    """Return the numbers in `texts`, with either decimal mark, and NaN for other cells."""
    try:
        return texts.astype("float64[pyarrow]").astype(float)  # This is many times faster than `pd.to_numeric`.
    except ValueError:
        return pd.to_numeric(texts.str.replace(",", "."), errors="coerce")


def _find_repeated_headers(rows: pd.DataFrame, header: Row) -> list[int]:
    """Return the lines that equal `header`, as in concatenated exports."""
    names = [(position, name) for position, name in zip(rows.columns, header, strict=True) if name]
    if len(names) < 2:
        return []
    lines = rows.index[rows[names[0][0]] == names[0][1]]
    return [line for line, row in list_rows(rows.loc[lines]).items() if list(row) == list(header)] if len(lines) else []


def _find_summary_lines(rows: pd.DataFrame, body: Body, options: ReadOptions) -> list[int]:
    """Return the lines that have a label such as "Total" or "LOR" and are not data."""
    summary_lines = []
    for index, position in enumerate(rows.columns[:LABEL_COLUMN_COUNT]):
        words = rows[position][rows[position] >= "A"]  # The comparison is a fast test for a leading letter.
        lines = words.index[match_pattern(words, SUMMARY_PATTERN)]
        if lines.empty:
            continue
        candidates = rows.loc[lines]
        if options.kept_labels:
            candidates = candidates[~_get_labels(candidates).isin(options.kept_labels)]
        for time_index in body.time_columns:
            candidates = candidates[~match_pattern(candidates.iloc[:, time_index], TIMESTAMP_PATTERN)]
        if len(candidates):
            summary_lines += _select_summaries(rows, candidates, index, body, options)
    return sorted(set(summary_lines))


def _select_summaries(
    rows: pd.DataFrame, candidates: pd.DataFrame, label_index: int, body: Body, options: ReadOptions
) -> list[int]:
    """Return the lines of the `candidates` that differ from the other `rows` in more than their label."""
    labels = candidates.iloc[:, label_index]
    sample = rows.head(BODY_SAMPLE_LINE_COUNT)
    sample = sample[~match_pattern(sample.iloc[:, label_index], SUMMARY_PATTERN)]
    if sample.empty:
        return []
    identifier_indexes = [
        index
        for index in range(len(rows.columns))
        if index != label_index
        and (index == 0 or index in body.time_columns or index not in body.numeric_columns)
        and sample.iloc[:, index].notna().all()
    ]
    is_first_cell = candidates.iloc[:, :label_index].isna().all(axis=1)
    is_total = match_pattern(labels, f"(?i)(?:{TOTAL_WORDS}):?")
    # After a filled cell, which can be a key, a word such as "Max" is a value.
    is_label = is_first_cell | (is_total & (label_index not in body.numeric_columns) & (0 not in body.numeric_columns))
    replaces_identifier = sample.iloc[:, label_index].str.contains(r"\d").all()
    lacks_identifier = candidates.iloc[:, identifier_indexes].isna().any(axis=1)
    is_subtotal = match_pattern(labels, f"(?i)(?:{SUBTOTAL_WORDS})(?:[ :].*)?")
    is_summary = is_subtotal | (is_label & (lacks_identifier | replaces_identifier))
    if identifier_indexes:
        return candidates.index[is_summary].tolist()

    # No other column distinguishes a summary from a row of the category "Total".
    is_unique = ~labels.duplicated(keep=False)
    last_lines = takewhile(lambda line: line in candidates.index, reversed(rows.index))
    is_last = candidates.index.isin(list(last_lines))
    if options.footer_lines is None:
        is_summary |= is_last & is_unique & match_pattern(labels, f"(?i)(?:{TOTAL_WORDS}|{MEAN_WORDS}):?")
    is_at_edge = (candidates.index == rows.index[0]) | (is_last & (options.footer_lines is None))
    ambiguous_labels = labels[~is_summary & is_first_cell & ((is_total & ~is_unique) | (is_unique & is_at_edge))]
    if len(ambiguous_labels):
        raise _build_ambiguity_error(ambiguous_labels.index[0], ambiguous_labels.iloc[0])
    return candidates.index[is_summary].tolist()


def _build_ambiguity_error(line: int, label: str) -> DataError:
    label = label[:MAX_QUOTED_LENGTH]
    return DataError(
        f'Line {line} starts with "{label}", and may not be a data row. Pass --skip-rows "{label}" or '
        f'--keep-rows "{label}".'
    )
