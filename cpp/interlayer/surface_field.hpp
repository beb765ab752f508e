// The temperature that earlier layers leave on the top layer, as a function of position and time.
#pragma once

#include "geometry/lattice.hpp"
#include "interlayer/cell_layer.hpp"

namespace meltpool::interlayer {

// Spline lattices with a node at the center of each cell of each component's grid. They share their tiles' indices.
class CellLattice {
 public:
  CellLattice(std::span<const SurfaceCell> cells, std::span<const CellGrid> grids);

  // May add tiles, so arrays of values must then be resized to tile_count().
  geometry::Stencil make_stencil(int component, double x_mm, double y_mm) {
    const auto [u, v] = grids_[component].to_cells(x_mm, y_mm);
    return lattice_.make_stencil(component, u, v);
  }
  std::size_t tile_count() const { return lattice_.values.size(); }
  // Every lane is the area of the cells near a node.
  const std::vector<geometry::Tile>& areas_mm2() const { return lattice_.values; }

  std::vector<geometry::Stencil> cell_stencils;

 private:
  std::span<const CellGrid> grids_;
  geometry::SplineLattice lattice_{1};
};

// The times at which a field is stored. The age is the time since the end of the previous layer's scan. Its range is
// split into intervals, on each of which the field is a cubic in the logarithm of the age, given at four knots.
class TimeKnots {
 public:
  TimeKnots(double wait_s, double scan_s);

  // Times are measured from the start of the scan.
  double get_time_s(int interval, int knot) const { return wait_s_ * std::expm1((interval + knot / 3.) * log_ratio_); }
  // The interval that contains time_s, and the weights of its knots.
  std::pair<int, Float4> locate(double time_s) const;

  int interval_count;

 private:
  double wait_s_, log_ratio_;
};

struct SurfaceField {
  std::span<const SurfaceCell> cells;
  std::span<const CellGrid> grids;
  TimeKnots knots;
  double start_s;       // The start of the scan, on the clock of the points.
  const float* values;  // By interval, cell and knot.
};

// Points on straight segments, evenly spaced on each.
struct SegmentPoints {
  std::span<const std::int32_t> components;  // One value per segment.
  const std::int64_t* first_point;           // One value per segment, followed by the number of points.
  const double *x_mm, *y_mm, *t_s;
};

// Writes the field's value at each point to `values`.
void interpolate_field(const SurfaceField& field, const SegmentPoints& points, float* values);

}  // namespace meltpool::interlayer
