// Sorting and grouping algorithms that the standard library lacks.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

namespace meltpool {

void sort_unique(auto& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

// Stable counting sort. `keys` has one small non-negative integer per item.
template <class T>
std::vector<T> sort_by_counting(const std::vector<T>& items, const std::vector<int>& keys) {
  std::vector<int> offsets(keys.empty() ? 0 : std::ranges::max(keys) + 2);
  for (const int key : keys) ++offsets[key + 1];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  std::vector<T> sorted(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) sorted[offsets[keys[i]]++] = items[i];
  return sorted;
}

// Calls visit(subspan) for each group of consecutive items whose `member` is equal.
template <class T>
void for_each_group(std::span<T> items, auto member, const auto& visit) {
  for (std::size_t begin = 0, end = 0; begin < items.size(); begin = end) {
    while (end < items.size() && items[end].*member == items[begin].*member) ++end;
    visit(items.subspan(begin, end - begin));
  }
}

}  // namespace meltpool
