"""Matching of a file's rows with a table's rows, when there is no unique key.

The inputs are frames of hashes, with one row for each row of the file or of the table, in order. The result is a
*match array*: for each row of the file, the position of its row in the table, or UNMATCHED if it is new.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mfg_ops.errors import DataError
from mfg_ops.preprocessing.arrays import IntArray

UNMATCHED = -1
MIN_ORDERED_FRACTION = 0.8  # A copy of stored rows keeps the order of at least this fraction of them.
AMBIGUITY_REMEDY = "Pass --key with the columns that identify a row, or --append if all rows are new."

# Takes the positions of pairs of file rows and table rows. Returns counts of equal and changed cells for each pair.
type PairComparer = Callable[[IntArray, IntArray], pd.DataFrame]


@dataclass(frozen=True)
class RowHashes:
    """The hashes of the rows of a file or a table."""

    content: pd.Series
    identifier: pd.Series | None  # The hash of the columns that identify a row, if there are such columns.


def match_readings(incoming: RowHashes, stored: RowHashes, lines: pd.Index, max_repeats: int) -> IntArray:
    """Match readings by their identifier, and those that share one in their order.

    Up to `max_repeats` rows share an identifier because of daylight saving time. More rows share one if the times are
    coarse. Such rows are corrected only if the file has all of them, and at least one is unchanged.
    """
    assert incoming.identifier is not None
    assert stored.identifier is not None
    matches = _match_occurrences(incoming.content, stored.content)
    new_keys = incoming.identifier[matches == UNMATCHED].dropna()
    old_keys = stored.identifier.drop(matches[matches != UNMATCHED]).dropna()
    new_keys = new_keys[new_keys.isin(old_keys)]

    def count_rows(keys: pd.Series) -> pd.Series:
        return new_keys.map(keys[keys.isin(new_keys)].value_counts())

    incoming_counts = count_rows(incoming.identifier)
    stored_counts = count_rows(stored.identifier)
    is_coarse = (incoming_counts > max_repeats) | (stored_counts > max_repeats)
    is_ambiguous = ~is_coarse & (incoming_counts < stored_counts)
    if is_ambiguous.any():
        raise DataError(
            f"Line {lines[is_ambiguous.idxmax()]} differs from both stored readings of its unit and time. Include both "
            "readings in the file, so that the corrected one is known."
        )
    is_complete = (incoming_counts == stored_counts) & (count_rows(new_keys) < incoming_counts)
    new_keys = new_keys[~is_coarse | is_complete]
    matches[new_keys.index] = _match_occurrences(new_keys, old_keys)
    return matches


def match_records(
    incoming: RowHashes, stored: RowHashes, lines: pd.Index, has_times: bool, compare_pairs: PairComparer
) -> IntArray:
    """Match the identical rows, and then the edited ones. Raise DataError if a row can be either old or new."""
    matches = _match_identical_rows(incoming.content, stored.content)
    can_repeat = not has_times and not (incoming.content.is_unique and stored.content.is_unique)
    if can_repeat and not _is_copy(matches, len(stored.content)):
        # Distinct records can be identical here, so scattered matches are coincidences.
        if (matches != UNMATCHED).sum() < min(len(matches), len(stored.content)) / 2:
            return np.full_like(matches, UNMATCHED)
        line = lines[np.argmax(matches != UNMATCHED)]
        raise DataError(f"Line {line} and others equal stored rows, but in another order. {AMBIGUITY_REMEDY}")

    pairs = _list_candidate_pairs(matches, incoming, stored)
    if pairs.empty:
        return matches
    counts = compare_pairs(pairs["incoming"].to_numpy(), pairs["stored"].to_numpy())
    is_copy = (matches != UNMATCHED).sum() >= pairs["has_identifier"].sum()
    is_edit = _select_edits_in_copy(pairs, counts) if is_copy else _select_corrections(pairs, counts, lines)
    edits = pairs[is_edit].sort_values("has_identifier", ascending=False, kind="stable")
    edits = edits.drop_duplicates("incoming").drop_duplicates("stored")
    matches[edits["incoming"]] = edits["stored"]
    return matches


def _match_occurrences(incoming: pd.Series, stored: pd.Series) -> IntArray:
    """Return, for the nth occurrence of each value of `incoming`, the index of its nth occurrence in `stored`."""

    def number_occurrences(values: pd.Series) -> pd.DataFrame:
        occurrences = 0 if values.is_unique else values.groupby(values).cumcount()
        return pd.DataFrame({"value": values, "occurrence": occurrences})

    pairs = number_occurrences(incoming).merge(number_occurrences(stored).reset_index(names="position"), how="left")
    return pairs["position"].fillna(UNMATCHED).to_numpy(dtype=int, copy=True)


def _match_identical_rows(incoming: pd.Series, stored: pd.Series) -> IntArray:
    """Match rows with equal content. In a copy of the table, a repeated row matches the row at its own position."""
    length = min(len(incoming), len(stored))
    positions = np.flatnonzero(incoming.to_numpy()[:length] == stored.to_numpy()[:length])
    if len(positions) < MIN_ORDERED_FRACTION * length:
        return _match_occurrences(incoming, stored)
    matches = np.arange(len(incoming))
    other_rows = incoming.drop(positions)
    matches[other_rows.index] = _match_occurrences(other_rows, stored.drop(positions))
    return matches


def _is_copy(matches: IntArray, stored_count: int) -> bool:
    """Return whether the matched rows are the whole file and the whole table, or mostly keep the table's order."""
    is_matched = matches != UNMATCHED
    if not is_matched.any() or is_matched.sum() == len(matches) == stored_count:
        return True
    is_ordered = matches == np.arange(len(matches))
    is_ordered[0] |= matches[0] == stored_count - 1
    is_consecutive = is_matched[:-1] & (np.diff(matches) == 1)
    is_ordered[:-1] |= is_consecutive
    is_ordered[1:] |= is_consecutive
    return bool(is_ordered[is_matched].mean() >= MIN_ORDERED_FRACTION)


def _list_candidate_pairs(matches: IntArray, incoming: RowHashes, stored: RowHashes) -> pd.DataFrame:
    """Pair the unmatched rows that have the same identifier, or the same distance from a matched row.

    `is_enclosed` marks a pair whose rows are at the same position between two matched rows or ends of the data.
    """
    stored_count = len(stored.content)
    positions = pd.Series(np.arange(len(matches)))
    is_new = matches == UNMATCHED
    offsets = (matches - positions).mask(is_new)
    candidates = {"after": positions + offsets.ffill(), "before": positions + offsets.bfill()}
    candidates["same"] = pd.Series(np.nan, positions.index)
    if incoming.identifier is not None and stored.identifier is not None:
        candidates["same"] = pd.Series(_match_occurrences(incoming.identifier, stored.identifier.dropna()))
    frame = pd.DataFrame(candidates)[is_new]
    pairs = frame.melt(value_name="stored", ignore_index=False).reset_index(names="incoming").dropna()
    pairs = pairs[["incoming", "stored"]].astype(int).drop_duplicates()
    pairs = pairs[pairs["stored"].between(0, stored_count - 1) & ~pairs["stored"].isin(matches)]

    rows = frame.loc[pairs["incoming"]].set_axis(pairs.index)
    is_after = rows["after"].fillna(pairs["incoming"]) == pairs["stored"]
    is_before = rows["before"].fillna(pairs["incoming"] + stored_count - len(matches)) == pairs["stored"]
    return pairs.assign(
        has_identifier=rows["same"] == pairs["stored"],
        has_position=(rows["after"] == pairs["stored"]) | (rows["before"] == pairs["stored"]),
        is_enclosed=is_after & is_before,
    ).reset_index(drop=True)


def _select_edits_in_copy(pairs: pd.DataFrame, counts: pd.DataFrame) -> pd.Series:
    """Return which pairs are edits, in a file that repeats stored rows. Two independent facts must agree."""
    has_measurement = counts["equal_fractions"] > 0
    is_similar = counts["changed"] <= counts["compared"] / 2
    # A row with another identifier or time is another record, unless that is its only difference.
    is_similar &= (counts["changed_identifiers"] == 0) | ((counts["changed"] == 1) & has_measurement)
    is_identified = pairs["has_identifier"] & (pairs["has_position"] | is_similar)
    return is_identified | (pairs["has_position"] & is_similar & (pairs["is_enclosed"] | has_measurement))


def _select_corrections(pairs: pd.DataFrame, counts: pd.DataFrame, lines: pd.Index) -> pd.Series:
    """Return which pairs are edits, in a file with few stored rows. An identifier can restart in each file."""
    has_same_record = pairs["has_identifier"] & (counts["changed_identifiers"] == 0)
    has_timestamp = counts["equal_timestamps"] > 0
    is_completed = counts["changed"] == 0  # The file only fills in empty cells.
    is_remeasured = has_timestamp & (counts["changed"] == counts["changed_fractions"])
    is_edit = has_same_record & (is_completed | is_remeasured)
    has_time = counts["equal_times"] > 0
    is_other_unit = has_time & (counts["changed_texts"] > 0)
    has_few_changes = counts["changed"] <= np.maximum(counts["compared"] / 4, 1)
    is_suspect = has_same_record & ~is_edit & ~is_other_unit & (has_few_changes | ~has_time)
    if is_suspect.sum() > (pairs["has_identifier"] & ~is_edit).sum() / 2:
        line = lines[pairs["incoming"][is_suspect].min()]
        raise DataError(f"Line {line} may be an edit of a stored row, or a new row. {AMBIGUITY_REMEDY}")
    return is_edit
