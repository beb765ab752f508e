#include "monitoring/mutual_information.hpp"

#include <array>
#include <cmath>
#include <cstdlib>
#include <numbers>

namespace meltpool::monitoring {
namespace {

constexpr int min_pairs_per_neighbor = 6;
constexpr int min_subset_size_per_neighbor = 30;  // The stride is reduced to keep subsets this large.
constexpr int sentinel_rank = 1 << 29;            // Exceeds the distance between any two ranks.
constexpr int bin_count = missing_bin + 1;

double compute_n_log_n(int count) { return count ? count * std::log(double(count)) : 0; }

// Splits distinct `ranks` below `limit` into `stride` interleaved subsets, and reranks each subset from 0.
std::vector<std::vector<int>> split_ranks(const std::vector<int>& ranks, int limit, int stride) {
  const int count = int(ranks.size());
  std::vector<int> index_by_rank(limit, -1), next(stride);
  for (int index = 0; index < count; ++index) index_by_rank[ranks[index]] = index;
  std::vector<std::vector<int>> subsets(stride);
  for (int subset = 0; subset < stride; ++subset) subsets[subset].resize((count - subset + stride - 1) / stride);
  for (const int index : index_by_rank)
    if (index >= 0) subsets[index % stride][index / stride] = next[index % stride]++;
  return subsets;
}

// Counts the other ranks within `radius` of `rank`; one at exactly that distance counts as a half. The term 1/6 cancels
// the first-order bias 1 / (3 n_x) that arises because no two points share a rank.
double count_ranks(int rank, int radius, int count) {
  return std::min<double>(rank, radius - 0.5) + std::min<double>(count - 1 - rank, radius - 0.5) + 1.0 / 6;
}

// A nearest-neighbor index of the rank plane: strips along x, each sorted by y. Ranks are uniform, so all strips hold
// equally many points, and a search ends once the y distance alone is too large, however the points cluster.
class StripIndex {
 public:
  struct Point {
    int x, y;
  };

  StripIndex(const std::vector<int>& x, const std::vector<int>& y, int neighbor_count)
      : size_(int(x.size())), neighbor_count_(neighbor_count) {
    // A strip is one to two times as wide as the box that contains the neighbors if the series are independent.
    while ((1 << width_log2_) < 1.2 * std::sqrt(double(neighbor_count) * size_)) ++width_log2_;
    strip_count_ = ((size_ - 1) >> width_log2_) + 1;
    std::vector<int> x_by_y(size_), next(strip_count_);
    for (int pair = 0; pair < size_; ++pair) x_by_y[y[pair]] = x[pair];
    // Sentinel points between the strips terminate every search.
    points_.assign(size_ + strip_count_ + 1, {sentinel_rank, sentinel_rank});
    for (int strip = 0; strip < strip_count_; ++strip) next[strip] = (strip << width_log2_) + strip + 1;
    band_starts_.reserve(std::size_t(((size_ - 1) >> band_log2()) + 1) * strip_count_);
    for (int rank = 0; rank < size_; ++rank) {
      if (rank % (1 << band_log2()) == 0) band_starts_.insert(band_starts_.end(), next.begin(), next.end());
      points_[next[x_by_y[rank] >> width_log2_]++] = {x_by_y[rank], rank};
    }
  }

  // Sums ln n - ln n_x - ln n_y over the points. Counts of ranks have no sampling noise, so ln replaces psi.
  template <int FixedCount>
  double sum_log_ratios() const {
    double sum = 0;
    for (const Point& point : points_) {
      if (point.y == sentinel_rank) continue;
      const int radius = find_radius<FixedCount>(point);
      sum += std::log((size_ - 1) / (count_ranks(point.x, radius, size_) * count_ranks(point.y, radius, size_)));
    }
    return sum;
  }

 private:
  int band_log2() const { return std::max(width_log2_ - 2, 0); }

  // Returns the distance to the k-th nearest neighbor in the maximum norm. FixedCount is k, or 0 if k is not constant.
  template <int FixedCount>
  int find_radius(const Point& point) const {
    const int last = (FixedCount ? FixedCount : neighbor_count_) - 1;
    std::array<int, FixedCount ? FixedCount : max_neighbor_count> nearest;
    nearest.fill(size_);
    const auto visit_point = [&](const Point& other) {
      const int distance = std::max(std::abs(other.x - point.x), std::abs(other.y - point.y));
      for (int i = last; i > 0; --i) nearest[i] = std::min(nearest[i], std::max(nearest[i - 1], distance));
      nearest[0] = std::min(nearest[0], distance);
    };
    // Searches both directions at once with one branch. A finished direction revisits a point that is too distant.
    const auto search_outward = [&](const Point* below, const Point* above) {
      while (true) {
        const bool down = std::abs(point.y - below->y) < nearest[last], up = above->y - point.y < nearest[last];
        if (!(down | up)) return;
        visit_point(*below), visit_point(*above);
        below -= down, above += up;
      }
    };
    const auto search_strip = [&](int strip) {
      const Point* above = &points_[band_starts_[std::size_t(point.y >> band_log2()) * strip_count_ + strip]];
      while (above->y < point.y) ++above;
      search_outward(above - 1, above);
    };
    search_outward(&point - 1, &point + 1);
    const int home = point.x >> width_log2_;
    for (int strip = home - 1; strip >= 0 && point.x - ((strip + 1) << width_log2_) + 1 < nearest[last]; --strip)
      search_strip(strip);
    for (int strip = home + 1; strip < strip_count_ && (strip << width_log2_) - point.x < nearest[last]; ++strip)
      search_strip(strip);
    return nearest[last];
  }

  int size_, neighbor_count_, width_log2_ = 0, strip_count_;
  std::vector<Point> points_;
  std::vector<int> band_starts_;  // [y band][strip]: the strip's first point that is not below the band.
};

}  // namespace

InformationEstimate estimate_information(const int* x, const int* y, TrackRanges tracks, int lag, int neighbor_count,
                                         int stride) {
  std::vector<int> xs, ys;
  xs.reserve(tracks.sample_count()), ys.reserve(tracks.sample_count());
  tracks.for_each_pair(lag, [&](int t) {
    if (x[t] >= 0 && y[t + lag] >= 0) xs.push_back(x[t]), ys.push_back(y[t + lag]);
  });
  const int pair_count = int(xs.size());
  if (pair_count < min_pairs_per_neighbor * neighbor_count) return {NAN, pair_count};
  stride = std::max(std::min(stride, pair_count / (min_subset_size_per_neighbor * neighbor_count)), 1);
  const auto x_subsets = split_ranks(xs, tracks.sample_count(), stride),
             y_subsets = split_ranks(ys, tracks.sample_count(), stride);
  // I = psi(k) + <ln n - ln n_x - ln n_y>
  double sum = 0;
  for (int subset = 0; subset < stride; ++subset) {
    const StripIndex strips(x_subsets[subset], y_subsets[subset], neighbor_count);
    sum += neighbor_count == 3 ? strips.sum_log_ratios<3>() : strips.sum_log_ratios<0>();
  }
  double digamma = -std::numbers::egamma;
  for (int i = 1; i < neighbor_count; ++i) digamma += 1.0 / i;
  return {digamma + sum / pair_count, pair_count};
}

std::vector<std::uint8_t> shift_series(const std::uint8_t* x, TrackRanges tracks, const int* shifts, bool is_mirrored) {
  std::vector<std::uint8_t> shifted(tracks.sample_count());
  for (int track = 0; track < tracks.count(); ++track) {
    const int length = tracks.length(track), shift = shifts[track];
    const std::uint8_t *const begin = x + tracks.starts[track], *const end = begin + length;
    std::uint8_t* const out = shifted.data() + tracks.starts[track];
    if (!is_mirrored)
      std::rotate_copy(begin, begin + shift, end, out);
    else if (shift < length)
      std::reverse_copy(end - shift, end, std::copy(begin + shift, end, out));
    else
      std::copy(begin, begin + shift - length, std::reverse_copy(begin, end - (shift - length), out));
  }
  return shifted;
}

double compute_dependence(const std::uint8_t* x, const std::uint8_t* y, TrackRanges tracks, int lag) {
  std::array<int, bin_count * bin_count> counts{};
  tracks.for_each_pair(lag, [&](int t) { ++counts[x[t] * bin_count + y[t + lag]]; });
  std::array<int, missing_bin> x_counts{}, y_counts{};
  int pair_count = 0;
  double sum = 0;
  for (int i = 0; i < missing_bin; ++i) {
    for (int j = 0; j < missing_bin; ++j) {
      const int count = counts[i * bin_count + j];
      x_counts[i] += count, y_counts[j] += count, pair_count += count, sum += compute_n_log_n(count);
    }
  }
  for (int i = 0; i < missing_bin; ++i) sum -= compute_n_log_n(x_counts[i]) + compute_n_log_n(y_counts[i]);
  return sum + compute_n_log_n(pair_count);
}

}  // namespace meltpool::monitoring
