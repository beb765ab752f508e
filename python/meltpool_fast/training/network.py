"""Trains a small dense network under any loss, by mini-batch SOAP (Vyas et al., 2024)."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from meltpool_fast._utils.array_types import Float32Array, IndexArray

# Takes the outputs of a batch and its row indices, and returns the derivative of the loss by each output.
type LossGradient = Callable[[Float32Array, IndexArray], Float32Array]

_MOMENTUM, _VARIANCE_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.99, 4e-2
_MAX_WARMUP_STEP_COUNT, _BASIS_INTERVAL = 100, 25
# The loss is quadratic in smaller errors, and linear in larger ones.
_ROBUST_ERROR = 0.02


class _SoapOptimizer:
    """Adam in the eigenbases of the gradient's row and column covariances, for one matrix of weights."""

    def __init__(self, weights: Float32Array) -> None:
        self._weights, self._mean, self._variance = weights, np.zeros_like(weights), np.zeros_like(weights)
        self._bases = [np.eye(size, dtype=np.float32) for size in weights.shape]
        self._covariances = [1e-12 * basis for basis in self._bases]

    def apply_gradient(self, gradient: Float32Array, rate: float, step: int) -> None:
        left, right = self._bases
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._variance += (1 - _VARIANCE_MOMENTUM) * ((left.T @ gradient @ right) ** 2 - self._variance)
        deviation = np.sqrt(self._variance / (1 - _VARIANCE_MOMENTUM ** (step + 1))) + 1e-8
        self._weights *= 1 - rate * _WEIGHT_DECAY
        self._weights -= left @ (left.T @ self._mean @ right * (rate / deviation)) @ right.T
        for axis, matrix in enumerate((gradient, gradient.T) if step % 2 == 0 else ()):
            self._covariances[axis] += 0.02 * (matrix @ matrix.T - self._covariances[axis])
        if step % _BASIS_INTERVAL == 0:  # One power iteration keeps each eigenvector with its variances.
            self._bases = [np.linalg.qr(c @ basis)[0] for c, basis in zip(self._covariances, self._bases, strict=True)]


def compute_robust_gradient(error: Float32Array) -> Float32Array:
    """Where two pools merge, length and volume jump, and under squared error those points would degrade the rest."""
    return np.asarray(error / np.sqrt(error * error + _ROBUST_ERROR**2), np.float32)


def initialize_layers(widths: Sequence[int], rng: Generator) -> list[Float32Array]:
    """Return random layers, each with one row per output and the bias last."""
    return [np.float32(n**-0.5) * rng.standard_normal((m, n + 1), np.float32) for n, m in pairwise(widths)]


def evaluate_layers(layers: Sequence[Float32Array], inputs: Float32Array) -> list[Float32Array]:
    """Return the inputs, each hidden layer's tanh activations and the outputs, with one row per sample."""
    values = [inputs]
    for layer in layers:
        output = values[-1] @ layer[:, :-1].T
        output += layer[:, -1]
        values.append(output if layer is layers[-1] else np.tanh(output, out=output))
    return values


def fit_layers(
    layers: Sequence[Float32Array],
    inputs: Float32Array,
    compute_loss_gradient: LossGradient,
    epochs: float,
    batch_size: int,
    learning_rate: float,
    rng: Generator,
) -> None:
    """Update `layers` in place. The learning rate rises briefly, and then falls linearly to 0."""
    optimizers, step_count = [*map(_SoapOptimizer, layers)], max(int(epochs * len(inputs) / batch_size), 1)
    ones, warmup_step_count = np.ones(batch_size, np.float32), min(_MAX_WARMUP_STEP_COUNT, step_count / 10)
    for step in range(step_count):
        rate = learning_rate * min((step + 1) / warmup_step_count, 1) * (1 - step / step_count)
        rows = rng.integers(len(inputs), size=batch_size)
        *values, outputs = evaluate_layers(layers, inputs.take(rows, axis=0))
        delta = compute_loss_gradient(outputs, rows) / batch_size
        for index in reversed(range(len(layers))):
            gradient = np.concatenate([delta.T @ values[index], (ones @ delta)[:, None]], axis=1, dtype=np.float32)
            if index:
                delta = delta @ layers[index][:, :-1]
                delta *= 1 - np.square(values[index], out=values[index])
            optimizers[index].apply_gradient(gradient, rate, step)
