"""DefectClassifier against FLAML and a random forest, BAGAN-GP against plain torch, and BitsetScorer against LightGBM.

python benchmarks/contest.py [scores] [bagan] [million] [samplers] [scoring] [--seed 101]
    [--rivals "ours 10" stock] [--tables SECOM]
"""

import argparse
import time
import warnings
from functools import partial
from itertools import chain, pairwise, product
from timeit import repeat
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import (
    SHARED_DIRECTORY,
    map_single_threaded,
    open_temporary_plant,
    print_table,
    read_shared_csv,
    run_command,
    run_in_subprocess,
    time_call,
)
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold

from mfg_ops.classify import DefectClassifier
from mfg_ops.classify.learners import boosting

DATASET_NAMES = ("machine cycles", "Steel-6", "Steel-7", "SECOM")
OUTER_FOLD_COUNT = 5
PREDICTION_ROW_COUNT = 100_000


def load_dataset(name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return the features and the labels of one of `DATASET_NAMES`."""
    if name == "machine cycles":
        cycles = read_shared_csv("plant/machine_cycles.csv")
        return cycles.drop(columns=["cycle_id", "failed"]), cycles["failed"]
    if name == "SECOM":
        wafers = read_shared_csv("data/secom.csv.gz")
        return wafers.filter(regex=r"^s\d+$"), wafers["failed"]
    plates = read_shared_csv("plant/plate_inspections.csv")
    if name == "Steel-6":
        plates = plates.query("fault != 'Other_Faults'")
    return plates.drop(columns=["plate_id", "fault"]), plates["fault"]


def fit_defect_classifier(budget: int, X: pd.DataFrame, y: pd.Series, seed: int):
    return DefectClassifier(budget, random_state=seed).fit(X, y)


def fit_reference_pipeline(X: pd.DataFrame, y: pd.Series, seed: int):
    """Fit median imputation, one-hot encoding and a random forest, with SMOTE to 30% for two classes."""
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    text_columns = list(X.select_dtypes("str"))
    encoder = make_column_transformer((OneHotEncoder(), text_columns), remainder=SimpleImputer(strategy="median"))
    steps = [encoder, StandardScaler()]
    if y.nunique() == 2:
        steps.append(SMOTE(sampling_strategy=0.3, random_state=seed))
    return make_pipeline(*steps, RandomForestClassifier(300, random_state=seed)).fit(X, y)


def fit_flaml(X: pd.DataFrame, y: pd.Series, seed: int):
    from flaml import AutoML

    model = AutoML()
    metric = "f1" if y.nunique() == 2 else "macro_f1"
    model.fit(X, y, task="classification", metric=metric, time_budget=40, n_jobs=1, seed=seed, verbose=0)
    return model


FIT_FUNCTIONS = {
    "stock": fit_reference_pipeline,
    "FLAML 40": fit_flaml,
    "ours 10": partial(fit_defect_classifier, 10),
    "ours 60": partial(fit_defect_classifier, 60),
}


def evaluate_outer_fold(model_names: list[str], seed: int, case: tuple[str, int]) -> list[dict]:
    """Return the F1 and the fit time of each model. `case` is a dataset name and a fold index."""
    import imblearn, lightgbm, torch  # noqa: E401, F401, I001  (excludes import time from the measurements)

    warnings.simplefilter("ignore")
    dataset_name, fold_index = case
    X, y = load_dataset(dataset_name)
    splits = list(StratifiedKFold(OUTER_FOLD_COUNT, shuffle=True, random_state=seed).split(X, y))
    train_indices, test_indices = splits[fold_index]
    average = "binary" if y.nunique() == 2 else "macro"
    records = []
    for model_name in model_names:
        model, seconds = time_call(FIT_FUNCTIONS[model_name], X.iloc[train_indices], y.iloc[train_indices], seed)
        f1 = f1_score(y.iloc[test_indices], model.predict(X.iloc[test_indices]), average=average)
        records.append({"dataset": dataset_name, "model": model_name, "f1": f1, "seconds": seconds})
    return records


def benchmark_scores(arguments: argparse.Namespace) -> None:
    cases = product(arguments.dataset_names, range(OUTER_FOLD_COUNT))
    fold_records = map_single_threaded(partial(evaluate_outer_fold, arguments.model_names, arguments.seed), cases)
    results = pd.DataFrame(chain.from_iterable(fold_records))
    for metric in ("f1", "seconds"):
        summary = results.pivot_table(metric, "dataset", "model", margins=True)
        print_table(f"{metric}, mean of {OUTER_FOLD_COUNT} folds, one core each", summary, 3)


def train_unbatched_bagan(X: np.ndarray, y: np.ndarray, step_count: int) -> None:
    """Train one BAGAN-GP with standard torch modules and autograd, using the same layers, losses and step counts."""
    import torch
    from torch import nn
    from torch.nn.functional import softplus

    from mfg_ops.oversample import bagan

    def build_mlp(*layer_sizes: int, dropout_layer_count: int = 0) -> nn.Sequential:
        network = nn.Sequential()
        for index, (input_size, output_size) in enumerate(pairwise(layer_sizes)):
            if index > 0:
                network.append(nn.LeakyReLU(bagan.NEGATIVE_SLOPE))
            if 0 < index <= dropout_layer_count:
                network.append(nn.Dropout(bagan.DROPOUT_RATE))
            network.append(nn.Linear(input_size, output_size))
        return network

    def create_optimizer(*modules: nn.Module) -> torch.optim.Optimizer:
        parameters = nn.ModuleList(modules).parameters()
        return torch.optim.Adam(parameters, bagan.GAN_LEARNING_RATE, bagan.ADAM_BETAS, fused=True)

    def draw_batch() -> tuple[torch.Tensor, torch.Tensor]:
        indices = balanced_pool[torch.randint(len(balanced_pool), (bagan.BATCH_SIZE,))]
        return scaled_features[indices], all_labels[indices]

    def apply_update(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def generate_samples(labels: torch.Tensor, latents: torch.Tensor | None = None) -> torch.Tensor:
        if latents is None:
            latents = torch.randn(len(labels), latent_size)
        return decoder(latents * label_embedding(labels)).sigmoid()

    def compute_logits(samples: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return (discriminator(samples) * discriminator_heads(labels)).sum(dim=1)

    scaled_features = torch.tensor((X - X.min(axis=0)) / np.ptp(X, axis=0), dtype=torch.float32)
    all_labels = torch.tensor(y)
    balanced_pool = torch.multinomial(1 / torch.bincount(all_labels)[all_labels], bagan.POOL_SIZE, replacement=True)
    feature_count = X.shape[1]
    latent_size = int(np.clip(feature_count // 2, bagan.MIN_LATENT_SIZE, bagan.MAX_LATENT_SIZE))
    encoder_sizes = (feature_count, 4 * latent_size, 2 * latent_size, latent_size)
    encoder = build_mlp(*encoder_sizes, dropout_layer_count=2)
    decoder = build_mlp(latent_size, *reversed(encoder_sizes))
    discriminator = build_mlp(*encoder_sizes).append(nn.LeakyReLU(bagan.NEGATIVE_SLOPE))
    label_embedding = nn.Embedding(2, latent_size)
    discriminator_heads = nn.Embedding(2, latent_size)
    autoencoder_optimizer = create_optimizer(encoder, decoder, label_embedding)
    generator_optimizer = create_optimizer(decoder, label_embedding)
    discriminator_optimizer = create_optimizer(discriminator, discriminator_heads)

    for _ in range(bagan.AUTOENCODER_STEPS * step_count):
        real, labels = draw_batch()
        apply_update(autoencoder_optimizer, (generate_samples(labels, encoder(real)) - real).abs().mean())
    for _ in range(step_count):
        for _ in range(bagan.DISCRIMINATOR_STEPS):
            real, labels = draw_batch()
            with torch.no_grad():
                generated = generate_samples(labels)
            interpolated = torch.lerp(real, generated, torch.rand(bagan.BATCH_SIZE, 1)).requires_grad_()
            (gradients,) = torch.autograd.grad(
                compute_logits(interpolated, labels).sum(), interpolated, create_graph=True
            )
            losses = (
                softplus(-compute_logits(real, labels))
                + softplus(compute_logits(generated, labels))
                + softplus(compute_logits(real, 1 - labels))
                + bagan.GRADIENT_PENALTY_WEIGHT * (gradients.norm(dim=1) - 1).relu() ** 2
            )
            apply_update(discriminator_optimizer, losses.mean())
        _, labels = draw_batch()
        apply_update(generator_optimizer, softplus(-compute_logits(generate_samples(labels), labels)).mean())


def benchmark_bagan(arguments: argparse.Namespace) -> None:
    """Time the 20 networks that `compare-samplers` trains: four for each of five folds."""
    from mfg_ops.impute import GaussianImputer
    from mfg_ops.oversample.bagan import BatchedBAGANGP
    from mfg_ops.oversample.synthesis import DEFAULT_GAN_STEPS

    X, y = load_dataset("machine cycles")
    datasets = [(GaussianImputer().fit(X).build_design_matrix(X), y.to_numpy())] * 20
    # One untimed step of each excludes the initialization of torch.
    BatchedBAGANGP(datasets, 1, 0)
    train_unbatched_bagan(*datasets[0], 1)
    seconds = {
        "batched": time_call(BatchedBAGANGP, datasets, DEFAULT_GAN_STEPS, arguments.seed)[1],
        "unbatched": sum(time_call(train_unbatched_bagan, *dataset, DEFAULT_GAN_STEPS)[1] for dataset in datasets),
    }
    print_table("Twenty BAGAN-GPs on the machine cycles, all cores", pd.Series(seconds).to_frame("seconds"), 1)


def measure_large_table(row_count: int, seed: int) -> dict:
    """Fit and score a simulated table of 30 columns, with 2% missing values and 2% defects.

    The defects depend on the product of two columns and on a threshold in a third.
    """
    rng = np.random.default_rng(seed)
    values = rng.normal(3, 1, size=(row_count + PREDICTION_ROW_COUNT, 30))
    risk = np.maximum((values[:, 0] * values[:, 1] - 9) / 5, values[:, 2] - 3) + rng.normal(0, 0.1, len(values))
    y = risk > np.quantile(risk, 0.98)
    values[rng.random(values.shape, dtype=np.float32) < 0.02] = np.nan
    X = pd.DataFrame(values, copy=False).add_prefix("x")
    model, fit_seconds = time_call(DefectClassifier(random_state=seed).fit, X[:row_count], y[:row_count])
    y_pred, predict_seconds = time_call(model.predict, X[row_count:])
    return {
        "rows": row_count,
        "f1": f1_score(y[row_count:], y_pred),
        "seconds": fit_seconds,
        "rows scored per second": PREDICTION_ROW_COUNT // predict_seconds,
    }


def benchmark_million_rows(arguments: argparse.Namespace) -> None:
    record, peak_gigabytes = run_in_subprocess(measure_large_table, 1_000_000, arguments.seed)
    print_table("A budget of 60 s, all cores", pd.DataFrame([record | {"GB": peak_gigabytes}]), 3)


def benchmark_samplers(_: argparse.Namespace) -> None:
    model_config = {"table": "cycles", "target": "failed", "budget": 1}
    with open_temporary_plant(tables={"cycles": {"key": "cycle_id"}}, models={"machine_failure": model_config}):
        run_command("load", SHARED_DIRECTORY / "plant/machine_cycles.csv", "--table", "cycles")
        run_command("run")
        print(run_command("compare-samplers", "machine_failure"))


def measure_prediction(seed: int, dataset_name: str) -> dict:
    """Measure the CPU time of `predict_proba` for a LightGBM pipeline, with and without BitsetScorer."""
    X, y = load_dataset(dataset_name)
    model = DefectClassifier(0.01, methods=["lightgbm"], oversampling=["none"], random_state=seed).fit(X, y)
    predict = partial(model.predict_proba, X.sample(PREDICTION_ROW_COUNT, replace=True, random_state=seed))
    record = {}
    probabilities = []
    for name, min_rows in {"BitsetScorer": boosting.MIN_BITSET_ROWS, "Booster.predict": np.inf}.items():
        with patch.object(boosting, "MIN_BITSET_ROWS", min_rows):
            probabilities.append(predict())
            record[name] = min(repeat(predict, timer=time.process_time, number=1, repeat=2))
    np.testing.assert_allclose(*probabilities, rtol=0, atol=1e-9)
    return record


def benchmark_scoring(arguments: argparse.Namespace) -> None:
    records = map_single_threaded(partial(measure_prediction, arguments.seed), arguments.dataset_names)
    title = f"CPU seconds to score {PREDICTION_ROW_COUNT:,} rows, one core each"
    print_table(title, pd.DataFrame(records, index=arguments.dataset_names), 2)


BENCHMARKS = {
    "scores": benchmark_scores,
    "bagan": benchmark_bagan,
    "million": benchmark_million_rows,
    "samplers": benchmark_samplers,
    "scoring": benchmark_scoring,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--rivals", dest="model_names", nargs="+", default=list(FIT_FUNCTIONS))
    parser.add_argument("--tables", dest="dataset_names", nargs="+", default=DATASET_NAMES)
    arguments = parser.parse_args()
    for name in arguments.benchmarks:
        BENCHMARKS[name](arguments)


if __name__ == "__main__":
    main()
