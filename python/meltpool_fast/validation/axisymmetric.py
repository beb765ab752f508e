"""An independent finite-volume solution for an axisymmetric part on a plate, to validate the interlayer model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast.materials import ROOM_TEMP_K, Material
from meltpool_fast.scan.layer_timing import DEFAULT_RECOAT_S
from meltpool_fast.thermal.interlayer import STEFAN_BOLTZMANN_W_M2K4, Chamber

_GAMMA = 1 - np.sqrt(0.5)  # Alexander's two-stage implicit method is second order, and damps stiff modes.

type _Stepper = Callable[[Float64Array, Float64Array | float], Float64Array]


class _RingGrid(NamedTuple):
    """One value per ring-shaped cell, row by row from the plate's underside."""

    volume_mm3: Float64Array
    laplacian_mm: sparse.csr_matrix
    top_area_mm2: Float64Array
    powder_area_mm2: Float64Array


def _build_grid(edges_mm: Float64Array, radii_mm: Float64Array, heights_mm: Float64Array, plate_rows: int) -> _RingGrid:
    """Clip the radial `edges_mm` to each row's radius. The plate's underside is held at room temperature."""
    edges_mm, height_mm = np.minimum(edges_mm, radii_mm[:, None]), heights_mm[:, None]
    area_mm2, center_mm = np.pi * np.diff(edges_mm**2), (edges_mm[:, 1:] + edges_mm[:, :-1]) / 2
    is_solid, contact_mm2 = area_mm2 > 1e-9, np.minimum(area_mm2[1:], area_mm2[:-1])
    index = np.cumsum(is_solid).reshape(is_solid.shape) - 1
    # A link between two cells is their contact area over the distance between their centers.
    radial_mm = 2 * np.pi * edges_mm[:, 1:-1] * height_mm / np.maximum(np.diff(center_mm), 1e-9)
    axial_mm = 2 * contact_mm2 / (height_mm[1:] + height_mm[:-1])
    has_outer, has_upper = is_solid[:, 1:], is_solid[1:] & is_solid[:-1]
    rows = np.append(index[:, :-1][has_outer], index[:-1][has_upper])
    columns = np.append(index[:, 1:][has_outer], index[1:][has_upper])
    link_values_mm = np.append(radial_mm[has_outer], axial_mm[has_upper])
    links_mm = sparse.coo_matrix((link_values_mm, (rows, columns)), (is_solid.sum(),) * 2)
    boundary_link_mm, top_mm2, powder_mm2 = np.zeros((3, *is_solid.shape))
    boundary_link_mm[0], top_mm2[-1] = 2 * area_mm2[0] / heights_mm[0], area_mm2[-1]
    powder_mm2[1:] += area_mm2[1:] - contact_mm2
    powder_mm2[:-1] += area_mm2[:-1] - contact_mm2
    powder_mm2[np.arange(len(is_solid)), is_solid.sum(axis=1) - 1] += 2 * np.pi * radii_mm * heights_mm
    powder_mm2[:plate_rows] = 0
    links_mm = links_mm + links_mm.T
    laplacian_mm = sparse.csr_matrix(sparse.diags(np.ravel(links_mm.sum(1)) + boundary_link_mm[is_solid]) - links_mm)
    return _RingGrid((area_mm2 * height_mm)[is_solid], laplacian_mm, top_mm2[is_solid], powder_mm2[is_solid])


@dataclass(frozen=True)
class AxisymmetricSolver:
    """Each layer is a disc that absorbs its energy uniformly during its scan. Cells in the part are one layer high."""

    material: Material
    chamber: Chamber
    layer_mm: float
    ring_mm: float
    steps_per_recoat: int

    def solve_build(
        self, radius_mm: Float64Array, energy_j: Float64Array, scan_s: Float64Array, wait_s: Float64Array | None = None
    ) -> Float64Array:
        """Return each layer's mean surface temperature in K due to the earlier layers, at the middle of its scan.

        `wait_s` is the time from the previous scan to each layer's, by default the chamber's recoat.
        """
        if wait_s is None:
            wait_s = np.full(len(radius_mm), self.chamber.recoat_s or DEFAULT_RECOAT_S)
        plate_mm = self.chamber.plate_mm
        edges_mm = np.arange(0, radius_mm.max() + self.ring_mm, self.ring_mm)
        edges_mm = np.append(edges_mm, edges_mm[-1] + self._make_graded_edges(self.ring_mm, 4 * plate_mm))
        plate_heights_mm = np.diff(np.append(0, self._make_graded_edges(self.layer_mm, plate_mm)))[::-1]
        heights_mm = np.append(plate_heights_mm, np.full(len(radius_mm), self.layer_mm))
        radii_mm = np.append(np.full(plate_rows := len(plate_heights_mm), edges_mm[-1]), radius_mm)
        start_k, enthalpy, layers = [], np.zeros(0), zip(energy_j, scan_s, wait_s, strict=True)
        for row_count, (layer_j, duration_s, idle_s) in enumerate(layers, plate_rows + 1):
            grid = _build_grid(edges_mm, radii_mm[:row_count], heights_mm[:row_count], plate_rows)
            enthalpy = np.append(enthalpy, np.zeros(len(grid.volume_mm3) - len(enthalpy)))
            enthalpy = self._make_stepper(grid, idle_s, self.steps_per_recoat)(enthalpy, 0.0)
            step_half_scan = self._make_stepper(grid, duration_s / 2, self.steps_per_recoat // 4)
            start_k.append(np.average(self._to_temperature_k(step_half_scan(enthalpy, 0.0)), weights=grid.top_area_mm2))
            power_w = layer_j / duration_s * grid.top_area_mm2 / grid.top_area_mm2.sum()
            enthalpy = step_half_scan(step_half_scan(enthalpy, power_w), power_w)
        return np.array(start_k)

    def _make_graded_edges(self, first_mm: float, last_mm: float) -> Float64Array:
        return np.geomspace(first_mm, last_mm, int(np.log(last_mm / self.layer_mm) / (2.5 * self.ring_mm)) + 2)

    def _to_temperature_k(self, enthalpy_j_mm3: Float64Array) -> Float64Array:
        table_k = np.append(np.linspace(200, self.material.solidus_k, 60), (self.material.liquidus_k, 1e5))
        return np.asarray(np.interp(enthalpy_j_mm3, self.material.compute_enthalpy_j_mm3(table_k), table_k))

    def _make_stepper(self, grid: _RingGrid, duration_s: float, step_count: int) -> _Stepper:
        """Return a function that advances the cells' enthalpies by `duration_s`, given each cell's absorbed power."""
        material, chamber, stage_s = self.material, self.chamber, _GAMMA * duration_s / step_count
        # Each stage iterates with one factorization, for the alloy's highest diffusivity.
        diffusivity_mm2_s = material.compute_diffusivity_mm2_s(material.solidus_k - 10, material.solidus_k)
        matrix = sparse.csc_matrix(sparse.diags(grid.volume_mm3 / stage_s) + diffusivity_mm2_s * grid.laplacian_mm)
        factorization = splu(matrix, permc_spec="MMD_AT_PLUS_A")
        convection_uw_k = chamber.powder_loss_w_m2k * grid.powder_area_mm2 + chamber.gas_loss_w_m2k * grid.top_area_mm2
        radiation_uw_k4 = chamber.emissivity * STEFAN_BOLTZMANN_W_M2K4 * grid.top_area_mm2

        def solve_stage(enthalpy: Float64Array, explicit: Float64Array, power_w: Float64Array | float) -> Float64Array:
            for _ in range(6):
                temp_k = self._to_temperature_k(enthalpy)
                loss_uw = convection_uw_k * (temp_k - ROOM_TEMP_K) + radiation_uw_k4 * (temp_k**4 - ROOM_TEMP_K**4)
                inflow_w = power_w - 1e-6 * loss_uw - grid.laplacian_mm @ material.compute_potential_w_mm(temp_k)
                enthalpy = enthalpy + factorization.solve(inflow_w - grid.volume_mm3 * (enthalpy - explicit) / stage_s)
            return enthalpy

        def advance_enthalpy(enthalpy: Float64Array, power_w: Float64Array | float) -> Float64Array:
            for _ in range(step_count):
                stage = solve_stage(enthalpy, enthalpy, power_w)
                enthalpy = solve_stage(stage, enthalpy + (1 / _GAMMA - 1) * (stage - enthalpy), power_w)
            return enthalpy

        return advance_enthalpy
