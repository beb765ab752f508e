// The transfers between refinement levels.
#include "finite_volume/level.hpp"

namespace meltpool::finite_volume {
namespace {

// The derivative per cell along `axis`: central inside a tile and one-sided at its faces. The top surface is a mirror.
float compute_slope(const float* cell, int index, int axis, bool is_surface_tile) {
  const int back = index > 0 ? tile_stride[axis] : 0, ahead = index + 1 < tile_size[axis] ? tile_stride[axis] : 0;
  return (ahead && (back || (axis == 2 && is_surface_tile)) ? .5f : 1) * (cell[ahead] - cell[-back]);
}

// The first coarse cell just inside or just outside a face of the tile `key`, relative to the coarse tile that has it.
Index get_first_coarse_cell(Index key, int face, bool is_outside) {
  Index cell = get_corner_in_parent(key);
  const int axis = face / 2, size = tile_size[axis];
  cell[axis] = (cell[axis] + (face % 2 ? size / 2 - 1 + is_outside : -is_outside)) & (size - 1);
  return cell;
}

template <int face, bool is_in_part>
void fill_face_ghosts(const float* __restrict potential, const float* density, float step_fraction,
                      Interface& __restrict interface) {
  constexpr FaceLayout layout{face};
  for (int v = 0; v < layout.v_count; ++v)
    for (int u = 0; u < 16; ++u) {
      const int cell = layout.first + u * layout.u_stride + v * layout.v_stride, i = 16 * v + u;
      const float* const inside = potential + cell;
      // The parabola through the coarse cell and two fine ones, at 1, -1/2 and -3/2 fine cells from the face.
      const float ghost = 8.f / 15 * (interface.coarse[i] + step_fraction * interface.coarse_change[i]) +
                          2.f / 3 * inside[0] - .2f * inside[layout.inward_stride];
      const float difference = (ghost - inside[0]) * (is_in_part ? interface.aperture[8 * (v / 2) + u / 2] : 1);
      interface.ghost[i] = is_in_part ? inside[0] + difference : ghost;
      interface.inflow[i] += is_in_part ? density[cell] * difference : difference;
    }
}

template <bool is_in_part>
constexpr std::array ghost_functions{fill_face_ghosts<0, is_in_part>, fill_face_ghosts<1, is_in_part>,
                                     fill_face_ghosts<2, is_in_part>, fill_face_ghosts<3, is_in_part>,
                                     fill_face_ghosts<4, is_in_part>, fill_face_ghosts<5, is_in_part>};

template <int face>
void prepare_face(const Level& coarse, const Tile& tile, Interface& __restrict interface) {
  constexpr FaceLayout layout{face};
  const auto& buffers = coarse.get_state(interface.coarse_tile).potential;
  const float *const before = buffers[coarse.previous()], *const after = buffers[coarse.current];
  const bool is_surface_tile = coarse.tiles[interface.coarse_tile].key[2] == 0;
  const Index first = get_first_coarse_cell(tile.key, face, true);
  for (int v = 0; v < layout.v_count / 2; ++v)
#pragma GCC unroll 8
    for (int u = 0; u < 8; ++u) {
      const int i = get_offset(first) + v * layout.v_stride + u * layout.u_stride;
      // Only u = 0 and u = 7 can be at the coarse tile's edge. The constant 1 lets the other cases be folded.
      const float du = compute_slope(before + i, u % 7 ? 1 : first[layout.u_axis] + u, layout.u_axis, false) / 4;
      const float dv = compute_slope(before + i, first[layout.v_axis] + v, layout.v_axis, is_surface_tile) / 4;
      const float mean = before[i];
      float *const fine = interface.coarse + 32 * v + 2 * u, *const change = interface.coarse_change + 32 * v + 2 * u;
      fine[0] = mean - du - dv, fine[1] = mean + du - dv, fine[16] = mean - du + dv, fine[17] = mean + du + dv;
      change[0] = change[1] = change[16] = change[17] = after[i] - mean;
    }
  std::fill_n(interface.inflow, 16 * layout.v_count, 0.f);
  if (coarse.densities.empty()) return;
  const int inner_first = get_offset(get_first_coarse_cell(tile.key, face, false));
  const float* const outer = coarse.get_density(interface.coarse_tile, coarse.previous()) + get_offset(first);
  const float* const inner = coarse.get_density(tile.parent, coarse.previous()) + inner_first;
  for (int v = 0; v < layout.v_count / 2; ++v)
    for (int u = 0, i = v * layout.v_stride; u < 8; ++u, i += layout.u_stride)
      interface.aperture[8 * v + u] = std::min(outer[i] / inner[i], 1.f);
}

// Calls visit(offset in the parent, mean) for each 2 x 2 x 2 block of a tile's values.
void for_each_block_mean(const float* values, const auto& visit) {
  for (int z = 0; z < tile_z / 2; ++z)
    for (int y = 0; y < tile_y / 2; ++y) {
      const int offset = z * tile_plane + y * tile_x;
      const float *const upper = values + 2 * offset, *const lower = upper + tile_plane;
      float sums[tile_x];
      for (int x = 0; x < tile_x; ++x) sums[x] = (upper[x] + upper[x + tile_x]) + (lower[x] + lower[x + tile_x]);
      for (int x = 0; x < tile_x / 2; ++x) visit(offset + x, (sums[2 * x] + sums[2 * x + 1]) / 8);
    }
}

}  // namespace

void prepare_interface(const Level& coarse, const Tile& tile, int face, Interface& interface) {
  constexpr std::array functions{prepare_face<0>, prepare_face<1>, prepare_face<2>,
                                 prepare_face<3>, prepare_face<4>, prepare_face<5>};
  functions[face](coarse, tile, interface);
}

void fill_ghosts(const float* potential, const float* density, int face, float step_fraction, Interface& interface) {
  (density ? ghost_functions<true> : ghost_functions<false>)[face](potential, density, step_fraction, interface);
}

void correct_flux(const Tile& tile, int face, const Interface& interface, float fourier_number, Level& coarse) {
  const FaceLayout layout{face};
  const int before = coarse.previous(), outer_first = get_offset(get_first_coarse_cell(tile.key, face, true));
  const int inner_first = get_offset(get_first_coarse_cell(tile.key, face, false));
  TileState& outer = coarse.get_state(interface.coarse_tile);
  const float* const inner = coarse.get_state(tile.parent).potential[before] + inner_first;
  const float* const outer_density = coarse.get_density(interface.coarse_tile, before);
  const float* const inner_density = coarse.get_density(tile.parent, before);
  for (int v = 0; v < layout.v_count / 2; ++v)
    for (int u = 0; u < 8; ++u) {
      const int i = u * layout.u_stride + v * layout.v_stride;
      const float* const fine = interface.inflow + 32 * v + 2 * u;
      float coarse_inflow = outer.potential[before][outer_first + i] - inner[i];
      float fine_inflow = (fine[0] + fine[1] + fine[16] + fine[17]) / 8;
      if (outer_density) {
        const float density = outer_density[outer_first + i];
        coarse_inflow *= std::min(inner_density[inner_first + i] / density, 1.f), fine_inflow /= density;
      }
      outer.enthalpy[outer_first + i] += fourier_number * (coarse_inflow - fine_inflow);
    }
}

void restrict_to_parent(const Level& fine, int tile, Level& coarse) {
  const int parent = fine.tiles[tile].parent, corner = get_offset(get_corner_in_parent(fine.tiles[tile].key));
  const float *const enthalpy = fine.get_state(tile).enthalpy, *const density = fine.get_density(tile, fine.current);
  float* const coarse_enthalpy = coarse.get_state(parent).enthalpy + corner;
  if (!density) return for_each_block_mean(enthalpy, [&](int i, float mean) { coarse_enthalpy[i] = mean; });
  float heat[tile_cells];
  for (int i = 0; i < tile_cells; ++i) heat[i] = density[i] * enthalpy[i];
  float* const coarse_density = coarse.get_mutable_density(parent, coarse.current) + corner;
  for_each_block_mean(density, [&](int i, float mean) { coarse_density[i] = mean; });
  for_each_block_mean(heat, [&](int i, float mean) { coarse_enthalpy[i] = mean / coarse_density[i]; });
}

void prolong_from_parent(const Level& coarse, const Tile& tile, const PotentialCurve& curve, const float* density,
                         float* enthalpy) {
  const TileState& parent = coarse.get_state(tile.parent);
  const TileStart* const start = coarse.get_start(coarse.tiles[tile.parent]);
  const Index corner = get_corner_in_parent(tile.key);
  const bool is_surface = tile.key[2] < 2;
  for (int z = 0; z < tile_z / 2; ++z)
    for (int y = 0; y < tile_y / 2; ++y)
      for (int x = 0; x < tile_x / 2; ++x) {
        const Index cell{corner[0] + x, corner[1] + y, corner[2] + z};
        // The potential is smooth where the enthalpy is not, so use its slopes over the solid's diffusivity.
        const float* const potential = parent.potential[coarse.current] + get_offset(cell);
        const float mean = parent.enthalpy[get_offset(cell)];
        const float start_enthalpy = start ? start->enthalpy[get_offset(cell) % tile_plane] : 0;
        const float h = std::clamp(start_enthalpy + mean, 0.f, curve.solidus_enthalpy);
        const float* const c = curve.solid_coefficients;
        const float scale = .25f / (c[0] + h * (2 * c[1] + h * (3 * c[2] + h * 4 * c[3])));
        const auto get_delta = [&](int axis) { return scale * compute_slope(potential, cell[axis], axis, is_surface); };
        const float dx = get_delta(0), dy = get_delta(1), dz = get_delta(2);
        // The offset of child i of the cell's eight, and its deviation from their center.
        const int first = get_offset({2 * x, 2 * y, 2 * z});
        const auto to_offset = [&](int i) { return first + get_offset({i & 1, i >> 1 & 1, i >> 2}); };
        const auto get_change = [&](int i) { return (i & 1 ? dx : -dx) + (i & 2 ? dy : -dy) + (i & 4 ? dz : -dz); };
        float moment = 0, weight = density ? 0 : 1;
        for (int i = 0; density && i < 8; ++i)
          moment += density[to_offset(i)] * get_change(i), weight += density[to_offset(i)];
        for (int i = 0; i < 8; ++i) enthalpy[to_offset(i)] = (mean - moment / weight) + get_change(i);
      }
}

}  // namespace meltpool::finite_volume
