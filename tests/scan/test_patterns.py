"""The pattern generators."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import meltpool_fast as mp
from meltpool_fast import patterns
from support.scan_paths import make_path


@given(st.floats(3, 20), st.floats(3, 20), st.floats(0.05, 0.15), st.floats(0, 360))
def test_patterns_cover_their_area_once(width_mm, height_mm, hatch_mm, angle_deg):
    for xy_mm, area_mm2 in [
        (patterns.stripes(width_mm, height_mm, 4, hatch_mm), width_mm * height_mm),
        (patterns.islands(width_mm, height_mm, 4, hatch_mm), width_mm * height_mm),
        (patterns.triangle(width_mm, height_mm, hatch_mm), width_mm * height_mm / 2),
        (patterns.disc(width_mm, hatch_mm), np.pi * width_mm**2 / 4),
        (patterns.spiral(width_mm, hatch_mm), np.pi * width_mm**2 / 4),
    ]:
        path = make_path(patterns.place(xy_mm, 3, 4, angle_deg))
        assert path.length_mm.sum() * hatch_mm == pytest.approx(area_mm2, rel=0.04)


def test_patterns_have_the_documented_directions():
    assert patterns.serpentine(2, 2).tolist() == [[0, 0, 2, 0], [2, 0.1, 0, 0.1]]
    assert patterns.one_way(2, 2).tolist() == [[0, 0, 2, 0], [0, 0.1, 2, 0.1]]
    assert patterns.reverse(patterns.one_way(2, 2)).tolist() == [[2, 0.1, 0, 0.1], [2, 0, 0, 0]]
    checkerboard = patterns.islands(2, 2, 1, 0.5, seed=None)
    assert (checkerboard[:, 0] == checkerboard[:, 2]).tolist() == [False] * 2 + [True] * 4 + [False] * 2


def test_too_many_vectors_are_rejected_before_allocation():
    with pytest.raises(mp.TooLargeError, match="vectors"):
        patterns.stripes(1e4, 1e4, 0.1, 0.001)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("serpentine", (2, 3, 0.1)),
        ("one_way", (2, 3, 0.1)),
        ("stripes", (4, 3, 2, 0.1)),
        ("islands", (4, 3, 2, 0.1)),
        ("triangle", (4, 3, 0.1)),
        ("disc", (4, 0.1)),
        ("spiral", (4, 0.1, 0.2, 1)),
        ("polygon", (4, 5)),
    ],
)
def test_numeric_text_is_converted_and_other_text_is_rejected(name, arguments):
    make_pattern = getattr(patterns, name)
    np.testing.assert_array_equal(make_pattern(*map(str, arguments)), make_pattern(*arguments))
    for index in range(len(arguments)):
        with pytest.raises(mp.InputError):
            make_pattern(*arguments[:index], "wide", *arguments[index + 1 :])
