"""BAGAN-GP for tabular data. The networks are small, so many are trained together as one batched model."""

import logging
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, softplus

from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.preprocessing.adam import Adam

logger = logging.getLogger(__name__)

BATCH_SIZE = 48
POOL_SIZE = 4_096  # The number of training samples drawn for each network, with equal class probabilities.
MIN_LATENT_SIZE = 8
MAX_LATENT_SIZE = 24
NEGATIVE_SLOPE = 0.2
DROPOUT_RATE = 0.3
WEIGHT_VARIANCE_GAIN = 1.5  # Initial weights have the variance WEIGHT_VARIANCE_GAIN / fan_in.
EMBEDDING_INITIAL_STD = 0.5
GRADIENT_PENALTY_WEIGHT = 10
# The range of each discriminator input. One unit is then about one standard deviation, the scale of the penalty.
DISCRIMINATOR_INPUT_RANGE = 8
DISCRIMINATOR_STEPS = 5  # for each generator step
AUTOENCODER_STEPS = 2  # for each generator step
AUTOENCODER_LEARNING_RATE = 0.01
GAN_LEARNING_RATE = 3e-3
ADAM_BETAS = (0.5, 0.9)
MIN_FEATURE_RANGE = 1e-9
LATENT_COVARIANCE_RIDGE = 1e-4


class BatchedMLP:
    """Independent multilayer perceptrons. Inputs and outputs have shape (n_networks, n_samples, n_units)."""

    def __init__(self, network_count: int, layer_sizes: Sequence[int], rng: torch.Generator) -> None:
        self.weights: list[Tensor] = []
        self.biases: list[Tensor] = []
        for fan_in, fan_out in pairwise(layer_sizes):
            weight = torch.randn(network_count, fan_in, fan_out, generator=rng) * (WEIGHT_VARIANCE_GAIN / fan_in) ** 0.5
            self.weights.append(weight.requires_grad_())
            self.biases.append(torch.zeros(network_count, 1, fan_out, requires_grad=True))
        self.parameters = [*self.weights, *self.biases]

    def iter_preactivations(self, x: Tensor, dropout_masks: Sequence[Tensor] = ()) -> Iterator[Tensor]:
        """Yield each layer's output before its activation. `dropout_masks[i]` multiplies the activation of layer i."""
        for layer_index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer_index > 0:
                x = leaky_relu(x, NEGATIVE_SLOPE)
            if 0 < layer_index <= len(dropout_masks):
                x = x * dropout_masks[layer_index - 1]
            x = torch.baddbmm(bias, x, weight)
            yield x

    def __call__(self, x: Tensor, dropout_masks: Sequence[Tensor] = ()) -> Tensor:
        """Return the last layer's output, with no activation."""
        return list(self.iter_preactivations(x, dropout_masks))[-1]


class BatchedBAGANGP:
    """One BAGAN-GP (Huang and Jafari) for each (X, y) in `datasets`, trained on construction.

    First an autoencoder is trained, whose latent vector is multiplied by a class embedding. Its decoder becomes the
    generator G, and the noise z is drawn from a normal distribution fitted to each class's latent vectors. G and the
    discriminator D are then trained for `step_count` generator steps, with the losses

        D:  -log D(x, c) - log(1 - D(G(z, c), c)) - log(1 - D(x, c')) + 10 max(|∇D(x̂, c)| - 1, 0)²
        G:  -log D(G(z, c), c)

    where c' is a class other than c, and x̂ is a random interpolation between a real and a generated sample.
    """

    def __init__(self, datasets: Sequence[tuple[FloatArray, IntArray]], step_count: int, seed: int) -> None:
        logger.info("Training %d BAGAN-GP networks for %d steps", len(datasets), step_count)
        self.rng = torch.Generator().manual_seed(seed)
        self.class_count = int(max(y.max() for _, y in datasets)) + 1
        self._build_training_pools(datasets, np.random.default_rng(seed))
        network_count, _, feature_count = self.pool_X.shape
        self.latent_size = int(np.clip(feature_count // 2, MIN_LATENT_SIZE, MAX_LATENT_SIZE))
        encoder_sizes = [feature_count, 4 * self.latent_size, 2 * self.latent_size, self.latent_size]
        embedding_shape = (network_count, self.class_count, self.latent_size)

        self.decoder = BatchedMLP(network_count, [self.latent_size, *reversed(encoder_sizes)], self.rng)
        self.embedding = (1 + EMBEDDING_INITIAL_STD * torch.randn(embedding_shape, generator=self.rng)).requires_grad_()
        encoder = BatchedMLP(network_count, encoder_sizes, self.rng)
        self._train_autoencoder(encoder, AUTOENCODER_STEPS * step_count)
        self._fit_latent_distributions(encoder)

        self.discriminator = BatchedMLP(network_count, encoder_sizes, self.rng)
        self.class_heads = (torch.randn(embedding_shape, generator=self.rng) / self.latent_size**0.5).requires_grad_()
        self.logit_bias = torch.zeros(network_count, 1, requires_grad=True)
        self._train_adversarial(step_count)

    @torch.no_grad()
    def generate(self, network_index: int, class_index: int, sample_count: int) -> FloatArray:
        """Return `sample_count` samples of one class from one network, on the scale of that network's dataset."""
        y = torch.full((len(self.pool_X), POOL_SIZE), class_index)
        batches = [self._generate_scaled(y)[network_index] for _ in range(1 + sample_count // POOL_SIZE)]
        scaled = torch.cat(batches)[:sample_count].double().numpy()
        minimums, ranges = self.feature_scales[network_index]
        return np.sinh(minimums + ranges * scaled[:, : len(minimums)])

    def _build_training_pools(self, datasets: Sequence[tuple[FloatArray, IntArray]], rng: np.random.Generator) -> None:
        """Draw a class-balanced pool from each dataset, compress its tails with arcsinh, and scale it to [0, 1].

        A dataset with fewer features than the widest one is padded with zeros.
        """
        self.pool_X = torch.zeros(len(datasets), POOL_SIZE, max(X.shape[1] for X, _ in datasets))
        self.pool_y = torch.zeros(len(datasets), POOL_SIZE, dtype=torch.long)
        self.network_indices = torch.arange(len(datasets))[:, None]
        self.feature_scales = []
        for network_index, (X, y) in enumerate(datasets):
            weights = 1 / np.bincount(y)[y]
            indices = rng.choice(len(y), POOL_SIZE, p=weights / weights.sum())
            compressed = np.arcsinh(X[indices])
            minimums = compressed.min(axis=0)
            ranges = np.ptp(compressed, axis=0)
            scaled = (compressed - minimums) / ranges.clip(min=MIN_FEATURE_RANGE)
            self.pool_X[network_index, :, : X.shape[1]] = torch.from_numpy(scaled)
            self.pool_y[network_index] = torch.from_numpy(y[indices])
            self.feature_scales.append((minimums, ranges))

    def _draw_batch(self, size: int) -> tuple[Tensor, Tensor]:
        """Return `size` random samples and their class indices from each network's pool."""
        indices = torch.randint(POOL_SIZE, (size,), generator=self.rng)
        return self.pool_X[:, indices], self.pool_y[:, indices]

    def _train_autoencoder(self, encoder: BatchedMLP, step_count: int) -> None:
        """Train `encoder`, the decoder and the class embedding to minimize the absolute reconstruction error."""
        parameters = [*encoder.parameters, *self.decoder.parameters, self.embedding]
        optimizer = _LinearDecayAdam(parameters, AUTOENCODER_LEARNING_RATE, step_count)
        for _ in range(step_count):
            X, y = self._draw_batch(BATCH_SIZE)
            dropout_masks = [self._draw_dropout_mask(bias.shape[-1]) for bias in encoder.biases[:-1]]
            reconstruction = self._decode(encoder(X, dropout_masks), y)
            optimizer.step((reconstruction - X).abs().sum() / BATCH_SIZE)

    def _draw_dropout_mask(self, unit_count: int) -> Tensor:
        is_kept = torch.rand(BATCH_SIZE, unit_count, generator=self.rng) > DROPOUT_RATE
        return is_kept / (1 - DROPOUT_RATE)

    @torch.no_grad()
    def _fit_latent_distributions(self, encoder: BatchedMLP) -> None:
        """Compute the mean and the upper Cholesky factor of the covariance of each class's latent vectors."""
        latents = encoder(self.pool_X)
        # The weights have shape (n_networks, n_classes, POOL_SIZE), and sum to 1 over the samples of each class.
        weights = (self.pool_y[:, None, :] == torch.arange(self.class_count)[:, None]).float()
        weights /= weights.sum(dim=2, keepdim=True).clamp(min=1)
        self.latent_means = weights @ latents
        residuals = (latents - self.latent_means[self.network_indices, self.pool_y]).double()
        covariances = [(residuals.mT * class_weights[:, None]) @ residuals for class_weights in weights.unbind(1)]
        ridge = LATENT_COVARIANCE_RIDGE * torch.eye(self.latent_size)
        self.latent_factors = torch.linalg.cholesky(torch.stack(covariances, dim=1) + ridge).mT.float()

    def _train_adversarial(self, step_count: int) -> None:
        """Alternate DISCRIMINATOR_STEPS discriminator updates with one generator update, `step_count` times."""
        discriminator_optimizer = _LinearDecayAdam(
            [*self.discriminator.parameters, self.class_heads, self.logit_bias],
            GAN_LEARNING_RATE,
            DISCRIMINATOR_STEPS * step_count,
        )
        generator_optimizer = _LinearDecayAdam(
            [*self.decoder.parameters, self.embedding], GAN_LEARNING_RATE, step_count
        )
        for _ in range(step_count):
            X, y = self._draw_batch(DISCRIMINATOR_STEPS * BATCH_SIZE)
            # The generator does not change during the discriminator updates, so one forward pass serves all of them.
            with torch.no_grad():
                real = _scale_for_discriminator(X)
                generated = _scale_for_discriminator(self._generate_scaled(y))
            for batch in zip(*(tensor.chunk(DISCRIMINATOR_STEPS, 1) for tensor in (real, generated, y)), strict=True):
                discriminator_optimizer.step(self._compute_discriminator_loss(*batch))
            _, y = self._draw_batch(BATCH_SIZE)
            generator_optimizer.step(self._compute_generator_loss(y))

    def _compute_generator_loss(self, y: Tensor) -> Tensor:
        features = self._extract_features(_scale_for_discriminator(self._generate_scaled(y)))
        logits = self._compute_logits(features, self.class_heads[self.network_indices, y])
        return softplus(-logits).sum() / BATCH_SIZE

    def _compute_discriminator_loss(self, real: Tensor, generated: Tensor, y: Tensor) -> Tensor:
        class_offsets = torch.randint(1, max(self.class_count, 2), (BATCH_SIZE,), generator=self.rng)
        heads = self.class_heads[self.network_indices, y]
        wrong_class_heads = self.class_heads[self.network_indices, (y + class_offsets) % self.class_count]
        real_features, generated_features = self._extract_features(torch.cat([real, generated], dim=1)).chunk(2, dim=1)
        error_logits = torch.stack(
            [
                -self._compute_logits(real_features, heads),
                self._compute_logits(generated_features, heads),
                self._compute_logits(real_features, wrong_class_heads),
            ]
        )
        gradients = self._compute_input_gradients(real, generated, heads)
        cross_entropy = softplus(error_logits).sum()
        penalty = (gradients.norm(dim=2) - 1).relu().square().sum()
        return (cross_entropy + GRADIENT_PENALTY_WEIGHT * penalty) / BATCH_SIZE

    def _compute_input_gradients(self, real: Tensor, generated: Tensor, heads: Tensor) -> Tensor:
        """Return the gradient of the discriminator's logit at random interpolations of `real` and `generated`.

        The discriminator is piecewise linear, so the gradient is `heads` multiplied by each layer's activation slopes
        and transposed weights. This is faster than a second-order pass of autograd.
        """
        with torch.no_grad():
            interpolated = torch.lerp(real, generated, torch.rand(BATCH_SIZE, 1, generator=self.rng))
            preactivations = self.discriminator.iter_preactivations(interpolated)
            slopes = [preactivation.sign().clamp_(min=NEGATIVE_SLOPE) for preactivation in preactivations]
        gradients = heads
        for slope, weight in zip(reversed(slopes), reversed(self.discriminator.weights), strict=True):
            gradients = torch.bmm(gradients * slope, weight.mT)
        return gradients

    def _extract_features(self, X: Tensor) -> Tensor:
        return leaky_relu(self.discriminator(X), NEGATIVE_SLOPE)

    def _compute_logits(self, features: Tensor, heads: Tensor) -> Tensor:
        """Return the log-odds that each sample is a real sample of the class of its head."""
        return (features * heads).sum(dim=2) + self.logit_bias

    def _generate_scaled(self, y: Tensor) -> Tensor:
        """Generate a sample in [0, 1] for each class index in `y`, which has shape (n_networks, n_samples)."""
        sample_count = y.shape[1]
        noise = torch.randn(sample_count, self.latent_size, generator=self.rng)
        latents_by_class = noise @ self.latent_factors + self.latent_means[:, :, None]
        return self._decode(latents_by_class[self.network_indices, y, torch.arange(sample_count)], y)

    def _decode(self, latents: Tensor, y: Tensor) -> Tensor:
        return self.decoder(latents * self.embedding[self.network_indices, y]).sigmoid()


def _scale_for_discriminator(X: Tensor) -> Tensor:
    """Map [0, 1] to a zero-centered interval of length DISCRIMINATOR_INPUT_RANGE."""
    return (X - 0.5) * DISCRIMINATOR_INPUT_RANGE


class _LinearDecayAdam:
    """Adam with a learning rate that decays linearly to 0 in `step_count` steps.

    Adam's update is elementwise, so the batched networks remain independent.
    """

    def __init__(self, parameters: list[Tensor], learning_rate: float, step_count: int) -> None:
        self.optimizer = Adam(parameters, ADAM_BETAS)
        self.learning_rate = learning_rate
        self.decrement = learning_rate / step_count

    def step(self, loss: Tensor) -> None:
        self.optimizer.step(loss, self.learning_rate)
        self.learning_rate -= self.decrement
