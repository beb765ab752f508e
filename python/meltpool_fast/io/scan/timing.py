"""Converts between start times and a file's jump speeds and delays."""

from typing import NamedTuple, Self

import numpy as np

from meltpool_fast import _core
from meltpool_fast._utils.array_types import BoolArray, Float64Array, IndexArray, Int32Array
from meltpool_fast._utils.indexing import sum_preceding
from meltpool_fast.io.scan import scanner
from meltpool_fast.io.scan.columns import Column, fill_nan, has_any, roll_rows
from meltpool_fast.io.scan.raw_layer import RawLayer
from meltpool_fast.scan.timing import JOIN_MM, JOIN_S, JumpTiming, group_rows_by_laser

TIME_TOLERANCE_S = 1e-8
DEFAULT_JUMPS = JumpTiming()
_INSTANT_JUMP_MM_S = 1e9


class JumpParameters(NamedTuple):
    """The timing between vectors, as defined in cpp/bindings/scan.cpp. NaN is a value that the file omits."""

    jump_speed_mm_s: Column
    jump_delay_s: Column
    mark_delay_s: Column
    pause_s: Column
    follows_jump: Column

    @classmethod
    def from_layer(cls, raw: RawLayer) -> Self:
        return cls(raw.jump_speed_mm_s, raw.jump_delay_s, raw.mark_delay_s, raw.pause_s, raw.follows_jump)

    @property
    def is_unset(self) -> bool:
        speed, delay, mark, pause, _ = self
        return not (has_any(speed == speed) or has_any(delay == delay) or has_any(mark == mark) or has_any(pause))

    def fill_defaults(self, defaults: JumpTiming = DEFAULT_JUMPS) -> JumpParameters:
        """Replace each NaN. If a file specifies a jump speed and no delay, the delay is 0."""
        return JumpParameters(
            fill_nan(self.jump_speed_mm_s, defaults.speed_mm_s),
            fill_nan(self.jump_delay_s, (self.jump_speed_mm_s != self.jump_speed_mm_s) * defaults.delay_s),
            fill_nan(self.mark_delay_s, 0.0),
            self.pause_s,
            self.follows_jump,
        )

    def compute_starts_s(self, xy_mm: Float64Array, duration_s: Float64Array, laser: Int32Array) -> Float64Array:
        """The parameters must have no NaN."""
        return _core.scan.compute_start_times(xy_mm, duration_s, laser, join_mm=JOIN_MM, **self._asdict())

    def compute_gaps_s(self, raw: RawLayer) -> Float64Array:
        """Return the laser-off time before each vector, with the default timing for unspecified values."""
        laser, zeros = raw.get_array("laser"), np.zeros(len(raw))
        return measure_gaps_s(self.fill_defaults().compute_starts_s(raw.xy_mm, zeros, laser), zeros, laser)

    def mark_jumps(self, raw: RawLayer) -> BoolArray:
        """Mark each row that a jump precedes, which a laser's first is not."""
        previous = scanner.find_previous_rows(raw.get_array("laser"))
        return ~scanner.mark_joints(raw.with_fields(follows_jump=self.follows_jump), previous) & (previous >= 0)

    def find_last_jumps(self, raw: RawLayer) -> IndexArray:
        """Return the last row that a jump precedes. A joined row repeats its delay, so as not to split a record."""
        return np.maximum.accumulate(np.arange(len(raw)) * self.mark_jumps(raw))

    def convert_pauses_to_delays(self, raw: RawLayer) -> tuple[JumpParameters, bool]:
        """Add each pause to its jump's delay. Also return whether that is lossless: whether each pause has a jump."""
        if not has_any(self.pause_s):
            return self, True
        is_jump, filled = self.mark_jumps(raw), self.fill_defaults()
        delay_s = np.round(filled.jump_delay_s + self.pause_s * is_jump, 9)[self.find_last_jumps(raw)]
        is_lost = (self.pause_s > JOIN_S) & ~is_jump
        is_lost[0] &= np.ptp(raw.laser) > 0  # A single laser's first dwell shifts the whole layer.
        return filled._replace(jump_delay_s=delay_s, pause_s=0.0), not is_lost.any()

    def convert_delays_to_pauses(self, raw: RawLayer) -> JumpParameters:
        if np.isnan(self.jump_delay_s).all() and np.isnan(self.mark_delay_s).all():
            return self
        jump_mm, speed_mm_s = measure_jumps_mm(raw.xy_mm, raw.get_array("laser")), self.fill_defaults().jump_speed_mm_s
        pause_s = self.compute_gaps_s(raw) - (jump_mm > JOIN_MM) * jump_mm / speed_mm_s
        pause_s = np.where(pause_s > TIME_TOLERANCE_S, pause_s, 0.0)
        return JumpParameters(speed_mm_s, np.nan, np.nan, pause_s, self.follows_jump)


def shift_by_laser(values: np.ndarray, laser: Int32Array) -> Float64Array:
    """Return the value in the same laser's previous row, or 0 for its first row."""
    shifted = np.empty(len(values))
    for rows in group_rows_by_laser(laser):
        shifted[rows] = np.concatenate(([0.0], values[rows][:-1]))
    return shifted


def measure_jumps_mm(xy_mm: Float64Array, laser: Int32Array) -> Float64Array:
    """Return the length of the jump before each vector, or 0 for a laser's first vector."""
    length_mm = np.zeros(len(xy_mm))
    for rows in group_rows_by_laser(laser):
        ends = xy_mm[rows]
        dx, dy = ends[1:, 0] - ends[:-1, 2], ends[1:, 1] - ends[:-1, 3]
        length_mm[slice(1, None) if isinstance(rows, slice) else rows[1:]] = np.sqrt(dx * dx + dy * dy)
    return length_mm


def compute_durations_s(length_mm: Float64Array, speed_mm_s: Column, exposure_s: Column) -> Float64Array:
    """The result is NaN or infinite where the speed is unknown."""
    with np.errstate(all="ignore"):
        return np.where(length_mm > 0, length_mm / speed_mm_s, exposure_s)


def accumulate_starts_s(gap_s: Float64Array, duration_s: Float64Array, laser: Int32Array) -> Float64Array:
    """Return start times from the laser-off time before each vector. Every laser starts at time 0."""
    start_s = np.empty(len(gap_s))
    for rows in group_rows_by_laser(laser):
        step_s = gap_s[rows].copy()
        step_s[1:] += duration_s[rows][:-1]
        start_s[rows] = np.cumsum(step_s, out=step_s)
    return start_s


def measure_gaps_s(start_s: Float64Array, duration_s: Float64Array, laser: Int32Array) -> Float64Array:
    """The inverse of `accumulate_starts_s`."""
    return start_s - shift_by_laser(start_s + duration_s, laser)


def measure_export_gaps_s(raw: RawLayer) -> Float64Array:
    """Apply `measure_gaps_s` to a layer being exported, whose `exposure_s` is the duration of every row."""
    return measure_gaps_s(raw.get_array("start_s"), raw.get_array("exposure_s"), raw.get_array("laser"))


def fit_jump_parameters(raw: RawLayer, starts_record: BoolArray | None = None) -> JumpParameters:
    """Return parameters that, with any polygon delays and skywriting, reproduce the start times of an exported layer.

    They are the source's, with pauses for any added dwells. If those do not fit, they are the jump speed and delay that
    most jumps follow. Timing that was only assumed stays unset, so that a machine keeps using its own. A format that
    has independent hatches passes `starts_record`, and gets a shorter delay where vectors touch and need one.
    """
    if starts_record is not None:
        raw = raw.with_fields(follows_jump=scanner.mark_independent_rows(raw, starts_record))
        if has_any(raw.is_spot_move):  # A reader restores the spots before it times the jumps.
            is_spot = raw.get_array("is_spot_move")
            xy_mm = np.where(is_spot[:, None], np.tile(raw.xy_mm[:, :2], 2), raw.xy_mm)
            raw = raw.with_fields(xy_mm=xy_mm, follows_jump=raw.follows_jump | roll_rows(is_spot, 1))
    jump_mm, gap_s = measure_jumps_mm(raw.xy_mm, raw.get_array("laser")), measure_export_gaps_s(raw)
    gap_s = np.maximum(gap_s - (scanner.compute_scanner_gaps_s(raw) if scanner.has_scanner_gaps(raw) else 0), 0)
    is_jump, parameters = jump_mm > JOIN_MM, JumpParameters.from_layer(raw)._replace(pause_s=0.0)
    parameters = parameters._replace(follows_jump=False) if starts_record is None else parameters
    extra_s = gap_s - parameters.compute_gaps_s(raw)
    is_early = extra_s < -TIME_TOLERANCE_S
    if is_early[is_jump].any() or (
        np.isnan(parameters.jump_speed_mm_s).all() and 2 * np.sum(extra_s[is_jump] > TIME_TOLERANCE_S) > is_jump.sum()
    ):
        parameters = JumpParameters(
            *_fit_speed_and_delay(jump_mm[is_jump], gap_s[is_jump]), np.nan, 0.0, parameters.follows_jump
        )
        is_early = (extra_s := gap_s - parameters.compute_gaps_s(raw)) < -TIME_TOLERANCE_S
    if is_early.any():
        parameters = _shorten_delays(parameters, raw, is_early & ~is_jump, gap_s)
        extra_s = gap_s - parameters.compute_gaps_s(raw)
    return parameters._replace(pause_s=np.where(extra_s > TIME_TOLERANCE_S, extra_s, 0.0))


def _shorten_delays(
    parameters: JumpParameters, raw: RawLayer, is_early: BoolArray, gap_s: Float64Array
) -> JumpParameters:
    """Give each jump of zero length that `is_early` its `gap_s` as its only delay. Other jumps keep their duration."""
    filled, laser = parameters.fill_defaults(), raw.get_array("laser")
    mark_delay_s = shift_by_laser(np.broadcast_to(filled.mark_delay_s, len(raw)), laser)
    delay_s = np.round(np.where(is_early, gap_s, filled.jump_delay_s + mark_delay_s), 9)
    return filled._replace(
        jump_delay_s=delay_s[parameters.find_last_jumps(raw)], mark_delay_s=parameters.mark_delay_s * 0
    )


def _fit_speed_and_delay(jump_mm: Float64Array, gap_s: Float64Array) -> tuple[float, float]:
    """Take the speed from the median slope between short and long jumps, unless a jump would then exceed its gap."""
    order = np.argsort(jump_mm)
    short, long = order[: (len(order) + 1) // 2], order[len(order) // 2 :]
    delta_mm, delta_s = jump_mm[long] - jump_mm[short], gap_s[long] - gap_s[short]
    if delta_mm.max() < 1e-3:
        delta_mm, delta_s = jump_mm - jump_mm.min(), gap_s - gap_s[order[0]]
    slopes = (delta_s / np.maximum(delta_mm, 1e-3))[delta_mm >= 1e-3]
    slope = float(np.median(slopes)) if len(slopes) else 0.0
    speed_mm_s = float(f"{1 / slope:.6g}") if 1e-6 < slope < 1 else DEFAULT_JUMPS.speed_mm_s
    if (jump_mm / speed_mm_s > gap_s + TIME_TOLERANCE_S).any():
        required_mm_s = (jump_mm / np.maximum(gap_s, jump_mm / _INSTANT_JUMP_MM_S)).max()
        speed_mm_s = max(DEFAULT_JUMPS.speed_mm_s, float(np.ceil(required_mm_s)))
    return speed_mm_s, max(round(float((gap_s - jump_mm / speed_mm_s).min()), 9), 0.0)


def remove_overlaps(raw: RawLayer, duration_s: Float64Array, max_overlap_s: float = np.inf) -> RawLayer:
    """Delay each vector until its laser has finished the previous one, unless an overlap exceeds `max_overlap_s`."""
    start_s = raw.get_array("start_s").copy()
    for rows in group_rows_by_laser(raw.get_array("laser")):
        original_s, busy_s = start_s[rows], sum_preceding(duration_s[rows])
        if (original_s[:-1] + duration_s[rows][:-1] - original_s[1:]).max(initial=0) <= max_overlap_s:
            delayed_s = np.maximum.accumulate(original_s - busy_s) + busy_s
            start_s[rows] = np.where(delayed_s - original_s > 1e-9, delayed_s, original_s)
    return raw.with_fields(start_s=start_s)


def estimate_rounding_s(start_s: Float64Array) -> float:
    """Return the overlap that rounding printed times can cause: one unit in their last digit, up to 1 ms."""
    largest_s = float(np.abs(start_s).max(initial=1e-9))
    for unit_s in (1e-3, 1e-4, 1e-5):
        units = start_s / unit_s
        if abs(units - np.rint(units)).max(initial=0) <= 1e-3 + largest_s * 1e-11:
            return 1.01 * unit_s
    return 1e-5


def apply_barriers(start_s: Float64Array, duration_s: Float64Array, laser: Int32Array, barrier: Column) -> Float64Array:
    """Delay a row, and its laser's later rows, until the lasers in its barrier have finished their earlier rows."""
    rows_by_laser = {int(number): np.flatnonzero(laser == number) for number in np.unique(laser)}
    delay_s, end_s, wait_s = dict.fromkeys(rows_by_laser, 0.0), dict.fromkeys(rows_by_laser, 0.0), np.zeros(len(laser))
    for row in np.flatnonzero(masks := np.asarray(barrier)).tolist():
        for number, rows in rows_by_laser.items():
            if count := np.searchsorted(rows, row):
                end_s[number] = start_s[rows[count - 1]] + duration_s[rows[count - 1]] + delay_s[number]
        release_s = max((end_s[number] for number in rows_by_laser if int(masks[row]) >> number & 1), default=0.0)
        wait_s[row] = max(release_s - start_s[row] - delay_s[int(laser[row])], 0.0)
        delay_s[int(laser[row])] += wait_s[row]
    return start_s + accumulate_starts_s(wait_s, np.zeros(len(wait_s)), laser)
