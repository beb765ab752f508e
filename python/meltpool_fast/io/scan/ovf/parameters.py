"""OVF's parameter sets, as columns of a layer."""

from math import isnan, nan
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import Float64Array, Int64Array
from meltpool_fast.io.byte_source import ByteSource
from meltpool_fast.io.scan.ovf.schema import Message, list_unknown_fields, messages
lazy from meltpool_fast.io.scan.export import check_preset_count

# The field that stores each column, and the factor from the column's unit to the field's.
_FIELDS = frozendict(
    power_w=("laser_power_in_w", 1),
    speed_mm_s=("laser_speed_in_mm_per_s", 1),
    focus_mm=("laser_focus_shift_in_mm", 1),
    spot_um=("spot_um", 1),
    exposure_s=("point_exposure_time_in_us", 1e6),
    jump_speed_mm_s=("jump_speed_in_mm_s", 1),
    jump_delay_s=("jump_delay_in_us", 1e6),
    mark_delay_s=("mark_delay_in_us", 1e6),
    laser_on_delay_s=("laser_on_delay_in_us", 1e6),
    laser_off_delay_s=("laser_off_delay_in_us", 1e6),
    polygon_delay_s=("polygon_delay_in_us", 1e6),
    skywriting_mode=("marking_mode", 1),
    skywriting_limit_deg=("limit", 1),
    run_in_s=("n_prev_in_us", 1e6),
    run_out_s=("n_post_in_us", 1e6),
)
# `pause_s` is a dwell before each jump's vector, which the set stores as a part of its jump delay.
COLUMNS = (*_FIELDS, "pause_s")
_SIGNED_COLUMNS = ("focus_mm", "laser_on_delay_s", "laser_off_delay_s")
# The format does not distinguish 0 from unset. In the other columns, it means unset.
_COLUMNS_WITH_ZERO = ("power_w", "focus_mm", "spot_um", "skywriting_mode", "pause_s")
_LOOKAHEAD_MODE = 4  # Skywriting that the scanner plans itself, ignoring the set's times.
# The names of the fields that can change the heat but are not modeled.
_SKIPPED_FIELDS = frozendict(
    {
        7: "repetition_rate_in_hz",
        8: "laser_pulses_per_burst",
        9: "pulseDurationInFemtoseconds",
        17: "laser_on_shift_in_us",
        24: "wobble_mode",
        25: "powerGradient",
        27: "beam_shape_profile_nr",
        28: "blend_mode",
    }
)
# The set's name, and the details of the wobble and of the corner blending.
_IRRELEVANT_FIELDS = (21, 22, 23, 26, 29, 30)


class ParameterTable(NamedTuple):
    """The job's parameter sets, sorted by key. The last row stands for any undefined key."""

    keys: Int64Array
    values: Float64Array  # In the order of COLUMNS.

    def find_rows(self, keys: np.ndarray) -> np.ndarray:
        rows = self.keys.searchsorted(keys)
        rows[self.keys[rows] != keys] = len(self.keys) - 1
        return rows


def read_parameter_table(source: ByteSource, sets: dict[int, bytes]) -> tuple[ParameterTable, list[str]]:
    """Also return the names of the fields that are set but not modeled."""
    keys, rows, unknown_numbers = sorted(sets), [], set[int]()
    for key in keys:
        rows.append(_decode_set(message := messages.MarkingParams.FromString(sets[key])))
        unknown_numbers.update(list_unknown_fields(message))
    table = np.array([*rows, [0.0] * len(COLUMNS)])
    for name, values in zip(COLUMNS, table.T, strict=True):
        if not (is_valid := np.isfinite(values) & ((values >= 0) | (name in _SIGNED_COLUMNS))).all():
            row = int(is_valid.argmin())
            raise source.make_error(f"{name} is {values[row]:g}", f"parameter set {keys[row]}")
        # A set of 0 W is unpowered only if another set has power.
        if name not in _COLUMNS_WITH_ZERO or (name == "power_w" and not values.any()):
            values[values == 0] = nan
    table[-1, COLUMNS.index("power_w")] = nan
    numbers = sorted(unknown_numbers.difference(_IRRELEVANT_FIELDS))
    skipped = [_SKIPPED_FIELDS.get(number, f"parameter field {number}") for number in numbers]
    return ParameterTable(np.array([*keys, 2**63 - 1], np.int64), table), skipped


def _decode_set(message: Message) -> list[float]:
    """Return the values of COLUMNS, with 0 for unset."""
    values = {name: getattr(message, field) / scale for name, (field, scale) in _FIELDS.items()}
    values["exposure_s"] *= max(message.point_exposure_repetitions, 1)
    values["pause_s"] = 0.0
    if message.HasField("settling_delay_us") and message.settling_delay_us <= message.jump_delay_in_us:
        values["jump_delay_s"] = message.settling_delay_us / 1e6
        values["pause_s"] = (message.jump_delay_in_us - message.settling_delay_us) / 1e6
    if message.marking_mode >= _LOOKAHEAD_MODE:
        values |= {"skywriting_mode": 3, "skywriting_limit_deg": 0.0, "run_in_s": 0.0, "run_out_s": 0.0}
    elif message.marking_mode and not (message.n_prev_in_us or message.n_post_in_us):
        # These are SCANLAB's defaults.
        values |= {"run_in_s": 1.5e-6 * message.time_lag_in_us, "run_out_s": 1e-6 * message.time_lag_in_us}
    return [*values.values()]


class ParameterSets:
    """The parameter sets of a job that is being written: the source's, and modified copies of them."""

    def __init__(self, source_sets: dict[int, bytes]) -> None:
        self.sets, self.added_count = dict(source_sets), 0
        self._source_sets, self._next_key = source_sets, max(source_sets, default=-1) + 1
        self._keys: dict[tuple[int, bytes], int] = {}

    def get_keys(self, presets: np.ndarray, table: Float64Array) -> list[int]:
        """Return the key of a set for each row of COLUMNS in `table`. NaN keeps the value of the row's preset."""
        keys = []
        for preset, row in zip(presets.astype(int).tolist(), table, strict=True):
            if (key := self._keys.get(cache_key := (preset, row.tobytes()))) is None:
                key = self._keys[cache_key] = self._derive_set(preset, row.tolist())
            keys.append(key)
        return keys

    def _derive_set(self, preset: int, row: list[float]) -> int:
        message = messages.MarkingParams.FromString(self._source_sets.get(preset, b""))
        base = dict(zip(COLUMNS, _decode_set(message), strict=True))
        changes = {
            name: value
            for name, value in zip(COLUMNS, row, strict=True)
            if not isnan(value) and abs(value - base[name]) > 1e-7 * abs(value)
        }
        if preset in self._source_sets and not changes:
            return preset
        values = base | changes
        if "exposure_s" in changes:
            message.point_exposure_repetitions = 1
        for name in changes.keys() & _FIELDS.keys():
            field, scale = _FIELDS[name]
            setattr(message, field, int(changes[name]) if name == "skywriting_mode" else changes[name] * scale)
        message.ClearField("settling_delay_us")
        message.jump_delay_in_us = (values["jump_delay_s"] + values["pause_s"]) * 1e6
        if values["pause_s"]:
            message.settling_delay_us = values["jump_delay_s"] * 1e6
        self.added_count += 1
        check_preset_count(self.added_count)
        while (key := self._next_key % 2**31) in self.sets:
            self._next_key += 1
        self.sets[key] = message.SerializeToString()
        return key
