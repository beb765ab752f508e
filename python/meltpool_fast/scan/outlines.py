"""Finds which closed outlines of a layer its hatches leave empty."""

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float64Array, IndexArray
from meltpool_fast._utils.indexing import enumerate_groups

_MAX_CROSSINGS = 1 << 21  # Per batch of points, which bounds the memory.


def mark_unfilled_outlines(edges_mm: Float64Array, outline: IndexArray, hatches_mm: Float64Array) -> BoolArray:
    """Mark each outline that bounds material in which there is no hatch.

    An outline without hatches inside a hatched one is a hole. One inside that hole bounds material again if it winds
    the other way, and is otherwise a further contour of the hole.

    Args:
        edges_mm: The edges of closed outlines, as rows of (x0, y0, x1, y1).
        outline: The index of each edge's outline, from 0.
        hatches_mm: The hatches, as such rows.
    """
    first_edges = np.unique(outline, return_index=True)[1]
    x0, y0, x1, y1 = edges_mm.T
    is_clockwise = np.bincount(outline, x0 * y1 - x1 * y0) < 0
    is_hatched, is_hole, is_nested, is_island = np.zeros((4, len(first_edges)), bool)
    is_hatched[_find_enclosing_outlines(edges_mm, outline, hatches_mm)[1]] = True
    if is_hatched.all():
        return ~is_hatched
    inner, outer = _find_enclosing_outlines(edges_mm, outline, edges_mm[first_edges])
    inner, outer = inner[inner != outer], outer[inner != outer]
    is_nested[inner[is_hatched[outer]]] = True
    is_hole[:] = is_nested & ~is_hatched
    is_hole[inner[~is_hatched[outer]]] = False
    is_island[inner[is_hole[outer] & (is_clockwise[inner] != is_clockwise[outer])]] = True
    is_island[inner[is_island[outer]]] = True
    return ~is_hatched & (is_island | ~is_nested)


def _find_enclosing_outlines(edges_mm: Float64Array, outline: IndexArray, vectors_mm: Float64Array) -> IndexArray:
    """Return two rows of indices: each vector, paired with each outline that encloses its midpoint."""
    points_mm = (vectors_mm[:, :2] + vectors_mm[:, 2:]) / 2
    order, outline_count = np.argsort(points_mm[:, 1]), int(outline.max()) + 1
    x_mm, y_mm = points_mm[order].T
    # An edge includes its lower end but not its upper, so a ray through a corner crosses the outline correctly.
    first, stop = np.searchsorted(y_mm, np.sort(edges_mm[:, 1::2], axis=1).T)
    batch_size, keys = max(len(order) // (int((stop - first).sum()) // _MAX_CROSSINGS + 1), 1), []
    for start in range(0, len(order), batch_size):
        lower, upper = np.clip((first, stop), start, start + batch_size)
        edge, offset = enumerate_groups(upper - lower)
        point, (x0, y0, x1, y1) = lower[edge] + offset, edges_mm[edge].T
        is_crossed = x0 + (y_mm[point] - y0) / (y1 - y0) * (x1 - x0) > x_mm[point]
        pairs, counts = np.unique((order[point] * outline_count + outline[edge])[is_crossed], return_counts=True)
        keys.append(pairs[counts % 2 == 1])
    return np.array(np.divmod(np.concatenate(keys), outline_count))
