"""Properties of random tables in random dialects. MFG_OPS_EXAMPLES sets the number of tables."""

import os

from random_tables import list_values, make_example, write_columns

from mfg_ops.errors import DataError
from mfg_ops.files import ReadOptions, read_table

SEEDS = range(int(os.environ.get("MFG_OPS_EXAMPLES", 25)))
CHANGED_CELLS = ["1,2", "1.2", "1.234", "1,234", "007", "<0,5", "broken", "13/01/2026", "Total", '"', ""]


def read_columns(path):
    """Return the columns of the file, or None if it is refused with the line and an option."""
    try:
        return list_values(read_table(path, ReadOptions()))
    except DataError as error:
        message = str(error)
    assert "Line " in message or "line " in message
    assert " --" in message
    return None


def test_read_table_returns_the_original_or_refuses(tmp_path):
    read_count = 0
    for seed in SEEDS:
        _, columns, dialect = make_example(seed)
        result = read_columns(write_columns(tmp_path / "lab.csv", columns, dialect))
        if result is None:
            continue
        read_count += 1
        for name, values in columns.items():
            # A column that has no number yet keeps its words as text.
            assert result[name] == values or set(values) == {None}, (seed, name)
    assert read_count > len(SEEDS) / 2
    print(f"{read_count} of {len(SEEDS)} files were read")


def test_changing_one_cell_changes_no_other_column(tmp_path):
    compared_count = 0
    for seed in SEEDS:
        rng, columns, dialect = make_example(seed)
        original = read_columns(write_columns(tmp_path / "lab.csv", columns, dialect))
        name = rng.choice(list(columns))
        columns[name][rng.randrange(len(columns[name]))] = rng.choice(CHANGED_CELLS)
        changed = original and read_columns(write_columns(tmp_path / "lab.csv", columns, dialect))
        if changed:
            compared_count += 1
            assert changed | {name: None} == original | {name: None}, seed
    assert compared_count > len(SEEDS) / 3
    print(f"{compared_count} of {len(SEEDS)} pairs were compared")
