"""Splits a layer into parts, and the parts into groups that cannot heat one another while the layer is scanned.

Both depend only on distances, times and energies, so neither changes when the layer is translated or rotated.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy import ndimage, sparse, spatial

from meltpool_fast._utils.array_types import Float64Array, IndexArray, Int32Array
from meltpool_fast.thermal.layer_problem import LayerProblem
from meltpool_fast.thermal.solver_curve import estimate_max_diffusivity_mm2_s

_SAMPLE_SPACING_MM = 0.25
# Tracks that are this close belong to one part.
_MAX_GAP_MM = 0.97
# A part's heat is neglected at another part if it cannot exceed this rise there.
_TOLERANCE_K = 0.1
# A melt pool is measured for up to about this long after the beam has passed.
_POOL_LIFETIME_S = 0.005


class Partition(NamedTuple):
    """The part and the group of each merged segment, both numbered from 0."""

    part: IndexArray
    group: IndexArray


def partition_layer(problem: LayerProblem) -> Partition:
    points, segment_track = problem.path.sample(_SAMPLE_SPACING_MM, threads=1), problem.path.merged_segments["track"]
    xy_mm, point_track = np.column_stack((points.x_mm, points.y_mm)), points.track
    track_part = _label_parts(xy_mm, point_track)
    part = track_part[segment_track]
    if not part.any():
        return Partition(part, part)
    return Partition(part, _label_groups(problem, part, xy_mm, points.t_s, track_part[point_track])[part])


def group_indices(labels: IndexArray, count: int = 0) -> list[IndexArray]:
    """Return the increasing indices at which each label occurs, for at least `count` labels from 0."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1])


def _label_parts(xy_mm: Float64Array, track: Int32Array) -> IndexArray:
    """Return each track's part, given the position and the track of each point."""
    # Points in adjacent cells of this size are always close enough. Joining them first leaves few distances to measure.
    column, row = ((xy_mm - xy_mm.min(axis=0)) / (_MAX_GAP_MM / np.sqrt(8))).astype(np.int64).T
    cells, point_cell = np.unique(row * (stride := column.max() + 2) + column, return_inverse=True)
    neighbor_cells = np.add.outer((1, stride - 1, stride, stride + 1), cells)
    neighbor = np.minimum(cells.searchsorted(neighbor_cells), len(cells) - 1)
    exists = cells[neighbor] == neighbor_cells
    adjacent = np.column_stack((exists.nonzero()[1], neighbor[exists]))
    track_count = int(track.max()) + 1
    edges = np.vstack((np.column_stack((track, track_count + point_cell)), track_count + adjacent))
    cluster = _label_components(edges, track_count + len(cells))[:track_count]
    if not cluster.any():
        return cluster
    point_cluster, range_mm = cluster[track], np.full(cluster.max() + 1, _MAX_GAP_MM)
    neighbors = enumerate(_iterate_neighbors(xy_mm, point_cluster, range_mm))
    pairs = [(index, other) for index, (rows, _) in neighbors for other in np.unique(point_cluster[rows])]
    return _label_components(np.array(pairs, np.intp), len(range_mm))[cluster]


def _label_groups(
    problem: LayerProblem, segment_part: IndexArray, xy_mm: Float64Array, t_s: Float64Array, point_part: IndexArray
) -> IndexArray:
    """Return each part's group. Its heat is bounded as if it were all released at its start and its nearest point."""
    sources, material, parts = problem.sources, problem.material, np.arange(segment_part.max() + 1)
    energy_j = problem.compute_source_energy_j()
    start_s = ndimage.minimum(sources["start_s"], segment_part, parts)
    margin_mm = _SAMPLE_SPACING_MM + 4 * ndimage.maximum(sources["sigma_mm"], segment_part, parts)
    diffusivity_mm2_s = estimate_max_diffusivity_mm2_s(material)
    # An instantaneous source on a half-space exceeds the tolerance where volume_mm3 * exp(-d^2 / 4at) > (4 pi a t)^1.5.
    capacity_j_mm3k = material.mean_conductivity_w_mk / 1e3 / diffusivity_mm2_s
    volume_mm3 = 2 * np.bincount(segment_part, energy_j) / (capacity_j_mm3k * _TOLERANCE_K)
    # At the distance d, the rise peaks when 4at = d^2 / 1.5.
    range_mm = margin_mm + np.cbrt(volume_mm3) * np.sqrt(1.5 / (np.pi * np.e))
    pairs = []
    for part, (rows, distance_mm) in enumerate(_iterate_neighbors(xy_mm, point_part, range_mm)):
        distance_mm2 = np.maximum(distance_mm - margin_mm[part], 0) ** 2
        age_s = t_s[rows] + _POOL_LIFETIME_S - start_s[part]
        spread_mm2 = np.maximum(np.minimum(4 * diffusivity_mm2_s * age_s, distance_mm2 / 1.5), 1e-9)
        is_heated = volume_mm3[part] * np.exp(-distance_mm2 / spread_mm2) > (np.pi * spread_mm2) ** 1.5
        pairs += [(part, other) for other in np.unique(point_part[rows[is_heated]])]
    return _label_components(np.array(pairs, np.intp), len(parts))


def _iterate_neighbors(
    xy_mm: Float64Array, labels: IndexArray, range_mm: Float64Array
) -> Iterator[tuple[IndexArray, Float64Array]]:
    """Yield for each label the other points within its `range_mm`: their indices, and their distances from it."""
    tree = spatial.KDTree(xy_mm)
    for label, rows in enumerate(group_indices(labels)):
        own = spatial.KDTree(xy_mm[rows])
        radius_mm = np.linalg.norm(own.maxes - own.mins) / 2 + range_mm[label]
        others = np.array(tree.query_ball_point((own.mins + own.maxes) / 2, radius_mm), np.intp)
        others = others[labels[others] != label]
        distance_mm, _ = own.query(xy_mm[others], distance_upper_bound=range_mm[label])
        yield others[np.isfinite(distance_mm)], distance_mm[np.isfinite(distance_mm)]


def _label_components(edges: IndexArray, node_count: int) -> IndexArray:
    """Return the connected component of each node, numbered in the order of their first nodes."""
    graph = sparse.coo_array((np.ones(len(edges), bool), edges.reshape(-1, 2).T), shape=(node_count, node_count))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1], np.intp)
