"""Loading the training metadata of a version."""

from pydantic import TypeAdapter

from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.pipeline import StepContext
from mfg_ops.store.repositories import versions

_METADATA_ADAPTER = TypeAdapter(TrainingMetadata)


def load_training_metadata(context: StepContext, fingerprint: str) -> TrainingMetadata:
    """Return the metadata of the version with `fingerprint`.

    The store has none for a version that was trained with another store. Such a version is assumed to have been trained
    on all data up to `context.as_of`.
    """
    stored_metadata = versions.get_training_metadata(context.store, context.name, fingerprint)
    if stored_metadata is None:
        return TrainingMetadata(as_of=context.as_of, summary="It was trained elsewhere.", score=0)
    return _METADATA_ADAPTER.validate_python(stored_metadata)
