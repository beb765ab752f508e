"""Edits the powers of an America Makes (OASIS) layer, and keeps the rest of its text."""

import re
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.indexing import enumerate_groups, find_unique_rows
from meltpool_fast.io.scan.columns import fill_nan, find_groups, mark_changes
from meltpool_fast.io.scan.oasis.document import LayerDocument
from meltpool_fast.io.scan.oasis.elements import format_trajectories, make_element, make_point_cells, make_text_element
from meltpool_fast.io.scan.raw_layer import RawLayer
from meltpool_fast.io.tables import formatting
from meltpool_fast.io.tables.formatting import format_blocks, make_block, make_cell, make_string_cell, mask_values

_UNCHANGED_COLUMNS = ("xy_mm", "z_mm", "start_s", "spot_um", "laser")
_UNCHANGED_SETTINGS = ("laser_on_delay_s", "laser_off_delay_s", "skywriting_mode")


class _Edit(NamedTuple):
    """Replaces a byte range by a prefix and a number in each copy of an element. NaN replaces it by nothing."""

    span: tuple[int, int]
    prefix: bytes
    values: np.ndarray | float


def update_document(document: LayerDocument, raw: RawLayer, source: RawLayer) -> bytes | None:
    """Return the source document with new powers and with vectors split into steps, or None if more has changed.

    `raw` is the layer to write, and `source` is the layer that was read from `document`.
    """
    if raw.has_end_pause or not _has_only_power_changes(raw, source):
        return None
    beam_segment, beam_traveler, beam_index = document.enumerate_beams()
    raw = raw.select(np.argsort(raw.style, kind="stable"))
    beam = raw.get_array("style")
    step_counts, segment_counts = np.bincount(beam), np.ones(len(document.segments), int)
    segment_counts[beam_segment] = step_counts
    profiles_end, styles_end = document.profiles.stop[-1], document.styles.stop[-1]
    start, stop = document.trajectories.start[0], document.trajectories.stop[-1]
    # Lasers that follow each other must be split identically, and the lists must be in the schema's order.
    if not np.array_equal(segment_counts[beam_segment], step_counts) or not profiles_end < styles_end <= start:
        return None
    segment, step_index = enumerate_groups(segment_counts)
    row = (np.cumsum(segment_counts) - segment_counts)[beam_segment[beam]] + enumerate_groups(step_counts)[1]
    end_mm, power_w = document.xy_mm[segment, 2:], np.full((len(segment), beam_index.max() + 1), np.nan)
    end_mm[row], power_w[row, beam_index[beam]] = raw.xy_mm[:, 2:], raw.power_w
    # A step that ends inside a vector gets a copy of its velocity profile that has no polygon delay.
    style, profile = document.segment_style[segment], document.segment_profile[segment]
    is_cut = (step_index + 1 < segment_counts[segment]) & (document.profiles["PolygonDelay"][profile] > 0)
    is_new_power = raw.power_w != document.travelers["Power"][beam_traveler][beam]
    is_changed = is_cut | (np.bincount(row, is_new_power, len(segment)) > 0)
    copies, copy_index = find_unique_rows(*power_w[is_changed].T, is_cut[is_changed], style[is_changed])
    # The ID suffixes start above those of any copies from an earlier edit.
    suffix = np.full(len(segment), np.nan)
    suffix[is_changed] = len(document.styles) + copy_index
    text = document.text
    return b"".join(
        (
            text[:profiles_end],
            _copy_profiles(document, np.unique(profile[is_cut]).tolist()),
            text[profiles_end:styles_end],
            _copy_styles(document, copies),
            text[styles_end:start],
            _format_steps(document, segment, suffix, end_mm),
            text[stop:],
        )
    )


def _has_only_power_changes(raw: RawLayer, source: RawLayer) -> bool:
    first, last = find_groups(mark_changes(raw.get_array("style")))
    merged = raw.select(first).with_fields(xy_mm=np.hstack([raw.xy_mm[first, :2], raw.xy_mm[last, 2:]]))
    if not np.array_equal(merged.style, source.style):
        return False
    is_stationary = (source.xy_mm[:, :2] == source.xy_mm[:, 2:]).all(axis=1)
    differences = [getattr(merged, name) - getattr(source, name) for name in _UNCHANGED_COLUMNS]
    differences += [getattr(raw, name) - source.get_array(name)[raw.get_array("style")] for name in _UNCHANGED_SETTINGS]
    is_same_speed = is_stationary | np.isclose(merged.speed_mm_s, source.speed_mm_s, rtol=1e-9)
    return bool(is_same_speed.all()) and all(np.all(abs(fill_nan(values, 0.0)) <= 1e-6) for values in differences)


def _format_steps(document: LayerDocument, segment: np.ndarray, suffix: np.ndarray, end_mm: np.ndarray) -> bytes:
    """Format the trajectories, with one <Segment> for each step of the source's `segment`."""
    strings, segments, paths, trajectories = document.strings, document.segments, document.paths, document.trajectories
    used_paths = np.unique(document.segment_path)
    trajectory = document.path_trajectory[used_paths]
    segment_cells = [
        make_text_element("SegmentID", segments["SegmentID"][segment], strings),
        make_string_cell("<SegStyle>", segments["SegStyle"][segment], strings),
        make_cell("_", suffix),
        make_cell("</SegStyle>"),
        *make_point_cells("End", end_mm, "</Segment>\n"),
    ]
    path_cells = [
        make_text_element(name, mask_values(mark_changes(trajectory), trajectories[name][trajectory]), strings)
        for name in trajectories.columns
    ]
    path_cells.append(make_cell("<Path>"))
    path_cells += [make_text_element(name, paths[name][used_paths], strings) for name in ("Type", "Tag")]
    start_cells = [make_element("SkyWritingMode", paths["SkyWritingMode"][used_paths], 0)]
    start_cells += make_point_cells("Start", document.xy_mm[mark_changes(document.segment_path), :2], "\n")
    return format_trajectories(document.segment_path[segment], segment_cells, trajectory, path_cells, start_cells)


def _find_values(document: LayerDocument, name: bytes, start: int, stop: int) -> list[tuple[int, int]]:
    """Return the byte range of the text of each element `name` in a byte range, without surrounding spaces."""
    pattern = re.compile(rb"(?i)<(?:\w+:)?%b>\s*([^<]*?)\s*</" % name)
    return [match.span(1) for match in pattern.finditer(document.text, start, stop)]


def _append_suffix(spans: list[tuple[int, int]], values: np.ndarray | float) -> list[_Edit]:
    return [_Edit((stop, stop), b"_", values) for _, stop in spans[:1]]


def _format_copies(document: LayerDocument, start: int, stop: int, count: int, edits: list[_Edit]) -> bytes:
    cells = [make_cell("\n")]
    for (begin, end), prefix, values in sorted(edits, key=lambda edit: edit.span):
        cells += make_cell(document.text[start:begin]), make_cell(prefix, values, formatting.SETTING_DECIMALS)
        start = end
    return format_blocks(make_block(count, *cells, make_cell(document.text[start:stop])))


def _copy_profiles(document: LayerDocument, indices: list[int]) -> bytes:
    """Copy velocity profiles, with a polygon delay of 0."""
    copies, profiles = [], document.profiles
    for start, stop in zip(profiles.start[indices].tolist(), profiles.stop[indices].tolist(), strict=True):
        edits = _append_suffix(_find_values(document, b"ID", start, stop), len(profiles))
        edits += [_Edit(span, b"", 0.0) for span in _find_values(document, b"PolygonDelay", start, stop)]
        copies.append(_format_copies(document, start, stop, 1, edits))
    return b"".join(copies)


def _copy_styles(document: LayerDocument, copies: np.ndarray) -> bytes:
    """Each row of `copies` has the powers of a style's powered travelers, whether it ends at a cut, and the style."""
    texts, styles, travelers = [], document.styles, document.travelers
    for first, last in zip(*find_groups(mark_changes(copies[:, -1])), strict=True):
        rows, style = np.arange(first, last + 1), int(copies[first, -1])
        start, stop = int(styles.start[style]), int(styles.stop[style])
        members = np.arange(*document.traveler_style.searchsorted([style, style + 1]))
        ranges = list(zip(travelers.start[members].tolist(), travelers.stop[members].tolist(), strict=True))
        # The style's own ID is outside its travelers.
        spans = _find_values(document, b"ID", start, stop)
        spans = [span for span in spans if not any(begin < span[0] < end for begin, end in ranges)]
        edits = _append_suffix(spans, len(styles) + rows)
        profile_suffix = mask_values(copies[rows, -2], len(document.profiles))
        edits += _append_suffix(_find_values(document, b"VelocityProfileID", start, stop), profile_suffix)
        for index, member in enumerate(np.flatnonzero(travelers["Power"][members] != 0).tolist()):
            edits += [
                _Edit(span, b"", copies[rows, index]) for span in _find_values(document, b"Power", *ranges[member])
            ]
        texts.append(_format_copies(document, start, stop, len(rows), edits))
    return b"".join(texts)
