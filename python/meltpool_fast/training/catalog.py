"""The upper-level regressors that can be chosen by name: the paper's eight, and this package's two."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from meltpool_fast._utils.array_types import Float64Array, IndexArray
from meltpool_fast.exceptions import InputError, TooLargeError
from meltpool_fast.training.estimators import wrap_min_max_scaling
from meltpool_fast.training.regressors import AnnealedNetwork, SparseGaussianProcess

# The limit for regressors that store a matrix of all pairs of samples.
_MAX_KERNEL_SAMPLES = 8000
_MAX_TUNING_SAMPLES = 1200


class RegressorSpec(NamedTuple):
    prototype: Any  # An estimator that is only ever cloned, never fitted.
    parameter_grid: Mapping[str, list[Any]] = frozendict()

    def tune_hyperparameters(self, inputs: Float64Array, target: Float64Array, group: IndexArray) -> Any:
        """Return an unfitted regressor with the values of `parameter_grid` that do best in five folds of groups."""
        if not self.parameter_grid:
            return clone(self.prototype)
        rows = np.random.default_rng(0).permutation(len(target))[:_MAX_TUNING_SAMPLES]
        scaled = wrap_min_max_scaling(self.prototype)
        prefix = f"regressor__{scaled.regressor.steps[-1][0]}__"
        grid = {prefix + name: values for name, values in self.parameter_grid.items()}
        folds = GroupKFold(min(5, len(set(group[rows]))))
        search = GridSearchCV(scaled, grid, scoring="neg_mean_squared_error", cv=folds, refit=False)
        best = search.fit(inputs[rows], target[rows], groups=group[rows]).best_params_
        return clone(self.prototype).set_params(**{name.removeprefix(prefix): value for name, value in best.items()})

    def check_sample_count(self, count: int) -> None:
        if isinstance(self.prototype, GaussianProcessRegressor | KernelRidge | SVR) and count > _MAX_KERNEL_SAMPLES:
            cause = f"{type(self.prototype).__name__} takes at most {_MAX_KERNEL_SAMPLES} samples, not {count}"
            raise TooLargeError(f"{cause}: set `regressor` to sparse-gp, whose cost is linear")


PAPER_REGRESSORS = {
    "gp": RegressorSpec(
        GaussianProcessRegressor(RBF(0.3), alpha=1e-6, optimizer=None),
        {"kernel": [RBF(length) for length in (0.08, 0.15, 0.3, 0.6, 1.2)], "alpha": [1e-7, 1e-5, 1e-3]},
    ),
    "linear": RegressorSpec(LinearRegression()),
    "kernel-ridge": RegressorSpec(
        KernelRidge(kernel="rbf", gamma=8.0, alpha=1e-4), {"gamma": [2.0, 8.0, 32.0], "alpha": [1e-6, 1e-4, 1e-2]}
    ),
    "tree": RegressorSpec(DecisionTreeRegressor(random_state=0), {"min_samples_leaf": [1, 2, 4]}),
    "svr": RegressorSpec(SVR(gamma=8.0, C=10.0, epsilon=2e-3), {"gamma": [2.0, 8.0, 32.0], "C": [1.0, 10.0]}),
    "boosted-trees": RegressorSpec(
        GradientBoostingRegressor(max_depth=6, random_state=0), {"max_depth": [3, 6], "learning_rate": [0.1, 0.3]}
    ),
    "random-forest": RegressorSpec(RandomForestRegressor(200, random_state=0), {"min_samples_leaf": [1, 3]}),
    "network": RegressorSpec(
        MLPRegressor(hidden_layer_sizes=30, activation="tanh", solver="lbfgs", max_iter=1000, tol=1e-9, random_state=0),
        {"alpha": [1e-5, 1e-3]},
    ),
}
NAMED_REGRESSORS = {
    "sparse-gp": RegressorSpec(SparseGaussianProcess(n_inducing=64, noise=1e-3, max_iter=300)),
    "deep-network": RegressorSpec(AnnealedNetwork()),
    **PAPER_REGRESSORS,
}


def resolve_regressor(regressor: Any) -> RegressorSpec:
    """Return the specification of a named regressor, or one that leaves a user's estimator as it is."""
    if hasattr(regressor, "get_params") and not isinstance(regressor, type):
        return RegressorSpec(regressor)
    if spec := NAMED_REGRESSORS.get(str(regressor).lower()):
        return spec
    raise InputError(f"`regressor` is {regressor!r}, but must be an estimator or one of {', '.join(NAMED_REGRESSORS)}")
