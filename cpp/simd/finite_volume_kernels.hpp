// The finite-volume solver's work on one tile. Arguments are copied to locals so that stores cannot alias them.
#pragma once

#include "simd/kernels.hpp"
#include "simd/vector.hpp"

namespace meltpool {
namespace {

inline Floats evaluate_curve(Floats enthalpy, const PotentialCurve& curve) {
  const Floats solid = min(enthalpy, broadcast(curve.solidus_enthalpy)),
               mushy = min(enthalpy, broadcast(curve.liquidus_enthalpy));
  const float* const c = curve.solid_coefficients;
  // Interpolation can undershoot the start temperature, where the polynomial is not valid.
  return solid * evaluate_polynomial(max(solid, broadcast(0)), c[0], c[1], c[2], c[3]) +
         (curve.mushy_slope * (mushy - solid) + curve.liquid_slope * (enthalpy - mushy));
}

void compute_potential(const float* enthalpy, const TileStart* start, const PotentialCurve& shared_curve,
                       float* potential) {
  const PotentialCurve curve = shared_curve;
  if (!start) {
    for (int i = 0; i < tile_cells; i += lanes) store(potential + i, evaluate_curve(load(enthalpy + i), curve));
    return;
  }
  for (int column = 0; column < tile_plane; column += lanes) {
    // start->potential is interpolated separately, so subtracting it would not map a zero rise to exactly zero.
    const Floats start_enthalpy = load(start->enthalpy + column),
                 start_potential = evaluate_curve(start_enthalpy, curve);
    for (int i = column; i < tile_cells; i += tile_plane)
      store(potential + i, evaluate_curve(start_enthalpy + load(enthalpy + i), curve) - start_potential);
  }
}

// One row of a tile, with the four adjacent rows and the cells at its two ends.
class TileRow {
 public:
  TileRow(const float* cells, const FaceValues* faces, int y, int z)
      : row_(cells + z * tile_plane + y * tile_x),
        previous_(y > 0 ? row_ - tile_x : faces[2].values + z * faces[2].v_stride),
        next_(y + 1 < tile_y ? row_ + tile_x : faces[3].values + z * faces[3].v_stride),
        above_(z > 0 ? row_ - tile_plane : faces[4].values + y * tile_x),
        below_(z + 1 < tile_z ? row_ + tile_plane : faces[5].values + y * tile_x),
        left_(faces[0].values[z * faces[0].v_stride + y * faces[0].u_stride]),
        right_(faces[1].values[z * faces[1].v_stride + y * faces[1].u_stride]) {}

  struct Neighbors {
    Floats values[6];  // In the order of the faces.
  };
  Neighbors load_neighbors(int x) const {
    Ints lane;
    for (int i = 0; i < lanes; ++i) lane[i] = i;
    Floats left = load(row_ + x - 1), right = load(row_ + x + 1);
    if (x == 0) left = lane == 0 ? broadcast(left_) : left;
    if (x + lanes == tile_x) right = lane == lanes - 1 ? broadcast(right_) : right;
    return {{left, right, load(previous_ + x), load(next_ + x), load(above_ + x), load(below_ + x)}};
  }

 private:
  const float *row_, *previous_, *next_, *above_, *below_;
  float left_, right_;
};

void advance_tile(const TileValues& shared_potential, float fourier_number, const PotentialCurve& shared_curve,
                  float* enthalpy, float* next_potential) {
  const PotentialCurve curve = shared_curve;
  const auto [potential, faces] = shared_potential;
  for (int z = 0; z < tile_z; ++z) {
#pragma GCC unroll 16
    for (int y = 0; y < tile_y; ++y) {
      const TileRow row(potential, faces, y, z);
#pragma GCC unroll 4
      for (int x = 0; x < tile_x; x += lanes) {
        const int i = z * tile_plane + y * tile_x + x;
        const auto [v] = row.load_neighbors(x);
        const Floats laplacian = (v[0] + v[1]) + (v[2] + v[3]) + (v[4] + v[5]) - 6 * load(potential + i);
        store(enthalpy + i, load(enthalpy + i) + fourier_number * laplacian);
      }
    }
    for (int i = z * tile_plane; i < (z + 1) * tile_plane; i += lanes)
      store(next_potential + i, evaluate_curve(load(enthalpy + i), curve));
  }
}

void advance_tile_in_part(const TileValues& potential, const TileValues& density, const TileStart& start,
                          float fourier_number, bool melts_powder, const PotentialCurve& curve, float* enthalpy,
                          float* next_potential, float* next_density) {
  const float *const potentials = potential.cells, *const densities = density.cells;
  const Floats liquidus_enthalpy = broadcast(curve.liquidus_enthalpy), zero{};
  const Floats liquidus_potential = melts_powder ? evaluate_curve(liquidus_enthalpy, curve) : broadcast(1e30f);
  for (int z = 0; z < tile_z; ++z)
    for (int y = 0; y < tile_y; ++y) {
      const TileRow potential_row(potentials, potential.faces, y, z), density_row(densities, density.faces, y, z);
#pragma GCC unroll 4
      for (int x = 0; x < tile_x; x += lanes) {
        const int column = y * tile_x + x, i = z * tile_plane + column;
        const auto [neighbor_potential] = potential_row.load_neighbors(x);
        const auto [neighbor_density] = density_row.load_neighbors(x);
        const Floats cell_potential = load(potentials + i), cell_density = load(densities + i);
        Floats inflow{}, max_potential = cell_potential;
#pragma GCC unroll 6
        for (int face = 0; face < 6; ++face) {
          inflow += min(cell_density, neighbor_density[face]) * (neighbor_potential[face] - cell_potential);
          max_potential = max(max_potential, neighbor_potential[face]);
        }
        Floats heat = cell_density * load(enthalpy + i) + fourier_number * inflow, new_density = cell_density;
        if (const Floats liquidus = liquidus_potential - load(start.potential + column);
            is_any_below(liquidus, max_potential)) {
          // Only dense liquid wets powder.
          const auto get_superheat = [&](Floats rise, Floats fill) {
            return fill > .99f ? max(rise - liquidus, zero) : zero;
          };
          const Floats cell_superheat = get_superheat(cell_potential, cell_density);
          Floats wetting_inflow{}, superheat_sum{};
#pragma GCC unroll 6
          for (int face = 0; face < 6; ++face) {
            const Floats superheat = get_superheat(neighbor_potential[face], neighbor_density[face]);
            const Floats density_change = neighbor_density[face] - cell_density;
            wetting_inflow += density_change * (density_change > 0 ? superheat : cell_superheat);
            superheat_sum += superheat;
          }
          heat += fourier_number * wetting_inflow;
          const Floats molten_density = min(heat / (liquidus_enthalpy - load(start.enthalpy + column)), broadcast(1));
          new_density = superheat_sum > 0 ? max(cell_density, molten_density) : cell_density;
        }
        store(next_density + i, new_density);
        store(enthalpy + i, heat / new_density);
      }
    }
  compute_potential(enthalpy, &start, curve, next_potential);
}

}  // namespace
}  // namespace meltpool
