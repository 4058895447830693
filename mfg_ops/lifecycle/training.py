"""The training step of every model kind: train, register, review, promote and prune."""

import logging
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from mfg_ops.lifecycle.aliases import open_alias_manager, reconcile_aliases
from mfg_ops.lifecycle.promotion import is_published, publish_version
from mfg_ops.lifecycle.protocols import TrainingResult
from mfg_ops.lifecycle.retention import prune_versions
from mfg_ops.lifecycle.review import VersionReviewer, get_evaluation_result
from mfg_ops.pipeline import StepContext, StepOutput
from mfg_ops.registry.entities import CellFormats, RegisteredVersion
from mfg_ops.store.loading import fetch_table_format
from mfg_ops.store.repositories import records, versions

if TYPE_CHECKING:
    from mfg_ops.registry.client import Registry

logger = logging.getLogger(__name__)


def train_model(context: StepContext) -> StepOutput:
    """Train and register a version unless one has the current fingerprint, then update the aliases.

    The step is idempotent: a retry registers no second version, and completes an interrupted promotion.
    """
    kind = context.config.get_model_kind(context.name)
    with context.plant.open_registry() as registry:
        # An alias move in MLflow must take effect even if the training fails.
        reconcile_aliases(context, registry)
        dataset = kind.load_dataset(context)
        kind.prepare_training(context, dataset)
        trainer = kind.create_trainer(context, dataset)
        skip_reason = trainer.find_skip_reason()
        if skip_reason:
            return StepOutput(f"skipped: {skip_reason}")

        fingerprint = trainer.compute_fingerprint()
        version = registry.find_version_by_fingerprint(context.name, fingerprint)
        estimator = None
        if version is None:
            logger.info("Training %s with fingerprint %s", context.name, fingerprint)
            result = trainer.train(fingerprint, registry)
            result = replace(result, metadata=kind.record_training_data(context, dataset, fingerprint, result))
            version = _register_version(context, registry, result, fingerprint)
            estimator = result.run.candidates[0].estimator
        with open_alias_manager(context, registry) as alias_manager:
            reviewer = VersionReviewer(context, registry, alias_manager.champion, dataset)
            if estimator is not None:
                reviewer.cache_estimator(version.number, estimator)
            promoted_version = publish_version(alias_manager, reviewer, version)
            prune_versions(alias_manager)

    message = _describe_version(context, version)
    if promoted_version:
        message += f" Version {promoted_version} is now the champion."
    return StepOutput(message)


def _register_version(
    context: StepContext, registry: Registry, result: TrainingResult, fingerprint: str
) -> RegisteredVersion:
    """Register the trained model. Its metadata is saved first, so that every version has it."""
    metadata = replace(result.metadata, kind=context.config.get_model_kind(context.name).name)
    versions.save_training_metadata(context.store, context.name, fingerprint, asdict(metadata))
    cell_formats = _fetch_cell_formats(context)
    candidates = [replace(candidate, cell_formats=cell_formats) for candidate in result.run.candidates]
    version = registry.register_version(context.name, fingerprint, replace(result.run, candidates=candidates))
    logger.info("Registered version %d of %s", version.number, context.name)
    return version


def _fetch_cell_formats(context: StepContext) -> CellFormats:
    """Return the units that the sync or `load` removed from the cells of the model's table, and its sentinels."""
    config = context.config
    if context.name not in config.models:
        return CellFormats()
    table_name = config.models[context.name].table
    snapshot = records.require_latest_snapshot(context.store, table_name)
    units = dict(snapshot.units)
    relation_name = config.get_relation(table_name).name
    if relation_name and not config.source:
        with context.plant.open_source() as source:
            column_formats = fetch_table_format(source, relation_name.removeprefix("public.")).columns
        units |= {name: column_format.unit for name, column_format in column_formats.items() if column_format.unit}
    sentinels = {name: config.tables[table_name].get_text_sentinels(name) for name in snapshot.columns}
    return CellFormats(units, {name: words for name, words in sentinels.items() if words})


def _describe_version(context: StepContext, version: RegisteredVersion) -> str:
    """Return the step's message: the review of `version` if this step published it."""
    review = None if is_published(version) else versions.get_review(context.store, context.name, version.number)
    if review is None:
        return f"nothing new since version {version.number}."
    sentences = [f"version {version.number}, {review.verdict}.", review.card["metadata"]["summary"]]
    if review.champion or review.is_blocked:
        sentences += get_evaluation_result(review).reasons
    return " ".join(sentences)
