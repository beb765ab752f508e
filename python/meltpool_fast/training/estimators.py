"""The two levels of Ren, Wang and Michaleris (2021), as scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_consistent_length, validate_data

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast.training.regressors import SparseGaussianProcess, validate_prediction_inputs


def wrap_min_max_scaling(regressor: Any) -> Any:
    """Return a clone of `regressor` with min-max scaling of its inputs and targets, as in the paper."""
    pipeline = make_pipeline(MinMaxScaler(), SparseGaussianProcess() if regressor is None else clone(regressor))
    return TransformedTargetRegressor(pipeline, transformer=MinMaxScaler(), check_inverse=False)


@dataclass(eq=False, repr=False)
class HybridTemperature(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The lower level: the analytical temperature in K, which is the first column of X, plus a learned correction.

    Args:
        regressor: The regressor of the correction; by default a `SparseGaussianProcess`.
        columns: The indices of the columns of X that the regressor takes; by default all.
        gain_column: The index of a column that multiplies the correction. If it holds the analytical rise, the
            temperature of cold metal is exact.
    """

    regressor: Any = None
    columns: Sequence[int] | None = None
    gain_column: int | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the correction to the true temperatures `y`, in K, of the rows of `X`."""
        inputs, temperature_k = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        gain = self._get_gain(inputs)
        rows = np.abs(gain) >= 0.02 * np.abs(gain).mean()  # A ratio to a gain near 0 is noise.
        correction = (temperature_k - inputs[:, 0])[rows] / np.where(gain == 0, 1, gain)[rows]
        self.regressor_ = wrap_min_max_scaling(self.regressor).fit(self._select_columns(inputs[rows]), correction)
        return self

    def predict(self, X: ArrayLike) -> Any:
        """Return the corrected temperature in K of each row of `X`."""
        inputs = validate_prediction_inputs(self, X)
        return inputs[:, 0] + self._get_gain(inputs) * self.regressor_.predict(self._select_columns(inputs))

    def _select_columns(self, inputs: Float64Array) -> Float64Array:
        return inputs if self.columns is None else inputs[:, list(self.columns)]

    def _get_gain(self, inputs: Float64Array) -> Float64Array:
        return np.ones(len(inputs)) if self.gain_column is None else inputs[:, self.gain_column]


@dataclass(eq=False, repr=False)
class TwoLevelRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts pool sizes from the pre-scan temperature, whose analytical value in K is the first column of X.

    Args:
        lower: The estimator of the pre-scan temperature; by default `HybridTemperature()`.
        upper: The regressor of the sizes; by default a `SparseGaussianProcess`. One that takes a single target is
            fitted once per size.
        columns: The indices of the columns of X that `upper` takes after the temperature; by default all the others.
    """

    lower: HybridTemperature | None = None
    upper: Any = None
    columns: Sequence[int] | None = None

    def fit(
        self, X: ArrayLike, y: ArrayLike, temperature: ArrayLike | None = None, known: ArrayLike | None = None
    ) -> Self:
        """Fit both levels.

        Args:
            X: The inputs, with one row per sample.
            y: The sizes, with one column per size, in any unit.
            temperature: The true pre-scan temperature in K, or NaN. Without it the analytical one is not corrected.
            known: A mask of the shape of `y` that is False for sizes that were not measured.
        """
        inputs, sizes = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        self.target_shape_, self.lower_ = sizes.shape[1:], None
        sizes = sizes.reshape(len(inputs), -1)
        if temperature is not None:
            temperature_k = check_array(temperature, ensure_2d=False, ensure_all_finite="allow-nan")
            check_consistent_length(inputs, temperature_k)
            if (rows := ~np.isnan(temperature_k)).any():
                self.lower_ = clone(self.lower or HybridTemperature()).fit(inputs[rows], temperature_k[rows])
        mask = np.ones(sizes.shape, bool) if known is None else np.asarray(known, bool).reshape(sizes.shape)
        upper, inputs = wrap_min_max_scaling(self.upper), self.make_upper_inputs(inputs)
        is_multi_output = sizes.shape[1] > 1 and get_tags(upper.regressor[-1]).target_tags.multi_output
        if is_multi_output and (mask == mask[:, :1]).all():
            self.uppers_ = [upper.fit(inputs[mask[:, 0]], sizes[mask[:, 0]])]
        else:
            columns = zip(sizes.T, mask.T, strict=True)
            self.uppers_ = [clone(upper).fit(inputs[rows], target[rows]) for target, rows in columns]
        return self

    def predict(self, X: ArrayLike) -> Float64Array:
        """Return the sizes of each row of `X`, in the units that `fit` was given."""
        upper_inputs = self.make_upper_inputs(validate_prediction_inputs(self, X))
        return np.column_stack([upper.predict(upper_inputs) for upper in self.uppers_]).reshape(-1, *self.target_shape_)

    def predict_temperature(self, X: ArrayLike) -> Float64Array:
        """Return the pre-scan temperature in K of each row of `X`."""
        return self.make_upper_inputs(validate_prediction_inputs(self, X))[:, 0]

    def make_upper_inputs(self, inputs: Float64Array) -> Float64Array:
        """Return the corrected temperature in K and the `columns` of the validated `inputs`."""
        others = inputs[:, 1:] if self.columns is None else inputs[:, list(self.columns)]
        return np.column_stack([inputs[:, 0] if self.lower_ is None else self.lower_.predict(inputs), others])
