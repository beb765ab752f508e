"""A point that is out of range is counted and located, and never passes as defect-free."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import meltpool_fast as mp
from meltpool_fast import patterns
from meltpool_fast.defects.criteria import RISK_COLUMNS
from meltpool_fast.defects.digest import compute_layer_digest
from meltpool_fast.visualization.terminal_summary import TerminalSummary
from support.scan_paths import make_path
from support.synthetic_results import copy_to_layer, make_synthetic_result, mark_out_of_range, replace_columns

BLOCK = make_synthetic_result(make_path(patterns.serpentine(4, 20), 195, layer_um=40), spacing_mm=0.1)


@given(st.integers(0, 999), st.sampled_from(list(mp.Kind)), st.sampled_from([np.nan, 150]))
def test_point_out_of_range_has_no_risks_and_is_in_no_mean(seed, kind, size):
    is_out = np.random.default_rng(seed).random(len(BLOCK)) < 0.02
    result = mark_out_of_range(replace_columns(BLOCK, kind=np.full(len(BLOCK), kind, np.uint8)), is_out, size)
    risks, findings, count = mp.defect_risks(result), mp.Findings.from_results(result), int(is_out.sum())
    assert all(np.isnan(risks[name][is_out]).all() and not (risks[name] > 1).any() for name in RISK_COLUMNS)
    assert {region.cause for region in mp.find_defects(result)} == {"not evaluated"}
    assert findings.format_status().endswith("of the path is not evaluated; the rest is not flagged.")
    (summary := TerminalSummary()).add_layer(result)
    assert "Pool width (um) 130 130 130" in " ".join(summary.format_table().split())
    row = compute_layer_digest(result).get_summary_row()
    assert (row["width_um_most"], row["out_of_range"], findings.out_of_range) == (130, count, count)
    assert row["unevaluated_points"] == np.isnan(risks["lack_of_fusion_risk"]).sum() >= count
    assert f"{count} out of range" in repr(result)
    assert summary.list_warnings() == findings.list_warnings() == result.warnings


def test_gap_beside_a_point_out_of_range_is_not_evaluated():
    result = mp.defect_risks(mark_out_of_range(BLOCK, BLOCK["track"] == 1))
    assert np.isnan(result["lack_of_fusion_risk"][result["track"] == 0]).all()
    assert (result["keyholing_risk"][result["track"] == 0] < 1).all()
    assert (result["lack_of_fusion_risk"][result["track"] > 2] < 1).all()


def test_hot_point_out_of_range_is_flagged_and_located():
    is_hot = (BLOCK["y_mm"] > 1.5) & (BLOCK["x_mm"] > 2)
    temperature_k = np.where(is_hot, 1600 + 10 * BLOCK["x_mm"] + BLOCK["y_mm"], 600).astype(np.float32)
    hot = mark_out_of_range(replace_columns(BLOCK, prescan_temp_k=temperature_k), is_hot)
    cold = mark_out_of_range(BLOCK, np.zeros(len(BLOCK), bool))
    result = mp.Result.join(copy_to_layer(hot if n in (1, 2, 4) else cold, n) for n in range(5))
    assert [region.cause for region in mp.find_defects(hot)] == ["overheating", "not evaluated"]
    for text in (str(result), str(mp.Findings.from_results(result))):
        assert f"({3 * is_hot.sum()}) are outside" in text
        assert "layers 1-2, 4; the hottest, at 1641 K, is in layer 1 at x = 3.95, y = 1.90 mm. Simulate" in text


@pytest.mark.parametrize("max_pixels", [4, 10_000])
def test_pixel_with_a_point_out_of_range_shows_no_risk(max_pixels):
    digest = compute_layer_digest(mark_out_of_range(BLOCK, np.arange(len(BLOCK)) == 420), max_pixels=max_pixels)
    is_unevaluated = digest.image("unevaluated") > 0.5
    assert 1 <= is_unevaluated.sum() <= 3
    assert all(np.isnan(digest.image(name)[is_unevaluated]).all() for name in RISK_COLUMNS)
