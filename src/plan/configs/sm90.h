// The options of the Hopper kernel, and the combinations that are compiled.
#pragma once

#include <array>

#include "plan/tiles.h"

namespace nibblas::gpu::sm90 {

// The order of k in a dot product is free, so long as both operands agree on it.
enum class Feed {
  direct,    // A comes straight from the caller, and the consumers reorder one operand to suit the other.
  prepared,  // A pass over A has put it into the order in which lanes find B's codes: see passes/rows.cuh.
  e4m3,      // As `prepared`, but A is rounded to FP8, and B is expanded to FP8 in registers.
};

enum class Mma {
  warpgroup,  // wgmma, which reads A in shared memory.
  warp,       // mma.sync: see multiply_by_warp.cuh.
};

inline constexpr int kSharedLimit = 232448;
inline constexpr int kPrepareRegisters = 16384, kPrepareShared = 10240;  // Of one block of the pass over A.

struct Config {
  int tile_m;         // The MMA's columns.
  int tile_n = 128;   // Its rows: 16 for each row tile of each warp in a team.
  int consumers = 2;  // Warpgroups.
  int teams = 1;      // Groups of their warps. Each takes the whole tile, and they take turns at K.
  Mma mma = Mma::warpgroup;
  Feed feed = Feed::prepared;
  int a_stages;
  int a_stage_k = 128;
  int own_b_stages = 3;  // If B has a ring of its own.
  bool paired = false;   // Two blocks, side by side in N, each load half of A's tile for both.
  double step_cycles;    // Fitted to timings, for the cost model.

  [[nodiscard]] NIBBLAS_HD constexpr int team_warps() const { return 4 * consumers / teams; }
  [[nodiscard]] NIBBLAS_HD constexpr int row_tiles() const { return tile_n / 16 / team_warps(); }
  [[nodiscard]] NIBBLAS_HD constexpr int row_tile_pitch() const {
    return team_warps() < 4 ? 16 * team_warps() : 64;
  }
  // Of one ring. A narrow tile gets through its steps faster than one producer can ask for them, but with
  // more than it needs, its first step queues behind the others.
  [[nodiscard]] NIBBLAS_HD constexpr int producers() const {
    return tile_n > 96 ? 1 : tile_n < 64 || consumers == 4 ? 4 : 2;
  }
  // Of B, before the prior kernel has finished. More would hold up the loads that the consumers wait for.
  [[nodiscard]] NIBBLAS_HD constexpr int prefetched_steps() const { return tile_n <= 64 ? 5 : 3; }
  [[nodiscard]] NIBBLAS_HD constexpr bool expands_a() const {
    return mma == Mma::warp && feed == Feed::direct;
  }
  [[nodiscard]] NIBBLAS_HD constexpr int box_k() const {
    return feed == Feed::e4m3 ? 128 : 64;
  }  // 128 bytes.
  // Where a quad reads both boxes of a step at once, two spare rows shift the second on to other banks.
  [[nodiscard]] NIBBLAS_HD constexpr int box_pitch() const { return (tile_m + (expands_a() ? 2 : 0)) * 128; }
  [[nodiscard]] NIBBLAS_HD constexpr int a_stage_bytes() const {
    return round_up(a_stage_k / box_k() * box_pitch(), 1024);
  }
  [[nodiscard]] NIBBLAS_HD constexpr bool can_stream() const { return teams == 1 && tile_m >= 64; }
  [[nodiscard]] NIBBLAS_HD constexpr int blocks() const { return paired ? 2 : 1; }
  [[nodiscard]] NIBBLAS_HD constexpr int threads() const { return 128 * (consumers + 1); }
  [[nodiscard]] NIBBLAS_HD constexpr int producer_registers() const { return consumers == 2 ? 40 : 32; }
  // A short kernel leaves room on its SM for a block of the next call's pass over A. Those would otherwise
  // crowd on to the few idle SMs, and finish late.
  [[nodiscard]] NIBBLAS_HD constexpr bool leaves_room() const {
    return (feed == Feed::prepared || (feed == Feed::e4m3 && consumers == 2)) && tile_m <= 128 &&
           tile_n <= 128;
  }
  [[nodiscard]] NIBBLAS_HD constexpr int shared_limit() const {
    return kSharedLimit - (leaves_room() ? kPrepareShared : 0);
  }
  [[nodiscard]] NIBBLAS_HD constexpr int launch_registers() const {
    return (65536 - (leaves_room() ? kPrepareRegisters : 0)) / threads() / 8 * 8;
  }
  [[nodiscard]] NIBBLAS_HD constexpr int consumer_registers() const {
    return (launch_registers() * (consumers + 1) - producer_registers()) / consumers / 8 * 8;
  }
  // In w4a8: how many times eight of a thread's carried sums wait in shared memory, for want of registers.
  [[nodiscard]] NIBBLAS_HD constexpr int parked_eights() const {
    return feed == Feed::e4m3 && tile_m == 256 ? 6 : 0;
  }
  // Where a stage of A is a whole step, B's go round with it under the same barriers, which spares a consumer
  // half its waits. Otherwise B has a ring of its own.
  [[nodiscard]] NIBBLAS_HD constexpr bool one_ring() const { return a_stage_k == kStepK; }
  [[nodiscard]] NIBBLAS_HD constexpr int b_stages() const { return one_ring() ? a_stages : own_b_stages; }
  // How many rows of D fit beside the stages, for each consumer.
  [[nodiscard]] NIBBLAS_HD constexpr int room_for_d() const {
    const int taken = (feed == Feed::e4m3 ? 6 + 2 * consumers * parked_eights() : 2) * 1024 +
                      a_stages * a_stage_bytes() +
                      b_stages() * (tile_n * kRowBytes + panels_of(tile_n) * kPanelStepBytes);
    return (shared_limit() - taken) / (consumers * 128);
  }
  // A consumer has one buffer for all its rows of D, or else two that take turns.
  [[nodiscard]] NIBBLAS_HD constexpr int buffers() const { return room_for_d() >= tile_m ? 1 : 2; }
  [[nodiscard]] NIBBLAS_HD constexpr int buffer_rows() const {
    return buffers() == 1 ? tile_m : room_for_d() / 32 * 16;
  }
  // Of one store by TMA. Short ones leave less of a group's last rows to the lanes, but take longer to issue.
  [[nodiscard]] NIBBLAS_HD constexpr int store_rows() const { return tile_m % 128 == 0 ? 64 : 16; }
};

inline constexpr Feed kDirect = Feed::direct, kE4m3 = Feed::e4m3;

// For decode. Its widths are those that cut real layers into about as many tiles as there are SMs. The
// narrowest spare a small layer its split of K. Eight teams reorder A half as often as four, but take longer
// to start and to finish.
constexpr Config by_warps(int tile_m, int tile_n, int teams, Feed feed, double step_cycles) {
  const int stages = tile_n <= 64 ? 16 : tile_n <= 128 ? 12 : 8;
  return {.tile_m = tile_m,
          .tile_n = tile_n,
          .teams = teams,
          .mma = Mma::warp,
          .feed = feed,
          .a_stages = stages,
          .step_cycles = step_cycles};
}

inline constexpr std::array kCompiled{
    by_warps(8, 32, 8, kDirect, 153),
    by_warps(8, 48, 8, kDirect, 202),
    by_warps(8, 64, 4, kDirect, 258),
    by_warps(8, 64, 8, kDirect, 249),
    by_warps(8, 96, 4, kDirect, 383),
    by_warps(8, 128, 4, kDirect, 470),
    by_warps(8, 224, 4, kDirect, 830),
    by_warps(16, 32, 8, kDirect, 172),
    by_warps(16, 48, 8, kDirect, 239),
    by_warps(16, 64, 4, kDirect, 310),
    by_warps(16, 64, 8, kDirect, 296),
    by_warps(16, 96, 4, kDirect, 434),
    by_warps(16, 128, 4, kDirect, 582),
    by_warps(16, 224, 4, kDirect, 1030),
    by_warps(16, 96, 4, Feed::prepared, 463),
    by_warps(16, 224, 4, Feed::prepared, 1060),
    Config{.tile_m = 16, .tile_n = 64, .consumers = 4, .teams = 4, .a_stages = 20, .step_cycles = 297},
    Config{.tile_m = 32, .tile_n = 64, .consumers = 4, .teams = 4, .a_stages = 12, .step_cycles = 355},
    Config{.tile_m = 64, .tile_n = 64, .teams = 2, .a_stages = 8, .step_cycles = 450},
    Config{.tile_m = 16, .consumers = 4, .teams = 2, .a_stages = 14, .step_cycles = 608},
    Config{.tile_m = 16, .tile_n = 256, .teams = 2, .mma = Mma::warp, .a_stages = 8, .step_cycles = 1220},
    Config{.tile_m = 32, .consumers = 4, .teams = 2, .a_stages = 10, .step_cycles = 651},
    Config{.tile_m = 32, .tile_n = 256, .consumers = 4, .a_stages = 8, .step_cycles = 1360},
    Config{.tile_m = 64, .a_stages = 8, .step_cycles = 860},
    Config{.tile_m = 64, .tile_n = 256, .consumers = 4, .a_stages = 6, .step_cycles = 1630},
    Config{.tile_m = 96, .a_stages = 6, .step_cycles = 1105},
    Config{.tile_m = 128, .a_stages = 4, .step_cycles = 1365},
    Config{.tile_m = 144, .a_stages = 4, .step_cycles = 1535},
    Config{.tile_m = 160, .a_stages = 7, .a_stage_k = 64, .own_b_stages = 4, .step_cycles = 1690},
    Config{.tile_m = 192, .a_stages = 6, .a_stage_k = 64, .step_cycles = 1975},
    Config{.tile_m = 256, .a_stages = 5, .a_stage_k = 64, .step_cycles = 2610},
    Config{.tile_m = 256, .a_stages = 5, .a_stage_k = 64, .paired = true, .step_cycles = 2590},
    Config{.tile_m = 64, .feed = kDirect, .a_stages = 8, .step_cycles = 1250},
    Config{.tile_m = 128, .feed = kDirect, .a_stages = 4, .step_cycles = 1630},
    Config{.tile_m = 160, .feed = kDirect, .a_stages = 4, .step_cycles = 1820},
    Config{.tile_m = 192, .feed = kDirect, .a_stages = 6, .a_stage_k = 64, .step_cycles = 2160},
    Config{.tile_m = 208, .feed = kDirect, .a_stages = 6, .a_stage_k = 64, .step_cycles = 2310},
    Config{.tile_m = 224,
           .feed = kDirect,
           .a_stages = 5,
           .a_stage_k = 64,
           .own_b_stages = 5,
           .step_cycles = 2390},
    Config{.tile_m = 256, .feed = kDirect, .a_stages = 5, .a_stage_k = 64, .step_cycles = 2670},
    Config{
        .tile_m = 256, .feed = kDirect, .a_stages = 5, .a_stage_k = 64, .paired = true, .step_cycles = 2630},
    Config{.tile_m = 32,
           .tile_n = 64,
           .consumers = 4,
           .teams = 4,
           .feed = kE4m3,
           .a_stages = 16,
           .step_cycles = 314},
    Config{.tile_m = 64, .tile_n = 64, .teams = 2, .feed = kE4m3, .a_stages = 12, .step_cycles = 356},
    Config{.tile_m = 32, .consumers = 4, .teams = 2, .feed = kE4m3, .a_stages = 12, .step_cycles = 577},
    Config{.tile_m = 32, .tile_n = 256, .consumers = 4, .feed = kE4m3, .a_stages = 8, .step_cycles = 1180},
    Config{.tile_m = 64, .feed = kE4m3, .a_stages = 10, .step_cycles = 680},
    Config{.tile_m = 64, .tile_n = 256, .consumers = 4, .feed = kE4m3, .a_stages = 7, .step_cycles = 1240},
    Config{.tile_m = 96, .feed = kE4m3, .a_stages = 8, .step_cycles = 785},
    Config{.tile_m = 128, .feed = kE4m3, .a_stages = 7, .step_cycles = 909},
    Config{.tile_m = 144, .feed = kE4m3, .a_stages = 6, .step_cycles = 985},
    Config{.tile_m = 160, .feed = kE4m3, .a_stages = 6, .step_cycles = 1060},
    Config{.tile_m = 192, .feed = kE4m3, .a_stages = 5, .step_cycles = 1175},
    Config{.tile_m = 208, .feed = kE4m3, .a_stages = 5, .step_cycles = 1280},
    Config{.tile_m = 256, .feed = kE4m3, .a_stages = 4, .step_cycles = 1450},
    Config{.tile_m = 256, .feed = kE4m3, .a_stages = 4, .paired = true, .step_cycles = 1430},
};

}  // namespace nibblas::gpu::sm90
