"""The time between the scans of consecutive layers, from a scan's own waits and the user's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Protocol

from meltpool_fast._utils.validation import convert_fields, validate_instance, validate_integer, validate_number

DEFAULT_RECOAT_S = 10.0
# A gap between two layers' times that is shorter than this is a jump, and says nothing about the recoat.
MIN_INFERRED_WAIT_S = 0.1
_WAIT_RANGE_S = (1e-2, 1e6)
# The overlap between layers that rounding their times can cause.
CLOCK_TOLERANCE_S = 1e-3


@dataclass(frozen=True)
class LayerTiming:
    """The user's settings, as `Chamber` describes them. Each one that is None is left to the scan."""

    recoat_s: float | None = None
    min_layer_time_s: float | None = None
    waits_s: Mapping[int, float] | None = None

    def __post_init__(self) -> None:
        convert_fields(self, {"recoat_s": _WAIT_RANGE_S, "min_layer_time_s": (0, _WAIT_RANGE_S[1])})
        if self.waits_s is not None:
            vars(self)["waits_s"] = _validate_waits(validate_instance("waits_s", self.waits_s, Mapping))  # type: ignore[type-abstract]


def _validate_waits(waits_s: Mapping[int, float]) -> Mapping[int, float]:
    numbers = [validate_integer("a layer number in `waits_s`", number, 0, 2**31 - 1) for number in waits_s]
    return frozendict(
        (number, validate_number(f"`waits_s` of layer {number}", wait_s, *_WAIT_RANGE_S))
        for number, wait_s in zip(numbers, waits_s.values(), strict=True)
    )


class TimedLayer(Protocol):
    """The attributes of a `ScanPath` that determine the time between layers."""

    @property
    def layer(self) -> int: ...
    @property
    def wait_s(self) -> float | None: ...
    @property
    def pause_before_s(self) -> float: ...
    @property
    def pause_after_s(self) -> float: ...
    @property
    def layer_timing(self) -> LayerTiming: ...
    @property
    def time_span_s(self) -> tuple[float, float]: ...


class LayerWait(NamedTuple):
    """The time from the end of the previous layer's scan to the start of a layer's.

    Attributes:
        duration_s: That time in s.
        default_s: The time that the layer would get if neither the scan nor the user specified anything.
        is_recoat_assumed: Whether `duration_s` includes the default recoat.
        assumptions: Sentences that state which time was used.
    """

    duration_s: float
    default_s: float
    is_recoat_assumed: bool
    assumptions: tuple[str, ...]


@dataclass
class LayerTimer:
    """For each layer of a build, from the bottom up, call `compute_wait` and then `finish_layer`.

    Attributes:
        overrides: Settings that take precedence over each path's `layer_timing`.
    """

    overrides: LayerTiming = field(default_factory=LayerTiming)
    _previous_number: int | None = None
    _previous_scan_s: float = 0.0
    _previous_pause_s: float = 0.0

    def compute_wait(self, path: TimedLayer) -> LayerWait:
        overrides, own = vars(self.overrides), vars(path.layer_timing)
        recoat_s, min_layer_s, waits_s = (own[name] if value is None else value for name, value in overrides.items())
        # Empty layers are recoated too.
        recoat_count = 1 if self._previous_number is None else max(path.layer - self._previous_number, 1)
        is_recoat_assumed = False
        if waits_s and path.layer in waits_s:
            wait_s = waits_s[path.layer]
            assumptions = [f"Layers retain heat through a wait of {wait_s:g} s (`waits_s`)."]
        elif recoat_s is None and path.wait_s is not None:
            wait_s = path.wait_s
            assumptions = [f"Layers retain heat through the scan's own wait of {wait_s:.4g} s."]
        else:
            is_recoat_assumed, recoat_s = recoat_s is None, recoat_s or DEFAULT_RECOAT_S
            pause_s = self._previous_pause_s + path.pause_before_s
            wait_s, article = recoat_count * recoat_s + pause_s, "an assumed" if is_recoat_assumed else "a"
            assumptions = [f"Layers retain heat through {article} recoat of {recoat_s:g} s (`recoat_s`)."]
            if pause_s >= MIN_INFERRED_WAIT_S:
                assumptions.append(f"The scan adds a pause of {pause_s:.3g} s to the recoat.")
        if min_layer_s:
            assumptions.append(f"That time is extended until a layer takes {min_layer_s:g} s (`min_layer_time_s`).")
            if (required_s := recoat_count * min_layer_s - self._previous_scan_s) > wait_s:
                wait_s, is_recoat_assumed = required_s, False
        return LayerWait(wait_s, recoat_count * DEFAULT_RECOAT_S, is_recoat_assumed, tuple(assumptions))

    def finish_layer(self, path: TimedLayer) -> None:
        start_s, end_s = path.time_span_s
        self._previous_number, self._previous_scan_s = path.layer, end_s - start_s
        self._previous_pause_s = path.pause_after_s


def measure_clock_gaps_s(time_spans_s: Sequence[tuple[float, float]]) -> list[float] | None:
    """Return the time before each layer, or None unless the layers' start and end times are on one clock."""
    gaps_s = [start_s - previous_end_s for (_, previous_end_s), (start_s, _) in pairwise(time_spans_s)]
    return [0.0, *gaps_s] if gaps_s and min(gaps_s) > -CLOCK_TOLERANCE_S else None


def to_wait_s(gap_s: float) -> float | None:
    """Return the whole time between two layers that a gap in their times stands for, or None if it is a mere jump."""
    return round(gap_s, 9) if gap_s > MIN_INFERRED_WAIT_S - 1e-9 else None
