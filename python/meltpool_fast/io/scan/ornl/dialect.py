"""The units and the header by which the tools' path files differ."""

import re
from typing import NamedTuple

# The tools skip the header line, so it can state the power of a factor of 1 and the spot size, as in
# Pmod(195W) Time(s)[spot=80um].
SPOT_PATTERN = re.compile(r"\[spot=(\d{1,6}(?:\.\d*)?)um\]", re.IGNORECASE)
NOMINAL_POWER_PATTERN = re.compile(r"(?<=pmod\()\d{1,7}(?:\.\d*)?(?=W\))", re.IGNORECASE)
# 3DThesis's beam width is sqrt(6) standard deviations, in meters.
SPOT_UM_PER_WIDTH_M = 4e6 / 6**0.5


class Dialect(NamedTuple):
    """Rows are `mode x y z power parameter`, or in adamantine's event series `t x y z [quaternion] factor`."""

    header: str
    mm_per_unit: float
    is_power_factor: bool
    is_unit_assumed: bool = False
    has_row_count: bool = False  # adamantine's header has the number of rows.


ADDITIVEFOAM = Dialect("Mode\tX(m)\tY(m)\tZ(m)\tPower(W)\ttParam", 1e3, is_power_factor=False)
THESIS = Dialect("Mode\tX(mm)\tY(mm)\tZ(mm)\tPmod(1W)\tVel(m/s)/Time(s)", 1.0, is_power_factor=True)
