"""Converts the geometry of OVF blocks to straight vectors. Each function decodes many blocks at once."""

from collections import defaultdict
from collections.abc import Sequence
from math import comb
from typing import Any

import numpy as np

from meltpool_fast._utils.array_types import Float64Array, IndexArray
from meltpool_fast._utils.indexing import enumerate_groups, sum_preceding
from meltpool_fast.io.scan.columns import Column
from meltpool_fast.io.scan.ovf.container import MAX_BLOCKS, OvfError
from meltpool_fast.io.scan.ovf.schema import messages
from meltpool_fast.io.scan.raw_layer import GeometryType, RawLayer, RowOrigin, describe_skipped_fields

# The usual types of block. Their values are plain integers, which NumPy converts faster.
LINE_TYPES = frozendict(
    line_sequence=GeometryType.OPEN.value, hatches=GeometryType.HATCHES.value, point_sequence=GeometryType.SPOTS.value
)
_CHORD_ERROR_MM = 1e-3
_MAX_CHORDS = 1_000_000  # Per type of block in a work plane.
_CHORD_ASSUMPTIONS = ("Curves are approximated by chords, with an error of at most 1 um.",)
# The column of each value of the enum AdaptedParameter. Other names are not modeled.
_ADAPTED_PARAMETERS = frozendict(enumerate(("power_w", "focus_mm", "pulse length", "pulse rate", "speed_mm_s")))
_EMPTY_LAYER = RawLayer(np.empty((0, 4)))  # Copying a layer is faster than constructing one.
_SEPARATOR = messages.Points(points=[np.nan]).SerializeToString()


def decode_geometry(types: Sequence[str], payloads: Sequence[bytes]) -> list[RawLayer]:
    """Return the vectors of blocks that have one type, or any of the LINE_TYPES.

    Their `record` is an index into `payloads`, `z_mm` is relative to the plane, and a closed polyline is OPEN.
    """
    block_type, dimension = types[0].removesuffix("_3d"), 3 if types[0].endswith("_3d") else 2
    if block_type in LINE_TYPES:
        geometry = np.array(list(map(LINE_TYPES.get, types if dimension == 2 else [block_type] * len(types))))
        return [_decode_lines(payloads, geometry, dimension)]
    match block_type.split("_"):
        case ["line", "sequence", "para", "adapt"]:
            return _decode_adaptive_sequences(payloads, np.arange(len(payloads)), GeometryType.OPEN)
        case ["hatches", "para", "adapt"]:
            hatches = [messages.AdaptiveHatches.FromString(payload).sequences for payload in payloads]
            if sum(map(len, hatches)) > MAX_BLOCKS:
                raise OvfError(f"the plane has more than {MAX_BLOCKS:,} adaptive hatches")
            block = np.arange(len(hatches)).repeat(list(map(len, hatches)))
            return _decode_adaptive_sequences([*sequences for sequences in hatches], block, GeometryType.HATCHES)
        case ["cubic" | "quadratic" as degree, shape]:
            return [_decode_beziers(payloads, 3 if degree == "cubic" else 2, dimension, is_spline=shape == "spline")]
        case _:
            return [_decode_arcs(block_type, payloads, dimension)]


def _parse_points(payloads: Sequence[bytes], width: int) -> tuple[Float64Array, IndexArray]:
    """Return the floats of field 1 in rows of `width`, and the number of rows in each message."""
    # protobuf appends the repeated fields of concatenated messages, so one call parses all. A NaN ends each message.
    values = np.asarray(messages.Points.FromString(_SEPARATOR.join([*payloads, b""])).points, np.float32)
    is_finite = np.isfinite(values)
    ends = (~is_finite).nonzero()[0]
    if len(ends) != len(payloads):
        raise OvfError("a block has a number that is not finite, or is corrupt")
    sizes = ends.copy()
    sizes[1:] -= ends[:-1] + 1
    if (sizes % width).any():
        raise OvfError("a block ends with an incomplete vector")
    return (values[:-1] if len(ends) == 1 else values[is_finite]).astype(float).reshape(-1, width), sizes // width


def _decode_lines(payloads: Sequence[bytes], geometry: IndexArray, dimension: int) -> RawLayer:
    points, counts = _parse_points(payloads, dimension)
    is_hatch, is_polyline = geometry == GeometryType.HATCHES, geometry == GeometryType.OPEN
    if (counts & is_hatch).any():
        raise OvfError("a block ends with an incomplete vector")
    if is_hatch.all():
        block = np.arange(len(counts)).repeat(counts // 2)
        return _make_vectors(points[::2], points[1::2], block, GeometryType.HATCHES)
    vector_counts = (counts >> is_hatch) - is_polyline
    block, index = enumerate_groups(vector_counts.clip(0))
    start = sum_preceding(counts)[block] + (index << is_hatch[block])
    end = start + (is_hatch | is_polyline)[block]
    return _make_vectors(points.take(start, axis=0), points.take(end, axis=0), block, geometry[block])


def _connect_points(points: Float64Array, counts: IndexArray) -> tuple[Float64Array, Float64Array, IndexArray]:
    """Return the start, the end and the polyline of each edge of consecutive polylines with `counts` points."""
    polyline = np.arange(len(counts)).repeat(counts)
    first = (polyline[1:] == polyline[:-1]).nonzero()[0]
    return points.take(first, axis=0), points.take(first + 1, axis=0), polyline[first]


def _make_vectors(
    start: Float64Array, end: Float64Array, block: IndexArray, geometry: Column, **columns: Any
) -> RawLayer:
    xy_mm = np.empty((len(start), 4))
    xy_mm[:, 0], xy_mm[:, 1], xy_mm[:, 2], xy_mm[:, 3] = start[:, 0], start[:, 1], end[:, 0], end[:, 1]
    return _EMPTY_LAYER.with_fields(
        xy_mm=xy_mm, z_mm=end[:, 2] if end.shape[1] == 3 else 0.0, record=block, geometry=geometry, **columns
    )


def _decode_adaptive_sequences(sequences: Sequence[bytes], block: IndexArray, geometry: int) -> list[RawLayer]:
    """Each point is x, y and the values that the sequence adapts. By default, that is the power."""
    indices_by_layout = defaultdict[tuple[int, ...], list[int]](list)
    for index, sequence in enumerate(sequences):
        parameters = messages.AdaptedParameters.FromString(sequence).parameter
        indices_by_layout[tuple(parameters[: len(_ADAPTED_PARAMETERS) + 1]) or (0,)].append(index)
    layers = []
    for layout, indices in indices_by_layout.items():
        if not set(layout) <= set(_ADAPTED_PARAMETERS) or len(set(layout)) < len(layout):
            raise OvfError(f"an adaptive block has the parameters {layout}, which are unknown or repeated")
        start, end, sequence_index = _connect_points(*_parse_points([sequences[i] for i in indices], 2 + len(layout)))
        # A repeated point with different values encodes a step, not a vector.
        is_vector = (start[:, :2] != end[:, :2]).any(axis=1) | (start == end).all(axis=1)
        start, end, sequence_index = start[is_vector], end[is_vector], np.take(indices, sequence_index[is_vector])
        columns, skipped = dict[str, Any](), []
        for column, name in enumerate(map(_ADAPTED_PARAMETERS.__getitem__, layout), 2):
            if name == "power_w":
                columns |= {"power_w": start[:, column], "end_power_w": end[:, column]}
            elif hasattr(RawLayer, name):
                columns[name] = (start[:, column] + end[:, column]) / 2
            else:
                skipped.append(f"adapted {name}")
        if geometry == GeometryType.HATCHES:
            columns["origin"] = (np.diff(sequence_index, prepend=-1) == 0) * RowOrigin.CONTINUATION
        columns |= {"style": sequence_index, "assumptions": describe_skipped_fields(skipped)}
        layers.append(_make_vectors(start[:, :2], end[:, :2], block[sequence_index], geometry, **columns))
    return layers


def _sample_curves(chord_counts: Float64Array) -> tuple[IndexArray, Float64Array, IndexArray]:
    """Return the curve and the parameter from 0 to 1 of each point, and the number of points of each curve."""
    if not (chord_counts := np.ceil(chord_counts)).sum() <= _MAX_CHORDS:
        raise OvfError(f"the plane's curves need more than {_MAX_CHORDS:,} chords")
    point_counts = chord_counts.astype(np.intp) + 1
    curve, index = enumerate_groups(point_counts)
    return curve, index / np.maximum(chord_counts, 1)[curve], point_counts


def _decode_arcs(block_type: str, payloads: Sequence[bytes], dimension: int) -> RawLayer:
    """A curve runs clockwise from `phi0` off its a axis, and is rotated so that it starts in the direction (dx, dy)."""
    rows, centers, sizes = [], list[float](), []
    for payload in payloads:
        if block_type == "ellipses":
            arcs = (ellipses := messages.Ellipses.FromString(payload)).arcs
            shape = ellipses.a, ellipses.b, ellipses.phi0
        else:
            arcs = (messages.Arcs3d if dimension == 3 else messages.Arcs).FromString(payload)
            shape = (radius := abs(complex(arcs.dx, arcs.dy))), radius, 0.0
        rows.append((*shape, arcs.angle, arcs.dx, arcs.dy, arcs.dz if dimension == 3 else 0.0))
        centers += arcs.centers[:]
        sizes.append(len(arcs.centers))
    counts, remainders = np.divmod(sizes, dimension)
    if remainders.any():
        raise OvfError("a block ends with an incomplete vector")
    table, center = np.array(rows).repeat(counts, axis=0), np.reshape(centers, (-1, dimension))
    if not ((abs(table) < 1e38).all() and np.isfinite(center).all()):
        raise OvfError("an arc has a number that is not finite")
    a, b, phase, sweep, dx, dy, dz = table.T
    phase, sweep = -np.radians(phase), -np.radians(sweep)
    # A chord that spans the angle s deviates from its arc by r s^2 / 8.
    radius_mm = np.maximum(abs(a), abs(b)).clip(0.1)
    curve, t, point_counts = _sample_curves(abs(sweep) * (radius_mm / (8 * _CHORD_ERROR_MM)) ** 0.5)
    start = a * np.cos(phase) + 1j * b * np.sin(phase)
    tilt = np.arctan2(dy, dx) - np.angle(start)
    angle, rotation = phase[curve] + sweep[curve] * t, np.exp(1j * tilt)
    offset = (a[curve] * np.cos(angle) + 1j * b[curve] * np.sin(angle)) * rotation[curve]
    points = center[curve] + np.column_stack([offset.real, offset.imag, dz[curve]])[:, :dimension]
    return _connect_curves(points, point_counts, counts)


def _decode_beziers(payloads: Sequence[bytes], degree: int, dimension: int, is_spline: bool) -> RawLayer:
    """A spline omits each segment's end, which is the next segment's start or else the spline's last point."""
    point_count = degree + (not is_spline)
    values, counts = _parse_points(payloads, point_count * dimension)
    controls = values.reshape(-1, point_count, dimension)
    if is_spline:
        last_points = np.array([(end.x, end.y, end.z) for end in map(messages.SplineEnd.FromString, payloads)])
        if not np.isfinite(last_points).all():
            raise OvfError("a spline's last point is not finite")
        ends = np.roll(controls[:, 0], -1, axis=0)
        ends[counts.cumsum()[counts > 0] - 1] = last_points[counts > 0, :dimension]
        controls = np.concatenate([controls, ends[:, None]], axis=1)
    # With n uniform chords, the error is at most the largest second derivative divided by 8 n^2.
    differences = np.diff(controls, 2, axis=1)
    second_derivative = degree * (degree - 1) * np.linalg.norm(differences, axis=2).max(axis=1)
    chord_counts = (second_derivative / (8 * _CHORD_ERROR_MM)) ** 0.5
    curve, t, point_counts = _sample_curves(chord_counts.clip(1))
    points = np.zeros((len(curve), dimension))
    for index in range(degree + 1):
        points += (comb(degree, index) * t**index * (1 - t) ** (degree - index))[:, None] * controls[curve, index]
    return _connect_curves(points, point_counts, counts)


def _connect_curves(points: Float64Array, point_counts: IndexArray, curve_counts: IndexArray) -> RawLayer:
    start, end, curve = _connect_points(points, point_counts)
    block = np.arange(len(curve_counts)).repeat(curve_counts)[curve]
    return _make_vectors(start, end, block, GeometryType.OPEN, assumptions=_CHORD_ASSUMPTIONS)
