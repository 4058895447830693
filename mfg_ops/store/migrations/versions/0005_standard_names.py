"""Standard names for the internal tables, columns and JSON fields, and prediction storage for any model kind.

Tables and columns are renamed in place, and views and functions are replaced in place. Grants and dependent views
refer to them by OID, and so are preserved. The documented views, `forecasts` and `training_rows` keep their columns.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

import psycopg2.errors
import psycopg2.extensions
from alembic import op
from psycopg2.sql import SQL, Identifier

from mfg_ops.errors import DataError

revision = "0005"
down_revision = "0004"

type JsonObject = dict[str, Any]

TABLE_RENAMES = {
    "checkups": "monitoring_results",
    "fill_charts": "imputation_charts",
    "filled_tables": "imputation_states",
    "fills": "imputed_cells",
    "newest_forecasts": "latest_forecast_keys",
    "notices": "notifications",
    "origins": "training_metadata",
    "reading_pulls": "reading_sync_states",
    "responses": "operator_actions",
    "sides": "split_assignments",
}
# The keys are the new table names.
COLUMN_RENAMES = {
    "alerts": {"worst": "max_severity", "since": "raised_at", "read_at": "observed_at"},
    "decisions": {"done": "is_applied"},
    "deliveries": {"notice_id": "notification_id", "channel": "delivery_id"},
    "failing_channels": {"channel": "channel_id", "since": "failing_since"},
    "imputation_states": {
        "settings": "settings_hash",
        "whole_id": "last_full_snapshot_id",
        "cells": "imputed_cell_count",
        "columns": "column_stats",
        "by_time": "missing_fraction_by_time",
        "reported": "is_logged",
    },
    "monitoring_results": {"live_rows": "live_row_count", "live_f1": "live_score"},
    "notifications": {"at": "created_at"},
    "operator_actions": {"at": "created_at", "until": "silenced_until", "by": "actor"},
    "predictions": {"blind": "is_out_of_sample"},
    "reading_days": {"n": "reading_count", "last": "last_time"},
    "reading_sync_states": {
        "setup": "source_config_hash",
        "first": "first_time",
        "readings": "reading_count",
        "sweeps": "reconciliation_count",
    },
    "replacements": {"at": "replaced_at", "pulled": "is_from_source"},
    "reviews": {"key": "cache_key", "blocked": "is_blocked"},
    "run_steps": {"figures": "metrics"},
    "runs": {"whole": "is_full_run"},
    "snapshots": {"rows": "row_count", "layout": "layout_id"},
    "split_assignments": {
        "scheme": "split_config_hash",
        "sealed": "is_holdout",
        "twin": "feature_hash",
        "since": "first_labeled_snapshot_id",
    },
    "training_metadata": {"origin": "metadata"},
    "training_sets": {"used": "is_synthetic_used", "synthetic": "synthetic_rows"},
}

PREDICTION_STATEMENTS = """
ALTER TABLE predictions
    ALTER prediction DROP NOT NULL,  -- a class label
    ALTER probability DROP NOT NULL,
    ADD value   double precision,  -- a numeric prediction
    ADD lower   double precision,  -- the bounds of its prediction interval
    ADD upper   double precision,
    ADD status  text NOT NULL DEFAULT 'ok',
    ADD reasons jsonb NOT NULL DEFAULT '[]',  -- an array of strings
    ADD CONSTRAINT prediction_or_value CHECK (status <> 'ok' OR num_nonnulls(prediction, value) = 1);

CREATE OR REPLACE VIEW latest_predictions AS
SELECT predictions.model, predictions.key, prediction, probability, predictions.version, as_of,
       value, lower, upper, status, reasons
FROM predictions
JOIN champions ON champions.model = predictions.model AND champions.version = predictions.version
JOIN snapshots ON snapshots.id = snapshot_id
WHERE is_current;
"""

# Unlike a view, a function body is stored as text, and so does not follow a rename.
TRAINING_ROWS_FUNCTION = """
CREATE OR REPLACE FUNCTION training_rows(text, text)
RETURNS TABLE (place bigint, origin text, used boolean, cells jsonb) LANGUAGE plpgsql STABLE AS $$
DECLARE
    training_set mfg_ops.training_sets;
    snapshot     mfg_ops.snapshots;
    select_list  text;
BEGIN
    SELECT * INTO training_set FROM mfg_ops.training_sets WHERE model = $1 AND fingerprint = $2;
    IF NOT FOUND THEN RETURN; END IF;
    SELECT * INTO snapshot FROM mfg_ops.snapshots WHERE id = training_set.snapshot_id;
    -- If the columns are not grouped, nullif makes the group prefix NULL, and concat omits it.
    SELECT string_agg(
        concat(
            '(g' || (ordinal - 1) / nullif(snapshot.columns_per_group, 0) || ').',
            format('c%s AS %I', ordinal - 1, name)
        ),
        ', '
    ) INTO select_list FROM json_object_keys(snapshot.columns) WITH ORDINALITY AS source_columns(name, ordinal);
    RETURN QUERY EXECUTE format(
        $query$SELECT ordinal, 'real', true, (SELECT to_jsonb(named_cells.*) FROM (SELECT %s) AS named_cells)
               FROM unnest($1) WITH ORDINALITY AS training_keys(key, ordinal) JOIN mfg_ops_rows.layout_%s USING (key)
               WHERE added_in <= $2 AND (removed_in > $2 OR removed_in IS NULL) ORDER BY ordinal$query$,
        select_list, snapshot.layout_id
    ) USING training_set.keys, snapshot.id;
    RETURN QUERY SELECT cardinality(training_set.keys) + ordinal, sample->>'origin', training_set.is_synthetic_used,
                        (sample->'cells')::jsonb
                 FROM json_array_elements(training_set.synthetic_rows) WITH ORDINALITY AS samples(sample, ordinal);
END $$;
"""

METADATA_KEY_RENAMES = {
    "faults": "blocking_issues",
    "made_of": "summary_fields",
    "columns": "input_columns",
    "snapshot": "snapshot_id",
    "leans_on": "feature_importances",
}
# A model card aligns the summary fields of the champion and the challenger by these labels.
SUMMARY_FIELD_RENAMES = {
    "Filled cells": "Imputed cells",
    "Finished lives": "Complete service cycles",
    "Lives cut short": "Censored service cycles",
}
# A card has this summary in place of the metadata of a version that was trained with another store.
PLACEHOLDER_SUMMARY = "It was trained elsewhere."
SEARCH_KEY_RENAMES = {"snapshot": "snapshot_id", "settings": "settings_hash"}
CARD_KEY_RENAMES = {
    "verdict": "result",
    "origin": "metadata",
    "champion_origin": "champion_metadata",
    "newest": "recent_comparison",
}
RESULT_KEY_RENAMES = {"name": "verdict", "blocked": "is_blocked"}
COMPARISON_KEY_RENAMES = {"measure": "metric_name", "parts": "subsets", "lacking": "insufficient_data_reason"}
DIFFERENCE_KEY_RENAMES = {"size": "sample_count", "low": "ci_lower", "high": "ci_upper"}
DRIFT_KEY_RENAMES = {
    "effect": "distance",
    "usual": "baseline_distance",
    "large": "is_drifted",
    "was": "reference_summary",
    "now": "current_summary",
}


def upgrade() -> None:
    """Apply the migration. It uses the driver's cursor, because SQLAlchemy would parse % and : as parameters."""
    cursor: Any = op.get_bind().connection.cursor()
    _rename_tables(cursor)
    _rename_columns(cursor)
    cursor.execute(PREDICTION_STATEMENTS)
    cursor.execute(TRAINING_ROWS_FUNCTION)
    _convert_json_column(cursor, "training_metadata", "metadata", _convert_metadata)
    _convert_json_column(cursor, "reviews", "card", _convert_card)
    _convert_json_column(cursor, "monitoring_results", "drift", _convert_drift)


def _rename_tables(cursor: psycopg2.extensions.cursor) -> None:
    for old_name, new_name in TABLE_RENAMES.items():
        try:
            cursor.execute(SQL("ALTER TABLE {} RENAME TO {}").format(Identifier(old_name), Identifier(new_name)))
        except psycopg2.errors.DuplicateTable:
            raise DataError(
                f"store: this release needs the name mfg_ops.{new_name}, which another table or view has. Rename that "
                "object or move it to another schema, and run the command again. The store was not changed."
            ) from None


def _rename_columns(cursor: psycopg2.extensions.cursor) -> None:
    for table_name, renames in COLUMN_RENAMES.items():
        for old_name, new_name in renames.items():
            identifiers = map(Identifier, (table_name, old_name, new_name))
            cursor.execute(SQL("ALTER TABLE {} RENAME COLUMN {} TO {}").format(*identifiers))


def _convert_json_column(
    cursor: psycopg2.extensions.cursor, table_name: str, column_name: str, convert: Callable[[Any], Any]
) -> None:
    """Replace each non-empty value of a JSON column with the result of `convert`, preserving the order of keys."""
    identifiers = {"table": Identifier(table_name), "column": Identifier(column_name)}
    cursor.execute(SQL("SELECT ctid, {column} FROM {table}").format(**identifiers))
    # The rename has locked the table, so only this transaction can change a row's ctid.
    parameters = [(json.dumps(convert(value)), row_id) for row_id, value in cursor.fetchall() if value]
    cursor.executemany(SQL("UPDATE {table} SET {column} = %s WHERE ctid = %s").format(**identifiers), parameters)


def _convert_metadata(old_metadata: JsonObject) -> JsonObject:
    """Rename the keys of the training metadata, and move the classification-specific ones to `details`."""
    metadata = _rename_keys(old_metadata, METADATA_KEY_RENAMES)
    metadata["summary_fields"] = _rename_keys(metadata["summary_fields"], SUMMARY_FIELD_RENAMES)
    confusion_matrix = metadata.pop("confusion")
    search = metadata.pop("contest")
    details = {}
    if confusion_matrix is not None:
        details["confusion_matrix"] = confusion_matrix
    if search is not None:
        details["search"] = _rename_keys(search, SEARCH_KEY_RENAMES)
    return metadata | {"details": details, "kind": _infer_kind(old_metadata)}


def _infer_kind(old_metadata: JsonObject) -> str | None:
    """Return which of the two model kinds of release 0.1.0 wrote `old_metadata`, or None for a placeholder."""
    if old_metadata["summary"] == PLACEHOLDER_SUMMARY:
        return None
    return "remaining_life" if old_metadata["confusion"] is None else "classification"


def _convert_card(old_card: JsonObject) -> JsonObject:
    """Rename the keys of a model card at all levels, and move the confusion matrices to `details`."""
    card = _rename_keys(old_card, CARD_KEY_RENAMES)
    card["result"] = _rename_keys(card["result"], RESULT_KEY_RENAMES)
    card["drift"] = _convert_drift(card["drift"])
    for key in ("metadata", "champion_metadata"):
        if card[key] is not None:
            card[key] = _convert_metadata(card[key])
    for key in ("comparison", "recent_comparison"):
        if card[key] is not None:
            card[key] = _convert_comparison(card[key])
    confusion_matrices = card.pop("confusions")
    card["details"] = {"confusion_matrices": confusion_matrices} if confusion_matrices else {}
    return card


def _convert_comparison(old_comparison: JsonObject) -> JsonObject:
    comparison = _rename_keys(old_comparison, COMPARISON_KEY_RENAMES)
    comparison["overall"] = _rename_keys(comparison["overall"], DIFFERENCE_KEY_RENAMES)
    comparison["subsets"] = [_rename_keys(subset, DIFFERENCE_KEY_RENAMES) for subset in comparison["subsets"]]
    return comparison


def _convert_drift(old_drift: list[JsonObject]) -> list[JsonObject]:
    return [_rename_keys(feature_drift, DRIFT_KEY_RENAMES) for feature_drift in old_drift]


def _rename_keys(json_object: JsonObject, renames: Mapping[str, str]) -> JsonObject:
    return {renames.get(key, key): value for key, value in json_object.items()}
