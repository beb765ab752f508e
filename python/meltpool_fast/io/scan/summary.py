"""Summarizes a scan file: its contents, its missing settings and its scan time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from meltpool_fast import _core
from meltpool_fast.io.scan.columns import find_unique_labels
from meltpool_fast.io.scan.loader import ASSUMED_JUMP_SPEED, LayerLoader
from meltpool_fast.io.scan.raw_layer import GeometryType, RowOrigin
from meltpool_fast.io.scan.timing import DEFAULT_JUMPS
from meltpool_fast.scan.path import Kind, compute_lengths_mm

_MISSING_KEYS = ("power_w", "speed_mm_s", "exposure_s", "hatches", "jump_timing", "spot_um", "layer_um")


def _merge_ranges(ranges: Sequence[tuple[float, float]]) -> list[float] | None:
    minimum, maximum = min((low for low, _ in ranges), default=np.inf), max((high for _, high in ranges), default=0)
    return [round(minimum, 6) + 0.0, round(maximum, 6) + 0.0] if minimum <= maximum else None


def summarize_layers(loader: LayerLoader, numbers: Sequence[int]) -> dict[str, Any]:
    """Vector counts and lengths include unpowered geometry, and exclude jumps, spots and repeats."""
    vector_counts, spot_count, length_mm, scan_s, laser_on_s = np.zeros(len(Kind), int), 0, 0.0, 0.0, 0.0
    ranges, assumptions = defaultdict(list), dict.fromkeys(loader.file.assumptions)
    lasers, parts, missing = set[int](), set[int](), set[str]()
    for number in numbers:
        raw = loader.load_raw_layer(number)
        origin, is_spot = raw.get_array("origin"), raw.get_array("geometry") == GeometryType.SPOTS
        kinds = raw.get_array("kind")[(origin == RowOrigin.LISTED) & ~is_spot]
        vector_counts += np.bincount(kinds.astype(int), minlength=len(Kind))
        spot_count += int(np.count_nonzero(is_spot))
        length_mm += float(compute_lengths_mm(raw.xy_mm).sum(where=origin != RowOrigin.REPEAT))
        for axis, values in zip("xyz", (*raw.xy_mm.reshape(-1, 2).T, raw.z_mm), strict=True):
            ranges[axis].append(_core.scan.find_range(values, -np.inf))
        # Placeholders for missing settings allow validating the rest, and timing a layer that only has no power.
        path = loader.make_path(raw, layer_missing := set[str]())
        for attribute in ("power_w", "end_power_w", "speed_mm_s", "spot_um", "layer_um"):
            if (name := attribute.removeprefix("end_")) not in layer_missing:
                ranges[name].append(_core.scan.find_range(getattr(path, attribute), above=0.0))
        missing |= layer_missing | ({"hatches"} if path.bare_outline else set())
        assumptions |= dict.fromkeys(path.assumptions)
        lasers |= find_unique_labels(raw.laser)
        parts |= find_unique_labels(raw.part)
        if len(path):
            scan_s += float(path.end_s.max() - min(path.start_s.min(), 0))
            laser_on_s += float(path.duration_s.sum(where=path.power_w + path.end_power_w > 0))
    missing |= {name for name in ("spot_um", "layer_um") if numbers and _merge_ranges(ranges[name]) is None}
    default_timing = (str(DEFAULT_JUMPS), ASSUMED_JUMP_SPEED.format(DEFAULT_JUMPS.speed_mm_s))
    if loader.options.jumps is None and any(assumption.endswith(default_timing) for assumption in assumptions):
        missing.add("jump_timing")
    is_timed = missing.isdisjoint(("speed_mm_s", "exposure_s"))
    return {
        "file": loader.file.label,
        "format": loader.file.format_title,
        "layers": len(numbers),
        "layer_range": [numbers[0], numbers[-1]] if numbers else None,
        "vectors": int(vector_counts.sum()),
        "vectors_by_kind": {kind.name.lower(): int(vector_counts[kind]) for kind in Kind},
        "spots": spot_count,
        "marked_length_mm": round(length_mm, 6),
        "bounds_mm": {axis: _merge_ranges(ranges[axis]) for axis in "xyz"} if numbers else None,
        **{name: _merge_ranges(ranges[name]) for name in ("power_w", "speed_mm_s", "spot_um", "layer_um")},
        "lasers": sorted(lasers),
        "parts": {str(part): loader.file.part_names.get(part, "") for part in sorted(parts)},
        "scan_time_s": round(scan_s, 9) if is_timed else None,
        "laser_on_time_s": round(laser_on_s, 9) if is_timed else None,
        "missing": [name for name in _MISSING_KEYS if name in missing],
        "assumptions": list(assumptions),
    }
