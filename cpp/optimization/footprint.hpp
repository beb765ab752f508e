// The connected components of a set of grid cells, which separate the parts on a build plate.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "utils/disjoint_sets.hpp"

namespace meltpool::optimization {

// Labels the 8-connected components from 0. A cell is row * row_stride + column, and `cells` is strictly ascending.
inline std::vector<std::int32_t> label_cells(std::span<const std::int64_t> cells, std::int64_t row_stride) {
  DisjointSets sets(cells.size());
  for (int i = 1, below = 0; i < std::ssize(cells); ++i) {
    if (cells[i - 1] + 1 == cells[i]) sets.unite(i - 1, i);
    while (below < i && cells[below] < cells[i] - row_stride - 1) ++below;
    for (int j = below; j < i && cells[j] <= cells[i] - row_stride + 1; ++j) sets.unite(j, i);
  }
  return sets.compute_labels();
}

}  // namespace meltpool::optimization
