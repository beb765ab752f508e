// The division of a layer into cells.
//
// Each connected component has its own grid, whose origin, angle and cell size follow from the shape of its part. The
// cells therefore depend neither on the part's position and angle on the plate, nor on any other part.
#pragma once

#include <array>
#include <cmath>

#include "geometry/region.hpp"

namespace meltpool::interlayer {

// A coordinate system in the plane. (cos, sin) is the direction of its first axis.
struct Frame {
  double x_mm, y_mm, cos, sin;

  std::array<double, 2> to_local_mm(double point_x_mm, double point_y_mm) const {
    const double dx = point_x_mm - x_mm, dy = point_y_mm - y_mm;
    return {cos * dx + sin * dy, cos * dy - sin * dx};
  }
};

struct CellGrid {
  Frame frame;
  double cells_per_mm;

  std::array<double, 2> to_cells(double x_mm, double y_mm) const {
    const auto [u_mm, v_mm] = frame.to_local_mm(x_mm, y_mm);
    return {u_mm * cells_per_mm, v_mm * cells_per_mm};
  }
};

// The part of one component that is in one cell of its grid. x_mm and y_mm are its centroid.
struct SurfaceCell {
  double x_mm, y_mm, area_mm2;
  std::int64_t component;
};

// Two cells of one layer that touch. `ratio` is the length of their border over the distance across it.
struct LateralContact {
  int first, second;
  double ratio;
};

struct VerticalContact {
  int lower, upper;
  double area_mm2;
};

struct CellLayer {
  CellLayer() = default;
  // `component_grids` has one grid per component of `labeled_region`.
  CellLayer(geometry::Region labeled_region, std::vector<CellGrid> component_grids);

  std::vector<VerticalContact> find_contacts(const CellLayer& below) const;

  geometry::Region region;
  std::vector<CellGrid> grids;
  geometry::Region pieces;  // The runs, split at the borders of cells. A piece's `component` is its cell.
  std::vector<SurfaceCell> cells;
  std::vector<double> outline_mm;  // The length of the component's outline in each cell.
  std::vector<LateralContact> contacts;
};

// The area of each cell of `lower` that faces up into powder, and of each cell of `upper` that faces down into it.
std::array<std::vector<double>, 2> compute_exposed_areas(const CellLayer& lower, const CellLayer& upper,
                                                         std::span<const VerticalContact> contacts);

std::vector<double> compute_component_areas_mm2(geometry::RegionView region, int component_count);

// A frame for each group of components, at its centroid and along its axes. `groups` has the group of each component,
// or -1 to ignore it.
std::vector<Frame> compute_frames(geometry::RegionView region, std::span<const int> groups, int group_count);

}  // namespace meltpool::interlayer
