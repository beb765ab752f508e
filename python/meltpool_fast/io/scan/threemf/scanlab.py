"""The attributes for delays and skywriting that SCANLAB's namespaces add to a 3MF profile."""

from collections.abc import Callable, Mapping
from math import acos, cos, degrees, nan, radians

NAMESPACES = frozendict(
    skywriting="http://schemas.scanlab.com/skywriting/2023/01", scanning="http://schemas.scanlab.com/scanning/2023/01"
)
_SKYWRITING, _SCANNING = (f"{{{uri}}}" for uri in NAMESPACES.values())
MODE, TIME_LAG, JUMP_SPEED = f"{_SKYWRITING}mode", f"{_SKYWRITING}timelag", f"{_SCANNING}jumpspeed"
RUN_TIME_UNIT_S = 1e-5
_LIMIT = f"{_SKYWRITING}limit"  # The cosine of the angle.
# The attribute that stores each column, and its unit.
_ATTRIBUTES = frozendict(
    jump_delay_s=(f"{_SCANNING}jumpdelay", 1e-6),
    mark_delay_s=(f"{_SCANNING}markdelay", 1e-6),
    laser_on_delay_s=(f"{_SCANNING}laserondelay", 1e-6),
    laser_off_delay_s=(f"{_SCANNING}laseroffdelay", 1e-6),
    polygon_delay_s=(f"{_SCANNING}polygondelay", 1e-6),
    skywriting_mode=(MODE, 1.0),
    run_in_s=(f"{_SKYWRITING}nprev", RUN_TIME_UNIT_S),
    run_out_s=(f"{_SKYWRITING}npost", RUN_TIME_UNIT_S),
)
COLUMN_DEFAULTS = frozendict(dict.fromkeys((*_ATTRIBUTES, "skywriting_limit_deg"), nan) | {"skywriting_mode": 0.0})
MODELED_ATTRIBUTES = frozenset((*(name for name, _ in _ATTRIBUTES.values()), TIME_LAG, JUMP_SPEED, _LIMIT))
# An `nprev` or `npost` of at least this value selects a multiple of the time lag.
_AUTOMATIC_COUNT, _TIME_LAG_FACTORS = 65_535, frozendict(run_in_s=1.5, run_out_s=1.0)


def decode_attributes(parse_attribute: Callable[[str, float], float]) -> dict[str, float]:
    """Return a profile's columns. `parse_attribute` takes a name and a minimum, and returns NaN if it is absent."""
    columns = {}
    for column, (name, unit) in _ATTRIBUTES.items():
        value = parse_attribute(name, -1e15 if column.startswith("laser_") else 0)
        columns[column] = value * unit
        if column in _TIME_LAG_FACTORS and not value < _AUTOMATIC_COUNT:
            columns[column] = _TIME_LAG_FACTORS[column] * parse_attribute(TIME_LAG, 0) * 1e-6
    mode, cosine = columns["skywriting_mode"], parse_attribute(_LIMIT, -1e15)
    columns["skywriting_mode"] = min(mode // 1, 3.0) if mode > 0 else 0.0
    return columns | {"skywriting_limit_deg": degrees(acos(min(max(cosine, -1), 1)))}


def encode_columns(columns: Mapping[str, float]) -> dict[str, float]:
    """Return the attributes that store `columns`."""
    attributes = {name: columns[column] / unit for column, (name, unit) in _ATTRIBUTES.items() if column in columns}
    if "skywriting_limit_deg" in columns:
        attributes[_LIMIT] = cos(radians(columns["skywriting_limit_deg"]))
    return attributes
