#include "plan/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "plan/configs/sm120.h"
#include "plan/configs/sm80.h"
#include "plan/configs/sm90.h"

namespace nibblas::gpu {
namespace {

constexpr double kFp4Bytes = 9.0 / 16;

bool is_w4a4(const Task& task) { return task.mode == Mode::w4a4; }

double a_element_bytes(const Entry& entry, const Task& task) {
  if (entry.backend == Backend::sm90) return entry.in_fp8 ? 1 : 2;
  return is_w4a4(task) || entry.backend == Backend::sm120 ? kFp4Bytes : 2;
}

// How many groups get a row at all.
double expected_groups(const Task& task) {
  const auto groups = static_cast<double>(task.groups);
  return groups * (1 - std::pow(1 - 1 / groups, task.m));
}

// Routing is not known on the host, so a group's rows are taken to be normally spread about their mean, a
// little more widely than chance alone would spread them. Returns how many tiles of `tile_rows` to expect.
double expected_row_tiles(const Task& task, int tile_rows) {
  const auto rows = static_cast<double>(task.m), groups = static_cast<double>(task.groups);
  const double mean = rows / groups, spread = std::sqrt(mean + 0.01 * mean * mean);
  if (spread > 2 * tile_rows) return rows / tile_rows + groups / 2;
  double tiles = expected_groups(task);
  for (int full = tile_rows; full < mean + 4 * spread; full += tile_rows)
    tiles += groups * std::erfc((full + 0.5 - mean) / spread / std::numbers::sqrt2) / 2;
  return tiles;
}

// A plan's tiles, shared out over the SMs.
struct Load {
  TileGrid grid;
  double steps;         // In the longest slice of K.
  double blocks_on_sm;  // On the busiest.
  double idle;          // The share of the SMs' time that they have no tile.
};

// Two limits that hold at once: the larger, and a little more where they are close.
double both(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

// The tensor cores' rate over the share of it that a config feeds under the paced model, or L2's published 15
// bytes a cycle.
double sm120_cycles(const sm120::Config& c, const Load& load, const Card& card) {
  const double fed = c.ping_pong           ? 0.86
                     : c.warp_m == 64      ? 0.94
                     : c.mma_warps() == 12 ? 0.91
                     : c.mma_warps() == 8  ? 0.87
                                           : 0.68;
  const double busy = std::min(1.0, static_cast<double>(load.grid.size()) / card.device->sms);
  const double area = c.tile_m * c.tile_n;
  const double step = std::max(area / 16 / fed, (c.tile_m + c.tile_n) * kStepK * kFp4Bytes / 15.3 * busy);
  // In ping-pong, only an SM's last epilogue shows.
  return load.blocks_on_sm * load.steps * step + (c.ping_pong ? 1 : load.blocks_on_sm) * (2000 + area / 16);
}

// An estimate, which only has to choose the split. As in the portable kernel, steps follow each other at the
// latency of memory.
double sm120_decode_cycles(const Load& load, const Task& task) {
  const double step = task.mode == Mode::w4a8 ? 2800 : 2190;
  return load.blocks_on_sm * (load.steps * step + 2000);
}

// From here on the constants are fitted to timings of every plan on an H200 and of some on an H100, except
// for estimates of the MMA rates of other cards, and of the share of a split's cost that other
// back ends pay.
double sm90_cycles(const sm90::Config& c, const Load& load, const Task& task) {
  // Each warp of a team expands all of A.
  const double step = c.step_cycles + (is_w4a4(task) && c.expands_a() ? 1.61 * c.tile_m * c.team_warps() : 0);
  // A group's tile looks up its rows, and nothing is prefetched for it.
  const double look_up = task.groups > 0 ? 600 : 0;
  if (c.teams == 1) {
    // The clock rises when some SMs are idle.
    const double area = c.tile_m * c.tile_n;
    return load.blocks_on_sm * load.steps * step * (1 - 0.272 * load.idle) + 4230 + 0.070 * area +
           (std::ceil(load.blocks_on_sm) - 1) * (552 + 0.135 * area + look_up);
  }
  // Teams start and finish one after another.
  const double start_and_end = 3520 + 0.43 * c.teams * step + look_up;
  return load.blocks_on_sm * std::max<double>(load.steps, c.teams) * step +
         std::max(load.blocks_on_sm, 1.0) * start_and_end;
}

// A warp's steps follow each other at the latency of memory, unless the SM has too many to issue.
double sm80_cycles(const sm80::Config& c, const Load& load, const Task& task, const Card& card) {
  const double rows =
      std::min(1.0, static_cast<double>(task.m) / std::max<int>(load.grid.tiles_m, 1) / c.tile_m);
  const double issue = c.step_cycles * (is_w4a4(task) ? 1.12 : 1 + 0.063 * rows);
  const double cycles_per_mma = card.device->capability <= 80 || card.is_hopper() ? 8 : 24;
  const double step = std::max(issue, c.row_warps * c.tile_m / 2.0 * cycles_per_mma);
  const double turns = std::max(std::ceil(load.steps / c.k_warps) / c.depth, 1.0);
  const double waves = std::ceil(load.blocks_on_sm / c.blocks_per_sm);
  // Blocks that start early fill whichever SMs come free first, so the busiest tends to be full.
  const double busiest = load.blocks_on_sm + 0.702 * std::max(c.blocks_per_sm - load.blocks_on_sm, 0.0);
  // Groups make many short blocks, whose warps' first and last instructions then count.
  const double start_and_end = task.groups > 0 ? 30 * c.k_warps * c.row_warps : 0;
  return waves * 1900 + both(waves * turns * 2190, busiest * (load.steps * step + start_and_end));
}

// Adding up a split of K in a cluster.
double cluster_cycles(const Entry& entry, const Load& load) {
  const double splits = load.grid.splits, moved = entry.tile_m * entry.tile_n * (1 - 1 / splits);
  const double in_small_block = 601 + 61.6 * splits;
  if (entry.quantizes_a) return in_small_block;
  if (entry.backend == Backend::sm80)
    return std::ceil(load.blocks_on_sm / sm80::kCompiled.at(entry.kernel).blocks_per_sm) * in_small_block;
  const bool by_inbox = sm90::kCompiled.at(entry.kernel).teams > 1;
  if (entry.can_stream) return load.blocks_on_sm * (619 * splits + 0.338 * moved);
  return load.blocks_on_sm *
         (by_inbox ? 593 + 100 * splits + 0.379 * moved : 608 + 255 * splits + 0.323 * moved);
}

// What streaming adds: each worker sends one tile's sums, and an owner receives those of all that share its
// tile.
double hand_over_cycles(const Plan& plan, const Load& load, const Task& task) {
  const double senders = std::max(std::ceil(1 / load.blocks_on_sm), 1.0);
  const double area = sm90::kCompiled.at(plan.entry->kernel).tile_n * plan.entry->tile_m;
  return (!plan.entry->prepares_a && !task.reworks ? 935 : 0) + 708 + 0.331 * area +
         senders * (808 + 0.048 * area);
}

// Streaming workers are at different places in K, so they share no step of B, and of A only what stays in L2.
// Returns the least that they wait for memory, if all of the plan's tiles take `busy_us` to multiply.
double unshared_us(const Plan& plan, const TileGrid& grid, double busy_us, const Task& task,
                   const Card& card) {
  const Entry& entry = *plan.entry;
  const int tiles = stream_of(grid, card.workers_of(entry)).tiles;
  if (tiles == 0) return 0;
  const double row_of_a = a_element_bytes(entry, task) * static_cast<double>(task.k);
  const double rows =
      std::min<double>(task.m, entry.tile_m * ceil_div(tiles, static_cast<int>(grid.swizzle)));
  const double missed =
      std::max(1 - 0.5 * static_cast<double>(card.device->l2_bytes) / (rows * row_of_a), 0.0);
  const double bytes =
      entry.tile_m * row_of_a * missed + entry.tile_n * kFp4Bytes * static_cast<double>(task.k);
  return std::max(tiles * (bytes / card.device->bytes_per_us - busy_us / grid.size()), 0.0);
}

// The pass over A. One that only aligns it is left out, so that addresses never decide the kernel.
double pass_cycles(const Plan& plan, const Task& task) {
  if (plan.form == Form::given || (plan.form == Form::floats && !task.reworks)) return 0;
  const auto size_of_a = static_cast<double>(task.m * task.k);
  if (plan.form == Form::e4m3) return 2360 + 0.00446 * std::min(size_of_a, 1e6) + 0.00204 * size_of_a;
  // By the bytes that it moves: floats on both sides, or NVFP4 on one.
  const bool has_fp4_side =
      (is_w4a4(task) || plan.form == Form::terms) && !(task.quantizes && plan.form == Form::prepared);
  return 844 + 0.00324 * std::min(size_of_a, 1e6) + size_of_a * (has_fp4_side ? 0.00162 : 0.00232);
}

// The start of a kernel that reads A as it lies. The others' starts are part of their passes' fitted costs.
double start_cycles(const Entry& entry) {
  if (entry.backend != Backend::sm90) return 2300;
  return !entry.prepares_a && sm90::kCompiled.at(entry.kernel).teams > 1 ? 363 : 0;
}

// What comes before the stream of B starts, or after it ends.
double serial_cycles(const Plan& plan, const Load& load, const Task& task) {
  const Entry& entry = *plan.entry;
  const double cycles = pass_cycles(plan, task) + start_cycles(entry);
  if (plan.split.streams) return cycles + hand_over_cycles(plan, load, task);
  if (load.grid.splits == 1) return cycles;
  if (plan.in_cluster) return cycles + cluster_cycles(entry, load);
  // The Hopper kernel leaves its quick epilogue to write the sums. The others pay only for the extra pass.
  const double pass = 4440 + 0.00262 * load.grid.splits * static_cast<double>(task.m * task.n);
  return cycles + (entry.backend == Backend::sm90 ? 1 : 0.85) * pass;
}

}  // namespace

int best_swizzle(const Entry& entry, const Task& task, const Card& card) {
  if (entry.swizzle != 0) return entry.swizzle;
  const double a_bytes = entry.tile_m * a_element_bytes(entry, task);
  const double b_bytes = entry.tile_n * kFp4Bytes;
  // A wave reads least when it is as wide as it is tall, in bytes. A wider strip is better still, so long as
  // its part of B stays in L2 from wave to wave.
  const double square = std::sqrt(card.workers_of(entry) * a_bytes / b_bytes);
  const double resident =
      0.3 * static_cast<double>(card.device->l2_bytes) / (b_bytes * static_cast<double>(task.k + 1));
  return static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::clamp(std::max(1.3 * square, resident), 1.0, 64.0))));
}

double estimated_us(const Plan& plan, const Task& task, const Card& card) {
  const Entry& entry = *plan.entry;
  TileGrid grid = grid_of(plan, task.m, task.n, task.k);
  double matrices_of_b = 1;
  if (task.groups > 0 && task.m > 0) {
    matrices_of_b = expected_groups(task);
    if (entry.tile_m > 1) {
      grid.tiles_m = static_cast<int>(std::ceil(expected_row_tiles(task, entry.tile_m)));
    } else {  // Each further row of a group reads its B again, and L2 holds only part of it.
      matrices_of_b += 0.324 * (static_cast<double>(task.m) - matrices_of_b);
    }
  }
  // A cluster cannot span two GPCs, so wide ones leave some SMs out.
  const bool wide_clusters = entry.backend == Backend::sm80 && grid.splits > 2 && plan.in_cluster;
  const int workers = card.workers_of(entry) * (wide_clusters ? 17 : 20) / 20;
  const double waves = static_cast<double>(grid.size()) / std::max(workers, 1);
  const double on_busiest = plan.split.streams ? waves : std::ceil(waves);
  const Load load{grid, static_cast<double>(ceil_div(grid.steps, grid.splits)), on_busiest,
                  waves > 0 ? 1 - waves / on_busiest : 0};
  const double cycles =
      entry.quantizes_a                 ? sm120_decode_cycles(load, task)
      : entry.backend == Backend::sm120 ? sm120_cycles(sm120::kCompiled.at(entry.kernel), load, card)
      : entry.backend == Backend::sm90  ? sm90_cycles(sm90::kCompiled.at(entry.kernel), load, task)
                                        : sm80_cycles(sm80::kCompiled.at(entry.kernel), load, task, card);
  const double share_of_peak = entry.backend == Backend::sm90 ? 0.785 : 0.873;
  const double memory_us = matrices_of_b * static_cast<double>(task.n * task.k) * kFp4Bytes /
                           (share_of_peak * card.device->bytes_per_us);
  const double busy_us = cycles / card.device->clock_mhz;
  return both(busy_us, memory_us) + (plan.split.streams ? unshared_us(plan, grid, busy_us, task, card) : 0) +
         serial_cycles(plan, load, task) / card.device->clock_mhz;
}

}  // namespace nibblas::gpu
