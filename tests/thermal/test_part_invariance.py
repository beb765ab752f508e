"""Properties of `predict` on random builds: a part's results depend neither on distant parts nor on its placement."""

from dataclasses import replace

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast import patterns
from support.random_builds import (
    PART_KINDS,
    Part,
    compute_track_medians,
    find_top_layer,
    make_plate,
    make_random_part,
)

# The rise of a track that nothing has preheated is near 0, where a relative tolerance has no meaning.
ABSOLUTE_TOLERANCES = np.array([1.5, 0, 0, 0, 0])


def predict_top_layer(*parts):
    return compute_track_medians(mp.predict(find_top_layer(make_plate(*parts)), "IN718", threads=1))


def assert_close(actual, expected, tolerance):
    """Tracks with untrusted points, whose sizes are NaN, are left out."""
    assert np.isfinite(expected).mean() > 0.5
    errors = (abs(actual - expected) - ABSOLUTE_TOLERANCES) / np.maximum(expected, 1e-9)
    assert np.nanmax(errors) < tolerance


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", PART_KINDS)
def test_distant_part_changes_nothing(kind, seed):
    rng = np.random.default_rng([seed, *kind.encode()])
    part = make_random_part(rng, kind)
    distant = make_random_part(rng, height_mm=1.4, layer_um=int(rng.choice([20, 30, 50, 90, 150])))
    distant = replace(distant, power_w=rng.uniform(60, 600)).move(60, -20)
    assert_close(predict_top_layer(part, distant), predict_top_layer(part), 0.01)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", PART_KINDS)
def test_translation_and_rotation_change_nothing(kind, seed):
    rng = np.random.default_rng([seed, *kind.encode()])
    part = make_random_part(rng, kind, layer_um=40)
    expected = predict_top_layer(part)
    for angle_deg in (0, 90, rng.uniform(0, 15), rng.uniform(0, 360)):
        assert_close(predict_top_layer(part.move(*rng.uniform(-100, 100, 2), angle_deg)), expected, 0.02)


@pytest.mark.parametrize("track_count", range(1, 6))
def test_wall_is_the_same_at_every_offset_from_the_raster(track_count):
    wall = Part([patterns.serpentine(2, track_count)] * 40)
    expected = predict_top_layer(wall)
    for y_mm in (0.009, 0.028, 0.07):
        assert_close(predict_top_layer(wall.move(0, y_mm)), expected, 0.02)
