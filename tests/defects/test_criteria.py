"""Validation and conversion of the thresholds."""

import numpy as np
import pytest

import meltpool_fast as mp


@pytest.mark.parametrize(
    "invalid", [{"fusion": 0}, {"keyhole": np.nan}, {"hotness": None}, {"widest_gap_mm": 50}, {"swelling": "high"}]
)
def test_invalid_thresholds_are_rejected(invalid):
    with pytest.raises(mp.InputError) as caught:
        mp.Thresholds(**invalid)
    assert [caught.value.parameter] == list(invalid)


def test_thresholds_store_converted_values():
    assert mp.Thresholds(keyhole="1.5", balling_m_s="6") == mp.Thresholds(keyhole=1.5, balling_m_s=6.0)
