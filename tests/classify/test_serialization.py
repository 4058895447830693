import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from classifier_factories import create_defect_classifier, make_blobs_dataset, make_parts_dataset

from mfg_ops.classify import SMTSClassifier
from mfg_ops.names import LearnerName
from mfg_ops.serialization import dumps, loads

RELEASE_DIRECTORY = Path(__file__).parents[1] / "stored" / "0.1.0"


def get_format_1_class_name(archive):
    return json.loads(np.load(io.BytesIO(archive))["manifest"].item())["model"]["class"]


@pytest.fixture(scope="module")
def format_1_models():
    """The registered classifiers in the backup of release 0.1.0, by method."""
    with tarfile.open(RELEASE_DIRECTORY / "backup.tgz") as backup:
        archives = [backup.extractfile(member).read() for member in backup if member.name.endswith("model.npz")]
    models = [loads(archive) for archive in archives if get_format_1_class_name(archive) == "DefectClassifier"]
    # Each run also logged an unregistered S-MTS model, which has only one sampler.
    return {model.methods[0]: model for model in models if len(model.oversampling) > 1}


@pytest.mark.parametrize("method", ["smts", "lightgbm", "forest", "svm", "mlp"])
def test_format_1_classifier_gives_recorded_predictions(format_1_models, method):
    X, _ = make_parts_dataset(4, seed=9, missing_fraction=0.2)
    expected = pd.DataFrame(json.loads((RELEASE_DIRECTORY / "answers.json").read_text())[method])
    predictions = format_1_models[method].predict_frame(X)
    pd.testing.assert_frame_equal(predictions, expected.assign(status="ok"), rtol=0, atol=1e-6)


def test_format_1_classifier_abstains_on_empty_row_and_error_code(format_1_models):
    X, _ = make_parts_dataset(3)
    X.loc[1, "heat"] = -9999
    X.loc[2] = None
    assert format_1_models["lightgbm"].predict_status(X).tolist() == ["ok", "out_of_range", "insufficient_data"]


def test_format_1_classifier_can_be_refitted_and_saved(format_1_models):
    X, y = make_parts_dataset()
    assert loads(dumps(format_1_models["smts"].refit(X, y))).score(X, y) > 0.9


@pytest.mark.parametrize("method", LearnerName)
def test_defect_classifier_round_trip_preserves_probabilities(method):
    model = create_defect_classifier(0.5, methods=[method]).fit(*make_parts_dataset(missing_fraction=0.03))
    X, _ = make_parts_dataset(seed=1, missing_fraction=0.2)
    np.testing.assert_allclose(loads(dumps(model)).predict_proba(X), model.predict_proba(X))


def test_smts_paper_variant_round_trip_preserves_distances():
    X, y = make_blobs_dataset()
    model = SMTSClassifier("paper").fit(X, y)
    pd.testing.assert_frame_equal(loads(dumps(model)).distances(X), model.distances(X))
