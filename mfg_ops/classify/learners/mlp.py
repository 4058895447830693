"""The multilayer perceptron (MLP) of Lee (2024), doi:10.11627/jksie.2024.47.4.029."""

from itertools import pairwise
from typing import Self

import numpy as np

from mfg_ops.classify.learners.base import ArcsinhScaler, TrainingData
from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.preprocessing.adam_moments import AdamMoments

type Layers = list[tuple[FloatArray, FloatArray]]  # the weight and the bias of each layer

HIDDEN_LAYER_SIZES = (16, 32, 16, 8)
DROPOUT_RATES = {2: 0.3, 3: 0.3}  # by the index of the layer whose input is dropped
STEP_COUNT = 700
WARMUP_STEP_COUNT = 30
MIN_BATCH_SIZE = 32
MAX_BATCH_SIZE = 384
LEARNING_RATE = 0.03
WEIGHT_DECAY = 0.01
INITIAL_BIAS = 0.1
ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
DROPOUT_POOL_SIZE = 4 * MAX_BATCH_SIZE  # Each step takes a random window of these masks, instead of drawing new ones.


class MLPLearner:
    """A ReLU network. It is trained in NumPy, because torch's import and its overhead per operation would dominate."""

    def estimate_fit_seconds(self, class_counts: IntArray | FloatArray, feature_count: int) -> float:
        return STEP_COUNT * (3e-4 + 1e-6 * feature_count)

    def fit(self, data: TrainingData) -> Self:
        """Minimize the weighted cross-entropy with AdamW, linear warmup and linear decay of the learning rate."""
        rng = np.random.default_rng(data.seed)
        self.scaler = ArcsinhScaler.fit(data.X[: data.real_count])
        X = self.scaler.transform(data.X).astype(np.float32)
        sample_weight = data.sample_weight.astype(np.float32)
        parameters, layers = _initialize_layers(data, rng)
        batch_size = min(len(X) // 4 + MIN_BATCH_SIZE, MAX_BATCH_SIZE)
        mask_pools = {
            index: (rng.random((HIDDEN_LAYER_SIZES[index - 1], DROPOUT_POOL_SIZE)) > rate) / np.float32(1 - rate)
            for index, rate in DROPOUT_RATES.items()
        }

        moments = AdamMoments(parameters, ADAM_BETAS, ADAM_EPSILON)
        batches = rng.integers(len(X), size=(STEP_COUNT, batch_size))
        mask_offsets = rng.integers(DROPOUT_POOL_SIZE - batch_size, size=STEP_COUNT)
        for step, (batch, offset) in enumerate(zip(batches, mask_offsets, strict=True), start=1):
            masks = {index: pool[:, offset : offset + batch_size] for index, pool in mask_pools.items()}
            gradient = compute_gradient(layers, X.take(batch, axis=0), data.y[batch], sample_weight[batch], masks)
            learning_rate = LEARNING_RATE * min(step / WARMUP_STEP_COUNT, 1 - (step - 1) / STEP_COUNT)
            parameters -= learning_rate * (moments.update_direction(gradient) + WEIGHT_DECAY * parameters)
        self.layers = [(weight.copy(), bias.copy()) for weight, bias in layers]
        return self

    def decision_function(self, X: FloatArray) -> FloatArray:
        return compute_activations(self.layers, self.scaler.transform(X), dropout_masks={})[-1].T


def compute_activations(layers: Layers, X: FloatArray, dropout_masks: dict[int, FloatArray]) -> list[FloatArray]:
    """Return the input of each layer, followed by the logits. These and the masks have shape (n_units, n_samples)."""
    activations = [X.T]
    for index, (weight, bias) in enumerate(layers, start=1):
        outputs = weight.T @ activations[-1]
        outputs += bias[:, None]
        if index < len(layers):
            np.maximum(outputs, 0, out=outputs)
        if index in dropout_masks:
            outputs *= dropout_masks[index]
        activations.append(outputs)
    return activations


def compute_gradient(
    layers: Layers, X: FloatArray, y: IntArray, sample_weight: FloatArray, dropout_masks: dict[int, FloatArray]
) -> FloatArray:
    """Return the gradient of the mean weighted cross-entropy, as the flattened weight and bias of each layer."""
    *inputs, logits = compute_activations(layers, X, dropout_masks)
    errors = np.exp(logits - logits.max(axis=0))
    errors /= errors.sum(axis=0)
    errors[y, np.arange(len(y))] -= 1
    errors *= sample_weight / len(y)
    gradients: list[FloatArray] = []
    for index in reversed(range(len(layers))):
        gradients[:0] = [(inputs[index] @ errors.T).ravel(), errors.sum(axis=1)]
        if index > 0:
            errors = layers[index][0] @ errors
            errors *= inputs[index] > 0
            if index in dropout_masks:
                errors *= dropout_masks[index]
    return np.concatenate(gradients)


def _initialize_layers(data: TrainingData, rng: np.random.Generator) -> tuple[FloatArray, Layers]:
    """Return the vector of all parameters, and the layers as views of it."""
    shapes = list(pairwise([data.X.shape[1], *HIDDEN_LAYER_SIZES, data.class_count]))
    sizes = [size for input_size, output_size in shapes for size in (input_size * output_size, output_size)]
    parameters = np.full(sum(sizes), INITIAL_BIAS, dtype=np.float32)
    views = np.split(parameters, np.cumsum(sizes)[:-1])
    layers = [
        (weight.reshape(shape), bias) for weight, bias, shape in zip(views[::2], views[1::2], shapes, strict=True)
    ]
    for weight, _ in layers:
        weight[:] = rng.normal(size=weight.shape) / len(weight) ** 0.5
    # The output bias starts at the log prior. Otherwise the few hidden units would be used to learn the imbalance.
    _, output_bias = layers[-1]
    output_bias[:] = np.log(np.bincount(data.y, data.sample_weight) / data.sample_weight.sum())
    return parameters, layers
