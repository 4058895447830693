"""The network of `CNNImputer` and its training loop."""

import logging

import numpy as np
import torch
from torch import Tensor, nn

from mfg_ops.preprocessing import FloatArray, TableEncoder
from mfg_ops.preprocessing.adam import Adam

logger = logging.getLogger(__name__)

CHANNEL_COUNT = 8
HIDDEN_UNIT_COUNT = 128
TRAINING_BATCH_SIZE = 96
INFERENCE_BATCH_CELLS = 2**20
MAX_MASK_RATE = 0.4  # The mask rate of each training row is uniform between 0 and this value.
MAX_LEARNING_RATE = 0.01
WARMUP_FRACTION = 0.3  # The learning rate rises linearly during this fraction of the steps, and then falls to zero.
WEIGHT_DECAY = 0.1
HUBER_DELTA = 2
MAX_ABS_LOGIT = 30  # Prevents overflow in the exponential of the cross-entropy.
LOG_INTERVAL_STEPS = 200


class DenoisingCNN(nn.Module):
    """Two convolutions along the columns and two dense layers, plus a linear skip connection.

    The input channels are the values and the missing-value mask. The skip connection represents linear relations,
    such as sums and nearly duplicate columns.
    """

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(2, CHANNEL_COUNT, kernel_size=3, padding=1),
            nn.SiLU(),
            nn.Conv1d(CHANNEL_COUNT, CHANNEL_COUNT, kernel_size=3, padding=1),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(CHANNEL_COUNT * feature_count, HIDDEN_UNIT_COUNT),
            nn.SiLU(),
            nn.Linear(HIDDEN_UNIT_COUNT, feature_count),
        )
        self.skip_connection = nn.Linear(feature_count, feature_count)

    def forward(self, values: Tensor, visible_mask: Tensor) -> Tensor:
        """Reconstruct `values` from the cells where `visible_mask` is 1. All shapes are (n_rows, n_features)."""
        visible_values = values * visible_mask
        channels = torch.stack([visible_values, 1 - visible_mask], dim=1)
        return self.layers(channels) + self.skip_connection(visible_values)

    @torch.no_grad()
    def reconstruct_rows(self, design_matrix: FloatArray) -> FloatArray:
        """Return the output for each cell of `design_matrix`: a value if numeric, and a logit if categorical."""
        batches = np.array_split(design_matrix, 1 + design_matrix.size // INFERENCE_BATCH_CELLS)
        return np.concatenate([self(*_to_tensors(batch)).double().numpy() for batch in batches])


def train_network(design_matrix: FloatArray, encoder: TableEncoder, step_count: int, seed: int) -> DenoisingCNN:
    """Train a network with the Huber loss on masked numeric cells and the cross-entropy on masked categories."""
    values, observed_mask = _to_tensors(design_matrix)
    source_indices = torch.from_numpy(encoder.source_column_indices)
    is_categorical = torch.from_numpy(encoder.category_counts > 0)[source_indices]
    # Multiplying by this block matrix sums over the categories of each source column.
    same_source = (source_indices[:, None] == source_indices).float()[is_categorical][:, is_categorical]

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = DenoisingCNN(design_matrix.shape[1])
        optimizer = Adam(list(network.parameters()), weight_decay=WEIGHT_DECAY)
        for step in range(1, step_count + 1):
            row_indices = torch.randint(len(design_matrix), (TRAINING_BATCH_SIZE,))
            uniform_samples = torch.rand(TRAINING_BATCH_SIZE, len(encoder.columns))
            mask_rates = MAX_MASK_RATE * torch.rand(TRAINING_BATCH_SIZE, 1)
            target_mask = observed_mask[row_indices] * (uniform_samples < mask_rates)[:, source_indices]
            targets = values[row_indices]

            outputs = network(targets, observed_mask[row_indices] - target_mask)
            cell_losses = nn.functional.huber_loss(outputs, targets, reduction="none", delta=HUBER_DELTA)
            logits = outputs[:, is_categorical].clamp(-MAX_ABS_LOGIT, MAX_ABS_LOGIT)
            cell_losses[:, is_categorical] = targets[:, is_categorical] * ((logits.exp() @ same_source).log() - logits)
            loss = (cell_losses * target_mask).sum() / TRAINING_BATCH_SIZE

            rate_fraction = np.interp(step, [0, WARMUP_FRACTION * step_count, step_count + 1], [0, 1, 0])
            optimizer.step(loss, MAX_LEARNING_RATE * float(rate_fraction))
            if step % LOG_INTERVAL_STEPS == 0:
                logger.info("CNN step %d of %d: loss %.4f.", step, step_count, loss.item())
    return network


def _to_tensors(design_matrix: FloatArray) -> tuple[Tensor, Tensor]:
    """Return the values with NaN replaced by 0, and a mask that is 1 where a value is observed."""
    values = torch.tensor(design_matrix, dtype=torch.float32)
    return values.nan_to_num(), (~values.isnan()).float()
