"""Scan paths and their points."""

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast import patterns
from support.scan_paths import make_path


def test_points_are_the_centers_of_equal_steps_along_each_track():
    path = make_path([[0, 0, 0.3, 0], [0.3, 0, 0.3, 0.2], [1, 1, 1, 1.25], [2, 2, 2, 2]], 100, 100, exposure_s=1e-3)
    points = path.sample(0.1)
    np.testing.assert_allclose(points.x_mm, [0.05, 0.15, 0.25, 0.3, 0.3, 1, 1, 1, 2])
    np.testing.assert_allclose(points.y_mm[3:], [0.05, 0.15, 1 + 0.25 / 6, 1.125, 1.25 - 0.25 / 6, 2])
    np.testing.assert_allclose(points.t_s[:5], np.arange(0.5, 5) * 1e-3)
    assert points.t_s[-1] == pytest.approx(path.start_s[-1] + 5e-4)
    assert points.track.tolist() == [0, 0, 0, 0, 0, 1, 1, 1, 2]


def test_jump_timing_sets_start_times_and_is_recorded_as_an_assumption():
    xy_mm = [[0, 0, 1, 0], [1, 0, 2, 0], [2, 3, 0, 3]]
    path = make_path(xy_mm, 100, 1000, jumps=mp.JumpTiming(speed_mm_s=1500, delay_s=1e-3))
    np.testing.assert_allclose(path.start_s, [0, 1e-3, 5e-3])
    assert "1 ms plus their length at 1500 mm/s" in path.assumptions[0]
    assert not make_path(xy_mm, start_s=[0, 1, 2]).assumptions


def test_a_pause_or_an_unpowered_segment_ends_a_track():
    xy_mm = patterns.polyline([[0, 0], [1, 0], [2, 0], [3, 0]])
    assert make_path(xy_mm).sample(1).track.tolist() == [0, 0, 0]
    assert make_path(xy_mm, [100, 0, 100]).sample(1).track.tolist() == [0, 1]
    assert make_path(xy_mm, 100, 1000, start_s=[0, 1e-3, 3e-3]).sample(1).track.tolist() == [0, 0, 1]


def test_point_power_is_interpolated_along_a_ramp():
    np.testing.assert_allclose(
        make_path([0, 0, 1, 0], 100, end_power_w=200).sample(0.25).power_w, [112.5, 137.5, 162.5, 187.5]
    )


def test_a_path_copies_its_input_and_is_read_only():
    xy_mm = np.array([[0.0, 0, 1, 0]])
    path = make_path(xy_mm)
    xy_mm[0, 2] = 5
    assert path.length_mm[0] == 1
    with pytest.raises(ValueError, match="read-only"):
        path.power_w[0] = 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"power_w": None}, "`power_w`"),
        ({"speed_mm_s": None}, "`speed_mm_s`"),
        ({"speed_mm_s": [800, 0]}, "`speed_mm_s` is 0 in row 1"),
        ({"power_w": [100, np.nan]}, "`power_w` is nan in row 1"),
        ({"power_w": [1, 2, 3]}, "one number or 2"),
        ({"power_w": "high"}, "numeric"),
        ({"xy_mm": [[0, 0, 1]]}, "rows"),
        ({"start_s": [0, 1e-4]}, "row 1 starts"),
        ({"laser": 0.5}, "whole"),
    ],
)
def test_errors_name_the_invalid_column(arguments, message):
    with pytest.raises(mp.InputError, match=message):
        mp.ScanPath.from_vectors(**{"xy_mm": patterns.serpentine(1, 2), "power_w": 100, "speed_mm_s": 800} | arguments)


def test_too_many_points_are_rejected_before_allocation():
    with pytest.raises(mp.TooLargeError, match="spacing"):
        make_path(patterns.stripes(100, 100)).sample(1e-5)


def test_select_keeps_start_times_and_rejects_repeated_or_reordered_rows():
    path = make_path(patterns.serpentine(1, 4), laser=[0, 0, 1, 1])
    assert path.select([2, 0, 3]).start_s.tolist() == path.start_s[[2, 0, 3]].tolist()
    for rows in ([0, 0], [0, 2, 0], [1, 0], [3, -1], slice(None, None, -1)):
        with pytest.raises(mp.InputError, match="once and in scan order"):
            path.select(rows)


@pytest.mark.parametrize(
    "arguments",
    [{"assumptions": "text"}, {"part_names": 3}, {"bare_outline": "no"}, {"jumps": 5}, {"layer": 1.5}],
    ids=lambda arguments: next(iter(arguments)),
)
def test_an_argument_of_the_wrong_type_is_named(arguments):
    with pytest.raises(mp.InputError) as error:
        make_path([0, 0, 1, 0], **arguments)
    assert error.value.parameter in arguments


def test_jump_timing_is_rejected_with_explicit_start_times():
    with pytest.raises(mp.InputError, match="`jumps` has no effect"):
        make_path([0, 0, 1, 0], start_s=0, jumps=mp.JumpTiming())


def test_settings_store_numeric_text_as_numbers():
    assert mp.JumpTiming("2000", "1e-3") == mp.JumpTiming(2000.0, 1e-3)
    assert mp.Hatching("0.1", stripe_mm="5") == mp.Hatching(0.1, stripe_mm=5.0)
