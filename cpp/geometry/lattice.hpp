// Values on a sparse square lattice, stored in tiles, separately for each component group.
//
// Depositing a value and interpolating it back, both with quadratic B-splines, blurs it by nearly a Gaussian with a
// sigma of spacing / sqrt(2). Nodes are at the cell centers.
#pragma once

#include "geometry/indexed_map.hpp"
#include "geometry/region.hpp"
#include "utils/float4.hpp"

namespace meltpool::geometry {

using Tile = std::array<Float4, 16>;  // 4 x 4 nodes, x fastest.
using Lattice = IndexedMap<GridKey, Tile>;

inline Lattice make_zero_lattice(const KeyIndex<GridKey>& keys) { return {keys, std::vector<Tile>(keys.size())}; }

// The 3 x 3 nodes around a position, and their B-spline weights.
struct Stencil {
  using Int4 = int __attribute__((vector_size(16)));
  std::array<Int4, 3> index;  // By row: 16 * tile + offset.
  Float4 x_weight, y_weight;

  Float4 interpolate(const std::vector<Tile>& tiles) const {
    const Float4* const nodes = tiles.data()->data();
    const auto sum_row = [&](int j) {
      return x_weight[0] * nodes[index[j][0]] + x_weight[1] * nodes[index[j][1]] + x_weight[2] * nodes[index[j][2]];
    };
    return y_weight[0] * sum_row(0) + y_weight[1] * sum_row(1) + y_weight[2] * sum_row(2);
  }

  void deposit(Float4 value, std::vector<Tile>& tiles) const {
    Float4* const nodes = tiles.data()->data();
    const Float4 left = x_weight[0] * value, middle = x_weight[1] * value, right = x_weight[2] * value;
#pragma GCC unroll 3
    for (int j = 0; j < 3; ++j) {
      const float weight = y_weight[j];
      nodes[index[j][0]] += weight * left, nodes[index[j][1]] += weight * middle, nodes[index[j][2]] += weight * right;
    }
  }

  std::array<int, 4> tiles() const { return {index[0][0] >> 4, index[0][2] >> 4, index[2][0] >> 4, index[2][2] >> 4}; }
};

// A lattice with a spacing, which adds the tiles that each stencil needs.
class SplineLattice : public Lattice {
 public:
  explicit SplineLattice(double spacing_mm, Lattice nodes = {}) : Lattice(std::move(nodes)), per_mm_(1 / spacing_mm) {}

  double nodes_per_mm() const { return per_mm_; }

  Stencil make_stencil(int group, double x_mm, double y_mm) {
    Stencil stencil;
    const int x = locate_first_node(x_mm, stencil.x_weight), y = locate_first_node(y_mm, stencil.y_weight);
    stencil.index = find_nodes<3>(group, x, y);
    return stencil;
  }

 protected:
  // The indices of four columns from x in row_count rows from y, whose tiles are added if they are new.
  template <std::size_t row_count>
  std::array<Stencil::Int4, row_count> find_nodes(int group, int x, int y) {
    const GridKey corner{group, x >> 2, y >> 2};
    const int quad_index = quads_.keys.find(corner);
    const Quad& quad = quad_index == absent ? add_quad(corner) : quads_.values[quad_index];
    const Stencil::Int4 column = (x & 3) + Stencil::Int4{0, 1, 2, 3}, is_right = column > 3;
    std::array<Stencil::Int4, row_count> index;
#pragma GCC unroll 4
    for (int j = 0; j < int(row_count); ++j) {
      const int row = (y & 3) + j, *const tiles = &quad[(row >> 2) * 2];
      index[j] = ((tiles[0] & ~is_right) | (tiles[1] & is_right)) + (column & 3) + 4 * (row & 3);
    }
    return index;
  }

 private:
  using Quad = std::array<int, 4>;  // The index of the first node of each of 2 x 2 tiles.

  int locate_first_node(double position_mm, Float4& weight) const {
    const double position = position_mm * per_mm_;
    const int cell = floor_to_int(position);
    const float fraction = float(position - cell);
    weight = Float4{.5f, .5f, 0, 0} + fraction * (Float4{-1, 1, 0, 0} + fraction * Float4{.5f, -1, .5f, 0});
    return cell - 1;
  }

  [[gnu::noinline]] const Quad& add_quad(GridKey corner) {
    Quad& quad = quads_.values[quads_.insert(corner)];
    for (int i = 0; i < 4; ++i) quad[i] = 16 * insert({corner.group, corner.x + (i & 1), corner.y + (i >> 1)});
    return quad;
  }

  double per_mm_;
  IndexedMap<GridKey, Quad> quads_;
};

}  // namespace meltpool::geometry
