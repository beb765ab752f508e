"""The center and the argument checks of a process map. test_process_map_prediction.py checks its values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt

import meltpool_fast as mp
from meltpool_fast.defects.criteria import RISK_COLUMNS


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.6, 0.95, 1.0]))
def test_center_is_the_setting_farthest_from_any_defect(seed, defect_free_fraction):
    is_defect_free = np.random.default_rng(seed).random((9, 9)) < defect_free_fraction
    case = dict.fromkeys(RISK_COLUMNS, np.where(is_defect_free, 0.5, 2.0))
    center = mp.ProcessMap(np.arange(9.0), np.arange(9.0), case, case, "", 5, ()).center
    distance = distance_transform_edt(np.pad(is_defect_free, 1))[1:-1, 1:-1]
    assert (distance[int(center[0]), int(center[1])] if center else 0) == distance.max()


@pytest.mark.parametrize(
    "settings",
    [
        {"spot_um": None},
        {"layer_um": np.nan},
        {"speed_range_mm_s": ()},
        {"thresholds": 3},
        {"jumps": 3},
        {"jumps": 0},
        {"steps": 2.5},
        {"material": "wood"},
        {"steps": 200, "tracks": 2000},
    ],
    ids=str,
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(mp.MeltpoolError):
        mp.process_map(**{"material": "IN625", "spot_um": 80, "steps": 2} | settings)


def test_thresholds_that_do_not_apply_are_reported():
    for thresholds, is_reported in ((mp.Thresholds(), False), (mp.Thresholds(swelling=3), True)):
        assumptions = mp.process_map("IN625", spot_um=80, steps=2, thresholds=thresholds).assumptions
        assert any("do not apply" in assumption for assumption in assumptions) == is_reported
