"""Hatching the outlines that a file's own hatches leave empty."""

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast.scan import outlines
from support.scan_samples import encode_cli_hatches, encode_cli_layer, encode_cli_polyline, make_binary_cli


def make_square(x_mm, side_mm, is_hole=False):
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) * side_mm / 2 + (x_mm, 0)
    return encode_cli_polyline(corners[::-1] if is_hole else corners, 0 if is_hole else 1)


@pytest.mark.parametrize("max_crossings", [2, 1000])
@pytest.mark.parametrize(
    ("squares", "area_mm2"),
    [
        ([(20, 4)], 16),
        ([(20, 4), (20, 2, True)], 12),
        ([(0, 6, True)], 0),
        ([(0, 10.2), (0, 6, True), (0, 5.8, True)], 0),
        ([(0, 6, True), (0, 4), (0, 2, True)], 12),
    ],
    ids=["empty part", "empty tube", "hole", "double contours", "tube in the hole"],
)
def test_only_material_without_hatches_is_filled(read_layers, monkeypatch, max_crossings, squares, area_mm2):
    monkeypatch.setattr(outlines, "_MAX_CROSSINGS", max_crossings)
    records = [make_square(*square) for square in [(0, 10), *squares]]
    data = make_binary_cli(encode_cli_layer(1), *records, encode_cli_hatches([(-5, 4, 5, 4), (5, -4, -5, -4)]))
    (path,) = read_layers("a.cli", data, hatching=mp.Hatching(0.1), power_w=200, speed_mm_s=800)
    assert (path.length_mm[path.kind == mp.Kind.HATCH].sum() - 20) * 0.1 == pytest.approx(area_mm2, abs=1e-6)
