#include "monitoring/polygon.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <tuple>

namespace meltpool::monitoring {
namespace {

using Point = Polygon::value_type;

// A corner's sides span `side_start` to `side_end` pixels of arc length from its vertex. They must deviate from a line
// by less than `max_sag`, turn by over 60 degrees, and intersect within `max_corner_offset` of the vertex.
constexpr double side_start = 7, side_end = 19, max_sag = 0.45, max_corner_offset = 2, max_cosine = 0.5;

double cross(Point a, Point b) { return a.real() * b.imag() - a.imag() * b.real(); }
double dot(Point a, Point b) { return a.real() * b.real() + a.imag() * b.imag(); }
double length(Point a) { return std::sqrt(dot(a, a)); }

// The signed area between `path` and the origin; for a closed path, the enclosed area.
double compute_swept_area(const Polygon& path) {
  double doubled_area = 0;
  for (std::size_t i = 1; i < path.size(); ++i) doubled_area += cross(path[i - 1], path[i]);
  return doubled_area / 2;
}

// The swept area of one side of the convex hull of sorted points, by Andrew's monotone chain algorithm.
double compute_half_hull_area(const auto& sorted) {
  Polygon hull;
  for (const Point point : sorted) {
    while (hull.size() > 1 && cross(hull.back() - hull[hull.size() - 2], point - hull.back()) <= 0) hull.pop_back();
    hull.push_back(point);
  }
  return compute_swept_area(hull);
}

std::vector<double> compute_arc_lengths(const Polygon& polygon) {
  std::vector<double> arc(polygon.size());
  for (std::size_t i = 1; i < polygon.size(); ++i) arc[i] = arc[i - 1] + length(polygon[i] - polygon[i - 1]);
  return arc;
}

}  // namespace

Polygon sharpen_corners(const Polygon& polygon) {
  const std::vector<double> arc = compute_arc_lengths(polygon);
  const double perimeter = arc.back();
  if (perimeter < 3 * side_end) return polygon;
  const auto wrap_arc = [&](double s) { return s < 0 ? s + perimeter : s >= perimeter ? s - perimeter : s; };
  const auto point_at = [&](double s) {
    const auto i = std::upper_bound(arc.begin(), arc.end() - 1, s = wrap_arc(s)) - arc.begin() - 1;
    return polygon[i] + (polygon[i + 1] - polygon[i]) * ((s - arc[i]) / (arc[i + 1] - arc[i]));
  };

  struct Vertex {
    double arc;
    Point position;
  };
  std::vector<Vertex> vertices, corners;
  const auto is_near_corner = [&](double s, double distance) {
    return std::ranges::any_of(corners, [&](const Vertex& corner) {
      return std::min(wrap_arc(s - corner.arc), wrap_arc(corner.arc - s)) < distance;
    });
  };
  for (std::size_t i = 0; i + 1 < polygon.size(); ++i) {
    const double s = arc[i];
    const Point end = point_at(s - side_start), start = point_at(s + side_start), in = end - point_at(s - side_end),
                out = point_at(s + side_end) - start;
    if (dot(in, out) > max_cosine * length(in) * length(out) || cross(in, out) < 1) continue;
    const auto is_straight = [&](Point side, Point from, double middle) {
      return std::abs(cross(side, point_at(middle) - from)) < max_sag * length(side);
    };
    const Point intersection = end + in * (cross(start - end, out) / cross(in, out));
    if (length(intersection - polygon[i]) < max_corner_offset &&
        is_straight(in, end, s - (side_start + side_end) / 2) &&
        is_straight(out, start, s + (side_start + side_end) / 2) && !is_near_corner(s, 2 * side_start)) {
      corners.push_back({s, intersection});
      vertices.insert(vertices.end(),
                      {{wrap_arc(s - side_start), end}, {s, intersection}, {wrap_arc(s + side_start), start}});
    }
  }
  if (corners.empty()) return polygon;
  for (std::size_t i = 0; i + 1 < polygon.size(); ++i)
    if (!is_near_corner(arc[i], side_start)) vertices.push_back({arc[i], polygon[i]});
  std::ranges::sort(vertices, {}, &Vertex::arc);
  Polygon sharpened;
  for (const Vertex& vertex : vertices) sharpened.push_back(vertex.position);
  sharpened.push_back(sharpened.front());
  return sharpened;
}

Polygon deepen_notches(const Polygon& polygon) {
  Polygon deepened = polygon;
  for (std::size_t i = 0; i + 1 < polygon.size(); ++i) {
    const Point in = polygon[i] - polygon[i ? i - 1 : polygon.size() - 2], out = polygon[i + 1] - polygon[i];
    // Moves by sin(turn / 2) along the bisector: half a pixel diagonal for a right angle, and 0 without a turn.
    if (cross(in, out) < 0) deepened[i] += (in / length(in) - out / length(out)) / 2.0;
  }
  deepened.back() = deepened.front();
  return deepened;
}

PolygonSize measure_polygon(Polygon polygon) {
  const double area = std::max(compute_swept_area(polygon), 0.0), perimeter = compute_arc_lengths(polygon).back();
  std::ranges::sort(polygon, {}, [](Point point) { return std::tuple(point.real(), point.imag()); });
  return {area, perimeter, compute_half_hull_area(polygon) + compute_half_hull_area(std::views::reverse(polygon))};
}

}  // namespace meltpool::monitoring
