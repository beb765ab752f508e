// Which of the layers below carries each bead.
#pragma once

#include "geometry/region.hpp"

namespace meltpool::geometry {

// Indices into a list of layers, nearest first. The length of that list stands for none of them.
struct BeadSupport {
  std::int32_t layer;            // The first layer that has metal under most of the bead, or that it crosses.
  std::int32_t component_layer;  // The least `layer` in the bead's connected component, or else contact_layer.
  std::int32_t contact_layer;    // The first layer that the bead's connected component overlaps.
  std::int32_t component;
};

// The beads of one straight line share their support, so it does not depend on how a vector is split.
// `footprint` is the labeled union of `beads`. The gaps of a sparse hatch count as metal, except for contact_layer.
std::vector<BeadSupport> find_supports(std::span<const Bead> beads, const LayerCrossSection& footprint,
                                       std::span<const LayerCrossSection* const> layers);

}  // namespace meltpool::geometry
