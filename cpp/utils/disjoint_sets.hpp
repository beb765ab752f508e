// Union-find.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace meltpool {

class DisjointSets {
 public:
  explicit DisjointSets(std::size_t count) : parent_(count) { std::iota(parent_.begin(), parent_.end(), 0); }

  // The representative of `member`'s set, which is its lowest member.
  int find(int member) {
    while (parent_[member] != member) member = parent_[member] = parent_[parent_[member]];
    return member;
  }

  void unite(int first, int second) {
    first = find(first), second = find(second);
    parent_[std::max(first, second)] = std::min(first, second);
  }

  // The label of each member's set. Sets are numbered from 0 in the order of their lowest members.
  std::vector<std::int32_t> compute_labels() {
    std::vector<std::int32_t> labels(parent_.size());
    for (int i = 0, count = 0; i < std::ssize(parent_); ++i) labels[i] = find(i) == i ? count++ : labels[find(i)];
    return labels;
  }

 private:
  std::vector<int> parent_;
};

}  // namespace meltpool
