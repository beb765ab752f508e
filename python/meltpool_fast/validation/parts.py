"""Validates the part-aware model: within a layer against the solver, and between layers against finite volumes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float64Array
from meltpool_fast.api import predict, simulate
from meltpool_fast.engines.surrogate import SurrogateEngine
from meltpool_fast.materials import ROOM_TEMP_K
from meltpool_fast.results.result import Result
from meltpool_fast.scan import patterns
from meltpool_fast.scan.build import Build
from meltpool_fast.scan.path import ScanPath
from meltpool_fast.surrogate.sizes import TEMPERATURE_COLUMN
from meltpool_fast.thermal.interlayer import Chamber
from meltpool_fast.validation.axisymmetric import AxisymmetricSolver
from meltpool_fast.validation.processes import PROCESSES, Process


def _make_build(layers: list[Float64Array], process: Process) -> Build:
    power_w, speed_mm_s, spot_um, _, layer_um = process
    paths = [ScanPath.from_vectors(xy_mm, power_w, speed_mm_s, spot_um=spot_um, layer_um=layer_um) for xy_mm in layers]
    return Build.from_paths(paths)


def _hatch_rectangle(length_mm: float, width_mm: float, process: Process) -> Float64Array:
    return patterns.serpentine(length_mm, max(round(width_mm / process.hatch_mm), 2), process.hatch_mm)


def _count_layers(height_mm: float, process: Process) -> int:
    return round(1e3 * height_mm / process.layer_um)


def _make_pin(process: Process) -> list[Float64Array]:
    disc = patterns.disc(1, process.hatch_mm)
    return [patterns.place(disc, angle_deg=67 * i) for i in range(_count_layers(2.4, process))]


def _make_flat_overhang(process: Process, layer_count: int) -> list[Float64Array]:
    pillar = [_hatch_rectangle(1, 1, process)] * _count_layers(1.2, process)
    return pillar + [_hatch_rectangle(2.5, 1, process)] * layer_count


# Each function returns the vectors of every layer. The last layer is evaluated.
SHAPES: Mapping[str, Callable[[Process], list[Float64Array]]] = {
    "0.4 mm wall": lambda p: [_hatch_rectangle(4, 0.4, p)] * _count_layers(2.4, p),
    "1 mm pin": _make_pin,
    "45° overhang": lambda p: [
        _hatch_rectangle(1 + i * p.layer_um / 1e3, 1.2, p) for i in range(_count_layers(1.6, p))
    ],
    "flat overhang, layer 1": lambda p: _make_flat_overhang(p, 1),
    "flat overhang, layer 2": lambda p: _make_flat_overhang(p, 2),
    "flat overhang, layer 4": lambda p: _make_flat_overhang(p, 4),
}
ERROR_TARGETS = np.array([0.1, 0.05])
# The alloy, the recoat time in s, and the radius in mm as a function of the height.
ROUND_PARTS: Mapping[str, tuple[str, float, Callable[[float], float]]] = {
    "Pillar of 2 mm": ("IN625", 10, lambda _: 1),
    "Pillar of 5 mm": ("Ti-6Al-4V", 3, lambda _: 2.5),
    "Inverted cone, 45° from 2 mm": ("IN625", 10, lambda z_mm: 1 + z_mm),
    "Inverted cone, 30° from 1 mm": ("316L", 5, lambda z_mm: 0.5 + 0.577 * z_mm),
}
_ROUND_PART_PROCESS = Process(195, 800, 80, 0.1, 40)


class ShapeErrors(NamedTuple):
    """The solver's mean pre-scan rise in K and mean depth in µm, and the relative errors of two models."""

    reference: Float64Array
    part_aware: Float64Array
    half_space: Float64Array
    in_range_fraction: float


def compute_shape_errors(alloy: str, shape: str) -> ShapeErrors:
    """The rise excludes interlayer heat. Each model's depth is compared on the points at which it has a size."""
    process = PROCESSES[alloy][0]
    top = _make_build(SHAPES[shape](process), process)[-1:]
    solution = simulate(top, alloy, threads=1)
    start_k = solution.conditions[top.layer_numbers[0]].start_k

    def compute_means(result: Result, rows: BoolArray | slice) -> Float64Array:
        return np.array([result[TEMPERATURE_COLUMN].mean() - start_k, result["depth_um"][rows].mean()])

    predictions = predict(top, alloy, threads=1), predict(top[0], alloy, preheat_k=start_k, threads=1)
    part_aware, half_space = (
        compute_means(each, each["in_range"]) / compute_means(solution, each["in_range"]) - 1 for each in predictions
    )
    return ShapeErrors(compute_means(solution, slice(None)), part_aware, half_space, predictions[0]["in_range"].mean())


def compute_interlayer_rises(
    name: str, layer_count: int = 200, ring_mm: float = 0.1, steps_per_recoat: int = 8
) -> tuple[Float64Array, Float64Array]:
    """Return each layer's start temperature above the plate's in K, from the axisymmetric solver and from the model."""
    alloy, recoat_s, get_radius_mm = ROUND_PARTS[name]
    layer_mm, chamber, rows = _ROUND_PART_PROCESS.layer_um / 1e3, Chamber(recoat_s), []
    centered_discs = [patterns.disc(2 * get_radius_mm(index * layer_mm)) for index in range(layer_count)]
    discs = [patterns.place(disc, 3.3, 1.7, angle_deg=67 * index) for index, disc in enumerate(centered_discs)]
    engine = SurrogateEngine.from_options(alloy, chamber=chamber, threads=1)
    for problem in engine.iterate_layers(_make_build(discs, _ROUND_PART_PROCESS)):
        assert problem.substrate
        energy_j, interlayer = problem.compute_source_energy_j(), problem.substrate.interlayer
        area_mm2 = interlayer.cells["area_mm2"].sum()
        rows.append((problem.start_k, np.sqrt(area_mm2 / np.pi), energy_j.sum(), interlayer.scan_s))
    predicted_k, radius_mm, layer_energy_j, scan_s = np.transpose(rows)
    solver = AxisymmetricSolver(engine.model.material, chamber, layer_mm, ring_mm, steps_per_recoat)
    return solver.solve_build(radius_mm, layer_energy_j, scan_s) - ROOM_TEMP_K, predicted_k - ROOM_TEMP_K
