// Binary trees of batches, and the dual traversal that finds the interactions between two of them.
#pragma once

#include "analytical/batches.hpp"

namespace meltpool::analytical {

struct Node {
  Box box;
  double resolved_age_s;  // The minimum age of heat that a grid of moderate order resolves across this node.
  float cost;
  int laser;
  int parent = -1;  // -1 at the root.
  int child;        // The first of two adjacent children, or 0 in a leaf.
  std::span<const Batch* const> batches;

  bool is_leaf() const { return child == 0; }
};

// Nodes are split in space or time so that their width matches the diffusion length of their duration.
// Node 0 is the root. Lasers are separated first: a node that holds several has laser == mixed_lasers.
class Tree {
 public:
  static constexpr int mixed_lasers = -1;

  Tree(BatchChunks chunks, Medium medium, Job& job);

  const Node& operator[](int index) const { return nodes_[index]; }
  int size() const { return int(nodes_.size()); }

  // Both call visit(index) for every node: after its parent, or after its children.
  void visit_top_down(Job& job, const auto& visit) const {
    for (std::size_t level = 0; level + 1 < level_starts_.size(); ++level) visit_level(level, job, visit);
  }
  void visit_bottom_up(Job& job, const auto& visit) const {
    for (std::size_t level = level_starts_.size() - 1; level--;) visit_level(level, job, visit);
  }

 private:
  void visit_level(std::size_t level, Job& job, const auto& visit) const {
    const int first = level_starts_[level], end = level_starts_[level + 1];
    parallel_for(job, first, end, 1 + (end - first) / (128 * job.thread_count), [&](auto index) { visit(int(index)); });
  }

  BatchChunks chunks_;
  std::vector<const Batch*> batches_;
  std::vector<Node> nodes_;
  std::vector<int> level_starts_{0};  // The nodes of one depth are contiguous.
};

// How each box of sources acts on each box of probes: not at all, through grids (far field), or pair by pair (near
// field). It depends only on the geometry and the peak power.
struct Interactions {
  // The source nodes that act on each probe node. Only leaves have `near` entries, and those entries are leaves.
  std::vector<std::vector<int>> far, near;
  // For each node, the minimum age of the heat that its grid carries; infinite if it needs no grid.
  std::vector<double> source_age_s, probe_age_s;
};

inline double compute_min_age_s(const Box& sources, const Box& probes) {
  return probes.low[time_axis] - sources.high[time_axis];
}

// Whether any significant heat diffuses from the sources to the probes.
inline bool is_in_range(const Box& sources, const Box& probes, const Accuracy& accuracy) {
  const double min_age_s = compute_min_age_s(sources, probes);
  const double max_age_s = probes.high[time_axis] - sources.low[time_axis];
  return sources.compute_distance2_mm2(probes) < accuracy.compute_range2_mm2(min_age_s, max_age_s);
}

Interactions find_interactions(const Tree& sources, const Tree& probes, const Accuracy& accuracy, Job& job);

}  // namespace meltpool::analytical
