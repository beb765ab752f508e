#include "interlayer/surface_field.hpp"

#include <cstring>

namespace meltpool::interlayer {
namespace {

using namespace geometry;

class FieldInterpolator {
 public:
  explicit FieldInterpolator(const SurfaceField& field) : field_(field), lattice_(field.cells, field.grids) {
    sums_.assign(field.knots.interval_count, std::vector<Tile>(lattice_.tile_count()));
    const float* next = field.values;
    for (std::vector<Tile>& sums : sums_)
      for (std::size_t i = 0; i < field.cells.size(); ++i, next += 4) {
        Float4 values;
        std::memcpy(&values, next, sizeof values);
        max_value_ = std::max({max_value_, values[0], values[1], values[2], values[3]});
        lattice_.cell_stencils[i].deposit(float(field.cells[i].area_mm2) * values, sums);
      }
  }

  float interpolate(int component, double x_mm, double y_mm, double t_s) {
    const auto [interval, weights] = field_.knots.locate(t_s - field_.start_s);
    const Stencil stencil = lattice_.make_stencil(component, x_mm, y_mm);
    if (sums_[interval].size() < lattice_.tile_count()) sums_[interval].resize(lattice_.tile_count());
    const float area_mm2 = stencil.interpolate(lattice_.areas_mm2())[0];
    const Float4 terms = weights * (area_mm2 > 1e-12f ? stencil.interpolate(sums_[interval]) / area_mm2
                                                      : find_nearest_values(interval, x_mm, y_mm));
    // A cubic through capped values can overshoot the cap.
    return std::min(terms[0] + terms[1] + terms[2] + terms[3], max_value_);
  }

 private:
  // For a point away from the metal, which a path has if it differs from the one that shaped the layer.
  Float4 find_nearest_values(int interval, double x_mm, double y_mm) const {
    const auto get_distance = [&](const SurfaceCell& cell) { return std::hypot(cell.x_mm - x_mm, cell.y_mm - y_mm); };
    const auto index = std::ranges::min_element(field_.cells, {}, get_distance) - field_.cells.begin();
    const float* const values = field_.values + 4 * (interval * field_.cells.size() + index);
    return Float4{values[0], values[1], values[2], values[3]};
  }

  const SurfaceField& field_;
  CellLattice lattice_;
  std::vector<std::vector<Tile>> sums_;  // Of area times value, by interval.
  float max_value_ = -INFINITY;
};

}  // namespace

CellLattice::CellLattice(std::span<const SurfaceCell> cells, std::span<const CellGrid> grids) : grids_(grids) {
  cell_stencils.reserve(cells.size());
  for (const SurfaceCell& cell : cells) {
    cell_stencils.push_back(make_stencil(int(cell.component), cell.x_mm, cell.y_mm));
    cell_stencils.back().deposit(Float4{} + float(cell.area_mm2), lattice_.values);
  }
}

// Ages in one interval differ by a factor of at most e, which gives an error of about 0.05%.
TimeKnots::TimeKnots(double wait_s, double scan_s) : wait_s_(wait_s) {
  const double log_range = std::log1p(scan_s / wait_s) + 1e-12;
  interval_count = int(log_range) + 1, log_ratio_ = log_range / interval_count;
}

std::pair<int, Float4> TimeKnots::locate(double time_s) const {
  const double position = std::min(std::log1p(std::max(time_s, 0.) / wait_s_) / log_ratio_, double(interval_count));
  const int interval = std::min(int(position), interval_count - 1);
  const float x = float(3 * (position - interval));
  return {interval,
          (x - Float4{1, 0, 0, 0}) * (x - Float4{2, 2, 1, 1}) * (x - Float4{3, 3, 3, 2}) / Float4{-6, 2, -2, 6}};
}

// The field is evaluated about once per cell along a segment, and is linear in between.
void interpolate_field(const SurfaceField& field, const SegmentPoints& points, float* values) {
  FieldInterpolator interpolator(field);
  for (std::size_t segment = 0; segment < points.components.size(); ++segment) {
    const std::int64_t first = points.first_point[segment], last = points.first_point[segment + 1] - 1;
    if (last < first) continue;
    const int component = points.components[segment];
    const auto evaluate = [&](std::int64_t i) {
      values[i] = interpolator.interpolate(component, points.x_mm[i], points.y_mm[i], points.t_s[i]);
    };
    const double dx = points.x_mm[last] - points.x_mm[first], dy = points.y_mm[last] - points.y_mm[first];
    const double length_cells = std::sqrt(dx * dx + dy * dy) * field.grids[component].cells_per_mm;
    const std::int64_t step_count = std::min(std::int64_t(length_cells + rounding_bias) + 1, last - first);
    evaluate(first);
    for (std::int64_t step = 1, from = first; step <= step_count; ++step) {
      const std::int64_t to = first + (last - first) * step / step_count;
      evaluate(to);
      const float start = values[from], slope = (values[to] - start) / float(to - from);
      for (int i = 1; i < int(to - from); ++i) values[from + i] = start + slope * float(i);
      from = to;
    }
  }
}

}  // namespace meltpool::interlayer
