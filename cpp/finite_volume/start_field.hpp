// The temperature and the loose powder before a layer is scanned, as functions of the position on the surface.
//
// The mesh holds the rise above that temperature. Only the rise diffuses, because the start field already is the state
// at the time when the beam reaches each position. It sets the local properties, and the heat that melting needs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace meltpool::finite_volume {

struct StartState {
  float enthalpy, potential;  // On SolverOptions::curve, whose origin is at or below every start temperature.
  float powder_mm;            // The depth of the solid surface, if loose powder covers it.
};

// A square lattice with at least two nodes along each axis.
struct StartLattice {
  double first_x_mm, first_y_mm, spacing_mm;
  std::int32_t column_count, row_count;
};

// The field is constant beyond its lattice.
struct StartField : StartLattice {
  const StartState* nodes;  // x fastest.

  // Bilinear interpolation.
  StartState interpolate(double x_mm, double y_mm) const {
    const auto locate = [&](double offset_mm, int node_count) {
      const double position = std::clamp(offset_mm / spacing_mm, 0., node_count - 1.);
      const int index = std::min(int(position), node_count - 2);
      return std::pair{index, float(position - index)};
    };
    const auto blend = [](StartState a, StartState b, float fraction) {
      const auto mix = [&](float StartState::* field) { return a.*field + fraction * (b.*field - a.*field); };
      return StartState{mix(&StartState::enthalpy), mix(&StartState::potential), mix(&StartState::powder_mm)};
    };
    const auto [column, fx] = locate(x_mm - first_x_mm, column_count);
    const auto [row, fy] = locate(y_mm - first_y_mm, row_count);
    const StartState *const low = &nodes[row * column_count + column], *const high = low + column_count;
    return blend(blend(low[0], low[1], fx), blend(high[0], high[1], fx), fy);
  }
};

}  // namespace meltpool::finite_volume
