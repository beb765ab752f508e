// The largest bright region of each camera frame.
#pragma once

#include "monitoring/polygon.hpp"
#include "utils/job.hpp"

namespace meltpool::monitoring {

// Lengths are in pixels, with x along a row. For a frame without a bright pixel, all but `max_level` are zero.
struct BrightRegion {
  double pixel_count, x, y;
  double xx, xy, yy;  // Central second moments of the pixels as unit squares, divided by their area.
  PolygonSize outline;
  double saturated_count, max_level;
  bool touches_edge;
};

template <class Level>
struct FrameStack {
  const Level* levels;
  std::ptrdiff_t frame_count;
  int row_count, column_count;
  Level threshold, full_scale;  // A pixel is bright above `threshold`, and saturated at or above `full_scale`.
};

// Regions are 8-connected. Level is std::uint8_t, std::uint16_t or float.
template <class Level>
void find_largest_regions(const FrameStack<Level>& frames, Job& job, BrightRegion* regions);

}  // namespace meltpool::monitoring
