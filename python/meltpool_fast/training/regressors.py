"""A sparse Gaussian process and a neural network, as scikit-learn estimators."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.cluster import kmeans_plusplus
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from meltpool_fast._utils.array_types import Float32Array, Float64Array, IndexArray
from meltpool_fast._utils.validation import validate_integer, validate_number
from meltpool_fast.training.network import compute_robust_gradient, evaluate_layers, fit_layers, initialize_layers

# Kernels are evaluated on this many samples at a time, which bounds the memory.
_BATCH_SIZE = 4096
_LEARNING_RATE = 6e-3
_THREAD_POOLS = ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """NumPy and SciPy each have a BLAS whose idle threads spin, which slows alternating small products 3-25 times."""
    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        yield


def validate_prediction_inputs(estimator: Any, X: ArrayLike) -> Any:
    check_is_fitted(estimator)
    return validate_data(estimator, X, dtype=np.float64, reset=False)


def _compute_kernel(points: Float64Array, centers: Float64Array) -> Float64Array:
    """Return exp(-|point - center|^2). The checks and copies of scikit-learn's rbf_kernel make a fit twice as slow."""
    augmented = np.column_stack([points, np.ones(len(points)), np.einsum("ij,ij->i", points, points)])
    exponent = augmented @ np.column_stack([2 * centers, -np.sum(centers**2, axis=1), -np.ones(len(centers))]).T
    return np.asarray(np.exp(np.minimum(exponent, 0, out=exponent), out=exponent))


@dataclass(eq=False, repr=False)
class SparseGaussianProcess(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The mean of a Gaussian process with a squared-exponential kernel, on a few inducing points.

    This is the subset-of-regressors approximation, w = (Knm' Knm + noise Kmm)^-1 Knm' y, so fitting is linear in the
    number of samples and prediction does not depend on it. The inducing points and one length scale per input are
    optimized to minimize the same penalized error.

    Args:
        n_inducing: The number of inducing points.
        noise: The ratio of the noise variance to the kernel's.
        max_iter: The maximum number of L-BFGS iterations.
        max_samples: The maximum number of samples that the inducing points and length scales are optimized on.
        random_state: The seed of that subsample and of the initial inducing points.
    """

    n_inducing: int = 48
    noise: float = 1e-2
    max_iter: int = 150
    max_samples: int = 20_000
    random_state: int | None = 0

    @limit_blas_threads()
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the targets `y` to the rows of `X`, both in any units."""
        inputs, targets = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        rng = check_random_state(self.random_state)
        self.offset_, self.intercept_ = inputs.mean(axis=0), targets.mean(axis=0)
        inputs, centered = inputs - self.offset_, (targets - self.intercept_).reshape(len(inputs), -1)
        scale = 1 / (np.sqrt(2 * inputs.shape[1]) * StandardScaler().fit(inputs).scale_)
        subset = rng.permutation(len(inputs))[: validate_integer("max_samples", self.max_samples, 1, np.inf)]
        center_count = min(validate_integer("n_inducing", self.n_inducing, 1, np.inf), len(subset))
        initial = np.append(np.log(scale), kmeans_plusplus(inputs[subset] * scale, center_count, random_state=rng)[0])
        data = inputs[subset], centered[subset] / (centered.std() + 1e-300)
        max_iter = validate_integer("max_iter", self.max_iter, 0, np.inf)
        best = minimize(self._compute_loss, initial, data, jac=True, method="L-BFGS-B", options={"maxiter": max_iter})
        self.scale_, self.centers_ = self._unpack_parameters(best.x)
        gram, moment = np.zeros((center_count, center_count)), np.zeros((center_count, centered.shape[1]))
        for rows in gen_batches(len(inputs), _BATCH_SIZE):
            kernel = _compute_kernel(inputs[rows] * self.scale_, self.centers_)
            gram, moment = gram + kernel.T @ kernel, moment + kernel.T @ centered[rows]
        # The penalty grows with the number of samples, which keeps the weights small enough for float32.
        penalty = self._compute_penalty(self.centers_) * len(inputs) / len(subset)
        self.weights_ = np.linalg.solve(gram + penalty, moment).reshape(-1, *targets.shape[1:])
        self.n_iter_ = max(best.nit, 1)
        return self

    def predict(self, X: ArrayLike) -> Any:
        """Return the targets of each row of `X`."""
        inputs = (validate_prediction_inputs(self, X) - self.offset_) * self.scale_
        kernels = (_compute_kernel(inputs[rows], self.centers_) for rows in gen_batches(len(inputs), _BATCH_SIZE))
        return np.concatenate([kernel @ self.weights_ for kernel in kernels]) + self.intercept_

    def _unpack_parameters(self, parameters: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the inverse length scales and the inducing points."""
        count = self.n_features_in_
        return np.exp(np.minimum(parameters[:count], 50)), parameters[count:].reshape(-1, count)

    def _compute_penalty(self, centers: Float64Array) -> Float64Array:
        noise = validate_number("noise", self.noise, 0, np.inf)
        return noise * (_compute_kernel(centers, centers) + 1e-2 * np.eye(len(centers)))

    def _compute_loss(self, parameters: Float64Array, inputs: Float64Array, targets: Float64Array) -> tuple[float, Any]:
        """Return the log of the penalized error, and its gradient, to which the optimal weights add no term."""
        scale, centers = self._unpack_parameters(parameters)
        scaled, penalty, count = inputs * scale, self._compute_penalty(centers), len(scale)
        kernel = _compute_kernel(scaled, centers)
        weights = np.linalg.solve(kernel.T @ kernel + penalty, kernel.T @ targets)
        residual = kernel @ weights - targets
        error = float(np.sum(residual**2) + np.sum(weights * (penalty @ weights))) + 1e-12
        kernel *= np.dot(residual, weights.T)
        # Each center's moments of x, weighted by the derivative of the error with respect to its log kernel.
        moments = kernel.T @ np.column_stack([scaled, scaled**2, np.ones(len(scaled))])
        first, second, total = moments[:, :count], moments[:, count:-1], moments[:, -1:]
        pair_terms = penalty * (weights @ weights.T)
        center_gradient = first + pair_terms @ centers - (total + pair_terms.sum(axis=0)[:, None]) * centers
        return np.log(error), 4 * np.append(np.sum(first * centers - second, axis=0), center_gradient) / error


@dataclass(eq=False, repr=False)
class AnnealedNetwork(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A dense network on standardized data, fitted for least absolute error with a decreasing learning rate.

    Args:
        hidden_layer_sizes: The number of tanh units in each hidden layer.
        epochs: The number of passes over the samples.
        batch_size: The number of samples per gradient step.
        random_state: The seed of the initial weights and of the batches.
    """

    hidden_layer_sizes: tuple[int, ...] = (60, 42, 24)
    epochs: int = 120
    batch_size: int = 256
    random_state: int | None = 0

    @limit_blas_threads()
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the targets `y` to the rows of `X`, both in any units."""
        inputs, targets = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        self.target_shape_, targets = targets.shape[1:], targets.reshape(len(inputs), -1)
        self.input_scaler_, self.target_scaler_ = StandardScaler().fit(inputs), StandardScaler().fit(targets)
        inputs = self.input_scaler_.transform(inputs).astype(np.float32)
        targets = self.target_scaler_.transform(targets).astype(np.float32)
        batch_size = min(validate_integer("batch_size", self.batch_size, 1, np.inf), len(inputs))
        epochs = validate_integer("epochs", self.epochs, 0, np.inf)
        widths = [validate_integer("hidden_layer_sizes", n, 1, 1e4) for n in np.ravel(self.hidden_layer_sizes)]
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        self.layers_ = initialize_layers([inputs.shape[1], *widths, targets.shape[1]], rng)

        def compute_loss_gradient(outputs: Float32Array, rows: IndexArray) -> Float32Array:
            return compute_robust_gradient(outputs - targets[rows])

        fit_layers(self.layers_, inputs, compute_loss_gradient, epochs, batch_size, _LEARNING_RATE, rng)
        return self

    def predict(self, X: ArrayLike) -> Any:
        """Return the targets of each row of `X`."""
        inputs = validate_prediction_inputs(self, X)
        outputs = evaluate_layers(self.layers_, self.input_scaler_.transform(inputs))[-1]
        return self.target_scaler_.inverse_transform(outputs).reshape(-1, *self.target_shape_)
