#include "optimization/power_profile.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace meltpool::optimization {
namespace {

struct Interval {
  double start_mm, end_mm;
  std::ptrdiff_t begin, end;  // Point indices.
};

// Sums over an interval's points of the weight w, w x, w x^2, w P and w x P, with x measured from its start.
struct Moments {
  double w = 1e-30, x = 0, xx = 0, p = 0, xp = 0;
};

Moments compute_moments(const PowerTarget& target, const Interval& interval) {
  Moments sums;
  for (auto i = interval.begin; i < interval.end; ++i) {
    const double w = target.weight[i], x = target.position_mm[i] - interval.start_mm, p = target.power_w[i];
    sums.w += w, sums.x += w * x, sums.xx += w * x * x, sums.p += w * p, sums.xp += w * x * p;
  }
  return sums;
}

bool is_line_within(const PowerTarget& target, const Interval& interval, double start_w, double slope_w_mm,
                    double tolerance) {
  bool is_within = true;
  for (auto i = interval.begin; i < interval.end; ++i) {
    const double error_w = target.power_w[i] - start_w - slope_w_mm * (target.position_mm[i] - interval.start_mm);
    is_within &= std::abs(error_w) * target.weight[i] <= tolerance * target.power_w[i];
  }
  return is_within;
}

// The point farthest from the chord (Douglas-Peucker), or nothing if the least-squares line is within the tolerance.
std::optional<double> find_ramp_split(const PowerTarget& target, const Interval& interval, double tolerance) {
  const auto [w, x, xx, p, xp] = compute_moments(target, interval);
  const double slope_w_mm = (xp - x * p / w) / (xx - x * x / w + 1e-12);
  if (is_line_within(target, interval, (p - slope_w_mm * x) / w, slope_w_mm, tolerance)) return {};
  const auto& [position_mm, power_w, weight] = target;
  const auto first = interval.begin, last = interval.end - 1;
  const double chord_w_mm = (power_w[last] - power_w[first]) / (position_mm[last] - position_mm[first]);
  const auto get_error_w = [&](std::ptrdiff_t i) {
    return std::abs(power_w[i] - power_w[first] - chord_w_mm * (position_mm[i] - position_mm[first])) * weight[i];
  };
  auto peak = first;
  double max_error_w = -1;
  for (auto i = first; i <= last; ++i)
    if (const double error_w = get_error_w(i); error_w > max_error_w) max_error_w = error_w, peak = i;
  if (peak == first || peak == last) return position_mm[peak];
  // The vertex of a parabola does not jump when a neighbor's error overtakes the peak's.
  const double before_w = max_error_w - get_error_w(peak - 1), after_w = max_error_w - get_error_w(peak + 1);
  const double step_mm = (position_mm[peak + 1] - position_mm[peak - 1]) / 2;
  return position_mm[peak] + step_mm * (before_w - after_w) / (2 * (before_w + after_w));
}

// The split that minimizes the squared error, or nothing if a single step is within the tolerance.
std::optional<double> find_step_split(const PowerTarget& target, const Interval& interval, double tolerance) {
  const Moments sums = compute_moments(target, interval);
  const double mean_w = sums.p / sums.w;
  if (is_line_within(target, interval, mean_w, 0, tolerance)) return {};
  const auto& [position_mm, power_w, weight] = target;
  double left_weight = 0, left_residual_w = 0, max_reduction = -1, split_mm = interval.start_mm;
  for (auto i = interval.begin; i + 1 < interval.end; ++i) {
    left_weight += weight[i], left_residual_w += weight[i] * (power_w[i] - mean_w);
    const double reduction = left_residual_w * left_residual_w / (left_weight * (sums.w - left_weight) + 1e-12);
    if (reduction > max_reduction) max_reduction = reduction, split_mm = (position_mm[i] + position_mm[i + 1]) / 2;
  }
  return split_mm;
}

// The position nearest to split_mm that is at least margin_mm from both ends of the interval, and is either one of
// vector_edges_mm or at least margin_mm from them.
std::optional<double> find_feasible_split(double split_mm, const Interval& interval,
                                          std::span<const double> vector_edges_mm, double margin_mm) {
  const double min_mm = interval.start_mm + margin_mm, max_mm = interval.end_mm - margin_mm;
  split_mm = std::max(std::min(split_mm, max_mm), min_mm);
  const auto next_edge = std::upper_bound(vector_edges_mm.begin(), vector_edges_mm.end() - 1, split_mm);
  const double left_mm = next_edge[-1], right_mm = *next_edge;
  std::optional<double> nearest_mm;
  const auto try_position = [&](double x_mm) {
    const bool is_nearer = !nearest_mm || std::abs(x_mm - split_mm) < std::abs(*nearest_mm - split_mm);
    if (is_nearer && min_mm <= x_mm && x_mm <= max_mm) nearest_mm = x_mm;
  };
  try_position(left_mm), try_position(right_mm);
  if (left_mm + margin_mm <= right_mm - margin_mm)
    try_position(std::clamp(split_mm, left_mm + margin_mm, right_mm - margin_mm));
  return nearest_mm;
}

// Calls visit(point, knot, fraction), where `fraction` is the interpolation weight of the next knot.
template <class Visitor>
void for_each_point(std::span<const double> position_mm, const Intervals& intervals, const Visitor& visit) {
  const auto interval_count = std::ssize(intervals.breakpoints_mm) - 1;
  for (std::ptrdiff_t interval = 0, i = 0; interval < interval_count; ++interval) {
    const double start_mm = intervals.breakpoints_mm[interval], end_mm = intervals.breakpoints_mm[interval + 1];
    const double fraction_per_mm = intervals.has_ramps ? 1 / (end_mm - start_mm) : 0;
    for (; i < std::ssize(position_mm) && (position_mm[i] < end_mm || interval + 1 == interval_count); ++i)
      visit(i, intervals.first_knot[interval], (position_mm[i] - start_mm) * fraction_per_mm);
  }
}

// The kinks of the piecewise linear derivative on one side of its root, with the nearest on top.
struct KinkStack {
  struct Kink {
    double position, slope_change;  // The slope on the right minus the slope on the left.
  };

  std::vector<Kink> items;
  double shift = 0;

  double top() const { return items.back().position + shift; }
  void push(double position, double slope_change) { items.push_back({position - shift, slope_change}); }

  // Returns the slope change of the kink that was moved.
  double move_top_to(KinkStack& other) {
    const double slope_change = items.back().slope_change;
    other.push(top(), slope_change);
    items.pop_back();
    return slope_change;
  }
};

}  // namespace

void apply_lag_transpose(std::span<const double> position_mm, std::span<const std::int64_t> offsets,
                         const double* lag_mm, float* values) {
  for (std::size_t segment = 0; segment + 1 < offsets.size(); ++segment) {
    const auto begin = offsets[segment], end = offsets[segment + 1];
    if (end - begin < 2) continue;
    const float decay = float(lag_mm[segment] / (lag_mm[segment] + position_mm[begin + 1] - position_mm[begin]));
    float mean = 0;
    for (auto i = end; i-- > begin;) values[i] = mean = decay * mean + (1 - decay) * values[i];
  }
}

std::vector<double> choose_breakpoints(const PowerTarget& target, std::span<const double> vector_edges_mm,
                                       std::span<const double> segment_edges_mm, Resolution resolution) {
  const auto find_split = resolution.has_ramps ? find_ramp_split : find_step_split;
  const auto positions = target.position_mm.begin();
  std::vector<double> breakpoints_mm{0};
  std::vector<Interval> stack;
  Interval segment{};
  auto last_edge = vector_edges_mm.begin();
  for (std::ptrdiff_t index = 0; index + 1 < std::ssize(segment_edges_mm); ++index) {
    const double end_mm = segment_edges_mm[index + 1], min_length_mm = resolution.min_length_mm[index];
    segment = {.start_mm = segment.end_mm, .end_mm = end_mm, .begin = segment.end, .end = segment.end};
    while (segment.end < std::ssize(target.position_mm) && positions[segment.end] < end_mm) ++segment.end;
    const auto first_edge = last_edge;
    while (last_edge + 1 < vector_edges_mm.end() && *last_edge < end_mm) ++last_edge;
    for (stack.push_back(segment); !stack.empty();) {
      Interval left = stack.back();
      std::optional<double> split_mm;
      if (left.end - left.begin > 1 && left.end_mm - left.start_mm >= 2 * min_length_mm)
        split_mm = find_split(target, left, resolution.tolerance);
      if (split_mm) split_mm = find_feasible_split(*split_mm, left, {first_edge, last_edge + 1}, min_length_mm);
      if (split_mm) {
        Interval& right = stack.back();
        left.end_mm = right.start_mm = *split_mm;
        left.end = right.begin = std::lower_bound(positions + left.begin, positions + left.end, *split_mm) - positions;
        stack.push_back(left);
      } else {
        breakpoints_mm.push_back(left.end_mm);
        stack.pop_back();
      }
    }
  }
  return breakpoints_mm;
}

void fit_knots(const PowerTarget& target, const Intervals& intervals, std::span<double> knot_w) {
  // The normal equations are tridiagonal. A small penalty on the change from the initial powers keeps them nonsingular,
  // and a larger one on each ramp's slope determines the ramp of an interval that has only one point.
  constexpr double change_penalty = 1e-9, slope_penalty = 1e-3;
  const auto knot_count = std::ssize(knot_w);
  std::vector<double> diagonal(knot_count + 1, change_penalty), off_diagonal(knot_count + 1), rhs(knot_count + 1);
  for (std::ptrdiff_t k = 0; k < knot_count; ++k) rhs[k] = change_penalty * knot_w[k];
  for (std::size_t i = 0; intervals.has_ramps && i + 1 < intervals.breakpoints_mm.size(); ++i) {
    const auto k = intervals.first_knot[i];
    diagonal[k] += slope_penalty, diagonal[k + 1] += slope_penalty, off_diagonal[k] -= slope_penalty;
  }
  for_each_point(target.position_mm, intervals, [&](std::ptrdiff_t i, std::int64_t k, double fraction) {
    const double right = target.weight[i] * fraction, left = target.weight[i] - right;
    diagonal[k] += left * (1 - fraction), diagonal[k + 1] += right * fraction, off_diagonal[k] += left * fraction;
    rhs[k] += left * target.power_w[i], rhs[k + 1] += right * target.power_w[i];
  });
  for (std::ptrdiff_t k = 1; k < knot_count; ++k) {
    const double factor = off_diagonal[k - 1] / diagonal[k - 1];
    diagonal[k] -= factor * off_diagonal[k - 1], rhs[k] -= factor * rhs[k - 1];
  }
  double next_w = 0;
  for (auto k = knot_count; k--;) next_w = knot_w[k] = (rhs[k] - off_diagonal[k] * next_w) / diagonal[k];
}

void interpolate_knots(std::span<const double> position_mm, const Intervals& intervals, const double* knot_w,
                       float* power_w) {
  for_each_point(position_mm, intervals, [&](std::ptrdiff_t i, std::int64_t k, double fraction) {
    power_w[i] = float(knot_w[k] + fraction * (knot_w[k + intervals.has_ramps] - knot_w[k]));
  });
}

// Dynamic programming. The minimum cost of the first k values is a convex, piecewise quadratic function of the last
// one. Allowing the next value to differ by max_change splits the derivative at its root and shifts the halves apart.
void project_onto_rate_limit(std::span<double> x, const double* weight, const double* max_change) {
  KinkStack left, right;
  double root = 0, slope = 0;
  for (std::size_t k = 0; k < x.size(); ++k) {
    if (k && max_change[k] > 0) {
      left.push(root, -slope), right.push(root, slope);
      left.shift -= max_change[k], right.shift += max_change[k], slope = 0;
    }
    slope += weight[k];
    // Traverse the kinks between the previous root and the new one.
    double derivative = weight[k] * (root - x[k]);
    const double direction = derivative < 0 ? 1 : -1;
    KinkStack &ahead = derivative < 0 ? right : left, &behind = derivative < 0 ? left : right;
    while (!ahead.items.empty() && direction * (derivative + slope * (ahead.top() - root)) < 0) {
      derivative += slope * (ahead.top() - root), root = ahead.top();
      slope = std::max(slope + direction * ahead.move_top_to(behind), weight[k]);
    }
    x[k] = root -= derivative / slope;
  }
  for (auto k = std::ssize(x); k-- > 1;) x[k - 1] = std::clamp(x[k - 1], x[k] - max_change[k], x[k] + max_change[k]);
}

}  // namespace meltpool::optimization
