// The options of the portable kernel, and the combinations that are compiled.
#pragma once

#include <array>

#include "plan/tiles.h"

namespace nibblas::gpu::sm80 {

struct Config {
  int tile_m;          // 1, or a multiple of 8.
  int row_warps;       // Warps side by side in N, each on 32 rows of B. They share any copy of A.
  int k_warps;         // Such teams of warps, which take turns at the steps of K.
  int blocks_per_sm;   // Caps the registers.
  int depth = 2;       // Steps that a warp has in flight or in hand, at twenty registers or more each.
  double step_cycles;  // An SM's cycles for one step of one tile, fitted to timings for the cost model.

  [[nodiscard]] NIBBLAS_HD constexpr int tile_n() const { return 32 * row_warps; }
  [[nodiscard]] NIBBLAS_HD constexpr int threads() const { return 32 * row_warps * k_warps; }
  // Many blocks to an SM suit a wide N. A narrow one is better served by more warps on K.
  [[nodiscard]] NIBBLAS_HD constexpr bool can_split() const { return blocks_per_sm <= 4; }
  // Enough to hold the epilogue's addresses and factors through the main loop.
  [[nodiscard]] NIBBLAS_HD constexpr bool has_spare_registers() const {
    return tile_m <= 8 && threads() * blocks_per_sm <= 512;
  }
};

inline constexpr std::array kCompiled{
    Config{.tile_m = 1, .row_warps = 1, .k_warps = 4, .blocks_per_sm = 7, .depth = 1, .step_cycles = 113},
    Config{.tile_m = 1, .row_warps = 1, .k_warps = 8, .blocks_per_sm = 3, .depth = 1, .step_cycles = 112},
    Config{.tile_m = 1, .row_warps = 1, .k_warps = 8, .blocks_per_sm = 2, .depth = 2, .step_cycles = 130},
    Config{.tile_m = 1, .row_warps = 1, .k_warps = 16, .blocks_per_sm = 1, .depth = 1, .step_cycles = 138},
    Config{.tile_m = 1, .row_warps = 2, .k_warps = 4, .blocks_per_sm = 3, .depth = 1, .step_cycles = 227},
    Config{.tile_m = 1, .row_warps = 2, .k_warps = 2, .blocks_per_sm = 4, .depth = 2, .step_cycles = 243},
    Config{.tile_m = 8, .row_warps = 1, .k_warps = 1, .blocks_per_sm = 24, .depth = 1, .step_cycles = 164},
    Config{.tile_m = 8, .row_warps = 1, .k_warps = 2, .blocks_per_sm = 12, .depth = 1, .step_cycles = 154},
    Config{.tile_m = 8, .row_warps = 1, .k_warps = 4, .blocks_per_sm = 7, .depth = 1, .step_cycles = 136},
    Config{.tile_m = 8, .row_warps = 1, .k_warps = 8, .blocks_per_sm = 3, .depth = 1, .step_cycles = 146},
    Config{.tile_m = 8, .row_warps = 1, .k_warps = 8, .blocks_per_sm = 2, .depth = 2, .step_cycles = 162},
    Config{.tile_m = 8, .row_warps = 1, .k_warps = 16, .blocks_per_sm = 1, .depth = 1, .step_cycles = 182},
    Config{.tile_m = 8, .row_warps = 4, .k_warps = 1, .blocks_per_sm = 4, .depth = 2, .step_cycles = 613},
    Config{.tile_m = 16, .row_warps = 2, .k_warps = 8, .blocks_per_sm = 1, .depth = 1, .step_cycles = 432},
    Config{.tile_m = 32, .row_warps = 4, .k_warps = 2, .blocks_per_sm = 2, .depth = 1, .step_cycles = 1090},
    Config{.tile_m = 64, .row_warps = 8, .k_warps = 1, .blocks_per_sm = 1, .depth = 2, .step_cycles = 4700},
};

}  // namespace nibblas::gpu::sm80
