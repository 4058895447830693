import doctest
from functools import partial

import numpy as np
import pandas as pd
import pytest
from factories import make_parts_frame
from hypothesis import given
from hypothesis import strategies as st
from imblearn.pipeline import make_pipeline
from imblearn.utils.estimator_checks import estimator_checks_generator
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.utils import estimator_checks as sklearn_checks

from mfg_ops.errors import DataError
from mfg_ops.oversample import BAGANGP, MixedOversampler, Oversampler, samplers

SAMPLER_FACTORIES = {
    **{method: partial(Oversampler, method) for method in ("smote", "adasyn", "borderline")},
    "bagan-gp": partial(BAGANGP, n_steps=5),
    "mo1": partial(MixedOversampler, "mo1", "adasyn", n_steps=5),
    "mo2": partial(MixedOversampler, "mo2", "borderline", n_steps=5),
}
# With the default ratio, the data of the common checks would need no synthetic samples.
CHECKED_SAMPLERS = [
    Oversampler(ratio=1, random_state=0),
    BAGANGP(ratio=1, n_steps=1, random_state=0),
    MixedOversampler(ratio=1, n_steps=1, random_state=0),
]


@pytest.fixture(scope="module", params=SAMPLER_FACTORIES)
def make_sampler(request):
    return partial(SAMPLER_FACTORIES[request.param], random_state=0)


@pytest.fixture(scope="module")
def real_frame():
    """300 parts with missing values and float, integer, boolean, categorical and one-hot columns."""
    frame = make_parts_frame(300, missing_fraction=0.05)
    frame = frame.assign(left=frame["id"] % 2, right=1 - frame["id"] % 2, ok=True)
    return frame.drop(columns=["id", "result"]).astype({"power": "Int64", "line": "category"})


@pytest.fixture(scope="module")
def resampled(make_sampler, real_frame):
    """The output of each sampler for `real_frame` with three classes: the keys are X, y and origins."""
    sampler = make_sampler()
    X, y = sampler.fit_resample(real_frame, pd.Series(["good"] * 270 + ["dent"] * 20 + ["burn"] * 10, name="fault"))
    return {"X": X, "y": y, "origins": sampler.origins_}


def make_clusters(class_sizes, separation=1.5):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return np.random.default_rng(0).normal(size=(len(y), 3)) + separation * y[:, None], y


# imbalanced-learn's parametrize_with_checks passes a generator to pytest, which pytest has deprecated.
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=f"{type(estimator).__name__}-{check.func.__name__}")
        for sampler in CHECKED_SAMPLERS
        for estimator, check in estimator_checks_generator(sampler)
    ],
)
def test_sampler_passes_imbalanced_learn_check(estimator, check):
    check(estimator)


@sklearn_checks.parametrize_with_checks(CHECKED_SAMPLERS, legacy=False)
def test_sampler_passes_scikit_learn_api_check(estimator, check):
    check(estimator)


def test_sampler_docstring_examples_run():
    results = doctest.testmod(samplers)
    assert results.attempted > 0
    assert results.failed == 0


def test_fit_computes_sampling_strategy():
    X, _ = make_clusters([100, 40, 10])
    y = np.repeat(["good", "dent", "burn"], [100, 40, 10])
    assert Oversampler().fit(X, y).sampling_strategy_ == {"burn": 20}


@pytest.mark.parametrize(
    ("name", "value"), [("mode", "mo3"), ("method", "rose"), ("ratio", 1.5), ("k_neighbors", 0), ("n_steps", 0.5)]
)
def test_fit_names_invalid_parameter(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*; got {value!r}"):
        MixedOversampler(**{name: value}).fit(*make_clusters([20, 5]))


def test_fit_rejects_missing_labels():
    with pytest.raises(DataError, match="1 missing labels"):
        Oversampler().fit(np.eye(3), ["good", None, "bad"])


def test_fit_resample_brings_each_class_to_ratio(resampled):
    assert resampled["y"].value_counts().to_dict() == {"good": 270, "dent": 81, "burn": 81}


def test_fit_resample_returns_real_samples_first_and_unchanged(resampled, real_frame):
    pd.testing.assert_frame_equal(resampled["X"][:300], real_frame, check_exact=True)


def test_fit_resample_records_origins(resampled):
    assert (resampled["origins"] == "real").tolist() == [True] * 300 + [False] * 132


def test_fit_resample_generates_no_missing_values(resampled):
    assert resampled["X"][300:].notna().all(axis=None)


def test_fit_resample_keeps_one_hot_columns_exclusive(resampled):
    assert (resampled["X"]["left"] + resampled["X"]["right"] == 1).all()


def test_fit_resample_stays_within_observed_range(resampled, real_frame):
    assert resampled["X"]["heat"][300:].between(real_frame["heat"].min(), real_frame["heat"].max()).all()


def test_sampler_works_in_pipeline(make_sampler):
    X, y = make_clusters([200, 15], separation=2.5)
    pipeline = make_pipeline(make_sampler(), LogisticRegression()).fit(X, y)
    assert pipeline[0].origins_.shape == (260,)
    assert pipeline.score(X, y) > 0.9


@pytest.mark.parametrize(
    ("minority_size", "separation", "expected_size"),
    [(10, 50, 30), (28, 1, 30), (3, 1, 30), (60, 1, 60), (1, 1, 1)],
    ids=["separated", "two below target", "three samples", "above target", "one sample"],
)
def test_fit_resample_handles_edge_case_class(make_sampler, minority_size, separation, expected_size):
    _, y = make_sampler().fit_resample(*make_clusters([100, minority_size], separation))
    assert np.bincount(y).tolist() == [100, expected_size]


@pytest.mark.parametrize(
    ("method", "minority_size", "separation", "expected_message"),
    [
        ("adasyn", 20, 50, "so smote was used"),
        ("borderline", 20, 50, "so smote was used"),
        ("smote", 3, 1, "k_neighbors was reduced from 5 to 2"),
        ("smote", 1, 1, "it has only one sample"),
    ],
)
def test_oversampler_records_fallback(method, minority_size, separation, expected_message):
    sampler = Oversampler(method, random_state=0)
    sampler.fit_resample(*make_clusters([100, minority_size], separation))
    (fallback,) = sampler.fallbacks_
    assert fallback.startswith('class "1"')
    assert expected_message in fallback


@given(st.sampled_from(["smote", "adasyn", "borderline"]), st.integers(2, 60), st.floats(0.05, 1), st.floats(0, 9))
def test_oversampler_generates_exact_count(method, minority_size, ratio, separation):
    _, y = Oversampler(method, ratio, random_state=0).fit_resample(*make_clusters([60, minority_size], separation))
    assert y.sum() == max(round(ratio * 60), minority_size)


def test_oversampler_is_invariant_to_feature_scale():
    X, y = make_clusters([100, 12])
    scales = np.array([1, 1e6, 1e-6])
    expected, _ = Oversampler(random_state=0).fit_resample(X, y)
    scaled, _ = Oversampler(random_state=0).fit_resample(X * scales, y)
    np.testing.assert_allclose(scaled / scales, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "expected_counts"), [("mo1", {"smote": 30, "bagan-gp": 20}), ("mo2", {"bagan-gp": 50})]
)
def test_mixed_oversampler_uses_proportions_from_paper(mode, expected_counts):
    sampler = MixedOversampler(mode, n_steps=2, random_state=0)
    sampler.fit_resample(*make_clusters([200, 10]))
    assert pd.Series(sampler.origins_).value_counts().to_dict() == {"real": 210} | expected_counts


MINORITY_MODES = np.array([[4, 4, 0, 0], [-4, -4, 0, 0]])


@pytest.fixture(scope="module")
def bimodal_samples():
    """The real samples of a minority class with two modes, and the samples that BAGAN-GP generates for it."""
    rng = np.random.default_rng(0)
    minority = np.repeat(MINORITY_MODES, 30, axis=0) + rng.normal(0, 0.6, (60, 4))
    X = np.vstack([rng.normal(size=(1500, 4)), minority])
    X_resampled, _ = BAGANGP(random_state=0).fit_resample(X, np.repeat([0, 1], [1500, 60]))
    return minority, X_resampled[len(X) :]


def test_bagangp_covers_both_modes(bimodal_samples):
    _, generated = bimodal_samples
    is_near_mode = cdist(generated, MINORITY_MODES) < 2.5
    assert is_near_mode.mean(axis=0).min() > 0.25
    assert is_near_mode.any(axis=1).mean() > 0.8
    assert all(generated[mask].std(axis=0).mean() > 0.25 for mask in is_near_mode.T)


def test_bagangp_does_not_copy_real_samples(bimodal_samples):
    minority, generated = bimodal_samples
    real_neighbor_distances = np.sort(cdist(minority, minority))[:, 1]
    assert np.median(cdist(generated, minority).min(axis=1)) > 0.5 * np.median(real_neighbor_distances)
