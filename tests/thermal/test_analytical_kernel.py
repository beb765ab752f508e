"""The erf-truncated Rosenthal pair, against quadrature and against 3DThesis."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import meltpool_fast as mp
from support import analytical_reference


def read_reference_rows(file):
    with file.open() as stream:
        return [
            {key: value if key == "case" else float(value) for key, value in row.items()}
            for row in csv.DictReader(stream)
        ]


@pytest.mark.parametrize("tolerance_k", [0, 0.01])
@pytest.mark.parametrize(("offset_mm", "start_s"), [(0, 0), (300, 86400)])
@pytest.mark.instruction_set
def test_single_segments_match_25_digit_quadrature(shared_data, offset_mm, start_s, tolerance_k):
    for row in read_reference_rows(shared_data / "reference" / "single_segment.csv"):
        path = mp.ScanPath.from_vectors(
            np.array([0, 0, row["length_mm"], 0]) + offset_mm,
            row["absorbed_w"],
            row["length_mm"] / row["duration_s"],
            start_s,
            exposure_s=row["duration_s"],
        )
        rise_k = mp.temperature_rise(
            path,
            row["x_mm"] + offset_mm,
            row["y_mm"] + offset_mm,
            row["t_s"] + start_s,
            row["depth_mm"],
            conductivity_w_mk=row["conductivity_w_mk"],
            diffusivity_mm2_s=row["diffusivity_mm2_s"],
            absorptivity=1,
            spot_um=4000 * row["sigma_mm"],
            tolerance_k=tolerance_k,
        )
        assert abs(rise_k - row["rise_k"]) <= 0.01 + 1e-5 * row["rise_k"], row["case"]


@pytest.mark.parametrize("tolerance_k", [0, 0.1])
@pytest.mark.parametrize(("offset_mm", "start_s"), [(0, 0), (300, 86400)])
@pytest.mark.instruction_set
def test_twenty_tracks_match_3dthesis(shared_data, offset_mm, start_s, tolerance_k):
    rows = read_reference_rows(shared_data / "reference" / "3dthesis_20_tracks.csv")
    x_mm, y_mm, depth_mm, expected_k = np.array([[*row.values()] for row in rows]).T
    lines = mp.patterns.serpentine(10, 20) + offset_mm
    path = mp.ScanPath.from_vectors(lines, 100, 800, start_s + 0.013 * np.arange(20))
    rise_k = mp.temperature_rise(
        path,
        x_mm + offset_mm,
        y_mm + offset_mm,
        start_s + 0.2605,
        depth_mm,
        diffusivity_mm2_s=20e6 / (550 * 8440),
        absorptivity=1,
        spot_um=80,
        tolerance_k=tolerance_k,
    )
    np.testing.assert_allclose(rise_k, expected_k, atol=0.3, rtol=0)


@given(
    length_mm=st.floats(0.01, 8),
    speed_mm_s=st.floats(20, 3000),
    powers_w=st.tuples(st.floats(1, 300), st.floats(0, 300)),
    along_fraction=st.floats(-0.2, 1.2),
    lateral_mm=st.sampled_from([0, 0.02, 0.1, 0.6]),
    depth_mm=st.sampled_from([0, 0.05]),
    duration_multiple=st.floats(0.2, 6),
    diffusivity=st.sampled_from([2, 4.3, 70]),
    spot_um=st.sampled_from([50, 170]),
)
@pytest.mark.instruction_set
def test_ramps_match_quadrature_at_any_angle_and_time(
    length_mm, speed_mm_s, powers_w, along_fraction, lateral_mm, depth_mm, duration_multiple, diffusivity, spot_um
):
    xy = mp.patterns.place(np.array([0, 0, length_mm, 0]), 1, -2, 37)[0]
    x_mm, y_mm = mp.patterns.place(np.array([along_fraction * length_mm, lateral_mm] * 2), 1, -2, 37)[0, :2]
    path = mp.ScanPath.from_vectors(xy, powers_w[0], speed_mm_s, end_power_w=powers_w[1])
    t_s = duration_multiple * length_mm / speed_mm_s
    settings = {"diffusivity_mm2_s": diffusivity, "absorptivity": 1, "spot_um": spot_um, "tolerance_k": 0}
    rise_k = mp.temperature_rise(path, x_mm, y_mm, t_s, depth_mm, **settings)
    expected_k = analytical_reference.integrate_segment_rise_k(
        xy, length_mm / speed_mm_s, *powers_w, x_mm, y_mm, depth_mm, t_s, 20, diffusivity, spot_um
    )
    assert rise_k == pytest.approx(expected_k, rel=1e-4, abs=0.02)


@pytest.mark.instruction_set
def test_probes_broadcast_and_have_no_rise_before_the_scan_starts():
    path = mp.ScanPath.from_vectors([0, 0, 1, 0], 200, 800, 1.0)
    rise_k = mp.temperature_rise(path, np.linspace(0, 1, 3)[:, None], 0.1, [0.5, 1.0, 1.01])
    assert rise_k.shape == (3, 3)
    assert not rise_k[:, :2].any()
    assert (rise_k[:, 2] > 1).all()
    with pytest.raises(mp.InputError, match="broadcast"):
        mp.temperature_rise(path, [0, 1], [0, 1, 2], 1)
    with pytest.raises(mp.InputError, match="`t_s` is nan"):
        mp.temperature_rise(path, 0, 0, np.nan)
