"""Seeded random parts that are small enough for the solver: walls, ribs, pins, overhangs and supports, cold or hot."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast._utils.indexing import enumerate_groups
from meltpool_fast.engines.base import EngineOptions
from meltpool_fast.materials import load_material
from meltpool_fast.scan import patterns
from meltpool_fast.scan.build import Build
from meltpool_fast.scan.hatching import Hatching
from meltpool_fast.scan.path import ScanPath
from meltpool_fast.scan.timing import JumpTiming
from meltpool_fast.thermal.interlayer import Chamber
from meltpool_fast.training.random_patterns import draw_log_uniform, draw_outline
from meltpool_fast.validation.processes import PROCESSES, Process

_HEIGHT_UM = 1600
# The fraction of the cases that start hot, as in a tall or poorly supported part, and their highest normalized preheat.
_HOT_FRACTION, _MAX_PREHEAT = 0.55, 0.7
_UNUSUAL_PROCESS_FRACTION, _PULSED_FRACTION = 0.2, 0.12

type _Layers = list[Float64Array]


class PartCase(NamedTuple):
    kind: str
    alloy: str
    top_layer: Build
    options: EngineOptions


class _Part:
    """Draws the vectors of each layer of one part, from the bottom up."""

    def __init__(self, rng: Generator, process: Process) -> None:
        self._rng, self._hatch_mm, self._layer_mm = rng, process.hatch_mm, process.layer_um / 1e3
        self._layer_count, self._length_mm = int(_HEIGHT_UM / process.layer_um), rng.uniform(1.5, 3)
        self._overhang_count = int(draw_log_uniform(rng, 1, max(600 / process.layer_um, 8)))
        self._hatching = Hatching(process.hatch_mm, rng.uniform(0, 360), float(rng.choice([67, 67, 90])))
        self._scan_order = ([0], [0, 1], [1, 0])[rng.integers(3)]

    def draw_wall(self) -> _Layers:
        return [self._make_lines(self._length_mm, int(self._rng.integers(1, 6)))] * self._layer_count

    def draw_flat_overhang(self) -> _Layers:
        track_count = int(self._rng.integers(5, 12))
        pillar, overhang = self._make_lines(0.8, track_count), self._make_lines(self._length_mm, track_count)
        return [pillar] * self._layer_count + [overhang] * self._overhang_count

    def draw_ledge(self) -> _Layers:
        wall, ledge = (self._make_lines(self._length_mm, count) for count in (3, int(self._rng.integers(5, 10))))
        top = ledge if self._rng.random() < 0.5 else patterns.reverse(ledge)
        return [wall] * self._layer_count + [top] * self._overhang_count

    def draw_fins(self) -> _Layers:
        fin, pitch_mm = self._make_lines(self._length_mm, 3), 2 * self._hatch_mm + self._rng.uniform(0.3, 0.5)
        rib = patterns.place(self._make_lines(pitch_mm + 2 * self._hatch_mm, 2), -self._hatch_mm, 0, 90)
        return [np.vstack([fin, patterns.place(fin, 0, pitch_mm), rib])] * self._layer_count

    def draw_pin(self) -> _Layers:
        corners_mm = draw_outline(self._rng) * self._rng.uniform(0.25, 1)
        return [self._fill_outline(corners_mm, index) for index in range(self._layer_count)]

    def draw_rib(self) -> _Layers:
        corners_mm = self._draw_rib_outline()
        return [self._fill_outline(corners_mm, index) for index in range(self._layer_count)]

    def draw_slope(self) -> _Layers:
        """A rib that leans in any direction, down to about 10 degrees from the plate."""
        corners_mm, angle = self._draw_rib_outline(), self._rng.uniform(0, 2 * np.pi)
        step_mm = min(draw_log_uniform(self._rng, 0.5, 6) * self._layer_mm, 0.4 * np.ptp(corners_mm[:, 1]))
        offset_mm = step_mm * np.array([np.cos(angle), np.sin(angle)])
        return [self._fill_outline(corners_mm + index * offset_mm, index) for index in range(self._layer_count)]

    def draw_cone(self) -> _Layers:
        corners_mm, growth = self._draw_rib_outline(), draw_log_uniform(self._rng, 0.5, 6) * self._layer_mm
        scales = np.maximum(1 - growth * np.arange(self._layer_count)[::-1], 0.3)
        return [self._fill_outline(corners_mm * scale, index) for index, scale in enumerate(scales)]

    def draw_supported_slab(self) -> _Layers:
        """A grid of single tracks, usually with a few solid layers on it."""
        corners_mm, pitch_mm = self._draw_rib_outline(), self._rng.uniform(0.4, 1.2)
        edges_mm = patterns.polyline(corners_mm)
        lines = [Hatching(pitch_mm, angle_deg).fill_outlines(edges_mm) for angle_deg in (0, 90)]
        slab_count = self._overhang_count if self._rng.random() < 0.8 else 0
        slab = [self._fill_outline(corners_mm, index) for index in range(slab_count)]
        return [np.vstack([edges_mm, *lines])] * self._layer_count + slab

    def _make_lines(self, length_mm: float, track_count: int) -> Float64Array:
        return patterns.serpentine(length_mm, track_count, self._hatch_mm)

    def _draw_rib_outline(self) -> Float64Array:
        width_mm = draw_log_uniform(self._rng, 0.5, 1.8)
        half_sizes_mm = np.array([self._rng.uniform(15, 35) * self._hatch_mm / max(width_mm, 0.9), width_mm]) / 2
        rectangle = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
        corners = draw_outline(self._rng) * 1.15 if self._rng.random() < 0.5 else rectangle
        corners_mm: Float64Array = corners * half_sizes_mm
        return corners_mm

    def _fill_outline(self, corners_mm: Float64Array, layer: int) -> Float64Array:
        edges_mm = patterns.polyline(corners_mm)
        scans = self._hatching.fill_outlines(edges_mm, layer), edges_mm
        return np.vstack([scans[index] for index in self._scan_order]) if len(scans[0]) else edges_mm


PART_KINDS: frozendict[str, Callable[[_Part], _Layers]] = frozendict(
    {
        "Walls of one to five tracks": _Part.draw_wall,
        "Flat overhangs": _Part.draw_flat_overhang,
        "Ledges": _Part.draw_ledge,
        "Fins with a slot": _Part.draw_fins,
        "Pins": _Part.draw_pin,
        "Ribs": _Part.draw_rib,
        "Leaning ribs": _Part.draw_slope,
        "Inverted cones": _Part.draw_cone,
        "Supports, and slabs on them": _Part.draw_supported_slab,
    }
)


def draw_part_case(seed: int) -> PartCase:
    """Return a random case. Any 45 consecutive seeds cover every kind in every alloy."""
    rng, variant_rng = np.random.default_rng(seed), np.random.default_rng((seed, 2))
    kind, alloy = list(PART_KINDS)[seed % len(PART_KINDS)], list(PROCESSES)[seed % len(PROCESSES)]
    process, variant = _draw_process(rng, alloy), variant_rng.random()
    if variant < _UNUSUAL_PROCESS_FRACTION:
        process = _draw_unusual_process(variant_rng, process)
    placement, jumps = rng.uniform(0, (5, 5, 360)), JumpTiming(delay_s=float(rng.choice([1e-4, 5e-4, 5e-4, 1e-3])))
    power_w, speed_mm_s, spot_um, _, layer_um = process
    make_path = partial(
        ScanPath.from_vectors, power_w=power_w, speed_mm_s=speed_mm_s, spot_um=spot_um, layer_um=layer_um
    )
    layers = [patterns.place(xy_mm, *placement) for xy_mm in PART_KINDS[kind](_Part(rng, process))]
    paths = [make_path(xy_mm, jumps=jumps) for xy_mm in layers]
    if variant > 1 - _PULSED_FRACTION:
        paths[-1] = make_path(**_draw_exposures(variant_rng, paths[-1]))
    material, preheat = load_material(alloy), rng.uniform(0, _MAX_PREHEAT) * (rng.random() < _HOT_FRACTION)
    preheat_k = float(material.invert_potential(preheat * material.solidus_potential_w_mm))
    options = EngineOptions(preheat_k=preheat_k, chamber=Chamber(recoat_s=10), threads=1)
    return PartCase(kind, alloy, Build.from_paths(paths)[-1:], options)


def _draw_process(rng: Generator, alloy: str) -> Process:
    """Vary a production process. Some are slow with less power, as for contours and supports, or have thick layers."""
    power_w, speed_mm_s, spot_um, hatch_mm, layer_um = PROCESSES[alloy][rng.integers(2)]
    slowdown = draw_log_uniform(rng, 1, 4) if rng.random() < 0.3 else 1
    return Process(
        power_w * rng.uniform(0.55, 1.2) / slowdown**0.6,
        speed_mm_s * rng.uniform(0.8, 1.4) / slowdown,
        spot_um * rng.uniform(0.85, 1.2),
        hatch_mm * rng.uniform(0.85, 1.15),
        layer_um if rng.random() < 0.6 else round(draw_log_uniform(rng, 20, 100)),
    )


def _draw_unusual_process(rng: Generator, process: Process) -> Process:
    """Return a process that is very slow or powerful, or whose hatch is sparse or dense."""
    speed_gain = draw_log_uniform(rng, 0.03, 2.5)
    power_w = min(process.power_w * speed_gain**0.4 * draw_log_uniform(rng, 0.6, 2.5), 700)
    hatch_mm = process.hatch_mm * draw_log_uniform(rng, 0.7, 3)
    return process._replace(power_w=power_w, speed_mm_s=process.speed_mm_s * speed_gain, hatch_mm=hatch_mm)


def _draw_exposures(rng: Generator, path: ScanPath) -> dict[str, Any]:
    """Return the `from_vectors` arguments of point exposures along `path`, at its pace or with long pauses."""
    counts = np.ceil(path.length_mm / rng.uniform(0.03, 0.12)).astype(np.intp)
    rows, index = enumerate_groups(counts)
    fraction, period_s = (index + 0.5) / counts[rows], (path.duration_s / counts)[rows]
    start_mm, end_mm = path.xy_mm[rows, :2], path.xy_mm[rows, 2:]
    spots_mm = start_mm + fraction[:, None] * (end_mm - start_mm)
    slowdown = draw_log_uniform(rng, 1, 8) if rng.random() < 0.3 else 1
    start_s = slowdown * (path.start_s[rows] + index * period_s)
    return {"xy_mm": np.tile(spots_mm, 2), "start_s": start_s, "exposure_s": rng.uniform(0.6, 0.95) * period_s}
