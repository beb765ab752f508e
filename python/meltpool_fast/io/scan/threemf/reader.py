"""Reads the layers of a 3MF toolpath."""

import re
from collections import defaultdict
from functools import partial
from itertools import product
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import Float64Array, IndexArray
from meltpool_fast.io.byte_source import ByteSource
from meltpool_fast.io.scan import raw_layer
from meltpool_fast.io.scan.columns import expand_column, expand_columns, fill_nan, mark_changes, roll_rows
from meltpool_fast.io.scan.options import ReadOptions
from meltpool_fast.io.scan.raw_layer import GeometryType, LayerRecord, RawLayer, RowOrigin, ScanFile
from meltpool_fast.io.scan.threemf import scanlab
from meltpool_fast.io.scan.threemf.package import FACTORS, PROFILE_DEFAULTS, Profile, Toolpath, read_toolpath
from meltpool_fast.io.scan.timing import shift_by_laser
from meltpool_fast.io.scan.xml_document import ElementTable, XmlDocument, get_local_name
from meltpool_fast.scan.path import Kind

_FACTOR_FIELDS = frozendict({factor + end: "n" for factor in FACTORS for end in ("", "1", "2")})
_SCHEMA = {
    "hatch": {"x1": "N", "y1": "N", "x2": "N", "y2": "N", **_FACTOR_FIELDS, "*": "t"},
    "point": {"x": "N", "y": "N", **_FACTOR_FIELDS, "*": "t"},
    "sub": {"t": "N", **dict.fromkeys(FACTORS, "n")},
    "segment": {"type": "t", "profileid": "N", "partid": "n", "laserindex": "n", "lasersync": "n", "*": "t"},
}
_GEOMETRY_TYPES = frozendict(hatch=GeometryType.HATCHES, polyline=GeometryType.OPEN, loop=GeometryType.COUNTERCLOCKWISE)
_MAX_COORDINATE = 2.0**53


def read_3mf(source: ByteSource, options: ReadOptions) -> ScanFile:
    toolpath = read_toolpath(source)
    records = []
    for number, (member, z_mm, layer_um, wait_s) in enumerate(toolpath.layers):
        load = partial(_load_layer, toolpath, number) if _has_vectors(member) else None
        records.append(LayerRecord(number, z_mm, load, layer_um, wait_s))
    if len(records) == 1 and not records[0].layer_um and not isnan(toolpath.bottom_mm):
        records[0] = records[0]._replace(layer_um=round(max(records[0].z_mm - toolpath.bottom_mm, 0) * 1e3, 6))
    assumptions = raw_layer.describe_skipped_fields(*profile.skipped_fields for profile in toolpath.profiles)
    records = raw_layer.merge_equal_heights(records)
    return ScanFile(source.label, records, toolpath.part_names, assumptions, header=toolpath)


def parse_layer_part(member: ByteSource) -> XmlDocument:
    document = XmlDocument(member, _SCHEMA)
    if get_local_name(document.root.tag) != "layer":
        raise member.make_error("is not a toolpath layer", "line 1")
    return document


def _has_vectors(member: ByteSource) -> bool:
    """Most layers have a vector in their first bytes. The others are parsed, so that none is wrongly skipped."""
    head = re.sub(rb"(?s)<!--.*?(-->|\Z)", b"", member.read_head(1 << 13))
    return bool(re.search(rb"<hatch\s|<point\s[^<]*<point\s", head) or len(_find_edges(parse_layer_part(member)).xy))


class _Edges(NamedTuple):
    """The straight lines of a layer, in scan order."""

    xy: Float64Array
    segment: IndexArray
    element: IndexArray  # The line's hatch or end point, as an index into all hatches followed by all points.
    segment_geometry: np.ndarray


def _find_edges(document: XmlDocument) -> _Edges:
    hatches, points, _, segments = document.tables.values()
    geometry = document.map_strings(segments.get_codes("type"), lambda name: _GEOMETRY_TYPES.get(name.lower(), -1))
    geometry = geometry.astype(int)
    document.require_rows(segments, geometry >= 0, "the type is not for a powder bed: use hatch, polyline or loop")
    hatch_segment, point_segment = document.find_parents("hatch", "segment"), document.find_parents("point", "segment")
    document.require_rows(hatches, geometry[hatch_segment] == GeometryType.HATCHES, "<hatch> is in a polyline or loop")
    document.require_rows(points, geometry[point_segment] != GeometryType.HATCHES, "<point> is in a hatch segment")
    is_empty = np.bincount(np.append(hatch_segment, point_segment), minlength=len(segments)) == 0
    for row in np.flatnonzero(is_empty)[:1000]:
        if re.search(rb"(?s)>.*<[A-Za-z]|binary", document.text[segments.start[row] : segments.stop[row]]):
            cause = "the segment's data is binary or unknown: export plain XML"
            raise document.source.make_line_error(cause, segments.start[row])
    # Each point starts a line to the next. A loop's last point starts one to its first, unless the two are equal.
    is_first, x, y = mark_changes(point_segment), points["x"], points["y"]
    end, is_last = np.arange(1, len(points) + 1), roll_rows(is_first, -1)
    end[is_last] = np.flatnonzero(is_first)
    has_line = ~is_last | ((geometry[point_segment] != GeometryType.OPEN) & ((x != x[end]) | (y != y[end])))
    lines = np.column_stack([x, y, x[end], y[end]])[has_line]
    xy = np.vstack([np.column_stack([hatches[name] for name in ("x1", "y1", "x2", "y2")]), lines])
    segment = np.append(hatch_segment, point_segment[has_line])
    element = np.append(np.arange(len(hatches)), len(hatches) + end[has_line])
    order = np.argsort(segment, kind="stable")
    return _Edges(xy[order], segment[order], element[order], geometry)


def _load_layer(toolpath: Toolpath, number: int) -> RawLayer:
    document = parse_layer_part(toolpath.layers[number].member)
    (hatches, points, _, segments), edges = document.tables.values(), _find_edges(document)
    profile_ids = _resolve_ids(document, "profile", toolpath.profile_by_uuid)
    document.require_rows(segments, profile_ids >= 0, "the segment's profileid refers to no profile")
    part = np.maximum(_resolve_ids(document, "part", toolpath.part_by_uuid), 0)
    used_ids, segment_profile = np.unique(profile_ids, return_inverse=True)
    profiles, vectors = [toolpath.profiles[index] for index in used_ids], _SplitEdges(document, edges)
    segment = edges.segment[vectors.edge]
    start, end = _evaluate_profiles(profiles, profile := segment_profile[segment], vectors)
    mean = {name: (start[name] + end[name]) / 2 for name in ("laserspeed", "spotradius", "laserfocus", "laserindex")}
    laser = fill_nan(segments["laserindex"][segment], fill_nan(mean["laserindex"], toolpath.default_laser))
    is_first, laser_index = mark_changes(segment), np.clip(laser, 0, 1e6).astype(np.int32)
    post_wait_us = shift_by_laser(roll_rows(is_first, -1) * end["postwaittime"], laser_index)
    kind = np.array([used.kind for used in profiles], int)[segment_profile]
    kind = np.where(kind >= 0, kind, np.where(edges.segment_geometry == GeometryType.HATCHES, Kind.HATCH, Kind.CONTOUR))
    strings = np.array(document.strings, object)
    attribute_codes = np.append(hatches.get_codes("*"), points.get_codes("*"))[edges.element[vectors.edge]]
    return RawLayer(
        np.clip(vectors.compute_coordinates(), -_MAX_COORDINATE, _MAX_COORDINATE) * toolpath.mm_per_unit,
        z_mm=toolpath.layers[number].z_mm,
        power_w=start["laserpower"],
        end_power_w=end["laserpower"] if np.ndim(end["laserpower"]) else np.nan,
        speed_mm_s=mean["laserspeed"],
        spot_um=mean["spotradius"] * 2e3,
        focus_mm=mean["laserfocus"],
        laser=laser,
        part=expand_column(part, segment),
        kind=expand_column(kind, segment),
        jump_speed_mm_s=start["jumpspeed"],
        pause_s=(is_first * start["prewaittime"] + post_wait_us) * 1e-6,
        pause_after_s=float(np.ravel(end["postwaittime"])[-1:].sum()) * 1e-6,
        barrier=_read_barriers(document, toolpath)[segment] * is_first if segments.has_field("lasersync") else 0,
        record=segment,
        geometry=expand_column(edges.segment_geometry, segment),
        origin=np.where(mark_changes(vectors.edge), RowOrigin.LISTED, RowOrigin.CONTINUATION),
        style=number,
        preset=expand_column(used_ids, profile),
        record_attributes=strings[segments.get_codes("*")][segment] if segments.has_field("*") else b"",
        vector_attributes=strings[attribute_codes] if (attribute_codes >= 0).any() else b"",
        assumptions=raw_layer.describe_skipped_fields(_list_private_attributes(document)),
        **{name: start[name] for name in scanlab.COLUMN_DEFAULTS},
    )


def _evaluate_profiles(profiles: list[Profile], index: IndexArray, vectors: _SplitEdges) -> list[dict[str, Any]]:
    """Return each profile attribute at the starts and at the ends of `vectors`, which use `profiles[index]`."""
    table = np.array([[*profile.values.values()] for profile in profiles]).reshape(-1, len(PROFILE_DEFAULTS))
    start = dict(zip(PROFILE_DEFAULTS, expand_columns(table, index), strict=True))
    ends, bounds = [start, dict(start)], defaultdict[tuple[str, str], Any](lambda: np.full((len(profiles), 2), np.nan))
    for row, profile in enumerate(profiles):
        for modifier in profile.modifiers:
            bounds[modifier.attribute, modifier.factor][row] = modifier.minimum, modifier.maximum
    for name, factor in sorted(key for key in bounds if key[0] in PROFILE_DEFAULTS):
        minimum, maximum = bounds[name, factor][index].T
        for values, fraction in zip(ends, vectors.compute_factors(factor), strict=True):
            values[name] = fill_nan(minimum + fraction * (maximum - minimum), values[name])
    return ends


def _read_barriers(document: XmlDocument, toolpath: Toolpath) -> np.ndarray:
    """Return a bit mask of lasers for each segment."""
    segments, groups = document.tables["segment"], toolpath.sync_groups
    is_defined = np.isin(segments["lasersync"], list(groups)) | np.isnan(segments["lasersync"])
    document.require_rows(segments, is_defined, "lasersync names no sync group")
    keys, inverse = np.unique(segments["lasersync"], return_inverse=True)
    return np.array([groups.get(key, 0) for key in keys.tolist()])[inverse]


def _list_private_attributes(document: XmlDocument) -> list[str]:
    """Return the names of the namespaced attributes of segments and their elements, none of which is modeled."""
    names = re.findall(rb"""\s(?!xmlns:)([\w.-]+:[\w.-]+)\s*=\s*["']""", b"".join(document.strings))
    return [name.decode() for name in dict.fromkeys(names)]


def _resolve_ids(document: XmlDocument, name: str, index_by_uuid: dict[str, int]) -> np.ndarray:
    """Resolve each segment's part or profile ID through the layer's table of UUIDs; -1 where it is undefined."""
    index_by_id = {
        document.parse_number(entry.get("id"), f"the {name}'s id"): index_by_uuid.get(entry.get("uuid", "").lower(), -1)
        for entry in document.root.iterfind(f"{{*}}{name}s/{{*}}{name}")
    }
    ids, inverse = np.unique(document.tables["segment"][f"{name}id"], return_inverse=True)
    return np.array([index_by_id.get(key, -1) for key in ids.tolist()], int)[inverse]


class _SplitEdges:
    """The vectors that result from splitting the edges at their <sub> points. Every factor is linear along each."""

    def __init__(self, document: XmlDocument, edges: _Edges) -> None:
        self.document, self.edges, self.edge = document, edges, np.arange(edge_count := len(edges.segment))
        hatches, points, self.subs, _ = document.tables.values()
        if not len(self.subs):
            return
        start, stop = np.append(hatches.start, points.start), np.append(hatches.stop, points.stop)
        order, t = np.argsort(start), self.subs["t"]
        parent = order[document.find_parents("sub", "hatch> or <point", ElementTable(start[order], stop[order], {}))]
        is_valid = (t > 0) & (t < 1) & (mark_changes(parent) | (t > roll_rows(t, 1)))
        document.require_rows(self.subs, is_valid, "t must increase, and be between 0 and 1")
        edge_by_element = np.full(len(start), -1)
        edge_by_element[edges.element] = self.edge
        self.is_sub_used = edge_by_element[parent] >= 0
        # Before sorting, the knots are all edge starts, then the <sub> points, then all edge ends.
        knot_edge = np.concatenate([self.edge, edge_by_element[parent][self.is_sub_used], self.edge])
        self.knot_order = np.argsort(knot_edge, kind="stable")
        self.knot_t = np.concatenate([np.zeros(edge_count), t[self.is_sub_used], np.ones(edge_count)])[self.knot_order]
        self.knot_edge, self.start_knot = knot_edge[self.knot_order], np.flatnonzero(self.knot_t < 1)
        self.edge = self.knot_edge[self.start_knot]

    def compute_coordinates(self) -> Float64Array:
        if not len(self.subs):
            return self.edges.xy
        xy, t = self.edges.xy[self.knot_edge], self.knot_t[:, None]
        knots = xy[:, :2] * (1 - t) + xy[:, 2:] * t
        return np.hstack([knots[self.start_knot], knots[self.start_knot + 1]])

    def compute_factors(self, factor: str) -> tuple[Float64Array, Float64Array]:
        """Return the factor at the start and at the end of each vector; NaN where its element has none."""
        (hatches, points, subs, _), names = self.document.tables.values(), (factor, f"{factor}1", f"{factor}2")
        for table, name in (*product((hatches, points), names), (subs, factor)):
            if table.has_field(name):
                self.document.require_rows(table, ~(abs(table[name] - 0.5) > 0.5), f"{name} must be from 0 to 1")
        constant, start, end = (np.append(hatches[name], points[name])[self.edges.element] for name in names)
        start, end = fill_nan(start, constant), fill_nan(end, constant)
        if not len(subs):
            return start, end
        knots = np.concatenate([start, subs[factor][self.is_sub_used], end])[self.knot_order]
        is_set, has_ends = ~np.isnan(knots), ~np.isnan(start + end)[self.knot_edge]
        if is_set.any() and not is_set.all():
            position = 2 * self.knot_edge + self.knot_t
            knots = np.where(has_ends, np.interp(position, position[is_set], knots[is_set]), np.nan)
        return knots[self.start_knot], knots[self.start_knot + 1]
