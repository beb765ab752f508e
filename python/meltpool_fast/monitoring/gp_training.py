"""The deep Gaussian process on GPyTorch, trained by doubly stochastic variational inference."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast.exceptions import MeltpoolError
from meltpool_fast.monitoring.gp_inference import Kernel, SparseGPLayer

try:
    import gpytorch
    import torch
except ImportError as error:
    _REMEDY = 'run pip install ".[monitoring]" in the project directory'
    raise MeltpoolError(f"training a track model needs the monitoring extra ({error}): {_REMEDY}") from None

_LATENT_PROCESS_COUNT = 6
_INDUCING_POINT_COUNT = 48
_BATCH_SIZE = 256
_LEARNING_RATE = 0.03
_JITTER = 1e-4
_TRAINING_LOCK = threading.RLock()  # PyTorch's random state and GPyTorch's settings are global to the process.


def _to_numpy(tensor: Any) -> Any:
    return None if tensor is None else torch.as_tensor(tensor).detach().double().numpy()


class _TrainableKernel(gpytorch.kernels.Kernel):
    def __init__(self, input_count: int, process_count: int, is_hidden: bool, width_variation: float | None) -> None:
        super().__init__(batch_shape=torch.Size([process_count]))
        self.width_variation, self.is_hidden = width_variation, is_hidden
        self.log_lengths = torch.nn.Parameter(torch.full((process_count, 1, input_count), np.log(2 * input_count) / 2))
        # A hidden layer starts close to its linear mean, so that its variance does not dominate the signal.
        self.log_variances = torch.nn.Parameter(torch.full((process_count, 1, 2), -4.0 if is_hidden else -1.0))
        self.frequencies = torch.nn.Parameter(torch.randn(process_count, input_count, 1) / (2 * input_count**0.5))

    def to_kernel(self) -> Kernel:
        variance, cosine_variance = self.log_variances.exp().split(1, -1)
        if self.is_hidden:
            return Kernel(self.log_lengths.exp(), variance, cosine_variance, self.frequencies)
        return Kernel(self.log_lengths.exp(), variance, width_variation=self.width_variation)

    def forward(self, x1: Any, x2: Any, diag: bool = False, **_: Any) -> Any:
        return self.to_kernel().compute_diagonal(x1) if diag else self.to_kernel().compute_covariance(x1, x2, torch)


class _TrainableLayer(gpytorch.models.deep_gps.DeepGPLayer):
    def __init__(self, points: Any, process_count: int, is_hidden: bool, width_variation: float | None = None) -> None:
        input_count, batch_shape = points.shape[1], torch.Size([process_count])
        rows = torch.stack([torch.randperm(len(points))[:_INDUCING_POINT_COUNT] for _ in range(process_count)])
        posterior = gpytorch.variational.CholeskyVariationalDistribution(rows.shape[1], batch_shape)
        strategy = gpytorch.variational.VariationalStrategy(self, points[rows], posterior, jitter_val=_JITTER)
        super().__init__(strategy, input_count, process_count)
        self.kernel = _TrainableKernel(input_count, process_count, is_hidden, width_variation)
        self.mean = gpytorch.means.LinearMean(input_count, batch_shape)
        self.mean.weights.data *= input_count**-0.5 if is_hidden else 0
        self.mean.bias.data *= 0

    def forward(self, points: Any) -> Any:
        return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))

    def export_layer(self) -> SparseGPLayer:
        strategy = self.variational_strategy
        kernel, points = Kernel(*map(_to_numpy, self.kernel.to_kernel())), _to_numpy(strategy.inducing_points)
        identity, posterior = np.eye(points.shape[1]), strategy.variational_distribution
        # GPyTorch's posterior N(m, S) is over the whitened values L^-1 u, with L L^T the inducing points' covariance.
        whitening = np.linalg.inv(np.linalg.cholesky(kernel.compute_covariance(points, points) + _JITTER * identity))
        weights = whitening.mT @ _to_numpy(posterior.mean)[..., None]
        correction = whitening.mT @ (_to_numpy(posterior.covariance_matrix) - identity) @ whitening
        slopes, intercept = _to_numpy(self.mean.weights), _to_numpy(self.mean.bias)
        return SparseGPLayer(kernel, points, slopes, intercept, weights, correction)


class DeepGaussianProcess(gpytorch.models.deep_gps.DeepGP):
    """Its points are the standardized inputs and the Rosenthal width, which it ignores without `width_variation`."""

    def __init__(self, points: Any, output_count: int, is_deep: bool, width_variation: float | None) -> None:
        super().__init__()
        self.uses_width, inputs = width_variation is not None, points[:, :-1]
        self.hidden = _TrainableLayer(inputs, _LATENT_PROCESS_COUNT, is_hidden=True) if is_deep else None
        if self.hidden is not None:
            inputs = self._append_width(self.hidden.mean(inputs).mT.detach(), points)
        self.last = _TrainableLayer(inputs, output_count, is_hidden=False, width_variation=width_variation)
        self.likelihood = gpytorch.likelihoods.MultitaskGaussianLikelihood(output_count, has_global_noise=False)

    def forward(self, points: Any) -> Any:
        if self.hidden is None:
            return self.last(points[:, :-1])
        latent = self.hidden(points[:, :-1])
        samples = latent.mean + latent.variance.sqrt() * torch.randn(latent.mean.shape)
        return self.last(self._append_width(samples, points), are_samples=True)

    def _append_width(self, latent: Any, points: Any) -> Any:
        return torch.cat([latent, points[:, -1:].expand(*latent.shape[:-1], 1)], -1) if self.uses_width else latent

    def export_layers(self) -> tuple[tuple[SparseGPLayer, ...], Float64Array]:
        """Return the layers as NumPy arrays, and the noise variance of each output."""
        layers = tuple(layer.export_layer() for layer in (self.hidden, self.last) if layer is not None)
        return layers, _to_numpy(self.likelihood.task_noises)


def train_network(
    points: Float64Array,
    targets: Float64Array,
    *,
    is_deep: bool,
    width_variation: float | None,
    steps: int,
    seed: int,
    progress: Callable[[float], None],
) -> DeepGaussianProcess:
    x, y = torch.tensor(points, dtype=torch.float32), torch.tensor(targets, dtype=torch.float32)
    with _set_torch_state(seed), gpytorch.settings.num_likelihood_samples(1):
        network = DeepGaussianProcess(x, y.shape[1], is_deep, width_variation)
        elbo = gpytorch.mlls.DeepApproximateMLL(gpytorch.mlls.VariationalELBO(network.likelihood, network, len(x)))
        optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE, foreach=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for step in range(steps):
            batch = torch.randint(len(x), (_BATCH_SIZE,))
            optimizer.zero_grad()
            (-elbo(network(x[batch]), y[batch])).backward()
            optimizer.step()
            schedule.step()
            progress((step + 1) / steps)
    return network


@contextmanager
def _set_torch_state(seed: int) -> Iterator[None]:
    """Seed PyTorch and use one thread, because the matrices are too small for more. Restore both on exit."""
    with _TRAINING_LOCK, torch.random.fork_rng(devices=[]), torch.enable_grad():
        thread_count = torch.get_num_threads()
        torch.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
