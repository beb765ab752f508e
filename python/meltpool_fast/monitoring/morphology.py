"""Classifies a slice's morphology from the deviation of its shape from the theoretical bead."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from sklearn.linear_model import LogisticRegression

from meltpool_fast._utils.array_types import Float64Array, Int64Array
from meltpool_fast.monitoring.slices import UNLABELED, Slices
from meltpool_fast.monitoring.tables import CLASSES

_MIN_LOG_WIDTH_STD = 0.02  # Below this standard deviation of ln(width), the data do not determine the width exponent.
_POWDER_PACKING_FRACTION = 0.6


def compute_arc_height_um(width_um: Float64Array | float, layer_um: float) -> Float64Array:
    """Return the height of the circular segment whose area equals that of the consolidated powder under its chord."""
    half_angle = np.linspace(1e-4, 3, 4000)
    unit_chord_area = (half_angle - np.sin(half_angle) * np.cos(half_angle)) / (4 * np.sin(half_angle) ** 2)
    relative_area = _POWDER_PACKING_FRACTION * layer_um / width_um
    return np.asarray(width_um * np.interp(relative_area, unit_chord_area, np.tan(half_angle / 2) / 2))


@dataclass(frozen=True, eq=False)
class MorphologyClassifier:
    """A softmax on W / W0 - 1, |D| / W0 and H / H0 - 1, where W0 and H0 are the theoretical bead's width and height."""

    width_coefficients: Float64Array  # The slope and intercept of ln W0 against the logarithm of the Rosenthal width.
    height_factor: Float64Array  # H0 divided by the arc height.
    layer_um: Float64Array
    classes: Int64Array  # The indices in CLASSES that occurred in training.
    weights: Float64Array  # [feature, then the intercept][class]

    @classmethod
    def fit(cls, slices: Slices, shapes_um: Float64Array, rosenthal_um: Float64Array, layer_um: float) -> Self | None:
        """Learn the slices' labels from `shapes_um`, which may be predicted. Return None without two classes."""
        is_labeled = slices.labels != UNLABELED
        if len(classes := np.unique(slices.labels[is_labeled])) < 2:
            return None
        # The theoretical bead is scaled to the machine on the regular slices, or on all slices if none is regular.
        is_reference = slices.shapes_um[:, 0] > 0
        is_reference &= (slices.labels == 0) | ~(is_reference & (slices.labels == 0)).any()
        log_rosenthal, (width_um, _, height_um) = np.log(rosenthal_um[is_reference]), slices.shapes_um[is_reference].T
        slope = np.polyfit(log_rosenthal, np.log(width_um), 1)[0] if log_rosenthal.std() > _MIN_LOG_WIDTH_STD else 1.0
        coefficients = np.array([slope, np.median(np.log(width_um) - slope * log_rosenthal)])
        factor = np.median(height_um / compute_arc_height_um(np.exp(np.polyval(coefficients, log_rosenthal)), layer_um))
        bead = coefficients, np.asarray(max(factor, 1e-3)), np.asarray(layer_um)
        features = cls(*bead, classes, np.empty(0))._compute_features(shapes_um[is_labeled], rosenthal_um[is_labeled])
        scale = features.std(axis=0).clip(1e-6)
        softmax = LogisticRegression(max_iter=1000).fit(features / scale, slices.labels[is_labeled])
        weights = np.vstack([softmax.coef_.T / scale[:, None], softmax.intercept_])
        # For two classes, scikit-learn returns only the second one's score.
        return cls(*bead, classes, np.pad(weights, ((0, 0), (len(classes) - weights.shape[1], 0))))

    def predict_probabilities(self, shapes_um: Float64Array, rosenthal_um: Float64Array) -> Float64Array:
        """Return the probabilities as [slice][index in CLASSES]."""
        scores = np.full((len(shapes_um), len(CLASSES)), -np.inf)
        scores[:, self.classes] = self._compute_features(shapes_um, rosenthal_um) @ self.weights[:-1] + self.weights[-1]
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def _compute_features(self, shapes_um: Float64Array, rosenthal_um: Float64Array) -> Float64Array:
        w0_um = np.exp(np.polyval(self.width_coefficients, np.log(rosenthal_um)))
        h0_um = self.height_factor * compute_arc_height_um(w0_um, float(self.layer_um))
        width_um, deviation_um, height_um = shapes_um.T
        return np.column_stack([width_um / w0_um - 1, abs(deviation_um) / w0_um, height_um / h0_um - 1])
