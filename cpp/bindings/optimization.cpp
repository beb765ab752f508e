#include <algorithm>

#include "bindings/bindings.hpp"
#include "optimization/footprint.hpp"
#include "optimization/power_profile.hpp"

namespace meltpool::bindings {
namespace {

using namespace optimization;
using Doubles = const Array<double>&;
using Floats = const Array<float>&;
using Indices = const Array<std::int64_t>&;

PowerTarget make_target(Doubles position_mm, Floats power_w, Floats weight) {
  return {.position_mm = as_span(position_mm),
          .power_w = get_checked_data(power_w, position_mm.size()),
          .weight = get_checked_data(weight, position_mm.size())};
}

Intervals make_intervals(Doubles breakpoints_mm, Indices first_knot, bool has_ramps, std::ptrdiff_t knot_count) {
  const auto is_in_range = [&](std::int64_t knot) { return 0 <= knot && knot + has_ramps < knot_count; };
  if (!first_knot.size() || !std::ranges::all_of(as_span(first_knot), is_in_range))
    throw py::value_error("first_knot must be non-empty and index knot_w");
  const auto knots = get_checked_data(first_knot, breakpoints_mm.size() - 1);
  return {.breakpoints_mm = as_span(breakpoints_mm), .first_knot = knots, .has_ramps = has_ramps};
}

// Calls update(span) on the array's values without the GIL, and returns the array.
template <class T>
Array<T> update_array(Array<T> array, const auto& update) {
  const std::span values(array.mutable_data(), array.size());
  call_without_gil([&] { update(values); });
  return array;
}

Array<float> call_apply_lag_transpose(Floats values, Doubles position_mm, Indices offsets, Doubles lag_mm) {
  const std::span bounds(get_checked_data(offsets, lag_mm.size() + 1), offsets.size());
  if (!std::ranges::is_sorted(bounds) || bounds.front() < 0 || bounds.back() > position_mm.size())
    throw py::value_error("offsets must be ascending indices of position_mm");
  return update_array(Array<float>(position_mm.size(), get_checked_data(values, position_mm.size())),
                      [&](auto out) { apply_lag_transpose(as_span(position_mm), bounds, lag_mm.data(), out.data()); });
}

py::array call_choose_breakpoints(Doubles position_mm, Floats power_w, Floats weight, Doubles vector_edges_mm,
                                  Doubles segment_edges_mm, bool has_ramps, Doubles min_length_mm, double tolerance) {
  const auto target = make_target(position_mm, power_w, weight);
  const auto is_positive = [](double length_mm) { return length_mm > 0; };
  if (!vector_edges_mm.size() || !segment_edges_mm.size() || !std::ranges::all_of(as_span(min_length_mm), is_positive))
    throw py::value_error("vector_edges_mm and segment_edges_mm must be non-empty, and min_length_mm positive");
  const Resolution resolution{.has_ramps = has_ramps,
                              .min_length_mm = as_broadcast_column(min_length_mm, segment_edges_mm.size() - 1),
                              .tolerance = tolerance};
  return move_to_array(call_without_gil(
      [&] { return choose_breakpoints(target, as_span(vector_edges_mm), as_span(segment_edges_mm), resolution); }));
}

Array<double> call_fit_knots(Doubles position_mm, Floats power_w, Floats weight, Doubles breakpoints_mm,
                             Indices first_knot, bool has_ramps, Doubles knot_w) {
  const auto target = make_target(position_mm, power_w, weight);
  const auto intervals = make_intervals(breakpoints_mm, first_knot, has_ramps, knot_w.size());
  return update_array(Array<double>(knot_w.size(), knot_w.data()),
                      [&](auto fitted_w) { fit_knots(target, intervals, fitted_w); });
}

Array<float> call_interpolate_knots(Doubles position_mm, Doubles breakpoints_mm, Indices first_knot, bool has_ramps,
                                    Doubles knot_w) {
  const auto intervals = make_intervals(breakpoints_mm, first_knot, has_ramps, knot_w.size());
  return update_array(Array<float>(position_mm.size()), [&](auto power_w) {
    interpolate_knots(as_span(position_mm), intervals, knot_w.data(), power_w.data());
  });
}

Array<double> call_project_onto_rate_limit(Doubles values, Doubles weight, Doubles max_change) {
  const double* const weights = get_checked_data(weight, values.size());
  const double* const max_changes = get_checked_data(max_change, values.size());
  return update_array(Array<double>(values.size(), values.data()),
                      [&](auto projected) { project_onto_rate_limit(projected, weights, max_changes); });
}

py::array call_label_cells(Indices cells, std::int64_t row_stride) {
  return move_to_array(label_cells(as_span(cells), row_stride));
}

}  // namespace

void bind_optimization(py::module_ module) {
  module.def("apply_lag_transpose", call_apply_lag_transpose, "values"_a, "position_mm"_a, "offsets"_a, "lag_mm"_a);
  module.def("choose_breakpoints", call_choose_breakpoints, "position_mm"_a, "power_w"_a, "weight"_a,
             "vector_edges_mm"_a, "segment_edges_mm"_a, "has_ramps"_a, "min_length_mm"_a, "tolerance"_a);
  module.def("fit_knots", call_fit_knots, "position_mm"_a, "power_w"_a, "weight"_a, "breakpoints_mm"_a, "first_knot"_a,
             "has_ramps"_a, "knot_w"_a);
  module.def("interpolate_knots", call_interpolate_knots, "position_mm"_a, "breakpoints_mm"_a, "first_knot"_a,
             "has_ramps"_a, "knot_w"_a);
  module.def("project_onto_rate_limit", call_project_onto_rate_limit, "values"_a, "weight"_a, "max_change"_a);
  module.def("label_cells", call_label_cells, "cells"_a, "row_stride"_a);
}

}  // namespace meltpool::bindings
