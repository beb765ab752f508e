"""The balling threshold against the measurements that it was fitted to."""

import pytest

import meltpool_fast as mp
from meltpool_fast.defects import criteria
from meltpool_fast.validation.defect_criteria import BallingTracks, compute_precision_and_recall
from support.scan_paths import make_path


def test_balling_threshold_equals_the_fit_and_generalizes_to_held_out_conditions(shared_data):
    labeled = BallingTracks.read(shared_data / "measured" / "single_tracks.csv")
    assert labeled.fit() == pytest.approx((criteria.BALLING_M_S, criteria.POWDER_FACTOR), rel=0.01)
    held_out = labeled.predict_held_out(labeled.folds)
    precision, recall = compute_precision_and_recall(held_out, labeled.is_balled)
    assert precision > 0.88
    assert recall > 0.38
    tracks = labeled.tracks
    for row in range(0, len(tracks), 10):
        path = make_path([0, 0, 8, 0], tracks.power_w[row], tracks.speed_mm_s[row], layer_um=tracks.layer_um[row])
        risk = mp.defect_risks(mp.predict(path, "316L", spot_um=tracks.spot_um[row]))["balling_risk"][120]
        assert (risk > 1) == held_out[row] or abs(risk - 1) < 0.1
