// A lattice whose blur does not depend on the position relative to its nodes.
//
// With a quadratic B-spline, the response to a line source varies by 9% with its position. The kernel here is 0.29 of
// that B-spline plus 0.71 of the mean of two that are half a spacing to either side, whose alias has the opposite sign.
// A deposit and an interpolation together blur by nearly a Gaussian with a variance of 0.855 spacings squared.
#pragma once

#include "geometry/lattice.hpp"

namespace meltpool::confinement {

// The weights of nodes -1 to 2 at a position `f` spacings after node 0.
inline Float4 compute_node_weights(float f) {
  const Float4 pair = Float4{.25f, .5f, .25f, 0} + f * (Float4{-.5f, 0, .5f, 0} + f * Float4{.25f, -.25f, -.25f, .25f});
  const Float4 offset = f + Float4{1, 0, -1, -2}, distance = offset < 0 ? -offset : offset;
  const Float4 tail = distance < 1.5f ? 1.5f - distance : 0;
  return .71f * pair + .29f * (distance < .5f ? .75f - offset * offset : .5f * tail * tail);
}

// The 4 x 4 nodes around a position, and their weights.
struct LevelStencil {
  using Int4 = int __attribute__((vector_size(16)));
  std::array<Int4, 4> index;  // By row: 16 * tile + offset.
  Float4 x_weight, y_weight;

  Float4 interpolate(const std::vector<geometry::Tile>& tiles) const {
    const Float4* const nodes = tiles.data()->data();
    Float4 sum{};
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j)
      sum += y_weight[j] * (x_weight[0] * nodes[index[j][0]] + x_weight[1] * nodes[index[j][1]] +
                            x_weight[2] * nodes[index[j][2]] + x_weight[3] * nodes[index[j][3]]);
    return sum;
  }

  void deposit(Float4 value, std::vector<geometry::Tile>& tiles) const {
    Float4* const nodes = tiles.data()->data();
    const Float4 row[]{x_weight[0] * value, x_weight[1] * value, x_weight[2] * value, x_weight[3] * value};
#pragma GCC unroll 16
    for (int k = 0; k < 16; ++k) nodes[index[k / 4][k % 4]] += y_weight[k / 4] * row[k % 4];
  }

  std::array<int, 4> tiles() const { return {index[0][0] >> 4, index[0][3] >> 4, index[3][0] >> 4, index[3][3] >> 4}; }
};

// Nodes are at the multiples of the spacing.
class LevelLattice : public geometry::SplineLattice {
 public:
  using SplineLattice::SplineLattice;

  LevelStencil make_stencil(int group, double x_mm, double y_mm) {
    LevelStencil stencil;
    const int x = locate_first_node(x_mm, stencil.x_weight), y = locate_first_node(y_mm, stencil.y_weight);
    stencil.index = find_nodes<4>(group, x, y);
    return stencil;
  }

 private:
  int locate_first_node(double position_mm, Float4& weight) const {
    const double position = position_mm * nodes_per_mm();
    const int node = geometry::floor_to_int(position);
    weight = compute_node_weights(float(position - node));
    return node - 1;
  }
};

}  // namespace meltpool::confinement
