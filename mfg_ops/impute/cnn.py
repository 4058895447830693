"""Imputation by a one-dimensional convolutional neural network (CNN)."""

from collections.abc import Collection, Hashable

import numpy as np
from scipy.special import softmax

from mfg_ops.impute.base import BaseImputer, Bounds, get_masked_column_indices
from mfg_ops.impute.estimate import Estimate
from mfg_ops.preprocessing import BoolArray, FloatArray, Sentinels


class CNNImputer(BaseImputer):
    """Impute all columns with one 1D-CNN that is trained to reconstruct randomly masked cells.

    The network receives the values and the mask, and imputes all missing values of a row in one forward pass.

    Parameters
    ----------
    n_steps : int, default=600
        The number of optimizer steps.
    missing : collection or mapping of column name to collection, default=()
        Sentinel values that denote a missing value, for all columns or for each column.
    bounds : mapping of column name to (lower, upper), default=None
        Limits of the imputed values of numeric columns. Either limit can be None.
    never_fill : collection of column names, default=()
        Columns that are used as predictors and are not imputed.
    random_state : int, default=None
        The seed of all random sampling.

    Attributes
    ----------
    network_ : DenoisingCNN
        The trained network. `BaseImputer` lists the other attributes.

    References
    ----------
    Bae, Choi and Bae (2025), doi:10.11627/jksie.2025.48.4.129. The layer architecture is specific to mfg-ops.

    Examples
    --------
    >>> import pandas as pd
    >>> from mfg_ops.impute import CNNImputer
    >>> frame = pd.DataFrame({"heat": [10.0, 20.0, 30.0] * 10, "power": [1.0, 2.0, 3.0] * 10})
    >>> frame.loc[2, "power"] = None
    >>> imputed = CNNImputer(n_steps=100, random_state=0).fit_transform(frame)
    >>> float(imputed.loc[2, "power"])
    3.0
    """

    max_rows = 200_000

    def __init__(
        self,
        n_steps: int = 600,
        *,
        missing: Sentinels = (),
        bounds: Bounds | None = None,
        never_fill: Collection[Hashable] = (),
        random_state: int | None = None,
    ) -> None:
        super().__init__(missing=missing, bounds=bounds, never_fill=never_fill, random_state=random_state)
        self.n_steps = n_steps

    def _fit_encoded(self, encoded: FloatArray) -> None:
        # Importing torch takes seconds, so it is deferred until this imputer is used.
        from mfg_ops.impute.denoising_cnn import train_network

        self.network_ = train_network(
            self.encoder_.build_design_matrix(encoded), self.encoder_, self.n_steps, self.seed_
        )

    def _estimate_missing(self, encoded: FloatArray, target_mask: BoolArray) -> dict[int, Estimate]:
        reconstruction = self.network_.reconstruct_rows(self.encoder_.build_design_matrix(encoded))
        source_indices = self.encoder_.source_column_indices
        category_counts = self.encoder_.category_counts
        estimates = {}
        for column_index in get_masked_column_indices(target_mask):
            outputs = reconstruction[np.ix_(target_mask[:, column_index], source_indices == column_index)]
            if category_counts[column_index]:
                outputs = softmax(outputs, axis=1)
            estimates[column_index] = Estimate(outputs)
        return estimates
