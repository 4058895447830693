"""What earlier versions and runs of an anomaly model left in the store: baseline rows and flags."""

from collections.abc import Iterable

from mfg_ops.store.database import Database, compose


def load_baseline_keys(store: Database, model: str, fingerprint: str) -> list[str]:
    """Return the keys of the training set of the version with `fingerprint`, or none if it has no training set."""
    keys = store.fetch_value(
        "SELECT keys FROM training_sets WHERE model = {model} AND fingerprint = {fingerprint}",
        model=model,
        fingerprint=fingerprint,
    )
    return keys or []


def list_previously_flagged_keys(store: Database, model: str, keys: Iterable[str]) -> list[str]:
    """Return those of `keys` that `model` flagged before their current prediction, with any version."""
    query = compose(
        """SELECT DISTINCT key FROM predictions
           WHERE model = {model} AND key = ANY({keys}::text[]) AND flagged AND NOT is_current""",
        model=model,
        keys=list(keys),
    )
    return store.fetch_frame(query, {"key": "string"})["key"].tolist()
