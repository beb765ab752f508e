#include "geometry/region.hpp"

#include "utils/disjoint_sets.hpp"

namespace meltpool::geometry {
namespace {

// A third of the smallest bead. A smaller component is a fragment of a dithered edge.
constexpr double min_component_mm2 = 6e-4;

bool is_before(const Run& a, const Run& b) { return a.row != b.row ? a.row < b.row : a.begin < b.begin; }

// Runs must be appended in order. One that touches the last run extends it.
void append_run(Region& region, int row, int begin, int end) {
  if (!region.empty() && region.back().row == row && region.back().end >= begin)
    region.back().end = std::max(region.back().end, end);
  else
    region.push_back({row, begin, end});
}

// Sets the component of each run, and returns the number of components.
int label_components(Region& region) {
  DisjointSets sets(region.size());
  const auto get_index = [&](const Run& run) { return int(&run - region.data()); };
  for_each_overlap(region, region, 1, [&](auto& a, auto& b, int, int) { sets.unite(get_index(a), get_index(b)); });
  const auto labels = sets.compute_labels();
  for (std::size_t i = 0; i < region.size(); ++i) region[i].component = labels[i];
  return labels.empty() ? 0 : std::ranges::max(labels) + 1;
}

}  // namespace

Region shift_region(RegionView region, int row_offset, int padding) {
  Region shifted;
  shifted.reserve(region.size());
  for (const Run& run : region)
    if (run.end - run.begin > -2 * padding)
      append_run(shifted, run.row + row_offset, run.begin - padding, run.end + padding);
  return shifted;
}

Region unite_regions(RegionView first, RegionView second) {
  Region region;
  region.reserve(std::max(first.size(), second.size()));
  for (auto a = first.begin(), b = second.begin(); a != first.end() || b != second.end();) {
    const Run& run = b == second.end() || (a != first.end() && is_before(*a, *b)) ? *a++ : *b++;
    append_run(region, run.row, run.begin, run.end);
  }
  return region;
}

Region intersect_regions(RegionView first, RegionView second, int row_offset) {
  Region region;
  region.reserve(first.size());
  const auto add_run = [&](Run run, Run, int begin, int end) { region.push_back({run.row, begin, end}); };
  for_each_overlap(first, second, row_offset, add_run);
  return region;
}

Region dilate_region(RegionView region, int radius_rows) {
  Region dilated = shift_region(region, -radius_rows, radius_rows * columns_per_row);
  for (int height = 1, target = 2 * radius_rows + 1; height < target; height += std::min(height, target - height))
    dilated = unite_regions(dilated, shift_region(dilated, std::min(height, target - height)));
  return dilated;
}

Region erode_region(RegionView region, int radius_rows) {
  Region eroded = shift_region(region, 0, -radius_rows * columns_per_row);
  for (int offset = 1; offset <= radius_rows; ++offset) {
    const double half_chord_rows = std::sqrt(radius_rows * radius_rows - offset * offset);
    const Region narrowed = shift_region(region, 0, -int(half_chord_rows * columns_per_row));
    eroded = intersect_regions(intersect_regions(eroded, narrowed, offset), narrowed, -offset);
  }
  return eroded;
}

LayerCrossSection make_cross_section(Region region, double thickness_mm) {
  int component_count = label_components(region);
  std::vector<double> areas_mm2(component_count);
  for (const Run& run : region) areas_mm2[run.component] += (run.end - run.begin) * column_mm * row_mm;
  if (std::erase_if(region, [&](const Run& run) { return areas_mm2[run.component] < min_component_mm2; }))
    component_count = label_components(region);
  return {std::move(region), thickness_mm, component_count};
}

bool contains_position(RegionView region, double x_mm, double y_mm) {
  const Run point = {find_row(y_mm), find_column(x_mm), 0};
  const auto next = std::upper_bound(region.begin(), region.end(), point, is_before);
  return next != region.begin() && next[-1].row == point.row && point.begin < next[-1].end;
}

int find_component(RegionView region, double x_mm, double y_mm) {
  const Run point = {find_row(y_mm), find_column(x_mm), 0};
  const auto next = std::upper_bound(region.begin(), region.end(), point, is_before);
  const bool has_left = next != region.begin() && next[-1].row == point.row;
  const bool has_right = next != region.end() && next->row == point.row;
  if (has_left && (!has_right || point.begin - next[-1].end < next->begin - point.begin)) return next[-1].component;
  return has_right ? next->component : 0;
}

}  // namespace meltpool::geometry
