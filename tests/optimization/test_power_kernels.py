"""The core's power profile kernels, compared with general-purpose solvers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from meltpool_fast import _core

RNGS = st.integers(0, 10**6).map(np.random.default_rng)


@given(RNGS)
def test_rate_limit_projection_is_the_constrained_least_squares_solution(rng):
    count = rng.integers(2, 40)
    target, weight = rng.normal(0, 10, count), rng.lognormal(0, 2, count)
    max_change = rng.choice([0, 1, 4, 100], count).astype(float)
    # The unknowns are the first value and the changes.
    matrix, bound = np.tri(count) * np.sqrt(weight)[:, None], np.append(np.inf, max_change[1:] + 1e-12)
    expected = lsq_linear(matrix, np.sqrt(weight) * target, (-bound, bound), "bvls").x.cumsum()
    actual = _core.optimization.project_onto_rate_limit(target, weight=weight, max_change=max_change)
    assert (abs(np.diff(actual)) <= bound[1:]).all()
    assert weight @ (actual - target) ** 2 <= weight @ (expected - target) ** 2 + 1e-6


@given(RNGS, st.booleans())
def test_fitted_knots_are_the_least_squares_solution(rng, has_ramps):
    breakpoints_mm, position_mm = np.append(0, rng.uniform(1, 3, 6).cumsum()), np.arange(0.025, 6, 0.05)
    position_mm *= breakpoints_mm[-1] / 6
    target_w, weight = rng.uniform(100, 300, len(position_mm)), rng.uniform(0.5, 2, len(position_mm))
    if has_ramps:
        basis = np.transpose([np.interp(position_mm, breakpoints_mm, unit) for unit in np.eye(7)])
    else:
        basis = np.eye(6)[np.searchsorted(breakpoints_mm, position_mm) - 1]
    expected_w = np.linalg.lstsq(basis * np.sqrt(weight)[:, None], target_w * np.sqrt(weight))[0]
    layout = {"breakpoints_mm": breakpoints_mm, "first_knot": np.arange(6), "has_ramps": has_ramps}
    knot_w = _core.optimization.fit_knots(position_mm, target_w, weight, knot_w=0 * expected_w, **layout)
    np.testing.assert_allclose(knot_w, expected_w, rtol=2e-3)
    power_w = _core.optimization.interpolate_knots(position_mm, knot_w=knot_w, **layout)
    np.testing.assert_allclose(power_w, basis @ knot_w, rtol=1e-6)


@pytest.mark.parametrize("has_ramps", [True, False])
def test_breakpoints_locate_a_kink_or_a_step(has_ramps):
    position_mm, edges_mm = np.arange(0.025, 10, 0.05), np.array([0.0, 10.0])
    breakpoints_mm = _core.optimization.choose_breakpoints(
        position_mm=position_mm,
        power_w=200 + 10 * abs(position_mm - 3) if has_ramps else 200 + 50.0 * (position_mm > 3),
        weight=np.ones(len(position_mm)),
        vector_edges_mm=edges_mm,
        segment_edges_mm=edges_mm,
        has_ramps=has_ramps,
        min_length_mm=0.1,
        tolerance=0.005,
    )
    np.testing.assert_allclose(breakpoints_mm, [0, 3, 10], atol=0.03)


@given(RNGS)
def test_lag_transpose_matches_the_transposed_lag_matrix(rng):
    position_mm, values = 0.05 * np.arange(30), rng.normal(size=30)
    delay = np.subtract.outer(np.arange(15), np.arange(15))
    lag_matrix = np.kron(np.eye(2), np.where(delay >= 0, 0.2 * 0.8 ** abs(delay), 0))
    actual = _core.optimization.apply_lag_transpose(values, position_mm, offsets=[0, 15, 30], lag_mm=[0.2, 0.2])
    np.testing.assert_allclose(actual, lag_matrix.T @ values, atol=1e-6)
