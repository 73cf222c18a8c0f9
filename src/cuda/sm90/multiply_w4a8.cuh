// What mode w4a8 adds around the main loop: each row of B's lift, runs of steps, and A's row scales.
#pragma once

#include "cuda/sm90/multiply.cuh"

namespace nibblas::gpu::sm90 {

// The sums of a tile's earlier runs. They wait in fp16, in registers or, for a tall tile, partly in shared
// memory.
template <Config C>
class CarriedSums {
 public:
  NIBBLAS_DEVICE explicit CarriedSums(Shared<C>& shared) : shared_(shared) {
#pragma unroll
    for (int i = 0; i < kEights; ++i) eight(i) = {};
  }

  NIBBLAS_DEVICE void take(Accumulator<C>& acc) {
#pragma unroll
    for (int i = 0; i < kEights; ++i) {
      const uint4 before = eight(i);
      const auto pair = [&](int j) {
        const float* sums = acc.flat() + 8 * i + 2 * j;
        return as_word(__hadd2(as_pair<DType::f16>(word(before, j)),
                               __floats2half2_rn(sums[0] / kUnit, sums[1] / kUnit)));
      };
      eight(i) = {pair(0), pair(1), pair(2), pair(3)};
    }
  }

  NIBBLAS_DEVICE void add_to(Accumulator<C>& acc) {
#pragma unroll
    for (int i = 0; i < kEights; ++i) {
      const uint4 carried = eight(i);
#pragma unroll
      for (int j = 0; j < 8; ++j)
        acc.flat()[8 * i + j] += decode_f16(word(carried, j / 2) >> j % 2 * 16) * kUnit;
    }
  }

 private:
  static constexpr float kUnit = 0x1p18F;
  static constexpr int kEights = C.row_tiles() * C.tile_m / 16;

  NIBBLAS_DEVICE uint4& eight(int i) {
    if constexpr (C.parked_eights() > 0) {
      if (i < C.parked_eights()) return shared_.w4a8.parked[i * 128 * C.consumers + threadIdx.x];
    }
    return in_registers_[i - C.parked_eights()];
  }

  Shared<C>& shared_;
  uint4 in_registers_[kEights - C.parked_eights()];
};

template <Config C>
class W4a8Loop {
 public:
  NIBBLAS_DEVICE W4a8Loop(const Params& p, Shared<C>& shared, int warp, const Work& first)
      : p_(p),
        loop_(p, shared, warp, first),
        tables_(ptx::shared_address(&shared.w4a8.tables)),
        warp_(warp) {}

  // Hopper adds FP8 products with about 14 bits, so a long sum of one sign falls ever shorter. The sums
  // therefore start afresh with each run of steps.
  NIBBLAS_DEVICE void multiply(Accumulator<C>& acc, const Tile& tile) {
    constexpr int kRun = kStepsInRun * C.teams;
    constexpr bool kHasSpareRegisters = C.tile_m * C.row_tiles() <= 208;
    const int team = loop_.team();
    if (team >= tile.steps) return;
    RowFactors<C> row_scales;
    const auto load_row_scales = [&] {
      row_scales.load(p_.grid.with_rows(tile).rows, [&](int row) { return p_.row_scales[row]; });
    };
    if (kHasSpareRegisters) load_row_scales();
    choose_tables(tile);
    acc = {};  // Or ptxas keeps the last tile's sums for the first wgmma, which ignores them, and spills.
    CarriedSums<C> carried(ptx::dynamic_shared<Shared<C>>());
#pragma unroll 1
    for (int left = tile.steps;; left -= kRun) {
      loop_.multiply(acc, min(left, kRun));
      if (left - kRun <= team) break;
      carried.take(acc);
    }
    if (!kHasSpareRegisters) load_row_scales();
    if (tile.steps - kRun > team) carried.add_to(acc);
    row_scales.apply(acc);
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      acc.column_factors[i / 2][i % 2] = loop_.row(i).table != tables_ ? 1 / kLift : 1;
  }

 private:
  static constexpr int kStepsInRun = 16, kRows = 2 * C.row_tiles();

  // Whether any of the four lanes that share a row says so.
  static NIBBLAS_DEVICE bool any_in_quad(bool says) {
    return (__ballot_sync(~0U, says) >> (ptx::lane() & ~3) & 15) != 0;
  }

  // Nearly every row shows in its first step that it cannot be lifted. Any other is read to its end.
  NIBBLAS_DEVICE void choose_tables(const Tile& tile) {
    const BlockScales& b = p_.b_scales;
    const bool has_padding = (tile.first_step + loop_.team() + 1) * kStepK > b.cols;
    const auto& stage = loop_.next_stage_of_b();
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int rows_on = i / 2 * 64 + i % 2 * 8,
                row = tile.tile_n * C.tile_n + first_row_of_b<C>(warp_) + rows_on;
      const uint32_t scales = read<uint32_t>(stage.scales, loop_.place().first.plus(rows_on).scales);
      bool stays = any_in_quad(row >= b.rows || (!has_padding && forbids_lift(scales)));
      if (!__all_sync(~0U, stays))
        stays = any_scale_forbids_lift(tile.rows.group * round_up(b.rows, kPanelRows) + row, stays);
      loop_.row(i).table = tables_ + (stays ? 0 : sizeof(E4m3Tables) / 2);
    }
  }

  // The whole warp calls this, and each quad reads the row that it has not yet `found` such a scale in.
  NIBBLAS_DEVICE bool any_scale_forbids_lift(uint32_t row, bool found) const {
    constexpr int kInFlight = 4;
    const BlockScales& b = p_.b_scales;
    const int blocks = b.cols / kBlock;
#pragma unroll 1
    for (int first = 0; first < blocks && !__all_sync(~0U, found); first += 16 * kInFlight) {
      uint32_t words[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int block = first + 16 * i + ptx::lane() % 4 * 4;
        words[i] = 0;
        if (!found && block < blocks)
          words[i] = read<uint32_t>(b.data + swizzled_offset(row, block, b.cols), 0)
                     << 8 * max(block + 4 - blocks, 0);
      }
#pragma unroll
      for (const uint32_t word : words) found |= forbids_lift(word);
      found = any_in_quad(found);
    }
    return found;
  }

  const Params& p_;
  MainLoop<C, DType::bf16> loop_;
  uint32_t tables_;
  int warp_;
};

}  // namespace nibblas::gpu::sm90
