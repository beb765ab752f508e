// Recovers what a scan file has lost: laser numbers, and the collinearity of a split vector whose points were rounded.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace meltpool::io {

// Assigns each vector, in order of start time, to the idle laser whose last vector it continues, or else to the first
// idle one. A laser is idle if it finishes within `tolerance_s`. Laser numbers saturate at `max_laser_count`.
inline std::vector<std::int32_t> assign_lasers(std::span<const double> xy_mm, std::span<const double> start_s,
                                               std::span<const double> end_s, double tolerance_s,
                                               std::size_t max_laser_count) {
  std::vector<std::int32_t> lasers(start_s.size());
  std::vector<std::size_t> last_vectors;
  for (std::size_t v = 0; v < lasers.size(); ++v) {
    const auto is_idle = [&](std::size_t previous) { return end_s[previous] <= start_s[v] + tolerance_s; };
    auto match = std::ranges::find_if(last_vectors, [&](std::size_t previous) {
      return is_idle(previous) && xy_mm[4 * previous + 2] == xy_mm[4 * v] &&
             xy_mm[4 * previous + 3] == xy_mm[4 * v + 1];
    });
    if (match == last_vectors.end()) match = std::ranges::find_if(last_vectors, is_idle);
    lasers[v] = std::int32_t(match - last_vectors.begin());
    if (match != last_vectors.end()) {
      *match = v;
    } else if (last_vectors.size() < max_laser_count) {
      last_vectors.push_back(v);
    }
  }
  return lasers;
}

// Whether `point` is on the segment from `from` to `to`, within the rounding of float32 or of a 1 nm grid.
inline bool is_on_segment(const double* point, const double* from, const double* to) {
  const double tolerance_mm =
      2e-6 + 2e-7 * std::max({std::abs(from[0]), std::abs(from[1]), std::abs(to[0]), std::abs(to[1])});
  const double dx = to[0] - from[0], dy = to[1] - from[1], x = point[0] - from[0], y = point[1] - from[1];
  const double along = x * dx + y * dy, across = y * dx - x * dy, length_squared = dx * dx + dy * dy;
  return along > 0 && along < length_squared && across * across <= tolerance_mm * tolerance_mm * length_squared;
}

// Projects the interior vertices of the rows [first, stop) onto the line between the range's end points.
inline void project_vertices(double* xy_mm, std::size_t first, std::size_t stop) {
  const double x = xy_mm[4 * first], y = xy_mm[4 * first + 1];
  const double dx = xy_mm[4 * stop - 2] - x, dy = xy_mm[4 * stop - 1] - y;
  for (double* vertex = xy_mm + 4 * (first + 1); vertex < xy_mm + 4 * stop; vertex += 4) {
    const double fraction = ((vertex[0] - x) * dx + (vertex[1] - y) * dy) / (dx * dx + dy * dy);
    vertex[-2] = vertex[0] = x + fraction * dx;
    vertex[-1] = vertex[1] = y + fraction * dy;
  }
}

struct Realignment {
  std::vector<double> xy_mm;                // empty if no vector is split
  std::vector<std::int64_t> first_segment;  // per row, the first row of its vector
};

// Realigns each run of rows that are connected, collinear within rounding, and not of constant power.
inline Realignment realign_segments(const double* xy_mm, std::span<const double> power_w, const double* end_power_w) {
  Realignment result;
  for (std::size_t first = 0, stop; first < power_w.size(); first = stop) {
    bool has_varying_power = end_power_w[first] != power_w[first];
    for (stop = first + 1; stop < power_w.size(); ++stop) {
      const double* next = xy_mm + 4 * stop;
      if (next[0] != next[-2] || next[1] != next[-1] || !is_on_segment(next, next - 4, next + 2)) break;
      has_varying_power |= power_w[stop] != power_w[first] || end_power_w[stop] != power_w[first];
    }
    bool is_straight = has_varying_power && stop - first > 1;
    for (std::size_t row = first + 1; is_straight && row < stop; ++row) {
      is_straight = is_on_segment(xy_mm + 4 * row, xy_mm + 4 * first, xy_mm + 4 * stop - 2);
    }
    if (!is_straight) continue;
    if (result.xy_mm.empty()) {
      result = {{xy_mm, xy_mm + 4 * power_w.size()}, std::vector<std::int64_t>(power_w.size())};
      std::iota(result.first_segment.begin(), result.first_segment.end(), 0);
    }
    project_vertices(result.xy_mm.data(), first, stop);
    std::fill_n(result.first_segment.begin() + first, stop - first, first);
  }
  return result;
}

}  // namespace meltpool::io
