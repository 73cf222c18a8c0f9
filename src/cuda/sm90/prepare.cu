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

constexpr int kWarps = 4;
constexpr int kSpan = 256;  // The k that a warp converts at once.
constexpr int kSpansPerWarp = 4;

struct PrepareParams {
  Problem problem;
  TileGrid grid;
  uint16_t* to;
  uint32_t padded_k, warps_per_row;
};

template <Input kInput>
__global__ __launch_bounds__(32 * kWarps) void prepare_rows(const __grid_constant__ PrepareParams p) {
  __shared__ uint4 chunks[kWarps][kSpansPerWarp][32];
  const int lane = ptx::lane(), warp = threadIdx.x / 32;
  const uint32_t index = blockIdx.x * kWarps + warp;
  const uint32_t place = index / p.warps_per_row, first_k = index % p.warps_per_row * kSpan * kSpansPerWarp;
  const int tile_m = place / p.grid.tile_rows, row_in_tile = place % p.grid.tile_rows;
  ptx::release_next_grid();
  ptx::wait_for_prior_grid();
  if (tile_m >= (p.grid.list != nullptr ? p.grid.list->count : p.grid.tiles_m)) return;
  const RowTile rows = p.grid.with_rows({.tile_m = tile_m}).rows;
  const uint32_t row = rows.first + row_in_tile;
  if (row >= static_cast<uint32_t>(rows.end)) return;

  const uint32_t lane_k = first_k + lane / 16 * kStepK + lane % 4 * 32 + lane / 4 % 4 * 8;
  const GroupReader<kInput> reader(p.problem, rows, row_in_tile, lane_k);
  Group<kInput> groups[kSpansPerWarp];
#pragma unroll
  for (int span = 0; span < kSpansPerWarp; ++span) {
    if (lane_k + span * kSpan < p.problem.k) groups[span] = reader.load(span * kSpan);
  }
  const auto spread = [](int chunk) { return chunk ^ chunk / 8; };  // Over the banks.
#pragma unroll
  for (int span = 0; span < kSpansPerWarp; ++span) {
    ptx::store_matrices(&chunks[warp][span][spread(lane % 8 * 4 + lane / 8)], groups[span].pairs());
  }
  __syncwarp();
#pragma unroll
  for (int span = 0; span < kSpansPerWarp; ++span) {
    const uint32_t k = first_k + span * kSpan + lane * 8;
    if (k < p.padded_k)
      *reinterpret_cast<uint4*>(p.to + uint64_t{row} * p.padded_k + k) = chunks[warp][span][spread(lane)];
  }
}

}  // namespace

Problem prepare(Problem problem, const TileGrid& grid, void* workspace, Queue queue) {
  // Groups matter only to where a row's scales lie. Without them, all of A is one row of tiles.
  const bool by_tile = problem.a_is_fp4 && grid.list != nullptr;
  const TileGrid rows = by_tile ? grid : TileGrid{.tiles_m = 1, .rows = grid.rows, .tile_rows = grid.rows};
  const auto padded_k = static_cast<uint32_t>(round_up(problem.k, kStepK));
  const PrepareParams p{problem, rows, static_cast<uint16_t*>(workspace), padded_k,
                        ceil_div(padded_k, kSpan * kSpansPerWarp)};
  const Input input = input_of(problem);
  with_index<3>(static_cast<size_t>(input), [&]<size_t kInput>() {
    gpu::launch<prepare_rows<static_cast<Input>(kInput)>>(
        p,
        {.blocks = ceil_div(int64_t{rows.tiles_m} * rows.tile_rows * p.warps_per_row, kWarps),
         .threads = 32 * kWarps},
        queue);
  });
  problem.a_float = {workspace, mma_type(input), problem.m, padded_k, padded_k};
  return problem;
}

}  // namespace nibblas::gpu::sm90
