// Converts beads to a region whose area does not depend on their position or angle.
//
// A row samples the metal along its center line, which is exact for a steep edge, but misplaces an edge along x by up
// to half a row. Beads near that direction are therefore sampled along a sawtooth that sweeps the row's height. Their
// edge rows consist of teeth, whose duty cycle is the fraction of the row that is covered.
#pragma once

#include "geometry/region.hpp"

namespace meltpool::geometry {

// The union of `beads`, with gaps of up to 3/32 mm closed. Rows and columns are `oversampling` times finer than usual.
Region rasterize_beads(std::span<const Bead> beads, int oversampling = 1);

}  // namespace meltpool::geometry
