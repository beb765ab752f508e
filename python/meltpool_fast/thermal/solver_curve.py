"""The alloy's Kirchhoff potential as a function of its enthalpy, in the finite-volume solver's units."""

from itertools import pairwise

import numpy as np

from meltpool_fast._core import finite_volume as core
from meltpool_fast._utils.array_types import Float64Array, RecordArray
from meltpool_fast._utils.records import make_records
from meltpool_fast.exceptions import InputError
from meltpool_fast.materials import ROOM_TEMP_K, Material

# The explicit time step is stable while the slope of the potential over the enthalpy is less than 1 / (6 * 0.16).
_MAX_CURVE_SLOPE = 1.035


def fit_potential_curve(material: Material, start_k: float) -> tuple[RecordArray, float]:
    """Return the core's PotentialCurve record for `start_k`, and the maximum diffusivity in mm2/s that scales it."""
    # There are 50 temperatures in the solid, followed by two in the liquid.
    temperature_k = np.append(np.linspace(start_k, material.solidus_k, 50), material.liquidus_k + np.arange(2))
    potential = material.compute_potential_w_mm(temperature_k) / material.solidus_potential_w_mm
    enthalpy = material.compute_enthalpy_j_mm3(temperature_k) / material.solidus_potential_w_mm
    potential, enthalpy = potential - potential[0], enthalpy - enthalpy[0]
    slopes = np.diff(potential) / np.diff(enthalpy)
    enthalpy *= slopes.max()
    weights = np.append(np.ones(49), 1e3)  # So that the fit passes through the solidus.
    coefficients = np.polynomial.polynomial.polyfit(enthalpy[:50], potential[:50], [1, 2, 3, 4], w=weights)
    # Around a peak in cp(T) the fit can be steeper than the table, and the time step must be stable for the fit.
    fitted_slopes = np.polynomial.Polynomial(coefficients).deriv()(enthalpy[:50])
    if fitted_slopes.min() <= 0:
        raise InputError(f"{material.name}'s k / cp changes too sharply for the solver: smooth its table")
    scale = max(fitted_slopes.max() / _MAX_CURVE_SLOPE, 1)
    diffusivity_mm2_s = float(slopes.max() * scale)
    curve = make_records(
        core.OPTIONS_DTYPE["curve"],
        solid_coefficients=coefficients[1:] / scale ** np.arange(1, 5),
        solidus_enthalpy=scale * enthalpy[49],
        liquidus_enthalpy=scale * enthalpy[50],
        mushy_slope=slopes[49] / diffusivity_mm2_s,
        liquid_slope=slopes[50] / diffusivity_mm2_s,
    )
    return curve, diffusivity_mm2_s


def estimate_max_diffusivity_mm2_s(material: Material) -> float:
    """Return the largest of the solid's mean diffusivities over five equal ranges of temperature."""
    limits_k = np.linspace(ROOM_TEMP_K, material.solidus_k, 6)
    return max(material.compute_diffusivity_mm2_s(*range_k) for range_k in pairwise(limits_k))


def invert_potential_curve(curve: RecordArray, potential: Float64Array) -> Float64Array:
    """Return the enthalpy at which `curve` has `potential`, which must be below the solidus."""
    enthalpy = np.linspace(0, curve["solidus_enthalpy"][0], 200)
    polynomial = np.polynomial.Polynomial([0, *curve["solid_coefficients"][0]])
    return np.asarray(np.interp(potential, polynomial(enthalpy), enthalpy))
