// The solid area of one layer as a run-length encoded raster. Its size depends on its outline, not on its extent.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "heat_source.hpp"

namespace meltpool::geometry {

// Rows are 2^-5 mm high and columns 2^-11 mm wide, so that a cell of 2^n mm contains whole rows and columns.
inline constexpr int row_bits = 5, column_bits = 11;
inline constexpr double row_mm = 1. / (1 << row_bits), column_mm = 1. / (1 << column_bits);
inline constexpr int columns_per_row = 1 << (column_bits - row_bits);

// The conductivity and heat capacity of a mixture of metal and powder, relative to the metal's. Powder alone has 1%.
inline float compute_property_ratio(float solid_fraction) { return .01f + (1 - .01f) * std::min(solid_fraction, 1.f); }

// Added before rounding down, so that the rounding error of a round coordinate does not change the result.
inline constexpr double rounding_bias = 1e-4;

// std::floor compiles to a long sequence on the baseline instruction set.
inline int floor_to_int(double x) { return int(x) - (x < int(x)); }
inline int find_row(double y_mm) { return floor_to_int(y_mm / row_mm + rounding_bias); }
inline int find_column(double x_mm) { return floor_to_int(x_mm / column_mm + rounding_bias); }

// The columns [begin, end) of a row. make_cross_section() sets the index of the connected component.
struct Run {
  std::int32_t row, begin, end, component = 0;

  bool operator==(const Run&) const = default;
};

// Runs are sorted by row and then by column, and no two in a row touch.
using Region = std::vector<Run>;
using RegionView = std::span<const Run>;

// The metal that one merged segment melts: everything within half_width_mm of it, down to depth_mm over powder.
struct Bead {
  double x0_mm, y0_mm, x1_mm, y1_mm, half_width_mm, depth_mm;
};

// The solid between the top of one layer and the top of the layer below.
struct LayerCrossSection {
  Region region;
  double thickness_mm;
  int component_count;
  std::vector<Bead> beads = {};  // Only for the finite-volume solver, which rasterizes them more finely.
};

// Labels the connected components of `region`.
LayerCrossSection make_cross_section(Region region, double thickness_mm);
// Shifts each run up by row_offset, and extends both of its ends by `padding` columns, which may be negative.
// The runs of `region` must be sorted, but may overlap.
Region shift_region(RegionView region, int row_offset, int padding = 0);
Region unite_regions(RegionView first, RegionView second);
// `second` is shifted up by row_offset.
Region intersect_regions(RegionView first, RegionView second, int row_offset = 0);
// Morphological dilation by a square that extends radius_rows in each direction.
Region dilate_region(RegionView region, int radius_rows);
// Morphological erosion by a disk.
Region erode_region(RegionView region, int radius_rows);
bool contains_position(RegionView region, double x_mm, double y_mm);
// The component at a position, or the nearest one in its row; 0 if the row is empty.
int find_component(RegionView region, double x_mm, double y_mm);

// Calls visit(run of `first`, run of `second`, begin, end) for each overlap, with `second` shifted up by row_offset.
void for_each_overlap(RegionView first, RegionView second, int row_offset, const auto& visit) {
  for (auto a = first.begin(), b = second.begin(); a != first.end() && b != second.end();) {
    if (a->row != b->row + row_offset) {
      a->row < b->row + row_offset ? ++a : ++b;
      continue;
    }
    const int begin = std::max(a->begin, b->begin), end = std::min(a->end, b->end);
    if (begin < end) visit(*a, *b, begin, end);
    a->end < b->end ? ++a : ++b;
  }
}

// Splits the columns [begin, end) into cells of 2^cell_bits columns, and calls visit(cell, begin, end) for each piece.
void for_each_cell(int begin, int end, int cell_bits, const auto& visit) {
  for (int cell = begin >> cell_bits; begin < end; ++cell) {
    const int piece_end = std::min(end, (cell + 1) * (1 << cell_bits));
    visit(cell, begin, piece_end);
    begin = piece_end;
  }
}

}  // namespace meltpool::geometry
