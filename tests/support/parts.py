"""Small builds, and the alloys and chamber with which the part model's tests compare them with exact solutions."""

from dataclasses import replace

import meltpool_fast as mp
from meltpool_fast.thermal.build_state import iterate_layer_problems
from meltpool_fast.thermal.heat_source import ConductionSourceModel
from meltpool_fast.thermal.settings import ProcessSettings

IN625 = mp.load_material("IN625")
# Constant properties and no latent heat, so that the analytical model is exact on a half-space.
LINEAR_ALLOY = replace(
    IN625,
    latent_heat_j_kg=0,
    temperature_k=(300,),
    conductivity_w_mk=(20,),
    specific_heat_j_kgk=(550,),
    liquid_conductivity_w_mk=20,
    liquid_specific_heat_j_kgk=550,
)
LINEAR_DIFFUSIVITY_MM2_S = 4.308
# The recoat is so long that no heat remains from earlier layers.
COLD_CHAMBER = mp.Chamber(recoat_s=1e5)


def make_layer(xy_mm, power_w=195, **options):
    return mp.ScanPath.from_vectors(xy_mm, power_w, 800, **{"spot_um": 80, "layer_um": 40} | options)


def make_build(layers_xy_mm, **options):
    return mp.Build.from_paths([make_layer(xy_mm, **options) for xy_mm in layers_xy_mm])


def make_top_problem(build, material=LINEAR_ALLOY, absorptivity=0.4):
    """Return the last layer's problem on a cold part, with every cross-section."""
    settings = ProcessSettings(material, ConductionSourceModel(absorptivity), chamber=COLD_CHAMBER)
    [problem] = iterate_layer_problems(build[-1:], settings, keep_cross_sections=True)
    return problem


def get_rise_k(result):
    """Return the pre-scan temperature above the start temperature, for a result with one layer."""
    return result["prescan_temp_k"] - result.conditions[result["layer"][0]].start_k
