#include "interlayer/cell_layer.hpp"

#include <complex>

#include "geometry/indexed_map.hpp"
#include "interlayer/network.hpp"

namespace meltpool::interlayer {
namespace {

using namespace geometry;

constexpr double pixel_mm2 = column_mm * row_mm;

// Sums a value for each pair of cells.
template <class Value>
class PairSums : public IndexedMap<NodePair, Value> {
 public:
  explicit PairSums(std::size_t second_count) : cache_(second_count, {absent, 0}) {}

  [[gnu::always_inline]] Value& get_sum(int first, int second) {
    auto& [cached_first, index] = cache_[second];
    if (cached_first != first) cached_first = first, index = this->insert({first, second});
    return this->values[index];
  }

 private:
  std::vector<std::array<int, 2>> cache_;  // The latest pair of each second cell, which usually recurs.
};

// The cells that a run crosses along one axis of a grid.
class AxisCursor {
 public:
  // `position` is that of the center of `column`, and `step` is the change per column, both in cells.
  AxisCursor(int column, double position, double step) : cell(floor_to_int(position)), direction_(step < 0 ? -1 : 1) {
    columns_per_cell_ = 1 / std::max(std::abs(step), 1e-12);
    border_ = column + (step < 0 ? position - cell : cell + 1 - position) * columns_per_cell_;
  }

  // The first column beyond the cell, or `end` if that is less.
  int find_end(int end) const { return border_ < end ? floor_to_int(border_) + 1 : end; }
  void advance_to(int column) {
    if (border_ < column) cell += direction_, border_ += columns_per_cell_;
  }

  int cell;

 private:
  int direction_;
  double columns_per_cell_, border_;
};

// Calls visit(key, begin, end) for each cell of `grid` that the center line of `run` crosses.
void for_each_piece(const Run& run, const CellGrid& grid, const auto& visit) {
  const auto [u, v] = grid.to_cells((run.begin + .5) * column_mm, (run.row + .5) * row_mm);
  const double step = column_mm * grid.cells_per_mm;
  AxisCursor first(run.begin, u, step * grid.frame.cos), second(run.begin, v, -step * grid.frame.sin);
  for (int begin = run.begin, end; begin < run.end; begin = end) {
    end = std::min(first.find_end(run.end), second.find_end(run.end));
    visit(GridKey{run.component, first.cell, second.cell}, begin, end);
    first.advance_to(end), second.advance_to(end);
  }
}

}  // namespace

CellLayer::CellLayer(Region labeled_region, std::vector<CellGrid> component_grids)
    : region(std::move(labeled_region)), grids(std::move(component_grids)) {
  KeyIndex<GridKey> keys;
  InsertCache cache;
  std::vector<std::array<int, 2>> end_cells;  // The first and the last cell of each run.
  end_cells.reserve(region.size()), pieces.reserve(4 * region.size());
  for (const Run& run : region) {
    const std::size_t first_piece = pieces.size();
    for_each_piece(run, grids[run.component], [&](GridKey key, int begin, int end) {
      const int index = cache.insert(keys, key);
      if (index == std::ssize(cells)) cells.push_back({0, 0, 0, run.component}), outline_mm.push_back(0);
      pieces.push_back({run.row, begin, end, index});
      SurfaceCell& cell = cells[index];
      const double area_mm2 = (end - begin) * pixel_mm2;
      cell.area_mm2 += area_mm2, outline_mm[index] += 2 * (end - begin) * column_mm;
      cell.x_mm += area_mm2 * (begin + end) * column_mm / 2, cell.y_mm += area_mm2 * (run.row + .5) * row_mm;
    });
    end_cells.push_back({pieces[first_piece].component, pieces.back().component});
  }
  for (SurfaceCell& cell : cells) cell.x_mm /= cell.area_mm2, cell.y_mm /= cell.area_mm2;

  // A border is a staircase. The sum of its steps' normals, from the lower index to the higher, is the border's normal.
  PairSums<std::array<double, 2>> borders(cells.size());
  const auto add_step = [&](int from, int to, int axis, double length_mm) {
    borders.get_sum(std::min(from, to), std::max(from, to))[axis] += from < to ? length_mm : -length_mm;
  };
  for (std::size_t i = 1; i < pieces.size(); ++i)
    if (const Run &left = pieces[i - 1], &right = pieces[i]; left.end == right.begin && left.row == right.row)
      add_step(left.component, right.component, 0, row_mm);
  for_each_overlap(pieces, pieces, 1, [&](const Run& piece, const Run& previous, int begin, int end) {
    const double length_mm = (end - begin) * column_mm;
    outline_mm[piece.component] -= length_mm, outline_mm[previous.component] -= length_mm;
    if (piece.component != previous.component) add_step(previous.component, piece.component, 1, length_mm);
  });
  // A cell is closed, so the sum of its borders' normals has the length of the chord of its outline.
  std::vector<std::complex<double>> chords_mm(cells.size());
  for (int i = 0; i < borders.keys.size(); ++i) {
    const auto [first, second] = borders.keys[i];
    const std::complex normal_mm(borders.values[i][0], borders.values[i][1]);
    chords_mm[first] += normal_mm, chords_mm[second] -= normal_mm;
    const Frame& frame = grids[cells[first].component].frame;
    const int du = keys[second].x - keys[first].x, dv = keys[second].y - keys[first].y;
    const auto project = [&](double x_mm, double y_mm) {
      return std::abs(x_mm * (du * frame.cos - dv * frame.sin) + y_mm * (du * frame.sin + dv * frame.cos));
    };
    const double distance_mm = project(cells[second].x_mm - cells[first].x_mm, cells[second].y_mm - cells[first].y_mm);
    contacts.push_back(
        {first, second, project(borders.values[i][0], borders.values[i][1]) / std::max(distance_mm, row_mm)});
  }

  // So far, the outline has only its steps along x. A short one is part of a slanted edge, which is its hypotenuse.
  for_each_overlap(region, region, 1, [&](const Run& run, const Run& previous, int, int) {
    const std::array steps{run.begin - previous.begin, run.end - previous.end};
    for (const int side : {0, 1})
      if (const double step_mm = std::abs(steps[side]) * column_mm; step_mm <= 3 * row_mm)
        outline_mm[end_cells[&run - region.data()][side]] += std::sqrt(step_mm * step_mm + row_mm * row_mm) - step_mm;
  });
  // The serration at the ends of hatches loses no more heat to powder than a smooth side, which is at most a quarter
  // circle. An outline that is much longer than its chord has several sides.
  for (std::size_t i = 0; i < cells.size(); ++i)
    if (const double chord_mm = std::sqrt(std::norm(chords_mm[i])); outline_mm[i] < 1.8 * chord_mm)
      outline_mm[i] = std::min(outline_mm[i], 1.11 * chord_mm);
}

std::vector<VerticalContact> CellLayer::find_contacts(const CellLayer& below) const {
  PairSums<double> areas_mm2(cells.size());
  for_each_overlap(pieces, below.pieces, 0, [&](const Run& upper, const Run& lower, int begin, int end) {
    areas_mm2.get_sum(lower.component, upper.component) += (end - begin) * pixel_mm2;
  });
  std::vector<VerticalContact> found;
  for (int i = 0; i < areas_mm2.keys.size(); ++i)
    found.push_back({areas_mm2.keys[i].first, areas_mm2.keys[i].second, areas_mm2.values[i]});
  return found;
}

// Areas that face up and down in the same cell cancel. They are the roughness of a side, which adds no heat loss.
std::array<std::vector<double>, 2> compute_exposed_areas(const CellLayer& lower, const CellLayer& upper,
                                                         std::span<const VerticalContact> contacts) {
  std::vector<double> lower_mm2(lower.cells.size()), upper_mm2(upper.cells.size());
  std::ranges::transform(lower.cells, lower_mm2.begin(), &SurfaceCell::area_mm2);
  std::ranges::transform(upper.cells, upper_mm2.begin(), &SurfaceCell::area_mm2);
  for (const auto [i, j, area_mm2] : contacts) lower_mm2[i] -= area_mm2, upper_mm2[j] -= area_mm2;
  for (const auto [i, j, area_mm2] : contacts) {
    const double roughness_mm2 = std::min({lower_mm2[i], upper_mm2[j], area_mm2});
    lower_mm2[i] -= roughness_mm2, upper_mm2[j] -= roughness_mm2;
  }
  return {std::move(lower_mm2), std::move(upper_mm2)};
}

std::vector<double> compute_component_areas_mm2(RegionView region, int component_count) {
  std::vector<double> areas_mm2(component_count);
  for (const Run& run : region) areas_mm2[run.component] += (run.end - run.begin) * pixel_mm2;
  return areas_mm2;
}

// With m_n the mean of (x + i y)^n about the centroid, 4 m_2^2 - m_4 turns four times as fast as the shape, as a square
// grid's symmetry requires. It is positive for every rectangle that is parallel to the axes.
std::vector<Frame> compute_frames(RegionView region, std::span<const int> groups, int group_count) {
  using Complex = std::complex<double>;
  std::vector<Complex> centroids(group_count);
  const auto compute_moments = [&](int order) {
    std::vector<Complex> sums(group_count);
    std::vector<double> lengths_mm(group_count, 1e-30);
    for (const Run& run : region) {
      const int group = groups[run.component];
      if (group < 0) continue;
      const auto integrate = [&](int column) {
        const Complex position = Complex(column * column_mm, (run.row + .5) * row_mm) - centroids[group];
        Complex power = position;
        for (int i = 0; i < order; ++i) power *= position;
        return power / (order + 1.);
      };
      sums[group] += integrate(run.end) - integrate(run.begin), lengths_mm[group] += (run.end - run.begin) * column_mm;
    }
    for (int group = 0; group < group_count; ++group) sums[group] /= lengths_mm[group];
    return sums;
  };
  centroids = compute_moments(1);
  const auto second = compute_moments(2), fourth = compute_moments(4);
  std::vector<Frame> frames;
  for (int group = 0; group < group_count; ++group) {
    const double angle = std::arg(4. * second[group] * second[group] - fourth[group]) / 4;
    frames.push_back({centroids[group].real(), centroids[group].imag(), std::cos(angle), std::sin(angle)});
  }
  return frames;
}

}  // namespace meltpool::interlayer
