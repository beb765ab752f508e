import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import digamma

import meltpool_fast as mp
from meltpool_fast import _core
from meltpool_fast.monitoring import lagged_information
from support.monitoring_cases import (
    GAUSSIAN_CASES,
    INDEPENDENT_CASES,
    compute_gaussian_errors_nat,
    measure_false_positive_rate,
    sample_autoregressive,
)


def estimate_xy(x, y, lags, **options):
    columns = {name: options.pop(name) for name in ("track", "frame") if name in options}
    return lagged_information({"x": x, "y": y} | columns, "x", "y", lags, **options)


@pytest.mark.parametrize("case", GAUSSIAN_CASES)
def test_gaussian_series_match_closed_form(case):
    assert np.max(compute_gaussian_errors_nat(*case, np.random.default_rng(3))) < 0.02


@given(st.integers(0, 999), st.integers(480, 600), st.integers(1, 8), st.integers(1, 2), st.sampled_from([0, 0.1, 9]))
def test_neighbor_search_matches_brute_force(seed, count, neighbor_count, stride, noise):
    rng = np.random.default_rng(seed)
    x = rng.permutation(count)
    y = np.argsort(np.argsort(np.sin(9 * x / count) + noise * rng.normal(size=count)))
    total = 0
    for first in range(stride):
        ranks = (np.argsort(np.argsort(values[first::stride])) for values in (x, y))
        dx, dy = (abs(np.subtract.outer(values, values)) + np.diag(np.full(len(values), np.inf)) for values in ranks)
        radius = np.sort(np.maximum(dx, dy))[:, [neighbor_count - 1]]
        nx, ny = ((values < radius).sum(axis=1) + (values == radius).sum(axis=1) / 2 + 1 / 6 for values in (dx, dy))
        total += np.log((len(dx) - 1) / (nx * ny)).sum()
    result = _core.monitoring.estimate_information(
        [x], [y], track_starts=[0, count], lags=[0], neighbor_count=neighbor_count, strides=[stride], thread_count=1
    )
    assert result["information_nat"].item() == pytest.approx(digamma(neighbor_count) + total / count)
    assert result["pair_count"].item() == count


def test_oversampling_adds_no_information():
    x, y = sample_autoregressive(0.995, (2, 100_000), np.random.default_rng(0))
    assert abs(estimate_xy(x, y, [0], surrogates=0).information_nat) < 0.02


def test_wide_lag_range_on_short_series_can_be_significant():
    x, noise = sample_autoregressive(0.7, (2, 600), np.random.default_rng(0))
    assert estimate_xy(x, np.roll(x, 31) + 0.5 * noise, range(-75, 75)).delay("x", "y") == 31


def test_uncorrelated_nonlinear_delay_is_detected():
    rng = np.random.default_rng(0)
    x = sample_autoregressive(0.7, 4000, rng)
    y = np.roll(x, 4) ** 2 + rng.normal(0, 0.5, 4000)
    assert abs(np.corrcoef(np.roll(x, 4), y)[0, 1]) < 0.1
    assert estimate_xy(x, y, range(10)).delay("x", "y") == 4
    assert estimate_xy(y, x, range(-9, 10)).delay("x", "y") == -4
    assert estimate_xy(x, rng.permutation(y), range(10)).delay("x", "y") is None


@pytest.mark.parametrize("case", INDEPENDENT_CASES)
def test_false_positive_rate_is_at_most_alpha(case):
    assert measure_false_positive_rate(*case, 16, np.random.default_rng(11)) <= 0.05


def test_lags_do_not_cross_track_boundaries():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    y = np.random.default_rng(1).normal(size=(2000, 3))
    y[1:, 0] = x[:-1, -1]
    assert estimate_xy(x.ravel(), y.ravel(), [1]).delay("x", "y") == 1
    result = estimate_xy(x.ravel(), y.ravel(), [1, 2, 3], track=np.repeat(np.arange(2000) % 2, 3))
    assert result.pairs.ravel().tolist() == [4000, 2000, 0]
    assert abs(result.information_nat[0, 0, 0]) < 0.03
    assert np.isnan(result.information_nat[0, 0, 2])
    assert not result.significant.any()


@given(st.integers(0, 999))
def test_estimate_is_invariant_under_monotonic_maps_and_row_order(seed):
    rng = np.random.default_rng(seed)
    x, y = sample_autoregressive(0.5, (2, 300), rng)
    track, frame = np.divmod(np.arange(300), 100)
    rows = rng.permutation(300)[:270]
    gaps = np.where(np.isin(np.arange(300), rows), 0, np.nan)
    labels = np.array(["a", "b", "c"])[track]
    with_gaps = estimate_xy(x + gaps, y + gaps, range(-2, 3), track=track, surrogates=0)
    transformed = estimate_xy(
        np.exp(x[rows]), 7 * y[rows], range(-2, 3), track=labels[rows], frame=frame[rows], surrogates=0
    )
    assert (with_gaps.pairs == transformed.pairs).all()
    assert with_gaps.information_nat == pytest.approx(transformed.information_nat)


def test_discrete_and_constant_series_give_exact_information():
    rng = np.random.default_rng(0)
    discrete, independent = rng.integers(4, size=(2, 20_000))
    table = {"discrete": discrete, "copy": discrete, "independent": independent, "constant": np.ones(20_000)}
    result = lagged_information(table, ["discrete", "constant"], ["copy", "independent", "constant"], [0], surrogates=0)
    assert result.information_nat[..., 0] == pytest.approx(np.array([[np.log(4), 0, 0], [0, 0, 0]]), abs=0.03)


def test_within_tracks_removes_dependence_through_track_means():
    rng, track = np.random.default_rng(0), np.repeat(np.arange(20), 300)
    x, y = rng.normal(size=(2, 6000)) + track
    assert estimate_xy(x, y, [0], track=track).information_nat > 1
    assert abs(estimate_xy(x, y, [0], track=track, within_tracks=True).information_nat) < 0.03
    assert not estimate_xy(x, y, [0], track=track).significant.any()


def test_sensor_delay_is_detected_against_prediction():
    path = mp.ScanPath.from_vectors(mp.patterns.serpentine(4, tracks=12), 250, 800)
    table = mp.predict(path, "IN625", spot_um=80).to_pandas()
    signal = table.groupby("track")["volume_mm3"].shift(3) ** 0.7
    table["photodiode"] = signal + np.random.default_rng(0).normal(0, 0.02 * signal.std(), len(signal))
    assert lagged_information(table, "volume_mm3", "photodiode", range(-8, 9)).delay("volume_mm3", "photodiode") == 3


def test_result_columns_are_independent_of_thread_count():
    x, y = sample_autoregressive(0.5, (2, 25_000), np.random.default_rng(0)).round(1)
    serial, parallel = (pandas.DataFrame(estimate_xy(x, y, [2, 0], threads=threads).to_columns()) for threads in (1, 2))
    assert serial.equals(parallel)
    assert serial[["input", "output", "lag", "pairs"]].values.tolist() == [["x", "y", 0, 25_000], ["x", "y", 2, 24_998]]


def test_self_information_of_measured_width_decays_with_lag(shared_data):
    trace = pandas.read_csv(shared_data / "measured" / "ti64_width_series.csv")
    result = lagged_information(trace, "width_um", "width_um", [30, 300, 3000], surrogates=0)
    near, middle, far = result.information_nat.ravel()
    assert near > middle + 0.3
    assert abs(far) < 0.1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": np.zeros(5)}, "must have 100 values"),
        ({"y": ["a"] * 100}, "must be numeric"),
        ({"y": np.full(100, np.inf)}, "inf in row 0"),
        ({"y": np.full(100, np.nan)}, "no lag has 18 pairs"),
        ({"lags": [0.5]}, "whole numbers"),
        ({"lags": []}, "whole numbers"),
        ({"lags": 5}, "whole numbers"),
        ({"lags": range(200_000)}, "the limit is"),
        ({"lags": range(10**12)}, "whole numbers"),
        ({"surrogates": 9}, "needs 19"),
        ({"surrogates": 99.5}, "`surrogates` is 99.5, but must be a whole number"),
        ({"within_tracks": "no"}, "`within_tracks` must be True or False"),
        ({"lags": [[0], [1, 2]]}, "whole numbers"),
        ({"y": [[0], [1, 2]]}, "y is not an array"),
        ({"track": np.arange(100), "lags": [1]}, "no lag has"),
        ({"track": np.full(100, np.nan)}, "track is blank"),
        ({"frame": np.zeros(100)}, "twice in one track"),
        ({"frame": np.arange(100) / 2}, "whole number"),
        ({"frame": np.arange(100) * 1e9}, "must be a frame counter"),
    ],
)
def test_invalid_input_raises_descriptive_error(overrides, message):
    with pytest.raises(mp.MeltpoolError, match=message):
        estimate_xy(**{"x": np.arange(100), "y": np.arange(100), "lags": [0]} | overrides)
