"""Path factories, and stress cases for the hierarchical sum that are small enough for the all-pairs sum."""

import numpy as np

import meltpool_fast as mp
from meltpool_fast import patterns


def make_path(xy_mm, power_w=250, speed_mm_s=800, **options):
    return mp.ScanPath.from_vectors(xy_mm, power_w, speed_mm_s, **options)


def tile_pattern(pattern, pitch_mm, count):
    return np.vstack([patterns.place(pattern, pitch_mm * i, pitch_mm * j) for j in range(count) for i in range(count)])


def make_spot_path(xy_mm, exposure_s, delay_s, power_w=300):
    start_s = np.arange(len(xy_mm)) * (exposure_s + delay_s)
    return mp.ScanPath.from_vectors(np.hstack([xy_mm, xy_mm]), power_w, start_s=start_s, exposure_s=exposure_s)


def make_paused_path():
    path = make_path(patterns.stripes(10, 8))
    return make_path(path.xy_mm, start_s=path.start_s + 3600.0 * (np.arange(len(path)) // 50) + 86400)


def make_four_laser_path():
    xy_mm = np.vstack([patterns.place(patterns.stripes(5, 8), 2 * i, 0.03 * i, 20 * i) for i in range(4)])
    return make_path(xy_mm, laser=np.repeat(np.arange(4), 80), power_w=np.repeat([100, 200, 300, 400], 80), spot_um=60)


def make_meander():
    corners = patterns.serpentine(3, 80).reshape(-1, 2)
    return make_path(patterns.polyline(corners))


def make_random_spots():
    return make_spot_path(np.random.default_rng(0).uniform(0, 8, (6000, 2)), 1e-4, 2e-5)


def make_raster_spots():
    grid = np.stack(np.meshgrid(np.arange(60), np.arange(80)), axis=-1).reshape(-1, 2)
    return make_spot_path(0.06 * grid, 8e-5, 1e-5)


def make_sparse_parts():
    placements = np.random.default_rng(1).uniform(0, 400, (12, 3))
    return make_path(np.vstack([patterns.place(patterns.disc(3), *placement) for placement in placements]))


STRESS_PATHS = {
    "stripes": lambda: make_path(patterns.place(patterns.stripes(15, 15), angle_deg=67)),
    "islands": lambda: make_path(patterns.islands(15, 15, 3)),
    "lattice": lambda: make_path(tile_pattern(patterns.serpentine(0.6, 6), 2, 14)),
    "long vectors": lambda: make_path(patterns.place(patterns.one_way(90, 30), angle_deg=30), 500, 2500),
    "20 um edges": lambda: make_path(patterns.spiral(5, edge_mm=0.02, inner_diameter_mm=1)),
    "meander": make_meander,
    "random spots": make_random_spots,
    "raster spots": make_raster_spots,
    "repeated spot": lambda: make_spot_path(np.zeros((4000, 2)), 2e-4, 5e-5, 100),
    "repeated line": lambda: make_path(patterns.serpentine(1.5, 600, 1e-6), jumps=mp.JumpTiming(1e6, 5e-5)),
    "slow": lambda: make_path(patterns.serpentine(2, 60, 0.03), 200, 20),
    "sparse parts": make_sparse_parts,
    "pauses": make_paused_path,
    "four lasers": make_four_laser_path,
}
