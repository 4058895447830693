"""Delimiters, quotes, headers, and lines that are not data."""

import pytest

from mfg_ops.errors import DataError


@pytest.mark.parametrize(
    ("text", "expected_labels"),
    [
        pytest.param("id,pb,cd\nS1,n.d.,n.d.\nS2,0.5,0.2\nS3,0.7,0.3\n", "S1 S2 S3", id="first row not detected"),
        pytest.param("id,pb,cd\nS1,lost,lost\nS2,0.5,0.2\nS3,0.7,0.3\nS4,1,2\n", "S1 S2 S3 S4", id="first row of text"),
        pytest.param("by,pb,cd\nKim,Bad,Bad\nLee,0.5,0.2\nAda,0.7,0.3\n", "Kim Lee Ada", id="first row of statuses"),
        pytest.param(
            "id,day,pb\n,,mg/kg\nLOR,,0.05\nS1,2026-09-10,ND\nS2,2026-09-11,ND\n", "S1 S2", id="units and limits"
        ),
        pytest.param("id,x,y\nUnit,mm,kg\nLSL,1,2\nUSL,8,9\nP1,5,5\nP2,6,6\nP3,7,7\n", "P1 P2 P3", id="limits"),
        pytest.param("id,line,n\nA1,L1,5\nSubtotal,,5\nB1,L2,7\nTotal,,12\n", "A1 B1", id="subtotals"),
        pytest.param("line,id,n\nL1,A1,5\nL1 Total,,5\nL2,B1,7\n,Total,7\n", "L1 L2", id="named subtotals"),
        pytest.param("id,n\nA1,5\nA2,6\n,11\nB1,7\nB2,8\n,15\n,26\n", "A1 A2 B1 B2", id="sums without labels"),
        pytest.param("id,x\n1,5\n2,7\nMin,5\nMax,7\nAverage,6\n", "1 2", id="statistics"),
        pytest.param("grade,by,x\nGood,Kim,1\nAverage,Lee,2\n", "Good Average", id="category named like a mean"),
        pytest.param("kind,day,x\nFree,2026-09-10,1\nTotal,2026-09-10,2\n", "Free Total", id="total with a time"),
        pytest.param("id,x,y\n1,Max,2\n2,5,3\n3,6,4\n4,7,5\n", "1 2 3 4", id="word after a key"),
        pytest.param("x,y\ncold,1\n1.5,2\n2.5,3\n", "cold 1.5 2.5", id="word among measurements"),
        pytest.param("id,x\n1,5\nid,x\n2,6\n3,7\n", "1 2 3", id="repeated header"),
        pytest.param("id,x,y\nS1,5,1\nS2,6,2\nPrinted by the lab,,\n", "S1 S2", id="padded remark"),
        pytest.param("id,x,\n1,5,\n2,6\n3,7\n4,8,,\n", "1 2 3 4", id="trailing delimiters"),
        pytest.param('id, by, x\n1, "Kim, A", 5\n2, "Lee", 6\n3, "Ada", 7\n', "1 2 3", id="spaces before quotes"),
        pytest.param('id,note,x\n1,"two\nlines",5\n2,"a, b",6\n', "1 2", id="line break in a field"),
    ],
)
def test_read_table_selects_data_rows(read_text, text, expected_labels):
    assert read_text(text).cells.iloc[:, 0].tolist() == expected_labels.split()


@pytest.mark.parametrize(
    ("text", "expected_message", "options", "expected_row_count"),
    [
        ('id,by,x\n1,Kim,1\n2,",2\n3,",3\n', "Line 3 .* --quotes none", {"quoting": "none"}, 3),
        ('id,note\n1,"a\nb, c"\n2,d\n', "Line 2 .* --quotes standard", {"quoting": "standard"}, 2),
        ("id,x\nGoal,9\n1,5\n2,6\n3,7\n", 'Line 2 .* --skip-rows "Goal"', {"skipped_labels": {"Goal"}}, 3),
        ("id,pb\n,ppm\n,0.05\nS1,5\nS2,6\nS3,7\n", "Line 3 .* --skip-rows", {"skipped_labels": {"0.05"}}, 3),
        ("pb,cd\ntrace,trace\n1,2\n3,4\n", "Lines 1 and 2", {"kept_labels": {"trace"}}, 3),
        ("by,x\nMax,9\nKim,5\nLee,6\n", 'Line 2 .* --keep-rows "Max"', {"kept_labels": {"Max"}}, 3),
        ("kind,x\nFree,1\nTotal,2\nFree,3\nTotal,4\n", "Line 3 .* --keep-rows", {"kept_labels": {"Total"}}, 4),
    ],
)
def test_read_table_names_option_for_ambiguous_row(read_text, text, expected_message, options, expected_row_count):
    with pytest.raises(DataError, match=expected_message):
        read_text(text)
    assert len(read_text(text, **options).cells) == expected_row_count


def test_read_table_keeps_row_with_valid_key(read_text):
    assert len(read_text("x,id\ncold,7\n1,8\n2,9\n", key_columns=("id",)).cells) == 3


@pytest.mark.parametrize("text", ["id,x,\n1,5.5\n2,6,5\n3,7.5\n", "id,x\n1,5,5\n2,6,5\n", "id,x,y\n1,5\n2,6\n"])
def test_read_table_rejects_shifted_fields(read_text, text):
    with pytest.raises(DataError, match=r"Line 2 has \d fields"):
        read_text(text)


@pytest.mark.parametrize(
    ("header", "expected_names"),
    [
        ("id,Load,,Gap,\n,7 d,28 d,7 d,28 d", ["id", "Load 7 d", "Load 28 d", "Gap 7 d", "Gap 28 d"]),
        ("id,Load,,Gap,\n,min,max,left,right", ["id", "Load min", "Load max", "Gap left", "Gap right"]),
        (",Oven,,Press,\nid,heat,time,force,gap", ["id", "heat", "time", "force", "gap"]),
    ],
)
def test_read_table_joins_incomplete_names_with_group_names(read_text, header, expected_names):
    assert list(read_text(f"{header}\nS1,1,2,3,4\nS2,5,6,7,8\nS3,1,2,3,4\n").types) == expected_names
