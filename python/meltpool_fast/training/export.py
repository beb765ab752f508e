"""Converts fitted scikit-learn regressors to NumPy arrays."""

from collections.abc import Callable
from copy import replace
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast.surrogate.regressors import ACTIVATIONS, DenseNetwork, Regressor, SklearnRegressor, TreeEnsemble
from meltpool_fast.training.regressors import AnnealedNetwork, SparseGaussianProcess

type ArrayRegressor = DenseNetwork | TreeEnsemble

# A network runs in float32 if the error of that is within this fraction of each output's range.
_MAX_FLOAT32_ERROR = 2e-4


def is_exportable(model: Any) -> bool:
    """Return whether a regressor, fitted or not, converts to arrays. Subclasses, which may differ, do not."""
    match model:
        case _ if type(model) not in _EXPORTERS:
            return False
        case MLPRegressor():
            return model.activation in ACTIVATIONS and model.loss == "squared_error"
        case GaussianProcessRegressor():
            return _parse_rbf_kernel(model.kernel) is not None
        case KernelRidge() | SVR():
            return model.kernel == "rbf" and not isinstance(model.gamma, str)
        case ensemble.GradientBoostingRegressor():
            return model.init is None
    return True


def export_regressor(scaled: Any, sample_inputs: Float64Array) -> Regressor:
    """Convert a fitted result of `wrap_min_max_scaling`. Its float32 error is measured on `sample_inputs`."""
    (input_scaler, model), target_scaler = scaled.regressor_, scaled.transformer_
    if not is_exportable(model):
        return SklearnRegressor(scaled)
    scaling = input_scaler.data_min_, input_scaler.scale_, 1 / target_scaler.scale_, target_scaler.data_min_
    exported = _apply_scaling(_EXPORTERS[type(model)](model), *scaling)
    if isinstance(exported, TreeEnsemble):
        return exported
    exact, columns = replace(exported, use_float32=False), list(sample_inputs.T)
    error = np.abs(exported(columns) - exact(columns)).max(axis=1)
    return exported if (error * target_scaler.scale_ <= _MAX_FLOAT32_ERROR).all() else exact


def _apply_scaling(
    inner: ArrayRegressor, offset: Float64Array, scale: Float64Array, gain: Float64Array, shift: Float64Array
) -> ArrayRegressor:
    """Return the regressor x -> inner((x - offset) * scale) * gain + shift."""
    offset, scale = offset + inner.offset / scale, inner.scale * scale
    if isinstance(inner, TreeEnsemble):
        return replace(inner, offset=offset, scale=scale, value=inner.value * gain + shift / len(inner.roots))
    last_layer = inner.layers[-1] * np.reshape(gain, (-1, 1))
    last_layer[:, -1] += shift
    return replace(inner, offset=offset, scale=scale, layers=(*inner.layers[:-1], last_layer))


def _make_layer(weights: Any, bias: Any) -> Float64Array:
    weights = np.atleast_2d(weights)
    return np.column_stack([weights, np.broadcast_to(bias, len(weights))]).astype(np.float64)


def _make_network(weights: list[Any], biases: list[Any], activation: str) -> DenseNetwork:
    """Return a network from scikit-learn's weights[layer][input][output]."""
    layers = tuple(_make_layer(matrix.T, bias) for matrix, bias in zip(weights, biases, strict=True))
    return DenseNetwork(np.zeros(len(weights[0])), np.ones(len(weights[0])), layers, activation)


def _make_kernel_sum(centers: Float64Array, scale: Any, weights: Float64Array, bias: Any) -> DenseNetwork:
    """Return the sum of weight * exp(-|(x - center) * scale|^2), about the centers' mean to limit cancellation."""
    offset, scale = centers.sum(axis=0) / max(len(centers), 1), scale * np.ones(centers.shape[1])
    scaled = (centers - offset) * scale
    hidden_layer = np.column_stack([2 * scaled, -np.ones(len(scaled)), -np.sum(scaled**2, axis=1)])
    return DenseNetwork(offset, scale, (hidden_layer, _make_layer(weights.T, bias)), "exp")


def _make_ensemble(estimators: Any, weight: float, bias: Any = 0.0) -> TreeEnsemble:
    trees = [estimator.tree_ for estimator in estimators]
    node_counts, input_count = [tree.node_count for tree in trees], trees[0].n_features
    roots = np.cumsum([0, *node_counts[:-1]])
    children = np.vstack([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
    children = np.where(children < 0, np.arange(len(children))[:, None], children + roots.repeat(node_counts)[:, None])
    feature = np.maximum(np.concatenate([tree.feature for tree in trees]), 0)
    threshold = np.concatenate([tree.threshold for tree in trees])
    value = weight * np.concatenate([tree.value[:, :, 0] for tree in trees]) + bias / len(trees)
    return TreeEnsemble(np.zeros(input_count), np.ones(input_count), roots, children, feature, threshold, value)


def _parse_rbf_kernel(kernel: Any) -> tuple[float, Any] | None:
    """Return the variance and length scale of a kernel that is one RBF, times constants, plus white noise."""
    if kernel is None or type(kernel) is kernels.RBF:
        return 1.0, 1.0 if kernel is None else kernel.length_scale
    if type(kernel) in (kernels.Sum, kernels.Product):
        operand_type = kernels.WhiteKernel if type(kernel) is kernels.Sum else kernels.ConstantKernel
        for operand, remainder in ((kernel.k1, kernel.k2), (kernel.k2, kernel.k1)):
            if type(operand) is operand_type and (parsed := _parse_rbf_kernel(remainder)):
                return parsed[0] * getattr(operand, "constant_value", 1.0), parsed[1]
    return None


def _export_gaussian_process(model: Any) -> DenseNetwork:
    variance, length = _parse_rbf_kernel(model.kernel_) or (0.0, 1.0)
    centers, weights = model.X_train_, variance * model.alpha_.reshape(len(model.X_train_), -1)
    # The target normalization is private, so it is recovered from the predictions, which are linear in the kernel sum.
    bias = model.predict(np.full((1, centers.shape[1]), 1e100)).ravel()
    kernel_sum = replace(_make_kernel_sum(centers, np.divide(np.sqrt(0.5), length), weights, 0), use_float32=False)
    actual, expected = kernel_sum(list(centers.T)).T, model.predict(centers).reshape(weights.shape) - bias
    gain = np.sum(actual * expected, axis=0) / (np.sum(actual * actual, axis=0) + 1e-300)
    return _make_kernel_sum(centers, kernel_sum.scale, weights * gain, bias)


def _export_sparse_process(gp: Any) -> DenseNetwork:
    return _make_kernel_sum(gp.centers_ / gp.scale_ + gp.offset_, gp.scale_, gp.weights_, gp.intercept_)


def _export_kernel_ridge(model: Any) -> DenseNetwork:
    gamma = 1 / model.X_fit_.shape[1] if model.gamma is None else model.gamma
    return _make_kernel_sum(model.X_fit_, np.sqrt(gamma), model.dual_coef_, 0)


def _export_annealed_network(model: Any) -> ArrayRegressor:
    inputs, targets, count = model.input_scaler_, model.target_scaler_, model.n_features_in_
    network = DenseNetwork(np.zeros(count), np.ones(count), tuple(x.astype(np.float64) for x in model.layers_), "tanh")
    return _apply_scaling(network, inputs.mean_, 1 / inputs.scale_, targets.scale_, targets.mean_)


_LINEAR_TYPES = (linear_model.LinearRegression, linear_model.Ridge, linear_model.Lasso, linear_model.ElasticNet)
_FOREST_TYPES = (ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor)
_EXPORTERS: dict[type, Callable[[Any], ArrayRegressor]] = {
    **dict.fromkeys(_LINEAR_TYPES, lambda linear: _make_network([linear.coef_.T], [linear.intercept_], "identity")),
    MLPRegressor: lambda network: _make_network(network.coefs_, network.intercepts_, network.activation),
    AnnealedNetwork: _export_annealed_network,
    GaussianProcessRegressor: _export_gaussian_process,
    SparseGaussianProcess: _export_sparse_process,
    KernelRidge: _export_kernel_ridge,
    SVR: lambda svr: _make_kernel_sum(svr.support_vectors_, np.sqrt(svr.gamma), svr.dual_coef_[0], svr.intercept_),
    DecisionTreeRegressor: lambda tree: _make_ensemble([tree], 1),
    **dict.fromkeys(_FOREST_TYPES, lambda forest: _make_ensemble(forest.estimators_, 1 / len(forest.estimators_))),
    ensemble.GradientBoostingRegressor: lambda boosted: _make_ensemble(
        boosted.estimators_[:, 0], boosted.learning_rate, boosted.init_.constant_
    ),
}
