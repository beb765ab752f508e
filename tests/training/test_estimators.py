"""The scikit-learn estimators, and their export to NumPy arrays."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

import meltpool_fast as mp
from meltpool_fast.surrogate.regressors import SklearnRegressor
from meltpool_fast.training.catalog import NAMED_REGRESSORS
from meltpool_fast.training.estimators import wrap_min_max_scaling
from meltpool_fast.training.export import export_regressor, is_exportable

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SMALL_PROCESS = mp.SparseGaussianProcess(16, max_iter=15)


class RidgeSubclass(Ridge):
    pass


def make_samples(row_count, seed):
    """Return columns of temperature, distance and power, and a smooth volume that depends on them."""
    inputs = np.random.default_rng(seed).uniform([300, 0, 100], [1600, 10, 300], (row_count, 3))
    return inputs, 1e-3 * (inputs[:, 2] / 200) ** 2 * np.tanh(inputs[:, 1]) * (1 + inputs[:, 0] / 1000)


@parametrize_with_checks(
    [
        SMALL_PROCESS,
        mp.AnnealedNetwork((16,), epochs=24, batch_size=16),
        mp.HybridTemperature(SMALL_PROCESS),
        mp.TwoLevelRegressor(upper=SMALL_PROCESS),
    ]
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator_type", "name"),
    [
        *((mp.SparseGaussianProcess, name) for name in ("n_inducing", "noise", "max_iter", "max_samples")),
        *((mp.AnnealedNetwork, name) for name in ("epochs", "batch_size")),
    ],
)
def test_non_numeric_hyperparameter_is_rejected(estimator_type, name):
    with pytest.raises(mp.InputError) as error:
        estimator_type(**{name: "many"}).fit(*make_samples(20, 0))
    assert error.value.parameter == name


def test_sparse_process_fits_a_smooth_function_and_its_gradient_matches_finite_differences():
    process = mp.SparseGaussianProcess(24).fit(*make_samples(400, 0))
    assert process.score(*make_samples(400, 1)) > 0.995

    rng = np.random.default_rng(2)
    parameters, data = rng.normal(0, 0.5, 3 + 5 * 3), (rng.normal(size=(50, 3)), rng.normal(size=(50, 2)))
    expected = approx_fprime(parameters, lambda x: process._compute_loss(x, *data)[0])
    np.testing.assert_allclose(process._compute_loss(parameters, *data)[1], expected, atol=1e-5)


def test_lower_level_learns_the_error_of_the_analytical_temperature():
    inputs, volume = make_samples(500, 0)
    expected_k = inputs[:, 0] + 40 * np.sin(inputs[:, 1] / 2)
    model = mp.TwoLevelRegressor().fit(inputs[:400], volume[:400], expected_k[:400])
    np.testing.assert_allclose(model.predict_temperature(inputs[400:]), expected_k[400:], atol=2)
    assert model.score(inputs[400:], volume[400:]) > 0.99


@pytest.mark.parametrize(
    "regressor",
    [
        *(spec.prototype for spec in NAMED_REGRESSORS.values()),
        GaussianProcessRegressor(2 * RBF([0.5, 0.2, 1]) + WhiteKernel(1e-3), optimizer=None, normalize_y=True),
        GaussianProcessRegressor(RBF(1), alpha=1e-10, optimizer=None),
        MLPRegressor(hidden_layer_sizes=(20, 7), max_iter=20),
        ExtraTreesRegressor(5),
    ],
    ids=lambda regressor: type(regressor).__name__,
)
@pytest.mark.instruction_set
def test_exported_regressor_matches_scikit_learn(regressor):
    inputs, target = make_samples(300, 0)
    assert is_exportable(regressor)
    fitted = wrap_min_max_scaling(regressor).fit(inputs, target)
    exported, test_inputs = export_regressor(fitted, inputs), make_samples(1001, 1)[0]
    assert not isinstance(exported, SklearnRegressor)
    actual = exported(list(test_inputs.T))[0]
    np.testing.assert_allclose(actual, fitted.predict(test_inputs), atol=3e-4 * np.ptp(target), rtol=0)


@pytest.mark.parametrize(
    "regressor", [KNeighborsRegressor(), GaussianProcessRegressor(Matern(), optimizer=None), SVR(), RidgeSubclass()]
)
def test_regressor_that_cannot_be_exported_predicts_in_chunks(regressor):
    inputs, target = make_samples(100, 0)
    assert not is_exportable(regressor)
    fitted, test_inputs = wrap_min_max_scaling(regressor).fit(inputs, target), make_samples(20_000, 1)[0]
    actual = export_regressor(fitted, inputs)(list(test_inputs.T))[0]
    np.testing.assert_allclose(actual, fitted.predict(test_inputs), atol=1e-9)
