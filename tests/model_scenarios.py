"""Setup steps and queries that the tests of training, promotion and scoring share."""

from factories import format_day_offset, make_parts_frame
from harness import PARTS_CONFIG

# This budget allows one trial, which keeps a training run short.
FAST_CLASSIFIER = {"table": "parts", "target": "result", "methods": "lightgbm", "oversampling": "none", "budget": 0.1}
# The label depends on heat and speed, and power is derived from both, so a model without these columns is worse.
WEAK_SETTINGS = {"ignore": ["speed", "power"]}
ROW_COUNT = 1000


def configure_classifier(plant, webhook=None, keep_days=30, time=None, **settings):
    """Write a config with the classifier "scrap", whose `settings` override `FAST_CLASSIFIER`.

    `time` is the time column of its table.
    """
    plant.write_config(
        tables={"parts": PARTS_CONFIG["tables"]["parts"] | {"time": time}},
        models={"scrap": FAST_CLASSIFIER | settings},
        alerts={"to": [webhook.url] if webhook else []},
        keep_days=keep_days,
    )


def run_nightly(plant, day_offset):
    return plant.run_cli("run", "--as-of", format_day_offset(day_offset))


def train_weak_and_better_version(plant, webhook=None, missing_fraction=0.0, **settings):
    """Train version 1 with `WEAK_SETTINGS` on day 0, and the better version 2 on day 1."""
    plant.load_frame("parts", make_parts_frame(ROW_COUNT, missing_fraction=missing_fraction))
    configure_classifier(plant, webhook, **WEAK_SETTINGS, **settings)
    run_nightly(plant, 0)
    configure_classifier(plant, webhook, **settings)
    run_nightly(plant, 1)


def get_model_status(plant):
    """Return the `models --json` entry of the only model."""
    (status,) = plant.get_json("models")
    return status


def get_aliases(plant):
    """Return the champion and challenger versions of the only model."""
    status = get_model_status(plant)
    return status["champion"], status["challenger"]


def get_alert_texts(plant, kind):
    return [alert["text"] for alert in plant.get_json("alerts") if alert["kind"] == kind]


def get_training_run(plant, version):
    """Return the MLflow run that trained `version` of "scrap"."""
    client = plant.mlflow_client
    return client.get_run(client.get_model_version("scrap", str(version)).run_id)


def get_review_card(plant, version):
    """Return the stored model card of `version` of the only model."""
    ((card,),) = plant.query_store("SELECT card FROM reviews WHERE version = %s", version)
    return card


def count_predictions_by_version(plant):
    return dict(plant.query_store("SELECT version, count(*) FROM latest_predictions GROUP BY version"))


def get_forecast_versions(plant):
    return {forecast["model_version"] for forecast in plant.get_json("filters")}
