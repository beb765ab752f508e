// Approximates the target power at each sample point by a profile of few ramps or steps, at a limited rate.
//
// Positions are on the control axis, the arc length of the concatenated vectors. A control segment is a range of it
// that the laser marks without interruption. Breakpoints divide a segment into intervals, each one ramp or step.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "utils/broadcast_column.hpp"

namespace meltpool::optimization {

struct PowerTarget {
  std::span<const double> position_mm;  // Ascending.
  const float *power_w, *weight;
};

// Interval i is [breakpoints_mm[i], breakpoints_mm[i + 1]]. A step has the power of knot first_knot[i], and a ramp goes
// from that to the power of the next knot.
struct Intervals {
  std::span<const double> breakpoints_mm;
  const std::int64_t* first_knot;
  bool has_ramps;
};

struct Resolution {
  bool has_ramps;
  // Per segment: of an interval, unless its whole segment is shorter, and of any piece split from a vector.
  BroadcastColumn<double> min_length_mm;
  double tolerance;  // An interval is split while the weighted error at a point exceeds this fraction of the power.
};

// The melt pool responds to power with a first-order lag of lag_mm per segment. This applies the transpose of that lag:
// each value becomes the exponential mean of those ahead of it. Segment i has points [offsets[i], offsets[i + 1]).
void apply_lag_transpose(std::span<const double> position_mm, std::span<const std::int64_t> offsets,
                         const double* lag_mm, float* values);

// The result includes all of segment_edges_mm, which is a subset of vector_edges_mm. Both start with 0.
std::vector<double> choose_breakpoints(const PowerTarget& target, std::span<const double> vector_edges_mm,
                                       std::span<const double> segment_edges_mm, Resolution resolution);

// Replaces knot_w by the weighted least-squares fit to the target. A knot that no point depends on keeps its value.
void fit_knots(const PowerTarget& target, const Intervals& intervals, std::span<double> knot_w);

// Writes the power at each of position_mm to power_w.
void interpolate_knots(std::span<const double> position_mm, const Intervals& intervals, const double* knot_w,
                       float* power_w);

// Replaces x by the y that minimizes the sum of weight[k] (y[k] - x[k])^2, subject to
// |y[k] - y[k - 1]| <= max_change[k]. The weights must be positive.
void project_onto_rate_limit(std::span<double> x, const double* weight, const double* max_change);

}  // namespace meltpool::optimization
