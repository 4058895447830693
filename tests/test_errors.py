import pytest

from mfg_ops.errors import DataError, UsageError, format_suggestion, raise_if_problems, require_known_name


@pytest.mark.parametrize(("name", "expected"), [("HEATS", 'Did you mean "Heat"?'), ("xyz", "default")])
def test_format_suggestion_returns_similar_name_or_default(name, expected):
    assert format_suggestion(name, ["Heat", "speed"], "default") == expected


def test_require_known_name_rejects_unknown_name():
    with pytest.raises(UsageError, match=r'no table "part"\. Did you mean "parts"'):
        require_known_name("part", ["parts"], "table")


def test_raise_if_problems_lists_all_problems():
    with pytest.raises(DataError, match="first\nsecond"):
        raise_if_problems(["first", "second"])
