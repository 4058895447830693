"""The config text for table samples, without a database."""

import pandas as pd
import pytest
import yaml

from mfg_ops.services.config_draft.builder import build_config_text
from mfg_ops.services.config_draft.table_profile import TableProfile
from mfg_ops.store.source.sampling import TableSample


def make_profile(table_name="lab", **columns):
    """Return the profile of a table without a primary key, whose columns are integers or text."""
    rows = pd.DataFrame(columns)
    types = {name: "bigint" if pd.api.types.is_integer_dtype(rows[name]) else "text" for name in rows}
    return TableProfile(TableSample(table_name, types, [], rows))


def draft_tables(*profiles):
    return yaml.safe_load(build_config_text(profiles, source_url=None)).get("tables")


def test_build_config_text_uses_a_pair_of_columns_as_the_key():
    profile = make_profile(lot_no=[1, 1, 2], position=["a", "b", "a"])
    assert draft_tables(profile)["lab"]["key"] == ["lot_no", "position"]


def test_build_config_text_comments_out_a_table_without_a_key():
    profile = make_profile(weight=[1, 1])
    assert draft_tables(profile) is None
    assert "#   key:  # REQUIRED" in build_config_text([profile], source_url=None)


def test_build_config_text_gives_each_table_a_unique_valid_name():
    tables = draft_tables(*(make_profile(name, id=[1, 2]) for name in ("lab 1", "lab.1", "null")))
    source_names = {name: table["from"] for name, table in tables.items()}
    assert source_names == {"lab_1": "lab 1", "lab_1_2": "lab.1", "null_2": "null"}


@pytest.mark.parametrize("table_name", ["a: b", "# a", 'a "b"', "a\nb", "[größe]"])
def test_build_config_text_quotes_yaml_syntax_in_a_name(table_name):
    (table,) = draft_tables(make_profile(table_name, id=[1, 2])).values()
    assert table["from"] == table_name


def test_build_config_text_uses_the_row_id_only_as_the_last_key():
    with_key = make_profile("a", sample_no=[1, 2], _row_id=[1, 2])
    without_key = make_profile("b", weight=[1, 1], _row_id=[1, 2])
    keys = {name: table["key"] for name, table in draft_tables(with_key, without_key).items()}
    assert keys == {"a": "sample_no", "b": "_row_id"}
