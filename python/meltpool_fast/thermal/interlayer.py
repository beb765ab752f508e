"""The heat flow between layers: its boundary conditions, and the core's thermal network that solves it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from meltpool_fast import _core
from meltpool_fast._utils.records import make_records
from meltpool_fast._utils.validation import convert_fields
from meltpool_fast.materials import Material
from meltpool_fast.scan.layer_timing import LayerTiming

STEFAN_BOLTZMANN_W_M2K4 = 5.670e-8
_RANGES = frozendict(plate_mm=(1e-3, 500), gas_loss_w_m2k=(0, 1e5), emissivity=(0, 1), powder_loss_w_m2k=(0, 1e5))


@dataclass(frozen=True)
class Chamber:
    """The time and the heat losses between layers. The plate's underside, the powder and the gas are at the preheat.

    Attributes:
        recoat_s: The time in s from the end of one layer's scan to the start of the next. It replaces a file's waits,
            but not the pauses that a file adds to the recoat. By default the file's wait, or else 10.
        plate_mm: The thickness in mm of the build plate, which is of the part's alloy.
        gas_loss_w_m2k: The convective heat transfer coefficient of the top face, in W/(m2 K).
        emissivity: The emissivity of the top face, from 0 to 1.
        powder_loss_w_m2k: The heat transfer coefficient of every other face, in W/(m2 K). The default is powder's
            0.2 W/(m K) over a centimeter.
        min_layer_time_s: The minimum time in s from the start of one layer's scan to the start of the next.
        waits_s: The time in s between the previous scan and a layer's, by the layer's number. It replaces `recoat_s`
            and the file's wait before that layer.
    """

    recoat_s: float | None = None
    plate_mm: float = 25.0
    gas_loss_w_m2k: float = 20.0
    emissivity: float = 0.35
    powder_loss_w_m2k: float = 20.0
    min_layer_time_s: float | None = None
    waits_s: Mapping[int, float] | None = None

    def __post_init__(self) -> None:
        convert_fields(self, _RANGES)
        vars(self).update(vars(self.make_layer_timing()))

    def make_layer_timing(self) -> LayerTiming:
        return LayerTiming(self.recoat_s, self.min_layer_time_s, self.waits_s)


DEFAULT_CHAMBER = Chamber()


def make_network(chamber: Chamber, material: Material, plate_k: float) -> _core.interlayer.InterlayerThermalModel:
    """Return a thermal network with no layers, whose properties are tabulated from `plate_k` to boiling."""
    solid_k, liquid_k = (
        np.linspace(plate_k, material.solidus_k, 40),
        np.linspace(material.liquidus_k, material.boiling_k, 8),
    )
    temperature_k, solidus_w_mm = np.append(solid_k, liquid_k), material.solidus_potential_w_mm
    potential_w_mm = material.compute_potential_w_mm(temperature_k)
    enthalpy_j_mm3 = material.compute_enthalpy_j_mm3(temperature_k)
    normalized_temp = (potential_w_mm - potential_w_mm[0]) / solidus_w_mm
    # Dividing by the mean conductivity since plate_k turns a coefficient in W/(m2 K) into a conductance per area.
    conductivity_w_mmk = solidus_w_mm * normalized_temp[1:] / (temperature_k[1:] - plate_k)
    scale = 1e-6 / np.append(conductivity_w_mmk[0], conductivity_w_mmk)
    emission_w_m2k4 = chamber.emissivity * STEFAN_BOLTZMANN_W_M2K4
    radiation_w_m2k = emission_w_m2k4 * (temperature_k**2 + plate_k**2) * (temperature_k + plate_k)
    states = make_records(
        _core.interlayer.THERMAL_STATE_DTYPE,
        len(temperature_k),
        normalized_temp=normalized_temp,
        heat_s_mm2=(enthalpy_j_mm3 - enthalpy_j_mm3[0]) / solidus_w_mm,
        powder_loss_per_mm=chamber.powder_loss_w_m2k * scale,
        gas_loss_per_mm=(chamber.gas_loss_w_m2k + radiation_w_m2k) * scale,
    )
    return _core.interlayer.InterlayerThermalModel(states, plate_mm=chamber.plate_mm, heat_per_j=1 / solidus_w_mm)
