"""What the training step of every table model does before and after the kind's trainer runs."""

import logging
from dataclasses import replace

from mfg_ops.alerts.state import update_alerts
from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.lifecycle.champion import load_champion
from mfg_ops.lifecycle.monitoring import monitor_champion
from mfg_ops.lifecycle.protocols import TrainingResult
from mfg_ops.lifecycle.table_dataset import TableDataset, get_training_rows, record_training_rows
from mfg_ops.pipeline import StepContext, compute_digest
from mfg_ops.reports.unused_columns import find_unused_columns
from mfg_ops.store.repositories.validation_predictions import save_validation_predictions

logger = logging.getLogger(__name__)


def check_data_and_champion(context: StepContext, dataset: TableDataset) -> None:
    """Update the alerts on the labels, and score the champion on the new rows before a successor can replace it."""
    update_alerts(context.store, dataset.check_results, context.as_of)
    champion = load_champion(context)
    if champion is None:
        return
    try:
        monitor_champion(context, champion, dataset.snapshot)
    except Exception as error:  # A broken champion must not prevent its replacement. The scoring step reports it.
        message = context.plant.redact_secrets(str(error))
        logger.warning("Cannot evaluate version %d of %s: %s", champion.version, context.name, message)


def record_training(
    context: StepContext, dataset: TableDataset, fingerprint: str, result: TrainingResult
) -> TrainingMetadata:
    """Save the training rows and the validation predictions, and return the metadata with its shared fields."""
    record_training_rows(context, dataset, fingerprint)
    if result.validation_predictions is not None:
        save_validation_predictions(context.store, context.name, fingerprint, result.validation_predictions)

    metadata = result.metadata
    rows = get_training_rows(context, dataset)
    if metadata.training_cutoff is None and rows.times is not None:
        metadata = replace(metadata, training_cutoff=rows.times.max().to_pydatetime())
    model = context.config.models[context.name]
    sentinels = context.config.tables[model.table].missing
    settings_hash = compute_digest(model.model_dump(exclude={"promotion"}), sentinels, list(rows.features.columns))
    unused_columns = find_unused_columns(context.config, context.name, dataset.snapshot.columns, rows.features)
    unused_columns = {name: reason for name, reason in unused_columns.items() if name not in metadata.input_columns}
    return replace(metadata, settings_hash=settings_hash, unused_columns=unused_columns | metadata.unused_columns)
