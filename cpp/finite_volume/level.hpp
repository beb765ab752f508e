// One refinement level: the tiles of one cell size. All references are indices, so that a mesh can be copied.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "simd/kernels.hpp"

namespace meltpool::finite_volume {

// The coordinates of a cell or of a tile along x, y and depth. A tile's coordinates are called its key.
using Index = std::array<int, 3>;

inline constexpr Index tile_size{tile_x, tile_y, tile_z}, tile_stride{1, tile_x, tile_plane};
inline constexpr int top_face = 4, none = -1;

inline Index get_tile_key(Index cell) { return {cell[0] >> 4, cell[1] >> 4, cell[2] >> 3}; }
inline int get_offset(Index cell) { return (cell[0] & 15) + tile_x * ((cell[1] & 15) + tile_y * (cell[2] & 7)); }
inline Index get_parent(Index index) { return {index[0] >> 1, index[1] >> 1, index[2] >> 1}; }
inline Index get_neighbor(Index key, int face) { return key[face / 2] += face % 2 ? 1 : -1, key; }

// The first cell of the parent tile that the tile `key` covers.
inline Index get_corner_in_parent(Index key) {
  return {(key[0] & 1) * tile_x / 2, (key[1] & 1) * tile_y / 2, (key[2] & 1) * tile_z / 2};
}

// The offsets of the cells on one face of a tile. There are always 16 along u.
struct FaceLayout {
  int face, axis = face / 2, u_axis = axis == 0, v_axis = axis == 2 ? 1 : 2;
  int first = face % 2 * (tile_size[axis] - 1) * tile_stride[axis];
  int inward_stride = face % 2 ? -tile_stride[axis] : tile_stride[axis];
  int u_stride = tile_stride[u_axis], v_stride = tile_stride[v_axis], v_count = tile_size[v_axis];
};

// `potential` is double-buffered (see Level::current). It is in the middle because kernels read a float past each end.
struct TileState {
  alignas(64) float enthalpy[tile_cells], potential[2][tile_cells], padding[16];
};

// In a part, each cell's heat capacity and conductivity relative to dense metal's. Double-buffered and padded likewise.
struct TileDensity {
  alignas(64) float front_padding[16], density[2][tile_cells], back_padding[16];
};

struct Tile {
  Index key;
  int slot, parent;  // Indices into Level::states and into the next coarser level's tiles.
  // Per face: the adjacent tile of this level, or else an Interface. Both are `none` at an insulated face.
  std::array<int, 6> neighbors, interfaces;
};

// A face at which a tile meets coarser cells. Values are per fine cell of the face.
struct Interface {
  static constexpr int size = 16 * 16;
  int coarse_tile;                                      // Outside the face.
  alignas(64) float coarse[size], coarse_change[size];  // The potential before the coarse step, and its change.
  alignas(64) float ghost[size], inflow[size];          // `inflow` is summed over the coarse step.
  alignas(64) float aperture[size / 4];                 // Per coarse cell: density outside / inside, at most 1.
};

struct Level {
  std::vector<Tile> tiles;  // Sorted by key.
  std::vector<TileState> states;
  std::vector<TileDensity> densities;  // Parallel to `states`, or empty in a half-space.
  std::vector<TileStart> starts;       // Likewise.
  std::vector<int> free_slots;
  std::vector<Interface> interfaces;
  int current = 0;  // The buffer with the values at the end of the level's latest step.

  int previous() const { return 1 - current; }
  int find_tile(Index key) const {
    const auto tile = std::ranges::lower_bound(tiles, key, {}, &Tile::key);
    return tile != tiles.end() && tile->key == key ? int(tile - tiles.begin()) : none;
  }
  TileState& get_state(int tile) { return states[tiles[tile].slot]; }
  const TileState& get_state(int tile) const { return states[tiles[tile].slot]; }
  // Null in a half-space.
  const float* get_density(int tile, int buffer) const {
    return densities.empty() ? nullptr : densities[tiles[tile].slot].density[buffer];
  }
  float* get_mutable_density(int tile, int buffer) { return densities[tiles[tile].slot].density[buffer]; }
  // Null in a half-space.
  const TileStart* get_start(const Tile& tile) const { return starts.empty() ? nullptr : &starts[tile.slot]; }
  void update_potential(const Tile& tile, const PotentialCurve& curve) {
    TileState& state = states[tile.slot];
    kernels().compute_potential(state.enthalpy, get_start(tile), curve, state.potential[current]);
  }
};

// The transfers between a tile and the coarser cells around and under it. `density` is null in a half-space.

// After the coarse step: interpolates the coarse cells outside `face` to the positions of the fine cells along it.
void prepare_interface(const Level& coarse, const Tile& tile, int face, Interface& interface);

// Before each fine step, at step_fraction of the coarse step: sets the ghost cells and accumulates the flux.
void fill_ghosts(const float* potential, const float* density, int face, float step_fraction, Interface& interface);

// After the fine steps: replaces the coarse flux into the cells outside `face` with the fine flux.
void correct_flux(const Tile& tile, int face, const Interface& interface, float fourier_number, Level& coarse);

// Sets the parent's cells that `tile` covers to the means of its cells.
void restrict_to_parent(const Level& fine, int tile, Level& coarse);

// Interpolates the enthalpy of a new tile from its parent, conserving the sum.
void prolong_from_parent(const Level& coarse, const Tile& tile, const PotentialCurve& curve, const float* density,
                         float* enthalpy);

}  // namespace meltpool::finite_volume
