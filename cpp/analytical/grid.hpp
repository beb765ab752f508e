// A tensor grid of Chebyshev nodes across a box, in time, depth, x and y.
//
// In a source grid, the values are the energies in J of pulses at the nodes, which are equivalent to all the heat in
// the box once it is age_s old. In a probe grid, they are the rise in K from heat of at least that age, which can be
// interpolated anywhere in the box. The heat kernel is separable, so every step is a few small matrix products.
#pragma once

#include "analytical/batches.hpp"
#include "analytical/nodes.hpp"

namespace meltpool::analytical {

class Grid {
 public:
  Grid(const Box& box, double age_s, const Accuracy& accuracy);

  // Operations on a source grid.
  void add_sources(std::span<const HeatSource* const> sources, Medium medium, const Accuracy& accuracy);
  void add_child(const Grid& child) { add_resampled(child, true); }

  // Operations on a probe grid.
  void add_parent(const Grid& parent) { add_resampled(parent, false); }
  void add_translation(const Grid& sources, Medium medium);
  // Adds the interpolated values to `rise`. `depth` is separate because `targets` holds only its square.
  void interpolate_rise(const Coordinates& origin, const Targets& targets, const float* depth, float* rise) const;

  double age_s() const { return age_s_; }

  // The cost of add_translation() between grids on these boxes.
  static double estimate_translation_cycles(const Box& sources, const Box& probes, double age_s, const Accuracy&);

 private:
  struct AxisNodes {
    double center, scale;
    const ChebyshevTable* table;

    double position(int i) const { return center + scale * table->node[i]; }
    // basis[i][j] is the weight of node i at origin + offset[j]; `count` is padded.
    void evaluate_basis(double origin, const float* offset, int count, float* basis) const;
    // The positions of the nodes, relative to `origin`.
    std::array<float, max_padded_order> compute_offsets(double origin) const;
  };

  int order(int axis) const { return axes_[axis].table->order; }
  int plane_size() const { return order(x_axis) * row_size_; }
  // `t`, `x` and `y` are relative to the center of the grid.
  void add_pulses(const float* t, const float* x, const float* y, const float* energy_j, int count);
  void add_resampled(const Grid& other, bool is_child);

  std::array<AxisNodes, grid_axis_count> axes_;
  int row_size_;  // The order along y, padded.
  double age_s_;
  std::vector<float> values_;  // [time][depth][x][y]
};

}  // namespace meltpool::analytical
