"""The baseline of night.py: a nightly job that is built from COPY, miceforest, FLAML, LightGBM and MLflow.

    python benchmarks/reference_pipeline.py < job.json

It imports nothing from mfg-ops, and needs the variables that `mfg-ops env` prints. The input has the plant's `config`,
and the `holdout_keys` and `budget_seconds` of each supervised model. The last line of output is a JSON object with each
model's predictions and each filter group's remaining useful lives (RUL), by key.

Each supervised model is searched and validated without its holdout rows, and then refitted on all labeled rows. Every
model is registered in MLflow, and the imputed tables, the predictions and the forecasts are written to Postgres.
"""

import json
import os
import sys
import time
from contextlib import closing
from io import BytesIO

import miceforest
import mlflow
import numpy as np
import pandas as pd
import psycopg2
from flaml import AutoML
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.covariance import MinCovDet
from sklearn.metrics import precision_recall_curve
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit

SEED = 0
FOLD_COUNT = 5
IMPUTATION_ROUND_COUNT = 3
INTERVAL_COVERAGE = 0.9
RECENT_LABEL_COUNT = 20
DEFAULT_FALSE_ALARM_RATE = 0.01
SMOOTHING_ROW_COUNTS = (1, 8)
REPLACEMENT_DROP_FRACTION = 0.25  # A drop of this fraction of the limit between two readings is a replacement.
RUL_WINDOW_DAYS = (7, 30)
RUL_QUANTILES = {"lower": 0.05, "rul_days": 0.5, "upper": 0.95}


def connect_to_database(url_variable):
    return closing(psycopg2.connect(os.environ[url_variable]))


def read_table(table_name, time_column=None):
    """Read a source table with COPY."""
    buffer = BytesIO()
    with connect_to_database("MFG_OPS_SOURCE_URL") as connection:
        connection.cursor().copy_expert(f"COPY {table_name} TO STDOUT (FORMAT csv, HEADER)", buffer)
    buffer.seek(0)
    frame = pd.read_csv(buffer, engine="pyarrow")
    if time_column:
        frame[time_column] = pd.to_datetime(frame[time_column], utc=True)
    return frame


def write_table(table_name, frame):
    """Replace a table of the store with COPY."""
    frame = frame.reset_index()
    sql_types = {name: "float8" if frame[name].dtype.kind == "f" else "text" for name in frame}
    columns = ", ".join(f'"{name}" {sql_type}' for name, sql_type in sql_types.items())
    buffer = BytesIO(frame.to_csv(index=False, header=False).encode())
    with connect_to_database("MFG_OPS_STORE_URL") as connection, connection, connection.cursor() as cursor:
        cursor.execute(f"DROP TABLE IF EXISTS reference_{table_name}; CREATE TABLE reference_{table_name} ({columns})")
        cursor.copy_expert(f"COPY reference_{table_name} FROM STDIN (FORMAT csv)", buffer)


def register_model(model_name, model):
    """Register `model`. Stating the requirements avoids MLflow's slow inference of them."""
    with mlflow.start_run():
        mlflow.sklearn.log_model(
            model,
            name="model",
            registered_model_name=f"reference_{model_name}",
            serialization_format="cloudpickle",
            pip_requirements=["flaml", "lightgbm", "scikit-learn"],
        )


def select_features(frame, table_config, model_configs):
    """Drop the ignored, time, target and group columns, and convert the text and categorical columns."""
    excluded_columns = [*table_config.get("ignore", []), table_config.get("time")]
    for model_config in model_configs:
        excluded_columns += [model_config.get("target"), model_config.get("group")]
    features = frame.drop(columns=[column for column in excluded_columns if column])
    categorical_columns = [*table_config.get("categorical", []), *features.select_dtypes("str")]
    categories = {name: features[name].astype("str").str.lower().astype("category") for name in categorical_columns}
    return features.assign(**categories)


def impute_features(features, never_fill):
    """Impute the incomplete columns with miceforest."""
    incomplete_columns = [name for name in features if features[name].hasnans and name not in never_fill]
    if not incomplete_columns:
        return features
    kernel = miceforest.ImputationKernel(
        features.reset_index(drop=True),
        variable_schema=incomplete_columns,
        mean_match_candidates=0,
        save_all_iterations_data=False,
        random_state=SEED,
    )
    kernel.mice(IMPUTATION_ROUND_COUNT)
    return kernel.complete_data().set_axis(features.index)


def compute_recent_label_mean(labels, times, label_delay):
    """Return the mean of the newest labels that were known before each row, which tracks an unmeasured drift."""
    known_labels = labels.dropna()
    means = known_labels.rolling(RECENT_LABEL_COUNT, min_periods=1).mean().to_numpy()
    indices = (times[known_labels.index] + label_delay).searchsorted(times, side="left") - 1
    return np.where(indices >= 0, means[indices], np.nan)


def build_folds(y, groups, has_times, is_regression):
    """Return the arguments of FLAML that select the split, and folds of that kind for the out-of-fold predictions."""
    if has_times:
        return {"split_type": "time"}, TimeSeriesSplit(FOLD_COUNT).split(y)
    if groups is not None:
        return {"split_type": "group", "groups": groups}, GroupKFold(FOLD_COUNT).split(y, y, groups)
    splitter_class = KFold if is_regression else StratifiedKFold
    return {}, splitter_class(FOLD_COUNT, shuffle=True, random_state=SEED).split(y, y)


def tune_threshold(is_positive, probabilities):
    """Return the threshold with the highest F1."""
    precisions, recalls, thresholds = precision_recall_curve(is_positive, probabilities)
    return thresholds[(precisions * recalls / (precisions + recalls).clip(min=1e-12))[:-1].argmax()]


def train_supervised_model(model_name, model_config, frame, features, time_column, job):
    """Search, calibrate, refit and register a model. Store all predictions, and return those of the holdout rows."""
    labels = frame[model_config["target"]]
    groups = frame.get(model_config.get("group"))
    is_regression = model_config.get("kind") == "regression"
    is_holdout = frame.index.isin(job["holdout_keys"][model_name])
    is_training = labels.notna() & ~is_holdout
    if time_column:
        times = frame[time_column]
        label_delay = pd.Timedelta(model_config.get("label_delay", "0").upper())
        is_training &= times + label_delay <= times[is_holdout].min()
        if is_regression:
            features = features.assign(recent_label_mean=compute_recent_label_mean(labels, times, label_delay))
    if groups is not None:
        is_training &= ~groups.isin(groups[is_holdout])

    classes = labels.value_counts().index.to_list()
    is_binary = not is_regression and len(classes) == 2
    if is_binary:
        positive_label = model_config.get("positive", classes[-1])
        classes.sort(key=lambda label: label == positive_label)
    y = labels if is_regression else labels.map({label: code for code, label in enumerate(classes)})
    # Every learner of FLAML accepts numbers with missing values, so the refits need no preprocessing of their own.
    X = pd.get_dummies(features, dtype=float).to_numpy(dtype=float)
    X_train, y_train = X[is_training], y[is_training].to_numpy()
    training_groups = None if groups is None else groups[is_training].to_numpy()
    split_options, folds = build_folds(y_train, training_groups, bool(time_column), is_regression)
    search = AutoML(mlflow_logging=False)
    search.fit(
        X_train,
        y_train,
        task="regression" if is_regression else "classification",
        # Average precision selects the model independently of the threshold, which is tuned afterward.
        metric="mae" if is_regression else "ap" if is_binary else "macro_f1",
        estimator_list=["lgbm", "xgboost", "xgb_limitdepth", "rf", "extra_tree"],
        time_budget=job["budget_seconds"][model_name],
        early_stop=True,
        n_jobs=-1,
        seed=SEED,
        verbose=0,
        **split_options,
    )
    validated_model = search.model.estimator

    def predict_scores(model, rows):
        return model.predict_proba(rows)[:, 1] if is_binary else model.predict(rows)

    if is_binary or is_regression:
        y_true, scores = [], []
        for train_indices, test_indices in folds:
            if len(np.unique(y_train[train_indices])) > 1:
                fold_model = clone(validated_model).fit(X_train[train_indices], y_train[train_indices])
                y_true.extend(y_train[test_indices])
                scores.extend(predict_scores(fold_model, X_train[test_indices]))
        if is_binary:
            threshold = tune_threshold(y_true, scores)
        else:
            margin = np.quantile(np.abs(np.subtract(y_true, scores)), INTERVAL_COVERAGE)

    def predict_rows(model, row_mask):
        scores = pd.Series(predict_scores(model, X[row_mask]), frame.index[row_mask])
        if is_regression:
            return pd.DataFrame({"prediction": scores, "lower": scores - margin, "upper": scores + margin})
        codes = scores >= threshold if is_binary else scores
        return codes.astype(int).map(dict(enumerate(classes))).to_frame("prediction")

    final_model = clone(validated_model).fit(X[y.notna()], y.dropna())
    register_model(model_name, final_model)
    write_table(model_name, predict_rows(final_model, slice(None)))
    return predict_rows(validated_model, is_holdout)["prediction"]


def train_anomaly_model(model_name, model_config, features, times):
    """Fit Hotelling's T² charts of the readings and of their moving means, and return whether each row is flagged."""
    is_baseline = times <= pd.Timestamp(model_config["baseline"]["end"], tz="UTC")
    chart_false_alarm_rate = model_config.get("false_alarm_rate", DEFAULT_FALSE_ALARM_RATE) / len(SMOOTHING_ROW_COUNTS)
    is_flagged = pd.Series(False, features.index)
    for row_count in SMOOTHING_ROW_COUNTS:
        X = features.select_dtypes("number").rolling(row_count, min_periods=1).mean()
        covariance = MinCovDet(random_state=SEED).fit(X[is_baseline])
        distances = covariance.mahalanobis(X)
        is_flagged |= distances > np.quantile(distances[is_baseline], 1 - chart_false_alarm_rate)
    register_model(model_name, covariance)
    write_table(model_name, is_flagged.to_frame("flagged"))
    return is_flagged


def forecast_filter_group(group_name, group_config):
    """Fit quantile regressions of the RUL on the days of complete service cycles, and return each unit's median RUL."""
    unit, time_column, signal = (group_config[key] for key in ("unit", "time", "signal"))
    readings = read_table(group_config["table"], time_column).dropna(subset=signal).sort_values([unit, time_column])
    is_replacement = readings.groupby(unit)[signal].diff() < -REPLACEMENT_DROP_FRACTION * group_config["limit"]
    readings["cycle"] = (is_replacement | (readings[unit] != readings[unit].shift())).cumsum()
    readings["day"] = (readings[time_column] - readings[time_column].min()) / pd.Timedelta(days=1)
    measurements = [signal, *group_config.get("environment", [])]
    daily = readings.groupby([unit, "cycle", np.floor(readings["day"]).rename("date")])[["day", *measurements]].mean()
    daily = daily.reset_index()

    cycles = daily.groupby("cycle")
    X = daily[measurements].assign(age=daily["day"] - cycles["day"].transform("min"))
    for day_count in RUL_WINDOW_DAYS:
        X[f"rise_{day_count}"] = cycles[signal].diff(day_count)
        means = cycles[measurements].rolling(day_count, min_periods=1).mean().droplevel("cycle")
        X = X.join(means.add_suffix(f"_mean_{day_count}"))
    rul_days = daily["cycle"].map(readings.groupby("cycle")["day"].max()) - daily["day"]
    is_complete = daily["cycle"] < daily.groupby(unit)["cycle"].transform("max")
    latest_rows = daily.groupby(unit).tail(1)
    forecasts = pd.DataFrame(index=latest_rows[unit])
    for column_name, quantile in RUL_QUANTILES.items():
        model = LGBMRegressor(objective="quantile", alpha=quantile, n_estimators=200, random_state=SEED, verbosity=-1)
        forecasts[column_name] = model.fit(X[is_complete], rul_days[is_complete]).predict(X.loc[latest_rows.index])
        if column_name == "rul_days":
            register_model(group_name, model)
    write_table(group_name, forecasts.clip(lower=0))
    return forecasts["rul_days"].clip(lower=0)


def run_pipeline(job):
    """Impute every table, train every model and forecast every filter. Return the results by model and group name."""
    config = job["config"]
    mlflow.set_experiment("reference")
    results = {}
    for table_name, table_config in config["tables"].items():
        start_time = time.perf_counter()
        key_column, time_column = table_config["key"], table_config.get("time")
        frame = read_table(table_name, time_column).sort_values([time_column or key_column, key_column])
        frame = frame.astype({key_column: "str"}).set_index(key_column)
        model_configs = {name: model for name, model in config["models"].items() if model["table"] == table_name}
        features = select_features(frame, table_config, model_configs.values())
        write_table(table_name, impute_features(features, table_config.get("never_fill", [])))
        for model_name, model_config in model_configs.items():
            if model_config.get("kind") == "anomaly":
                results[model_name] = train_anomaly_model(model_name, model_config, features, frame[time_column])
            else:
                results[model_name] = train_supervised_model(
                    model_name, model_config, frame, features, time_column, job
                )
        print(f"reference: {table_name}, {time.perf_counter() - start_time:.0f} s", file=sys.stderr, flush=True)
    for group_name, group_config in config["filters"].items():
        results[group_name] = forecast_filter_group(group_name, group_config)
    return {name: values.to_dict() for name, values in results.items()}


if __name__ == "__main__":
    print(json.dumps(run_pipeline(json.load(sys.stdin))))
