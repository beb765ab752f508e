#include "geometry/support.hpp"

#include <array>
#include <numbers>

namespace meltpool::geometry {
namespace {

// Whether a position is on metal, or in a gap of up to 0.28 mm that has metal on opposite sides.
bool is_over_metal(RegionView region, double x_mm, double y_mm) {
  constexpr std::array<double, 2> directions[]{{1, 0}, {.7071, .7071}, {0, 1}, {-.7071, .7071}};
  if (contains_position(region, x_mm, y_mm)) return true;
  for (const auto [x, y] : directions) {
    const auto has_metal_at = [&](double mm) { return contains_position(region, x_mm + mm * x, y_mm + mm * y); };
    if ((has_metal_at(.07) || has_metal_at(.14)) && (has_metal_at(-.07) || has_metal_at(-.14))) return true;
  }
  return false;
}

// Whether `bead` crosses metal away from its ends, as it does a sparser hatch at another angle. The ends are excluded
// because a core's vectors overlap its skin.
bool crosses_metal(const Bead& bead, RegionView region) {
  constexpr int max_sample_count = 32;
  const double dx_mm = bead.x1_mm - bead.x0_mm, dy_mm = bead.y1_mm - bead.y0_mm, length_mm = std::hypot(dx_mm, dy_mm);
  const double inner_mm = .8 * length_mm - 8 * bead.half_width_mm;
  const int count = int(std::min<double>(inner_mm / bead.half_width_mm, max_sample_count));
  for (int i = 0; i < count; ++i) {
    // Steps of the golden ratio do not alias with a hatch spacing.
    const double fraction = .5 + (std::fmod(.5 + i * std::numbers::phi, 1) - .5) * inner_mm / length_mm;
    if (contains_position(region, bead.x0_mm + fraction * dx_mm, bead.y0_mm + fraction * dy_mm)) return true;
  }
  return false;
}

// A majority vote of three positions.
bool lies_on_metal(const Bead& bead, RegionView region) {
  const double dx_mm = bead.x1_mm - bead.x0_mm, dy_mm = bead.y1_mm - bead.y0_mm;
  const auto check_at = [&](double fraction) {
    return is_over_metal(region, bead.x0_mm + fraction * dx_mm, bead.y0_mm + fraction * dy_mm);
  };
  if (dx_mm * dx_mm + dy_mm * dy_mm < bead.half_width_mm * bead.half_width_mm) return check_at(.5);
  const bool is_first_supported = check_at(.2);
  return is_first_supported == check_at(.8) ? is_first_supported : check_at(.5);
}

// Extends `line` by `next` if that continues it in the same direction, and returns whether it did.
bool extend_line(Bead& line, const Bead& next) {
  const double dx = line.x1_mm - line.x0_mm, dy = line.y1_mm - line.y0_mm;
  const double next_dx = next.x1_mm - next.x0_mm, next_dy = next.y1_mm - next.y0_mm;
  const bool is_joined = std::abs(next.x0_mm - line.x1_mm) + std::abs(next.y0_mm - line.y1_mm) < .002;
  if (!is_joined || std::abs(dx * next_dy - dy * next_dx) >= .02 * (dx * next_dx + dy * next_dy)) return false;
  line.x1_mm = next.x1_mm, line.y1_mm = next.y1_mm;
  return true;
}

// The first of `layers` that each component of `footprint` overlaps.
std::vector<int> find_contacts(const LayerCrossSection& footprint, std::span<const LayerCrossSection* const> layers) {
  const int none = int(layers.size());
  std::vector<int> contacts(footprint.component_count, none);
  for (int index = 0; index < none && std::ranges::count(contacts, none); ++index)
    for_each_overlap(footprint.region, layers[index]->region, 0, [&](const Run& run, const Run&, int, int) {
      contacts[run.component] = std::min(contacts[run.component], index);
    });
  return contacts;
}

}  // namespace

std::vector<BeadSupport> find_supports(std::span<const Bead> beads, const LayerCrossSection& footprint,
                                       std::span<const LayerCrossSection* const> layers) {
  const int none = int(layers.size());
  const std::vector<int> contacts = find_contacts(footprint, layers);
  std::vector<int> component_layers(footprint.component_count, none);
  std::vector<BeadSupport> supports;
  supports.reserve(beads.size());
  for (std::size_t end = 0; end < beads.size();) {
    Bead line = beads[end++];
    while (end < beads.size() && extend_line(line, beads[end])) ++end;
    int layer = 0;
    for (; layer < none; ++layer)
      if (lies_on_metal(line, layers[layer]->region) || crosses_metal(line, layers[layer]->region)) break;
    const int component = find_component(footprint.region, line.x0_mm, line.y0_mm);
    component_layers.at(component) = std::min(component_layers.at(component), layer);
    supports.resize(end, {layer, none, contacts[component], component});
  }
  for (BeadSupport& support : supports) {
    const int layer = component_layers[support.component];
    support.component_layer = layer < none ? layer : support.contact_layer;
  }
  return supports;
}

}  // namespace meltpool::geometry
