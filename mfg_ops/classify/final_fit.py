"""Fitting the selected pipelines on all samples, and the record of their synthetic rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from mfg_ops.classify.cross_validation import CrossValidator
from mfg_ops.classify.ensemble import EnsembleMember
from mfg_ops.classify.learners import SMTSLearner
from mfg_ops.classify.pipeline import FittedPipeline, PipelineSpec
from mfg_ops.classify.smts import SMTSClassifier
from mfg_ops.names import LearnerName
from mfg_ops.oversample.linear import LINEAR_SAMPLER_NAMES
from mfg_ops.parallel import map_in_threads
from mfg_ops.preprocessing import ObjectArray

logger = logging.getLogger(__name__)

type Members = Sequence[EnsembleMember[PipelineSpec]]


@dataclass(frozen=True)
class OversamplingResult:
    """The synthetic rows of one sampler. `is_used` tells whether the selected model was trained on them."""

    sampler: str
    is_used: bool
    rows: pd.DataFrame
    labels: NDArray[Any]
    origins: ObjectArray  # the name of the method that generated each row


def fit_members(
    validator: CrossValidator, members: Members, groups: NDArray[Any] | None, previous_smts: SMTSClassifier | None
) -> list[EnsembleMember[FittedPipeline]]:
    """Fit `members` on all samples.

    If S-MTS is the only member, it selects features with `groups`, or reuses the selection of `previous_smts`.
    """
    learner = None
    if len(members) == 1 and members[0].pipeline.method == LearnerName.SMTS:
        learner = SMTSLearner(select_features=True, groups=groups, previous_classifier=previous_smts)

    def fit_member(member: EnsembleMember[PipelineSpec]) -> EnsembleMember[FittedPipeline]:
        logger.info("Fitting %s on all %d training rows", member.pipeline.name, len(validator.data.y))
        return EnsembleMember(validator.fit_final_pipeline(member.pipeline, learner), member.calibrator, member.weight)

    return map_in_threads(fit_member, members)


def collect_synthetic_rows(
    validator: CrossValidator, sampler: str, members: Members, classes: NDArray[Any]
) -> OversamplingResult:
    """Return the rows that `sampler` generates from all samples, in the units of the table."""
    synthetic = validator.get_synthetic_samples(sampler)
    return OversamplingResult(
        sampler=sampler,
        is_used=any(member.pipeline.sampler == sampler for member in members),
        rows=validator.imputer.decode_design_matrix(synthetic.X),
        labels=classes[synthetic.y],
        origins=synthetic.origins,
    )


def get_refit_sampler(sampler: str | None, members: Members) -> str | None:
    """Return `sampler` or, if its rows are only reported, a linear sampler in place of one that would train a GAN."""
    if sampler is None or any(member.pipeline.sampler == sampler for member in members):
        return sampler
    return next((name for name in LINEAR_SAMPLER_NAMES if name in sampler), LINEAR_SAMPLER_NAMES[0])
