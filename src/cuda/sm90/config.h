// The options of the Hopper kernel, and the combinations that are compiled.
#pragma once

#include <array>

#include "cuda/common/job.h"

namespace nibblas::gpu::sm90 {

// The order of k in a dot product is free, so long as both operands agree on it.
enum class Feed {
  direct,    // A comes straight from the caller, and each lane gathers its codes of B into A's order.
  prepared,  // A pass over A has put it into the order in which lanes find B's codes: see prepare.cu.
  fp8,       // Both operands have been re-rounded to FP8: see fp8.h.
};

inline constexpr int kSharedLimit = 232448;

struct Config {
  int tile_m;         // The wgmma's wide side.
  int tile_n = 128;   // 64 for each row tile of each consumer.
  int consumers = 2;  // Warpgroups.
  int teams = 1;      // Groups of consumers that each take the whole tile, and take turns at the steps of K.
  Feed feed = Feed::prepared;
  int a_stages;
  int a_stage_k = 128;
  bool paired = false;  // Two blocks, side by side in N, each load half of A's tile for both.
  double step_cycles;   // Fitted to timings, for the cost model.

  [[nodiscard]] NIBBLAS_HD constexpr int row_tiles() const { return tile_n / 64 * teams / consumers; }
  [[nodiscard]] NIBBLAS_HD constexpr int team_warps() const { return 4 * consumers / teams; }
  [[nodiscard]] NIBBLAS_HD constexpr int box_k() const { return feed == Feed::fp8 ? 128 : 64; }  // 128 bytes.
  [[nodiscard]] NIBBLAS_HD constexpr int blocks() const { return paired ? 2 : 1; }
  [[nodiscard]] NIBBLAS_HD constexpr int threads() const { return 128 * (consumers + 1); }
  [[nodiscard]] NIBBLAS_HD constexpr int producer_registers() const {
    return consumers == 2 && feed != Feed::fp8 ? 40 : 24;
  }
  [[nodiscard]] NIBBLAS_HD constexpr int consumer_registers() const {
    const int at_launch = 65536 / threads() / 8 * 8;
    return (at_launch * (consumers + 1) - producer_registers()) / consumers / 8 * 8;
  }
  // D leaves in boxes of this many rows, and each consumer has two.
  [[nodiscard]] NIBBLAS_HD constexpr int box_rows() const {
    return tile_m % 64 == 0 && tile_m > 64 && consumers == 2 ? 64 : tile_m % 32 == 0 && tile_m > 64 ? 32 : 16;
  }
  // B's ring takes the shared memory that is left. Its stages are small, and they come from further away.
  [[nodiscard]] NIBBLAS_HD constexpr int b_stages() const {
    const int fixed =
        2 * 1024 + a_stages * tile_m * a_stage_k / box_k() * 128 + consumers * 2 * box_rows() * 128;
    return (kSharedLimit - fixed) / (tile_n * (feed == Feed::fp8 ? 128 : 72)) / teams * teams;
  }
};

inline constexpr Feed kDirect = Feed::direct;

inline constexpr std::array kCompiled{
    Config{.tile_m = 16, .consumers = 4, .teams = 2, .a_stages = 8, .step_cycles = 711},
    Config{.tile_m = 16, .tile_n = 256, .consumers = 4, .teams = 2, .a_stages = 8, .step_cycles = 1220},
    Config{.tile_m = 32, .consumers = 4, .teams = 2, .a_stages = 8, .step_cycles = 801},
    Config{.tile_m = 32, .tile_n = 256, .consumers = 4, .a_stages = 6, .step_cycles = 1420},
    Config{.tile_m = 64, .a_stages = 6, .step_cycles = 1040},
    Config{.tile_m = 64, .tile_n = 256, .consumers = 4, .a_stages = 5, .step_cycles = 1800},
    Config{.tile_m = 96, .a_stages = 5, .step_cycles = 1230},
    Config{.tile_m = 128, .a_stages = 4, .step_cycles = 1410},
    Config{.tile_m = 128, .tile_n = 256, .a_stages = 4, .step_cycles = 2650},
    Config{.tile_m = 160, .a_stages = 4, .step_cycles = 1700},
    Config{.tile_m = 192, .a_stages = 6, .a_stage_k = 64, .step_cycles = 2030},
    Config{.tile_m = 256, .a_stages = 5, .a_stage_k = 64, .step_cycles = 2620},
    Config{.tile_m = 256, .a_stages = 5, .a_stage_k = 64, .paired = true, .step_cycles = 2520},
    Config{.tile_m = 64, .feed = kDirect, .a_stages = 6, .step_cycles = 1240},
    Config{.tile_m = 128, .feed = kDirect, .a_stages = 4, .step_cycles = 1660},
    Config{.tile_m = 192, .feed = kDirect, .a_stages = 6, .a_stage_k = 64, .step_cycles = 2190},
    Config{.tile_m = 256, .feed = kDirect, .a_stages = 5, .a_stage_k = 64, .step_cycles = 2680},
    Config{
        .tile_m = 256, .feed = kDirect, .a_stages = 5, .a_stage_k = 64, .paired = true, .step_cycles = 2570},
    Config{.tile_m = 208, .feed = Feed::fp8, .a_stages = 5, .paired = true, .step_cycles = 1100},
};

// Runs kCompiled[kernel]. Unless its feed is direct, the operands are what prepare() or to_fp8() returned.
void launch(int kernel, const Job& job);

constexpr int64_t prepared_row_bytes(int64_t k) { return 2 * round_up(k, kStepK); }

// Writes A to `workspace` in 16 bits and in the lanes' order, with K padded by zeros to whole steps.
// Returns the problem that the kernel is to solve.
Problem prepare(Problem problem, const TileGrid& grid, void* workspace, Queue queue);

}  // namespace nibblas::gpu::sm90
