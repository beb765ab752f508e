"""The Gaussian processes' kernel, and inference from trained layers with NumPy alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import Float64Array


class Kernel(NamedTuple):
    """k(x, x') = g(x) g(x') Matern52(|x - x'| / lengths) (variance + cosine_variance cos(frequencies . (x - x'))).

    The gain g is 1 + `width_variation` times the last input. If that input is the standardized Rosenthal width, g is
    the width over its mean, to which a track's fluctuations are proportional. In training, the arrays are PyTorch's.
    """

    lengths: Any  # [process][1][input]
    variance: Any  # [process][1][1]
    cosine_variance: Any = None  # [process][1][1]
    frequencies: Any = None  # [process][input][1]
    width_variation: Any = None  # The coefficient of variation of the Rosenthal width.

    def compute_covariance(self, left: Any, right: Any, backend: Any = np) -> Any:
        """Return k as [process][left point][right point]. `backend` is the module numpy or torch."""
        a, b = (points * (5**0.5 / self.lengths) for points in (left, right))
        aa, bb = ((points * points).sum(-1)[..., None] for points in (a, b))
        # |a - b|^2 as one matrix product, which saves two passes over the matrix.
        a, b = backend.concatenate([-2 * a, aa, 1 + 0 * aa], -1), backend.concatenate([b, 1 + 0 * bb, bb], -1)
        squared_distance = (a @ b.mT).clip(1e-11)
        distance = backend.sqrt(squared_distance)
        matern = (squared_distance * (1 / 3) + distance + 1) * backend.exp(-distance)
        amplitude = self.variance
        if self.cosine_variance is not None:
            # cos(p - q) = cos p cos q + sin p sin q
            phases = (points @ self.frequencies for points in (left, right))
            p, q = (backend.concatenate([backend.cos(phase), backend.sin(phase)], -1) for phase in phases)
            amplitude = amplitude + (self.cosine_variance * p) @ q.mT
        if self.width_variation is not None:
            amplitude = amplitude * self._compute_gain(left) * self._compute_gain(right).mT
        return amplitude * matern

    def compute_diagonal(self, points: Any) -> Any:
        """Return k(x, x) as [process][point]."""
        amplitude = self.variance if self.cosine_variance is None else self.variance + self.cosine_variance
        return (amplitude * self._compute_gain(points) ** 2)[..., 0]

    def _compute_gain(self, points: Any) -> Any:
        return 1 + (0 if self.width_variation is None else self.width_variation) * points[..., -1:]


@dataclass(frozen=True, eq=False)
class SparseGPLayer:
    """Independent sparse processes with linear means. With k the covariance of a point x and the inducing points, a
    process has the mean x . slopes + intercept + k . weights, and the variance k(x, x) + k . correction . k."""

    kernel: Kernel
    inducing_points: Float64Array
    slopes: Float64Array
    intercept: Float64Array
    weights: Float64Array
    correction: Float64Array

    def compute_moments(self, points: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the mean and the variance as [point][process], after any leading axes of `points`."""
        points = points[..., None, :, :]
        k = self.kernel.compute_covariance(points, self.inducing_points)
        mean = (points @ self.slopes + k @ self.weights)[..., 0] + self.intercept
        variance = self.kernel.compute_diagonal(points) + np.einsum("...m,...m->...", k @ self.correction, k)
        return mean.mT, variance.clip(0).mT


def propagate_moments(layers: Sequence[SparseGPLayer], points: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the last layer's mean and variance. `points` are standardized, and end with the Rosenthal width."""
    mean, variance = layers[0].compute_moments(points[:, :-1])
    if len(layers) == 1:
        return mean, variance
    # The spherical cubature rule is deterministic: 2n points, at sqrt(n) standard deviations along each axis.
    offsets = np.sqrt(latent_count := mean.shape[1]) * np.vstack([np.eye(latent_count), -np.eye(latent_count)])
    # The cubature points keep their own axis: BLAS would start threads for one larger product, at many times the cost.
    latents = mean + offsets[:, None] * np.sqrt(variance)
    if layers[1].kernel.width_variation is not None:
        latents = np.dstack([latents, np.tile(points[:, -1], (len(offsets), 1))])
    means, variances = layers[1].compute_moments(latents)
    return means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)
