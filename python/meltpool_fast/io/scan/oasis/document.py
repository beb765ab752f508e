"""One layer of America Makes (OASIS) XML, with its references resolved."""

import re
from collections.abc import Mapping
from functools import cached_property
from math import isnan

import numpy as np

from meltpool_fast._utils.array_types import Float64Array, IndexArray
from meltpool_fast._utils.indexing import enumerate_groups, sum_preceding
from meltpool_fast.io.byte_source import ByteSource
from meltpool_fast.io.scan import columns
from meltpool_fast.io.scan.columns import mark_changes
from meltpool_fast.io.scan.xml_document import Element, ElementTable, XmlDocument, get_local_name
from meltpool_fast.scan.path import MAX_MM

DELAYS = ("LaserOnDelay", "LaserOffDelay", "JumpDelay", "MarkDelay", "PolygonDelay")  # In the schema's order.
_SCHEMA = {
    "Segment": {"X": "N", "Y": "N", "SegStyle": "t", "SegmentID": "t"},
    "Start": {"X": "N", "Y": "N"},
    "Path": {"Type": "t", "Tag": "t", "SkyWritingMode": "n"},
    "Trajectory": {"TrajectoryID": "t", "PathProcessingMode": "t"},
    "SegmentStyle": {"ID": "t", "VelocityProfileID": "t"},
    "Traveler": {"ID": "t", "SyncDelay": "n", "Power": "n", "SpotSize": "n", "On": "t"},
    "VelocityProfile": {"ID": "t", "Velocity": "N", "Mode": "t", **dict.fromkeys(DELAYS, "n")},
}
MAX_BEAMS = 16
# A comment before the root holds the values that the schema has no valid element for.
_ANNOTATION = re.compile(rb"\s*<!--meltpool_fast((?: \w+=\S+?)*)-->")


class LayerDocument(XmlDocument):
    """A traveler is one laser's settings in a segment style."""

    def __init__(self, source: ByteSource) -> None:
        super().__init__(source, _SCHEMA)
        self.segments, self.paths, self.trajectories = (self.tables[name] for name in ("Segment", "Path", "Trajectory"))
        self.styles, self.travelers = self.tables["SegmentStyle"], self.tables["Traveler"]
        self.profiles = self.tables["VelocityProfile"]
        header = next((child for child in self.root if _get_lowercase_name(child) == "header"), None)
        if _get_lowercase_name(self.root) != "layer" or header is None:
            raise source.make_error("is not an America Makes scan layer, which has a <Header> in a <Layer>", "line 1")
        self._header_texts = {_get_lowercase_name(child): child.text for child in header}
        self.segment_path = self.find_parents("Segment", "Path")
        self.path_trajectory = self.find_parents("Path", "Trajectory")
        self.segment_style = self.resolve_references(self.segments, "SegStyle", self.styles)
        self.traveler_style = self.find_parents("Traveler", "SegmentStyle")
        self.require_rows(self.travelers, ~(self.travelers["Power"] < 0), "Power is negative")
        self.powered_travelers = np.flatnonzero(self.travelers["Power"] != 0)
        # The number of powered travelers in each style. A style with none is a jump.
        self.beam_counts = np.bincount(self.traveler_style[self.powered_travelers], minlength=len(self.styles))
        self.require_rows(self.styles, self.beam_counts <= MAX_BEAMS, f"the style has over {MAX_BEAMS} travelers")

    def get_header_value(self, name: str, default: float, minimum: float) -> float:
        return self.parse_number(self._header_texts.get(name.lower()), name, default, minimum)

    def get_annotation(self, name: str, default: float, minimum: float) -> float:
        match = _ANNOTATION.match(self.text, self.prolog_size)
        texts = dict(re.findall(r"(\w+)=(\S+)", match[1].decode("ascii", "replace"))) if match else {}
        return self.parse_number(texts.get(name), name, default, minimum)

    @property
    def has_unassigned_jump(self) -> bool:
        """Whether a path opens with a jump that names no traveler, which the schema forbids."""
        opening_style = self.segment_style[mark_changes(self.segment_path)]
        return not np.isin(opening_style, self.traveler_style).all()

    @cached_property
    def segment_profile(self) -> IndexArray:
        is_style_used = np.bincount(self.segment_style, minlength=len(self.styles)) > 0
        style_profile = self.resolve_references(self.styles, "VelocityProfileID", self.profiles, is_style_used)
        return style_profile[self.segment_style]

    @cached_property
    def xy_mm(self) -> Float64Array:
        """Each segment starts at the end of the previous one, or at its path's start."""
        start_counts = np.bincount(self.find_parents("Start", "Path"), minlength=len(self.paths))
        self.require_rows(self.paths, start_counts == 1, "<Path> needs one <Start>")
        starts, ends, path = self.tables["Start"], self.segments, self.segment_path
        for points in (starts, ends):
            is_in_range = np.maximum(abs(points["X"]), abs(points["Y"])) <= MAX_MM
            self.require_rows(points, is_in_range, f"X or Y is beyond {MAX_MM:g} mm")
        is_first = mark_changes(path)
        x0, y0 = (np.where(is_first, starts[axis][path], columns.roll_rows(ends[axis], 1)) for axis in "XY")
        return np.column_stack([x0, y0, ends["X"], ends["Y"]])

    def enumerate_beams(self) -> tuple[IndexArray, IndexArray, IndexArray]:
        """Return the segment, the traveler and its index in its style, for each powered traveler of each segment."""
        segment, index = enumerate_groups(self.beam_counts[self.segment_style])
        first_traveler = sum_preceding(self.beam_counts)[self.segment_style[segment]]
        return segment, self.powered_travelers[first_traveler + index], index

    def resolve_references(
        self, table: ElementTable, name: str, target: ElementTable, is_required: np.ndarray | bool = True
    ) -> IndexArray:
        """Return the row of `target` whose ID is in the field `name` of each row of `table`."""
        row_by_code, codes = np.full(len(self.strings), -1), table.get_codes(name)
        row_by_code[target.get_codes("ID")[::-1]] = np.arange(len(target))[::-1]
        row_by_code[-1] = -1
        rows = row_by_code[codes]
        if not (is_valid := (rows >= 0) | ~np.asarray(is_required)).all():
            value = self.get_string(codes[is_valid.argmin()])
            self.require_rows(table, is_valid, f"{name} {value[:30]!r} is not defined")
        return rows


def _get_lowercase_name(element: Element) -> str:
    return get_local_name(element.tag).lower()


def replace_annotation(text: bytes, prolog_size: int, values: Mapping[str, float]) -> bytes:
    """Return a document whose annotation has those of `values` that are not NaN."""
    match = _ANNOTATION.match(text, prolog_size)
    pairs = "".join(f" {name}={float(value)!r}" for name, value in values.items() if not isnan(value))
    comment = f"\n<!--meltpool_fast{pairs}-->".encode() if pairs else b""
    return text[:prolog_size] + comment + text[match.end() if match else prolog_size :]
