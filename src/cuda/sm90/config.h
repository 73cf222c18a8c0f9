// The options of the Hopper kernel, and the combinations that are compiled.
#pragma once

#include <array>

#include "cuda/common/job.h"

namespace nibblas::gpu::sm90 {

// The order of k in a dot product is free, so long as both operands agree on it.
enum class Feed {
  direct,    // A comes straight from the caller, and each lane gathers its codes of B into A's order.
  prepared,  // A pass over A has put it into the order in which lanes find B's codes: see prepare.cu.
};

inline constexpr int kSharedPerSm = 233472;

struct Config {
  int tile_m;         // The wgmma's wide side.
  int tile_n = 128;   // 64 for each row tile of each consumer.
  int consumers = 2;  // Warpgroups.
  Feed feed = Feed::prepared;
  int a_stages;
  int a_stage_k = 128;
  bool paired = false;  // Two blocks, side by side in N, each load half of A's tile for both.
  int blocks_per_sm = 1;

  [[nodiscard]] NIBBLAS_HD constexpr int row_tiles() const { return tile_n / 64 / consumers; }
  [[nodiscard]] NIBBLAS_HD constexpr int threads() const { return 128 * (consumers + 1); }
  [[nodiscard]] NIBBLAS_HD constexpr int producer_registers() const {
    return consumers == 2 && blocks_per_sm == 1 ? 40 : 24;
  }
  [[nodiscard]] NIBBLAS_HD constexpr int consumer_registers() const {
    const int at_launch = 65536 / blocks_per_sm / threads() / 8 * 8;
    return (at_launch * (consumers + 1) - producer_registers()) / consumers / 8 * 8;
  }
  // D leaves in boxes of this many rows, and each consumer has two.
  [[nodiscard]] NIBBLAS_HD constexpr int box_rows() const {
    return tile_m % 64 == 0 && tile_m > 64 && consumers == 2 ? 64 : tile_m % 32 == 0 && tile_m > 64 ? 32 : 16;
  }
  // B's ring takes the shared memory that is left. Its stages are small, and they come from further away.
  [[nodiscard]] NIBBLAS_HD constexpr int b_stages() const {
    const int fixed = 3 * 1024 + a_stages * tile_m * a_stage_k * 2 + consumers * 2 * box_rows() * 128;
    return (kSharedPerSm / blocks_per_sm - fixed) / (tile_n * 72);
  }

  friend constexpr bool operator==(const Config&, const Config&) = default;
};

inline constexpr Feed kDirect = Feed::direct;

inline constexpr std::array kCompiled{
    Config{.tile_m = 16, .a_stages = 6, .blocks_per_sm = 2},
    Config{.tile_m = 32, .a_stages = 4, .blocks_per_sm = 2},
    Config{.tile_m = 32, .tile_n = 256, .consumers = 4, .a_stages = 6},
    Config{.tile_m = 48, .a_stages = 4, .blocks_per_sm = 2},
    Config{.tile_m = 64, .a_stages = 3, .blocks_per_sm = 2},
    Config{.tile_m = 64, .a_stages = 6},
    Config{.tile_m = 64, .tile_n = 256, .a_stages = 5},
    Config{.tile_m = 64, .tile_n = 256, .consumers = 4, .a_stages = 5},
    Config{.tile_m = 96, .a_stages = 5},
    Config{.tile_m = 96, .tile_n = 256, .a_stages = 4},
    Config{.tile_m = 128, .a_stages = 4},
    Config{.tile_m = 128, .tile_n = 256, .a_stages = 6, .a_stage_k = 64},
    Config{.tile_m = 160, .a_stages = 4},
    Config{.tile_m = 192, .a_stages = 6, .a_stage_k = 64},
    Config{.tile_m = 256, .a_stages = 4, .a_stage_k = 64},
    Config{.tile_m = 256, .a_stages = 5, .a_stage_k = 64, .paired = true},
    Config{.tile_m = 32, .feed = kDirect, .a_stages = 4, .blocks_per_sm = 2},
    Config{.tile_m = 64, .feed = kDirect, .a_stages = 3, .blocks_per_sm = 2},
    Config{.tile_m = 64, .feed = kDirect, .a_stages = 6},
    Config{.tile_m = 96, .feed = kDirect, .a_stages = 5},
    Config{.tile_m = 128, .feed = kDirect, .a_stages = 4},
    Config{.tile_m = 128, .tile_n = 256, .feed = kDirect, .a_stages = 6, .a_stage_k = 64},
    Config{.tile_m = 192, .feed = kDirect, .a_stages = 6, .a_stage_k = 64},
    Config{.tile_m = 256, .feed = kDirect, .a_stages = 5, .a_stage_k = 64},
    Config{.tile_m = 256, .feed = kDirect, .a_stages = 5, .a_stage_k = 64, .paired = true},
};

// Runs kCompiled[kernel]. A is 16-bit, and for Feed::prepared it is what prepare() returned.
void launch(int kernel, const Job& job);

constexpr int64_t prepared_row_bytes(int64_t k) { return 2 * round_up(k, kStepK); }

// Writes A to `workspace` in 16 bits and in the lanes' order, with K padded by zeros to whole steps.
MatrixView prepare(const Problem& problem, void* workspace, Queue queue);

}  // namespace nibblas::gpu::sm90
