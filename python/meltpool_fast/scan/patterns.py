"""Common scan patterns, as rows of (x0, y0, x1, y1) in mm and in scan order, for `ScanPath.from_vectors`."""

import numpy as np
from numpy.typing import ArrayLike

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast._utils.validation import validate_array, validate_integer, validate_number
from meltpool_fast.exceptions import InputError, TooLargeError
from meltpool_fast.scan.path import MAX_MM, validate_vectors

MAX_VECTORS = 20_000_000


def serpentine(length_mm: float, tracks: int, hatch_mm: float = 0.1) -> Float64Array:
    """Return tracks along x that alternate in direction, the first from the origin.

    Args:
        length_mm: The length of each track in mm.
        tracks: The number of tracks.
        hatch_mm: The hatch spacing in mm, along y.
    """
    return _reverse_odd_lines(one_way(length_mm, tracks, hatch_mm))


def one_way(length_mm: float, tracks: int, hatch_mm: float = 0.1) -> Float64Array:
    """Return tracks that all run along +x, the first from the origin.

    Args:
        length_mm: The length of each track in mm.
        tracks: The number of tracks.
        hatch_mm: The hatch spacing in mm, along y.
    """
    length_mm, hatch_mm = _validate_sizes(length_mm=length_mm, hatch_mm=hatch_mm)
    track_count = _validate_count(validate_integer("tracks", tracks, 1, np.inf))
    return _make_lines(0.0, length_mm, np.arange(track_count, dtype=np.float64) * hatch_mm)


def stripes(width_mm: float, height_mm: float, stripe_mm: float = 5.0, hatch_mm: float = 0.1) -> Float64Array:
    """Return a rectangle from the origin, filled one serpentine stripe after another.

    Args:
        width_mm, height_mm: The size in mm along x and along y.
        stripe_mm: The stripe width in mm.
        hatch_mm: The hatch spacing in mm.
    """
    width_mm, height_mm = _validate_sizes(width_mm=width_mm, height_mm=height_mm)
    stripe_mm, hatch_mm = _validate_sizes(stripe_mm=stripe_mm, hatch_mm=hatch_mm)
    intervals_mm, y_mm = _split_interval(width_mm, stripe_mm), _compute_line_offsets(height_mm, hatch_mm)
    _validate_count(len(intervals_mm) * len(y_mm))
    return _reverse_odd_lines(_make_lines(intervals_mm[:, :1], intervals_mm[:, 1:], y_mm)).reshape(-1, 4)


def islands(
    width_mm: float, height_mm: float, island_mm: float = 5.0, hatch_mm: float = 0.1, seed: int | None = 0
) -> Float64Array:
    """Return a rectangle from the origin, filled with a checkerboard of serpentines along x and y.

    Args:
        width_mm, height_mm: The size in mm along x and along y.
        island_mm: The side of each island in mm.
        hatch_mm: The hatch spacing in mm.
        seed: The seed of the islands' random order, or None to scan them row by row.
    """
    width_mm, height_mm = _validate_sizes(width_mm=width_mm, height_mm=height_mm)
    island_mm, hatch_mm = _validate_sizes(island_mm=island_mm, hatch_mm=hatch_mm)
    x_intervals, y_intervals = _split_interval(width_mm, island_mm), _split_interval(height_mm, island_mm)
    offsets_mm = _compute_line_offsets(island_mm, hatch_mm)
    island_count = len(x_intervals) * len(y_intervals)
    _validate_count(island_count * len(offsets_mm))
    if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
        raise InputError(f"`seed` is {seed!r}, but must be a non-negative integer or None")
    order = np.arange(island_count) if seed is None else np.random.default_rng(seed).permutation(island_count)
    row, column = np.divmod(order, len(x_intervals))
    is_rotated = ((row + column) % 2 == 1)[:, None]
    along = np.where(is_rotated, y_intervals[row], x_intervals[column])
    across = np.where(is_rotated, x_intervals[column], y_intervals[row])
    lines = _reverse_odd_lines(_make_lines(along[:, :1], along[:, 1:], across[:, :1] + offsets_mm))
    return np.where(is_rotated[..., None], lines[..., [1, 0, 3, 2]], lines)[np.nonzero(lines[..., 1] < across[:, 1:])]


def triangle(base_mm: float, height_mm: float, hatch_mm: float = 0.1) -> Float64Array:
    """Return a serpentine that tapers from a base along x to a tip.

    Args:
        base_mm: The length of the base in mm.
        height_mm: The distance in mm from the base to the tip.
        hatch_mm: The hatch spacing in mm.
    """
    base_mm, height_mm, hatch_mm = _validate_sizes(base_mm=base_mm, height_mm=height_mm, hatch_mm=hatch_mm)
    y_mm = _compute_line_offsets(height_mm, hatch_mm)
    inset_mm = base_mm / 2 * y_mm / height_mm
    return _reverse_odd_lines(_make_lines(inset_mm, base_mm - inset_mm, y_mm))


def disc(diameter_mm: float, hatch_mm: float = 0.1) -> Float64Array:
    """Return a serpentine across a disc that is centered on the origin.

    Args:
        diameter_mm: The diameter in mm.
        hatch_mm: The hatch spacing in mm.
    """
    diameter_mm, hatch_mm = _validate_sizes(diameter_mm=diameter_mm, hatch_mm=hatch_mm)
    y_mm = _compute_line_offsets(diameter_mm, hatch_mm) - diameter_mm / 2
    half_chord_mm = np.sqrt(diameter_mm**2 / 4 - y_mm**2)
    return _reverse_odd_lines(_make_lines(-half_chord_mm, half_chord_mm, y_mm))


def spiral(
    diameter_mm: float, hatch_mm: float = 0.1, edge_mm: float = 0.05, inner_diameter_mm: float = 0.0
) -> Float64Array:
    """Return one track that winds outward about the origin; `reverse` makes it wind inward.

    Args:
        diameter_mm: The diameter in mm at which it ends.
        hatch_mm: The distance in mm between turns.
        edge_mm: The approximate length in mm of each straight edge.
        inner_diameter_mm: The diameter in mm at which it starts.
    """
    diameter_mm, hatch_mm, edge_mm = _validate_sizes(diameter_mm=diameter_mm, hatch_mm=hatch_mm, edge_mm=edge_mm)
    outer_mm, inner_mm = diameter_mm / 2, validate_number("inner_diameter_mm", inner_diameter_mm, 0, diameter_mm) / 2
    # Each edge sweeps an area of hatch_mm * edge_mm.
    edge_count = _validate_count(np.pi * (outer_mm**2 - inner_mm**2) / (hatch_mm * edge_mm))
    radius_mm = np.sqrt(np.linspace(inner_mm**2, outer_mm**2, edge_count + 1))
    angle = 2 * np.pi * (radius_mm - inner_mm) / hatch_mm
    return polyline(np.column_stack([radius_mm * np.cos(angle), radius_mm * np.sin(angle)]))


def polygon(diameter_mm: float, sides: int) -> Float64Array:
    """Return the closed outline of a regular polygon that is centered on the origin.

    Args:
        diameter_mm: The diameter in mm of the circle through its corners.
        sides: The number of sides.
    """
    sides = _validate_count(validate_integer("sides", sides, 3, np.inf))
    angle = 2 * np.pi * (np.arange(sides + 1) % sides) / sides
    return polyline(_validate_sizes(diameter_mm=diameter_mm)[0] / 2 * np.column_stack([np.cos(angle), np.sin(angle)]))


def polyline(corners_mm: ArrayLike) -> Float64Array:
    """Return the edges between consecutive rows of `corners_mm`, which are (x, y) in mm."""
    corners = validate_array("corners_mm", corners_mm, -MAX_MM, MAX_MM)
    if corners.ndim != 2 or corners.shape[1] != 2:
        raise InputError(f"`corners_mm` must have rows (x, y), but its shape is {corners.shape}")
    return np.hstack([corners[:-1], corners[1:]])


def reverse(xy_mm: ArrayLike) -> Float64Array:
    """Return the pattern `xy_mm`, as rows of (x0, y0, x1, y1) in mm, scanned from its end to its start."""
    return validate_vectors("xy_mm", xy_mm)[::-1, [2, 3, 0, 1]]


def place(xy_mm: ArrayLike, x_mm: float = 0.0, y_mm: float = 0.0, angle_deg: float = 0.0) -> Float64Array:
    """Return a pattern rotated about the origin and then translated.

    Args:
        xy_mm: Rows of (x0, y0, x1, y1) in mm.
        x_mm, y_mm: The translation in mm.
        angle_deg: The counterclockwise rotation in degrees.
    """
    x_mm, y_mm = validate_number("x_mm", x_mm, -MAX_MM, MAX_MM), validate_number("y_mm", y_mm, -MAX_MM, MAX_MM)
    angle = np.radians(validate_number("angle_deg", angle_deg, -1e9, 1e9))
    cos, sin = np.cos(angle), np.sin(angle)
    x, y = validate_vectors("xy_mm", xy_mm).reshape(-1, 2).T
    return np.column_stack([x_mm + cos * x - sin * y, y_mm + sin * x + cos * y]).reshape(-1, 4)


def _validate_sizes(**sizes_mm: float) -> list[float]:
    return [validate_number(name, size_mm, 1e-6, MAX_MM) for name, size_mm in sizes_mm.items()]


def _validate_count(vector_count: float) -> int:
    """Return `vector_count` rounded up to at least 1, if it is within the limit."""
    if vector_count > MAX_VECTORS:
        raise TooLargeError(f"the pattern would have {vector_count:.3g} vectors, and the limit is {MAX_VECTORS:,}")
    return max(int(np.ceil(vector_count - 1e-9)), 1)


def _compute_line_offsets(width_mm: float, hatch_mm: float) -> Float64Array:
    """Return positions `hatch_mm` apart across `width_mm`, the first at half that spacing."""
    hatch_mm = min(hatch_mm, width_mm)
    return (np.arange(_validate_count(width_mm / hatch_mm - 0.5)) + 0.5) * hatch_mm


def _split_interval(width_mm: float, step_mm: float) -> Float64Array:
    """Return rows of (start, end) that cover [0, width_mm] in steps of `step_mm`."""
    start_mm = np.arange(_validate_count(width_mm / step_mm), dtype=np.float64) * step_mm
    return np.column_stack([start_mm, np.minimum(start_mm + step_mm, width_mm)])


def _make_lines(x0_mm: Float64Array | float, x1_mm: Float64Array | float, y_mm: Float64Array) -> Float64Array:
    return np.stack(np.broadcast_arrays(x0_mm, y_mm, x1_mm, y_mm), axis=-1)


def _reverse_odd_lines(lines: Float64Array) -> Float64Array:
    lines[..., 1::2, :] = lines[..., 1::2, [2, 3, 0, 1]]
    return lines
