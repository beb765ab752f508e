"""A layer's digest against NumPy."""

import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import meltpool_fast as mp
from meltpool_fast import patterns
from meltpool_fast.defects import digest as digest_module
from meltpool_fast.defects.criteria import RISK_COLUMNS
from meltpool_fast.defects.digest import MIN_DEPTH, QUANTITY_COLUMNS, UNEVALUATED, LayerDigest, compute_layer_digest
from support.scan_paths import make_path
from support.synthetic_results import make_defective_path, make_noisy_result, make_synthetic_result, replace_columns


@given(st.integers(0, 359), st.floats(-500, 500), st.integers(4, 5000), st.integers(4, 5000))
def test_each_pixel_keeps_its_most_severe_value(seed, offset_mm, max_pixels, later_max_pixels):
    result = mp.defect_risks(make_noisy_result(seed, offset_mm))
    is_unevaluated = np.isnan(result["lack_of_fusion_risk"] + result["keyholing_risk"])
    result = replace_columns(
        result, interlayer_temp_k=result["prescan_temp_k"] / 2, **{UNEVALUATED: 1.0 * is_unevaluated}
    )
    digest = compute_layer_digest(result, max_pixels=max_pixels).limit_resolution(later_max_pixels)
    assert len(digest.pixels) <= min(max_pixels, later_max_pixels)
    pixel_mm, first_column, first_row, column_count, row_count = digest.grid
    columns, rows = (np.floor(result[name] * (1 / pixel_mm)).astype(int) for name in ("x_mm", "y_mm"))
    for name, step in zip(digest.names, digest.scales["step"], strict=True):
        sign, expected = np.sign(step), np.full((row_count, column_count), np.nan)
        values = result[QUANTITY_COLUMNS.get(name, name)]
        np.fmax.at(expected, (rows - first_row, columns - first_column), sign * values)
        if name in (MIN_DEPTH, *RISK_COLUMNS):
            pixels = rows[is_unevaluated] - first_row, columns[is_unevaluated] - first_column
            expected[pixels] = np.where(expected[pixels] > 1, expected[pixels], np.nan)
        actual = sign * digest.image(name)
        np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
        error_steps = (actual - expected)[~np.isnan(actual)] / max(abs(step), 1e-4)
        assert ((error_steps > -1e-3) & (error_steps < 1.001)).all()


@given(st.integers(0, 359))
def test_statistics_and_traces_match_numpy(seed):
    result = make_noisy_result(seed)
    digest = compute_layer_digest(result, max_pixels=3200)
    for name in ("depth_um", "prescan_temp_k"):
        values = result[name].astype(float)
        finite = values[~np.isnan(values)]
        actual = digest.statistics[["min", "max", "count", "sum", "sum_of_squares"]][digest.names.index(name)].item()
        expected = finite.min(), finite.max(), len(finite), finite.sum(), (finite**2).sum()
        np.testing.assert_allclose(actual, expected, rtol=1e-5)
        assert digest.get_summary_row()[f"{name}_mean"] == pytest.approx(finite.mean())
        bins, trace = values.reshape(100, -1), digest.get_trace(name)
        np.testing.assert_allclose(trace, (np.nanmin(bins, axis=1), np.nanmax(bins, axis=1)), atol=np.ptp(finite) / 126)
        minima, maxima = digest.limit_resolution(100).get_trace(name)
        assert (minima.min(), maxima.max()) == (trace[0].min(), trace[1].max())


def test_digest_round_trips_through_pickle_and_arrays():
    digest = compute_layer_digest(make_synthetic_result(make_defective_path(part_names={0: "Träger"})))
    np.savez(stream := io.BytesIO(), **digest.to_arrays())
    stream.seek(0)
    for copy in (pickle.loads(pickle.dumps(digest)), LayerDigest.from_arrays(np.load(stream, allow_pickle=False))):
        np.testing.assert_equal(vars(copy), vars(digest))
        assert copy.get_regions()[0].part == "Träger"


def test_arrays_have_the_keys_and_layout_of_stored_data_sets():
    digest = compute_layer_digest(make_synthetic_result(make_defective_path()))
    arrays, row = digest.to_arrays(), digest.names.index("width_um")
    assert {"place_counts", "place_records", "stretch_starts", "flagged_points", "notes"} < set(arrays)
    assert arrays["statistics"][row].tolist() == [130, 130, *(digest.points * 130**power for power in range(3))]
    assert arrays["scales"][-1].tolist() == [0, 1 / 32]


def test_distant_parts_keep_their_resolution():
    xy_mm = np.vstack([patterns.stripes(2, 2), patterns.place(patterns.stripes(2, 2), 240, 240)])
    assert compute_layer_digest(make_synthetic_result(make_path(xy_mm)), max_pixels=1000).grid.pixel_mm == 0.125


def test_quantity_count_is_not_limited_by_the_vector_width(monkeypatch):
    result, names = make_noisy_result(3), [f"output_{index}" for index in range(20)]
    expected = compute_layer_digest(result)
    monkeypatch.setattr(digest_module, "QUANTITY_COLUMNS", QUANTITY_COLUMNS | {name: name for name in names})
    actual = compute_layer_digest(replace_columns(result, **dict.fromkeys(names, result["width_um"])))
    for name in actual.names:
        expected_name = "width_um" if name in names else name
        np.testing.assert_array_equal(actual.image(name), expected.image(expected_name))
        np.testing.assert_array_equal(actual.get_trace(name), expected.get_trace(expected_name))


def test_unknown_quantity_is_rejected():
    with pytest.raises(mp.InputError, match="must be one of prescan_temp_k, depth_um"):
        compute_layer_digest(make_noisy_result(0)).image("depth")
