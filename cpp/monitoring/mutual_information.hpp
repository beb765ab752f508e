// Mutual information by the nearest-neighbor estimator of Kraskov, Stoegbauer and Grassberger (2004), on ranks,
// and its significance test on surrogate data: circular shifts of binned series.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace meltpool::monitoring {

inline constexpr int max_neighbor_count = 32;
inline constexpr int missing_bin = 15;  // Marks a missing value. All other bins are smaller.

// The partition of a series into tracks. A lag never crosses a track boundary.
struct TrackRanges {
  std::span<const int> starts;  // The first sample of each track, followed by the total sample count.

  int count() const { return int(starts.size()) - 1; }
  int length(int track) const { return starts[track + 1] - starts[track]; }
  int sample_count() const { return starts.back(); }

  // Calls body(t) for each t that is in the same track as t + lag.
  void for_each_pair(int lag, const auto& body) const {
    for (int track = 0; track < count(); ++track) {
      const int end = starts[track + 1] - std::max(lag, 0);
      for (int t = starts[track] - std::min(lag, 0); t < end; ++t) body(t);
    }
  }
};

struct InformationEstimate {
  double information_nat;  // NaN if there are too few pairs.
  std::int64_t pair_count;
};

// Estimates I(x[t]; y[t + lag]). Each series holds distinct ranks below its length, and -1 for a missing value. Pairs
// adjacent in time are similar through autocorrelation alone, so the pairs are split into `stride` interleaved subsets,
// whose estimates are averaged.
InformationEstimate estimate_information(const int* x, const int* y, TrackRanges tracks, int lag, int neighbor_count,
                                         int stride);

// Shifts each track of `x` circularly by `shifts[track]` samples, which leaves a discontinuity where its ends meet. If
// `is_mirrored`, the track is first extended by its reverse, which doubles the period and has no discontinuity.
std::vector<std::uint8_t> shift_series(const std::uint8_t* x, TrackRanges tracks, const int* shifts, bool is_mirrored);

// Returns half the G statistic: the number of pairs (x[t], y[t + lag]) times their histogram's mutual information.
double compute_dependence(const std::uint8_t* x, const std::uint8_t* y, TrackRanges tracks, int lag);

}  // namespace meltpool::monitoring
