"""The frame of the model card, rendered for a metric that no built-in kind has."""

import json
from dataclasses import asdict, replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mfg_ops.enums import Verdict
from mfg_ops.evaluation.card import ModelCard, TrainingMetadata
from mfg_ops.evaluation.comparison import Comparison, MetricDifference
from mfg_ops.evaluation.drift import FeatureDrift
from mfg_ops.evaluation.metric import Metric
from mfg_ops.evaluation.policy import EvaluationResult
from mfg_ops.kinds.classification import ClassificationKind
from mfg_ops.reports.model_card import format_rate, render_card_body, render_card_headline, render_card_page

AS_OF = datetime(2026, 3, 1, tzinfo=UTC)
METRIC = Metric(
    name="RMSE",
    key="rmse",
    description="RMSE is the typical deviation from the lab result.",
    higher_is_better=False,
    is_gain_relative=True,
    unit="MPa",
    decimals=2,
    sample_noun="specimens",
    subset_noun="grades",
)
METADATA = TrainingMetadata(
    as_of=AS_OF,
    summary="Fitted a line.",
    score=1.5,
    summary_fields={"Method": "ridge", "Rows": "900"},
    input_columns=["water", "slag"],
    feature_importances={"water": 0.75, "slag": 0.25},
)
FIRST_CARD = ModelCard(
    model="strength", version=2, as_of=AS_OF, result=EvaluationResult(Verdict.BETTER, ["A reason."]), metadata=METADATA
)
DIFFERENCE = MetricDifference("C30", 1200, champion=2.0, challenger=1.5, gain=0.286, ci_lower=0.1, ci_upper=0.4)
CHALLENGER_CARD = replace(
    FIRST_CARD,
    champion=1,
    champion_metadata=replace(METADATA, summary_fields={"Method": "ridge", "Rows": "800"}, input_columns=["water"]),
    comparison=Comparison("RMSE", DIFFERENCE, [DIFFERENCE], confidence=0.95, insufficient_data_reason=None),
)


def render_card(card, kind_template=None):
    return render_card_body(asdict(card), METRIC, kind_template)


@pytest.mark.parametrize(
    "expected_text", ["RMSE in MPa", METRIC.description, ">Specimens<", "all grades", "Gain (%)", ">1.50<", ">1,200<"]
)
def test_card_takes_wording_from_metric(expected_text):
    assert expected_text in render_card(CHALLENGER_CARD)


def test_card_without_champion_has_no_comparison():
    html = render_card(FIRST_CARD)
    assert "evaluated without a champion" in html
    assert "Champion" not in html


def test_card_emphasizes_differences_from_champion():
    html = render_card(CHALLENGER_CARD)
    assert "<b>900</b>" in html
    assert "<b>slag</b>" in html
    assert "<b>ridge</b>" not in html


def test_card_lists_all_drifted_columns_and_limits_others():
    drift = [FeatureDrift(f"column{index}", 0.5, 0.1, index < 8, "1 to 2", "3 to 4") for index in range(10)]
    html = render_card(replace(CHALLENGER_CARD, drift=drift))
    assert [index for index in range(10) if f"column{index}" in html] == list(range(8))


def test_card_includes_kind_template_with_escaping(tmp_path):
    kind_template = tmp_path / "card.html"
    kind_template.write_text(
        '{% from "components.html" import render_badge %}'
        '<section>{{ card.details.kiln }} in {{ metric.unit }} {{ render_badge("hot", "warn") }}</section>'
    )
    html = render_card(replace(FIRST_CARD, details={"kiln": "<i>A</i>"}), kind_template)
    assert '<section>&lt;i&gt;A&lt;/i&gt; in MPa <span class="badge warn">▲ hot</span></section>' in html


def test_card_without_kind_headline_leads_with_summary():
    assert '<p class="headline">Fitted a line.</p>' in render_card(FIRST_CARD)


def test_card_escapes_kind_headline_once(tmp_path):
    kind_template = tmp_path / "card.html"
    kind_template.write_text("{% set headline %}\nPredicts\n{{ card.details.kiln }}.\n{% endset %}")
    html = render_card(replace(FIRST_CARD, details={"kiln": "<i>A"}), kind_template)
    assert '<p class="headline">Predicts &lt;i&gt;A.</p>' in html


@pytest.mark.parametrize(
    ("counts", "positive", "expected"),
    [
        ([[1944, 6], [8, 42]], 1, "Finds 84 of 100 defects, with 3 false alarms per 1,000 parts."),
        ([[42, 8], [2, 1948]], 0, "Finds 84 of 100 defects, with 1 false alarm per 1,000 parts."),
        ([[9749, 1], [1, 249]], 1, "Finds 99.6 of 100 defects, with 0.1 false alarms per 1,000 parts."),
        ([[50, 5, 5], [0, 20, 5], [5, 0, 10]], None, "Assigns 80 of 100 parts to the correct one of 3 classes."),
        ([[90, 10], [0, 0]], 1, METADATA.summary),
    ],
)
def test_classifier_headline_states_validation_counts(counts, positive, expected):
    matrix = {"classes": list("abc"[: len(counts)]), "counts": counts, "positive": positive}
    card = replace(FIRST_CARD, metadata=replace(METADATA, details={"confusion_matrix": matrix}))
    assert render_card_headline(asdict(card), METRIC, ClassificationKind.card_template) == expected


@given(st.integers(1, 10**7), st.integers(1, 10**7))
def test_format_rate_never_rounds_to_none_or_all(hit_count, miss_count):
    fraction = hit_count / (hit_count + miss_count)
    shown = float(format_rate(fraction, 100))
    assert 0 < shown < 100
    assert shown == pytest.approx(100 * fraction, abs=0.5)


def test_card_page_is_identical_after_json_round_trip():
    card = asdict(CHALLENGER_CARD)
    stored_card = json.loads(json.dumps(card, default=datetime.isoformat))
    assert render_card_page(stored_card, METRIC, None) == render_card_page(card, METRIC, None)
