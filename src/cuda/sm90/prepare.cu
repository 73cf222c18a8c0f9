// The pass that puts A in the order in which the Hopper kernel's lanes find B's codes, expanding it if it is
// NVFP4. Permuting the activations buys what other libraries get from repacking the weights.
//
// Within a step, lane c holds k = 32c + 8w + {0..7} as word w, and word w's pair i meets A's chunk 4w + i.
// So chunk 4w + i must hold, for each c in turn, pair i of the group at 32c + 8w: a 4x4 transposition of
// pairs, which stmatrix does.
#include "cuda/common/activations.cuh"
#include "cuda/common/launch.h"
#include "cuda/sm90/config.h"

namespace nibblas::gpu::sm90 {
namespace {

constexpr int kWarps = 16;
constexpr int kThreadRegisters = kPrepareRegisters / (32 * kWarps);
constexpr int kSpan = 256;     // The k that a warp converts at once.
constexpr int kMostSpans = 4;  // For one warp.

struct PrepareParams {
  Problem problem;
  TileGrid grid;
  uint16_t* to;
  uint32_t padded_k, warps_per_row;
};

template <Input kInput, int kSpansPerWarp>
__global__ __maxnreg__(kThreadRegisters) void prepare_rows(const __grid_constant__ PrepareParams p) {
  __shared__ uint4 chunks[kWarps][32];
  const int lane = ptx::lane(), warp = threadIdx.x / 32;
  const uint32_t index = blockIdx.x * kWarps + warp;
  const uint32_t place = index / p.warps_per_row, first_k = index % p.warps_per_row * kSpan * kSpansPerWarp;
  const int tile_m = place / p.grid.tile_rows, row_in_tile = place % p.grid.tile_rows;
  ptx::release_next_grid();
  const bool grouped = p.grid.list != nullptr;
  if (grouped) ptx::wait_for_prior_grid();
  if (tile_m >= (grouped ? p.grid.list->count : 1)) return;
  const RowTile rows = p.grid.with_rows({.tile_m = tile_m}).rows;
  const uint32_t row = rows.first + row_in_tile;
  if (row >= static_cast<uint32_t>(rows.end)) return;

  const uint32_t lane_k = first_k + lane / 16 * kStepK + lane % 4 * 32 + lane / 4 % 4 * 8;
  const GroupReader<kInput> reader(p.problem, rows, row_in_tile, lane_k);
  if (!grouped) {
    if (kSpansPerWarp == 1 && lane_k < p.problem.k) reader.prefetch();
    ptx::wait_for_prior_grid();
  }
  Group<kInput> groups[kSpansPerWarp];
#pragma unroll
  for (int span = 0; span < kSpansPerWarp; ++span) {
    if (lane_k + span * kSpan < p.problem.k) groups[span] = reader.load(span * kSpan);
  }
  const auto spread = [](int chunk) { return chunk ^ chunk / 8; };  // Over the banks.
#pragma unroll
  for (int span = 0; span < kSpansPerWarp; ++span) {
    ptx::store_matrices(&chunks[warp][spread(lane % 8 * 4 + lane / 8)], groups[span].pairs());
    __syncwarp();
    const uint32_t k = first_k + span * kSpan + lane * 8;
    if (k < p.padded_k)
      *reinterpret_cast<uint4*>(p.to + uint64_t{row} * p.padded_k + k) = chunks[warp][spread(lane)];
    __syncwarp();
  }
}

}  // namespace

Problem prepare(Problem problem, const TileGrid& grid, void* workspace, Queue queue) {
  // Groups matter only to where a row's scales lie. Without them, all of A is one row of tiles.
  const bool by_tile = problem.a_is_fp4 && grid.list != nullptr;
  const TileGrid rows = by_tile ? grid : TileGrid{.tiles_m = 1, .rows = grid.rows, .tile_rows = grid.rows};
  const auto padded_k = static_cast<uint32_t>(round_up(problem.k, kStepK));
  const auto blocks_with = [&](int spans) {
    return ceil_div(int64_t{rows.tiles_m} * rows.tile_rows * ceil_div(padded_k, kSpan * spans), kWarps);
  };
  // A small A is spread thinly over the whole card. A large one needs many loads in flight.
  const bool few = blocks_with(1) <= devices()[queue.device].sms;
  const Input input = input_of(problem);
  with_index<6>(2 * static_cast<size_t>(input) + few, [&]<size_t kIndex>() {
    constexpr int kSpans = kIndex % 2 == 1 ? 1 : kMostSpans;
    const PrepareParams p{problem, rows, static_cast<uint16_t*>(workspace), padded_k,
                          ceil_div(padded_k, kSpan * kSpans)};
    gpu::launch<prepare_rows<static_cast<Input>(kIndex / 2), kSpans>>(
        p, {.blocks = blocks_with(kSpans), .threads = 32 * kWarps}, queue);
  });
  problem.a_float = {workspace, mma_type(input), problem.m, padded_k, padded_k};
  return problem;
}

}  // namespace nibblas::gpu::sm90
