"""The constant diffusivity of the analytical model, which depends on the temperature from which a scan starts."""

from functools import cache, lru_cache

import numpy as np

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast.materials import Material

_NORMALIZED_START_TEMPS = np.linspace(0, 0.97, 25)


@lru_cache
def compute_analytical_diffusivity_mm2_s(material: Material, start_k: float) -> float:
    """Return the mean over the temperatures at which most heat diffuses, which are not far above `start_k`."""
    return material.compute_diffusivity_mm2_s(start_k, (2 * start_k + material.solidus_k) / 3)


def compute_diffusivity_ratio(
    material: Material, normalized_start_temp: Float64Array, preheat_k: float
) -> Float64Array:
    """Return that diffusivity at each normalized start temperature, relative to the one at `preheat_k`."""
    diffusivity_mm2_s = np.interp(normalized_start_temp, _NORMALIZED_START_TEMPS, _tabulate_diffusivity_mm2_s(material))
    return diffusivity_mm2_s / compute_analytical_diffusivity_mm2_s(material, preheat_k)


@cache
def _tabulate_diffusivity_mm2_s(material: Material) -> Float64Array:
    start_k = material.invert_potential(_NORMALIZED_START_TEMPS * material.solidus_potential_w_mm)
    return np.array([compute_analytical_diffusivity_mm2_s(material, each_k) for each_k in start_k.tolist()])
