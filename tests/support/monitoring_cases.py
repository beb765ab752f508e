"""Shapes and series with analytically known features and mutual information."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import ellipe

from meltpool_fast import monitoring
from meltpool_fast.monitoring.synthetic import PIXEL_UM
from meltpool_fast.monitoring.tables import concatenate_tables

ROW, COLUMN = np.mgrid[:128, :128] - 63.5
SHAPES = ["ellipse", "rectangle", "two discs"]
# (autocorrelation at lag 1, correlation of input and output)
GAUSSIAN_CASES = [(0, 0), (0.5, 0.5), (0.8, 0.9), (0.9, 0.7), (0.6, -0.99)]
# (track count, track length, autocorrelation at lag 1, standard deviation of the track means)
INDEPENDENT_CASES = [(1, 600, 0.9, 0), (1, 400, 0.995, 0), (30, 25, 0.98, 0), (12, 60, 0.8, 1)]


def draw_shape(shape, rng, min_half_width=20):
    """Return a frame of a random shape, and its area, aspect ratio, roundness, convexity defect and offset (pixels)."""
    b = rng.uniform(min_half_width, 35)
    a, angle, (x, y) = rng.uniform(b, 45), rng.uniform(0, np.pi), rng.uniform(-5, 5, 2)
    u = (COLUMN - x) * np.cos(angle) + (ROW - y) * np.sin(angle)
    v = (ROW - y) * np.cos(angle) - (COLUMN - x) * np.sin(angle)
    if shape == "ellipse":
        mask, area, perimeter = np.hypot(u / a, v / b) <= 1, np.pi * a * b, 4 * a * ellipe(1 - (b / a) ** 2)
        hull_area, aspect_ratio = area, a / b
    elif shape == "rectangle":
        mask, area, perimeter = (abs(u) <= a) & (abs(v) <= b), 4 * a * b, 4 * (a + b)
        hull_area, aspect_ratio = area, a / b
    else:  # Two overlapping discs with centers at u = -c and u = c, like a necking pool.
        c = min(0.7 * b, 56 - b)
        mask, arc_angle = np.hypot(abs(u) - c, v) <= b, np.pi - np.arccos(c / b)
        area, perimeter = 2 * (b * b * arc_angle + c * np.sqrt(b * b - c * c)), 4 * b * arc_angle
        hull_area, positions = np.pi * b * b + 4 * b * c, np.linspace(0, c + b, 20_001)
        half_widths = np.sqrt((b * b - (positions - c) ** 2).clip(0))
        aspect_ratio = np.sqrt(np.trapezoid(positions**2 * half_widths) / np.trapezoid(half_widths**3 / 3))
    return mask.astype(np.uint8) * 255, (area, aspect_ratio, 4 * np.pi * area / perimeter**2, 1 - area / hull_area, y)


def sample_autoregressive(autocorrelation, shape, rng):
    """Return AR(1) series along the last axis, with unit variance and stationary from the first sample."""
    innovations = rng.normal(size=shape)
    innovations[..., 1:] *= np.sqrt(1 - autocorrelation**2)
    return lfilter([1], [1, -autocorrelation], innovations)


def compute_feature_errors(shape, count, rng, min_half_width=20):
    """Return errors as [feature][frame]: relative; the convexity defect absolute; the offset in half widths."""
    frames, features = zip(*(draw_shape(shape, rng, min_half_width) for _ in range(count)), strict=True)
    actual = monitoring.pool_features(frames, pixel_um=5)
    expected = np.transpose(features) * [[25], [1], [1], [1], [5]]
    scale = np.vstack([expected[:3], np.ones(count), np.full(count, 5 * min_half_width)])
    return abs([actual[name] for name in monitoring.POOL_FEATURES] - expected) / scale


def compute_gaussian_errors_nat(autocorrelation, correlation, rng, sample_count=100_000):
    """Return the errors of the information and the sensitivity at six lags, for an output delayed by two samples."""
    x, noise = sample_autoregressive(autocorrelation, (2, sample_count), rng)
    y = correlation * np.roll(x, 2) + np.sqrt(1 - correlation**2) * noise
    actual = monitoring.lagged_information({"x": x, "y": y}, "x", "y", range(-1, 5), surrogates=0)
    expected = -np.log(1 - (correlation * autocorrelation ** abs(np.arange(-1, 6) - 2.0)) ** 2) / 2
    return abs(actual.information_nat - expected[:-1]), abs(actual.sensitivity_nat + np.diff(expected))


def measure_false_positive_rate(track_count, length, autocorrelation, mean_std, table_count, rng):
    """Test 25 pairs per table, of series that share only their track means."""
    names, is_significant = list("abcdefghij"), []
    for seed in range(table_count):
        series = sample_autoregressive(autocorrelation, (10, track_count, length), rng)
        series += mean_std * rng.normal(size=(track_count, 1))
        table = dict(zip(names, series.reshape(10, -1), strict=True), track=np.repeat(range(track_count), length))
        result = monitoring.lagged_information(table, names[:5], names[5:], range(4), seed=seed)
        is_significant.append(result.significant.any(axis=-1))
    return np.mean(is_significant)


def make_synthetic_table(*settings, **options):
    tracks = monitoring.synthetic_tracks(*settings, **options)
    return concatenate_tables(
        [slices | monitoring.pool_features(frames, pixel_um=PIXEL_UM) for frames, slices in tracks]
    )
