// Joins the exposures of a point-exposure, pulsed or dashed scan into tracks.
#pragma once

#include "scan/merged_segments.hpp"

namespace meltpool::scan {

// The longest laser-off gap within a track. The melt pool outlasts it, or moves on as if it did.
inline constexpr double max_gap_mm = .2, max_gap_s = 2e-4;

// On input, each track of `segments` is one exposure. Consecutive ones become one track if the gap between them is
// short and continues their direction, so the turnaround of a serpentine hatch ends a track however fast it is.
void join_exposures(std::span<MergedSegment> segments);

}  // namespace meltpool::scan
