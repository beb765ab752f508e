#include "monitoring/regions.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

namespace meltpool::monitoring {
namespace {

constexpr std::ptrdiff_t frames_per_task = 16;

struct Pixel {
  std::int64_t x, y;

  bool operator==(const Pixel&) const = default;
  Pixel operator+(Pixel other) const { return {x + other.x, y + other.y}; }
  Pixel operator-() const { return {-x, -y}; }
};

// Positive if the path a, b, c turns toward the region's interior.
std::int64_t compute_turn(Pixel a, Pixel b, Pixel c) { return (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x); }

// Builds the shortest closed path that separates a region's pixel centers from the surrounding ones, by the funnel
// algorithm. The input is the pairs of an inner and an outer pixel, clockwise from the region's first pixel. The
// outline avoids the staircase that makes a pixel contour 5% too long, and is convex for a rasterized convex shape.
class OutlineBuilder {
 public:
  void start_path(Pixel first) {
    for (Chain* chain : {&inner_, &outer_}) chain->pixels.assign(1, first), chain->apex = 0;
    vertices_.assign(1, first);
  }

  void add_boundary_pair(Pixel inner, Pixel outer) {
    extend_chain(inner_, outer_, inner, 1);
    extend_chain(outer_, inner_, outer, -1);
  }

  Polygon close_path() {
    vertices_.insert(vertices_.end(), inner_.pixels.begin() + std::ptrdiff_t(inner_.apex) + 1, inner_.pixels.end());
    Polygon polygon;
    for (const Pixel vertex : vertices_) polygon.emplace_back(double(vertex.x), double(vertex.y));
    return polygon;
  }

 private:
  // The shortest path from the last final vertex, at index `apex`, to the latest pixel on one side.
  struct Chain {
    std::vector<Pixel> pixels;
    std::size_t apex = 0;
  };

  void extend_chain(Chain& chain, Chain& opposite, Pixel pixel, int side) {
    auto& path = chain.pixels;
    if (pixel == path.back()) return;
    while (path.size() > chain.apex + 1 && side * compute_turn(path[path.size() - 2], path.back(), pixel) <= 0)
      path.pop_back();
    if (path.size() == chain.apex + 1) {
      // Vertices of the opposite chain that occlude `pixel` become final vertices of the outline.
      while (opposite.pixels.size() > opposite.apex + 1 &&
             side * compute_turn(path.back(), opposite.pixels[opposite.apex + 1], pixel) < 0) {
        path.back() = opposite.pixels[++opposite.apex];
        vertices_.push_back(path.back());
      }
    }
    path.push_back(pixel);
  }

  Chain inner_, outer_;
  std::vector<Pixel> vertices_;
};

// A run [begin, end) of bright pixels in a row: a union-find node whose root is the first run of its region.
struct Run {
  int row, begin, end, parent, region_size;
};

template <class Level>
class RegionFinder {
 public:
  explicit RegionFinder(const FrameStack<Level>& frames) : frames_(frames) {}

  BrightRegion measure_frame(std::ptrdiff_t frame) {
    levels_ = frames_.levels + frame * frames_.row_count * frames_.column_count;
    BrightRegion region{};
    region.max_level = double(find_runs());
    if (runs_.empty()) return region;
    const int first = int(std::ranges::max_element(runs_, {}, &Run::region_size) - runs_.begin());
    add_moments(first, region);
    const Polygon outline = trace_outline({runs_[first].begin, runs_[first].row});
    region.outline = measure_polygon(sharpen_corners(deepen_notches(outline)));
    return region;
  }

 private:
  const Level* get_row(std::ptrdiff_t row) const { return levels_ + row * frames_.column_count; }

  // Fills `runs_`, and returns the frame's maximum level.
  Level find_runs() {
    runs_.clear();
    const int column_count = frames_.column_count;
    const Level threshold = frames_.threshold;
    Level max_level = 0;
    int above = 0;
    for (int row = 0; row < frames_.row_count; ++row) {
      const Level* const level = get_row(row);
      Level row_max = 0;
#pragma omp simd reduction(max : row_max)
      for (int x = 0; x < column_count; ++x) row_max = level[x] > row_max ? level[x] : row_max;
      max_level = std::max(max_level, row_max);
      const int row_first = int(runs_.size());
      for (int x = 0; row_max > threshold && x < column_count; ++x) {
        if (!(level[x] > threshold)) continue;
        const int begin = x, run = int(runs_.size());
        while (x < column_count && level[x] > threshold) ++x;
        runs_.push_back({row, begin, x, run, x - begin});
        while (above < row_first && runs_[above].end < begin) ++above;
        for (int other = above; other < row_first && runs_[other].begin <= x; ++other) unite_regions(other, run);
      }
      above = row_first;
    }
    return max_level;
  }

  int find_root(int run) {
    while (runs_[run].parent != run) run = runs_[run].parent = runs_[runs_[run].parent].parent;
    return run;
  }

  void unite_regions(int run, int other) {
    const auto [first, last] = std::minmax({find_root(run), find_root(other)});
    if (first == last) return;
    runs_[last].parent = first;
    runs_[first].region_size += runs_[last].region_size;
  }

  void add_moments(int first, BrightRegion& region) {
    const int row_count = frames_.row_count, column_count = frames_.column_count;
    for (int i = first; i < int(runs_.size()); ++i) {
      if (find_root(i) != first) continue;
      const Run& run = runs_[i];
      const double length = run.end - run.begin, x = (run.begin + run.end - 1) / 2.0, y = run.row;
      region.pixel_count += length, region.x += length * x, region.y += length * y, region.xy += length * x * y;
      region.xx += length * (x * x + length * length / 12), region.yy += length * (y * y + 1.0 / 12);
      region.touches_edge |= run.row == 0 || run.row == row_count - 1 || run.begin == 0 || run.end == column_count;
      int saturated = 0;
      for (int column = run.begin; column < run.end; ++column)
        saturated += get_row(run.row)[column] >= frames_.full_scale;
      region.saturated_count += saturated;
    }
    for (double* sum : {&region.x, &region.y, &region.xx, &region.xy, &region.yy}) *sum /= region.pixel_count;
    region.xx -= region.x * region.x, region.xy -= region.x * region.y, region.yy -= region.y * region.y;
  }

  bool is_bright(Pixel pixel) const {
    return pixel.x >= 0 && pixel.x < frames_.column_count && pixel.y >= 0 && pixel.y < frames_.row_count &&
           get_row(pixel.y)[pixel.x] > frames_.threshold;
  }

  // Follows the pixel edges between the region and the background.
  Polygon trace_outline(Pixel first) {
    constexpr Pixel up{0, -1};
    Pixel inner = first, outward = up;
    outline_.start_path(first);
    do {
      const Pixel forward{-outward.y, outward.x};
      if (is_bright(inner + outward + forward))
        inner = inner + outward + forward, outward = -forward;
      else if (is_bright(inner + forward))
        inner = inner + forward;
      else
        outward = forward;
      outline_.add_boundary_pair(inner, inner + outward);
    } while (inner != first || outward != up);
    return outline_.close_path();
  }

  const FrameStack<Level>& frames_;
  const Level* levels_ = nullptr;
  std::vector<Run> runs_;
  OutlineBuilder outline_;
};

}  // namespace

template <class Level>
void find_largest_regions(const FrameStack<Level>& frames, Job& job, BrightRegion* regions) {
  parallel_for(job, 0, (frames.frame_count + frames_per_task - 1) / frames_per_task, 1, [&](std::ptrdiff_t task) {
    RegionFinder<Level> finder(frames);
    const auto end = std::min((task + 1) * frames_per_task, frames.frame_count);
    for (auto frame = task * frames_per_task; frame < end; ++frame) regions[frame] = finder.measure_frame(frame);
  });
}

template void find_largest_regions(const FrameStack<std::uint8_t>&, Job&, BrightRegion*);
template void find_largest_regions(const FrameStack<std::uint16_t>&, Job&, BrightRegion*);
template void find_largest_regions(const FrameStack<float>&, Job&, BrightRegion*);

}  // namespace meltpool::monitoring
