"""Generates the profiles that the segments of a 3MF toolpath need."""

from enum import IntEnum
from math import inf, isclose, isnan
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from meltpool_fast.io.scan import export
from meltpool_fast.io.scan.threemf import scanlab
from meltpool_fast.io.scan.threemf.package import PROFILE_DEFAULTS, Toolpath
from meltpool_fast.scan.path import Kind

# The profile values that a segment selects. Its laser is an attribute of the segment.
VALUE_NAMES = tuple(name for name in PROFILE_DEFAULTS if name != "laserindex")
# The schema requires these to be positive or absent.
POSITIVE_ATTRIBUTES = ("laserspeed", "jumpspeed", "spotradius", "prewaittime", "postwaittime")
_DECIMALS = 9


class ModifierType(IntEnum):
    """In the order of increasing detail. A consumer must reject a type that it does not support."""

    NONE = 0
    CONSTANT = 1
    LINEAR = 2
    NONLINEAR = 3


class ModifierRange:
    """The smallest range that holds all values so far. A machine checks it against its own limits."""

    def __init__(self, attribute: str, factor: str) -> None:
        self.attribute, self.factor = attribute, factor
        self.minimum, self.maximum, self.nominal = inf, -inf, 0.0

    def include_values(self, values: np.ndarray) -> None:
        minimum, maximum = round(float(values.min()), _DECIMALS), round(float(values.max()), _DECIMALS)
        self.minimum = min(self.minimum, minimum)
        # The specification requires the minimum to be below the maximum.
        self.maximum = max(self.maximum, maximum, self.minimum + 10**-_DECIMALS)
        self.nominal = float(values.mean())

    def compute_factors(self, values: np.ndarray) -> np.ndarray:
        factors: np.ndarray = (values - self.minimum) / (self.maximum - self.minimum)
        return factors.clip(0, 1)

    def format_attributes(self, modifier_type: ModifierType) -> dict[str, str]:
        bounds = {"minvalue": format_number(self.minimum), "maxvalue": format_number(self.maximum)}
        return {"attribute": self.attribute, "type": modifier_type.name.lower(), **bounds, "factor": self.factor}


class AddedProfile(NamedTuple):
    attributes: dict[str, str]
    modifiers: list[dict[str, str]]


class ProfileTable:
    """The source's profiles, and modified copies of them."""

    def __init__(self, source: Toolpath | None) -> None:
        self.source, self.added = source, list[AddedProfile]()
        self.power_range, self.wait_range = ModifierRange("laserpower", "f"), ModifierRange("prewaittime", "e")
        self._uuids: dict[tuple[object, ...], str] = {}

    def get_uuid(self, row: list[float]) -> str:
        """Return a profile, for a `row` of: the source profile's index or -1, the kind, the types of the modifiers of
        the power and of the wait, and the values of VALUE_NAMES. A value of NaN keeps that of the source profile.
        """
        preset, kind, *types = map(int, row[:4])
        ranges = (self.power_range, self.wait_range)
        modifiers = {bounds: ModifierType(value) for bounds, value in zip(ranges, types, strict=True) if value}
        key = (*(inf if isnan(value) else value for value in row), *((m.minimum, m.maximum) for m in modifiers))
        if key not in self._uuids:
            values = dict(zip(VALUE_NAMES, row[4:], strict=True))
            self._uuids[key] = self._derive_profile(preset, Kind(kind), values, modifiers)
        return self._uuids[key]

    def _derive_profile(
        self, preset: int, kind: Kind, values: dict[str, float], modifiers: dict[ModifierRange, ModifierType]
    ) -> str:
        base = self.source.profiles[preset] if self.source and preset >= 0 else None
        base_values = base.values if base else PROFILE_DEFAULTS
        changes = {
            name: value for name, value in values.items() if not (isnan(value) or isclose(value, base_values[name]))
        }
        if base and not changes and not modifiers:
            return base.uuid
        export.check_preset_count(len(self.added))
        # A modifier overrides its attribute, but the profile must have that attribute.
        changes |= {bounds.attribute: bounds.nominal for bounds in modifiers}
        columns = {name: changes.pop(name) for name in scanlab.COLUMN_DEFAULTS if name in changes}
        attributes = (base.attributes if base else {"name": kind.name.lower()}) | {"uuid": str(uuid4())}
        attributes |= {
            name: format_number(value) for name, value in (changes | scanlab.encode_columns(columns)).items()
        }
        elements = [bounds.format_attributes(modifier_type) for bounds, modifier_type in modifiers.items()]
        self.added.append(AddedProfile(attributes, elements))
        return attributes["uuid"]


def format_number(value: float) -> str:
    return f"{value:.{_DECIMALS}f}".rstrip("0").rstrip(".")
