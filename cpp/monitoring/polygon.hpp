// Measurement of polygons that were traced from pixels.
#pragma once

#include <complex>
#include <vector>

namespace meltpool::monitoring {

// Vertices as x + iy, in pixels. The last vertex repeats the first.
using Polygon = std::vector<std::complex<double>>;

struct PolygonSize {
  double area, perimeter, hull_area;
};

// Restores corners that rasterization has cut off, by extending two straight sides to their intersection.
Polygon sharpen_corners(const Polygon& polygon);

// Moves each concave vertex from the center of a dark pixel, where the shortest path turns, to the end of the notch.
Polygon deepen_notches(const Polygon& polygon);

PolygonSize measure_polygon(Polygon polygon);

}  // namespace meltpool::monitoring
