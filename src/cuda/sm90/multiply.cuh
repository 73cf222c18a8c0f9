// The main loop of a consumer warpgroup.
//
// B is wgmma's 64-row operand, the one that may come from registers, so it is expanded there and never
// written back. The sums are therefore transposed: their rows are columns of D.
#pragma once

#include "cuda/ptx/wgmma.cuh"
#include "cuda/sm90/weights.cuh"

namespace nibblas::gpu::sm90 {

// sums[r][4t + 2h + i] is row 8t + 2c + i of D, at the lane's column 64r + 8h.
template <Config C>
struct Accumulator {
  float sums[C.row_tiles()][C.tile_m / 2];
};

// The first of a lane's rows of B, within the tile.
template <Config C>
NIBBLAS_DEVICE int first_row_of_b(int warp) {
  return warp / 4 * 64 * C.row_tiles() + warp % 4 * 16 + ptx::lane() / 4;
}

template <Config C, DType kType>
class MainLoop {
 public:
  NIBBLAS_DEVICE MainLoop(Shared<C>& shared, int warp)
      : a_(shared.a),
        b_(shared.b),
        place_(first_row_of_b<C>(warp), ptx::lane() % 4),
        lane_(ptx::kept(ptx::lane())) {}

  // Two sets of operand registers take turns: one is expanded while the tensor cores read the other.
  NIBBLAS_DEVICE void multiply(Accumulator<C>& acc, int steps) {
    Operands operands[2];
    Ticket last{}, current{};  // The stages of A that wgmma may still be reading.
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      load_weights();
      uint64_t a = 0;
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        ptx::wgmma_wait<1>();  // The part before last has retired.
        if (part % kPartsInStage == kPartsInStage / 2 && (part >= kPartsInStage || step > 0)) release_a(last);
        expand(part, operands[part % 2]);
        if (part % kPartsInStage == 0) {
          a = ptx::wgmma_descriptor(&a_.wait());
          last = current, current = a_.ticket();
          a_.advance();
        }
        issue(acc, operands[part % 2], a, part % kPartsInStage, part > 0 || step > 0);
      }
      // Every load from the stage has fed a wgmma by now, so none is pending and no fence is needed.
      if (lane_ == 0) b_.release();
      b_.advance();
    }
    ptx::wgmma_wait<0>();
    release_a(current);
    for (auto& sums : acc.sums) ptx::pin(sums);
  }

 private:
  static constexpr int kPartsInStage = C.a_stage_k / 32;
  static constexpr ptx::Element kElement = kType == DType::bf16 ? ptx::Element::bf16 : ptx::Element::f16;
  using Operands = uint4[2][C.row_tiles()];  // For the two k16 halves of a part.

  NIBBLAS_DEVICE void load_weights() {
    const auto& stage = b_.wait();
#pragma unroll
    for (int i = 0; i < 2 * C.row_tiles(); ++i) {
      weights_[i / 2][i % 2].load(stage, place_, i / 2 * 64 + i % 2 * 8);
    }
  }

  NIBBLAS_DEVICE void expand(int part, Operands& operands) const {
#pragma unroll
    for (int r = 0; r < C.row_tiles(); ++r) {
      const uint4 upper = weights_[r][0].pairs(part), lower = weights_[r][1].pairs(part);
      operands[0][r] = {upper.x, lower.x, upper.y, lower.y};
      operands[1][r] = {upper.z, lower.z, upper.w, lower.w};
    }
  }

  static NIBBLAS_DEVICE void issue(Accumulator<C>& acc, const Operands& operands, uint64_t stage, int part,
                                   bool keep) {
    ptx::wgmma_fence();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int offset = part / 2 * sizeof(Box<C.tile_m>) + part % 2 * 64 + half * 32;
#pragma unroll
      for (int r = 0; r < C.row_tiles(); ++r) {
        ptx::wgmma<kElement>(acc.sums[r], operands[half][r], stage + offset / 16, keep || half > 0);
      }
    }
    ptx::wgmma_commit();
  }

  NIBBLAS_DEVICE void release_a(Ticket stage) const {
    if constexpr (C.paired) {
      if (lane_ < 2) stage.release_in(lane_);
    } else {
      if (lane_ == 0) stage.release();
    }
  }

  using Row = WeightRow<C.feed, kType>;
  typename Shared<C>::RingOfA::Cursor a_;
  typename Shared<C>::RingOfB::Cursor b_;
  typename Row::Place place_;
  uint32_t lane_;
  Row weights_[C.row_tiles()][2];
};

}  // namespace nibblas::gpu::sm90
