// The main loop of a consumer warpgroup.
//
// B is wgmma's 64-row operand, the one that may come from registers, so it is expanded there and never
// written back. The sums are therefore transposed: their rows are columns of D.
#pragma once

#include "cuda/ptx/wgmma.cuh"
#include "cuda/sm90/weights.cuh"

namespace nibblas::gpu::sm90 {

// sums[r][4t + 2h + i] is row 8t + 2c + i of D, at the lane's column 8h of its row tile r.
template <Config C>
struct Accumulator {
  float sums[C.row_tiles()][C.tile_m / 2];
};

// The first of a lane's rows of B, within the tile.
template <Config C>
NIBBLAS_DEVICE int first_row_of_b(int warp) {
  const int in_team = warp % C.team_warps(), g = ptx::lane() / 4;
  return in_team / 4 * 64 * C.row_tiles() + in_team % 4 * 16 + g;
}

// Where a tile starts in its panel of scales. That is not 0 only for teams, which have no second tile.
template <Config C>
NIBBLAS_DEVICE int skew_of_b(const Work& work) {
  static_assert(C.tile_n % kPanelRows == 0 || C.teams > 1);
  return work.tile_n * C.tile_n % static_cast<uint32_t>(kPanelRows);
}

// A stage of A is refilled by both blocks of a pair, so both must hear that it is free.
template <Config C>
NIBBLAS_DEVICE void release_a(Ticket stage, uint32_t lane) {
  if (lane < C.blocks()) C.paired ? stage.release_in(lane) : stage.release();
}

template <Config C, DType kType>
class MainLoop {
 public:
  NIBBLAS_DEVICE MainLoop(Shared<C>& shared, int warp, const Work& first)
      : b_stages_(shared.b.stages),
        a_stages_(ptx::wgmma_descriptor(shared.a.stages)),
        team_(C.teams == 1 ? 0 : warp / C.team_warps()),
        a_(shared.a, team_),
        b_(shared.b, team_),
        place_(first_row_of_b<C>(warp), skew_of_b<C>(first), ptx::lane() % 4),
        lane_(ptx::kept(ptx::lane())) {}

  // Two sets of operand registers take turns: one is expanded while the tensor cores read the other.
  NIBBLAS_DEVICE void multiply(Accumulator<C>& acc, int steps) {
    Operands operands[2];
    Ticket last{}, current{};  // The stages of A that wgmma may still be reading.
#pragma unroll 1
    for (int step = team_; step < steps; step += C.teams) {
      load_weights();
      uint64_t a = 0;
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        ptx::wgmma_wait<1>();  // The part before last has retired.
        // A part sooner would be safe in a stage of four, but ptxas then serialises every wgmma (C7513).
        if (part % kPartsInStage == kPartsInStage / 2 && (part >= kPartsInStage || step > team_))
          release_a<C>(last, lane_);
        expand(part, operands[part % 2]);
        if (part % kPartsInStage == 0) {
          if (!C.one_ring()) a_.wait();
          a = a_stages_ + a_.index() * uint32_t{sizeof(typename Shared<C>::StageOfA) / 16};
          last = current, current = a_.ticket();
          a_.template advance<C.teams>();
        }
        issue(acc, operands[part % 2], a, part % kPartsInStage, part > 0 || step > team_);
      }
      // Every load from the stage has fed a wgmma by now, so none is pending and no fence is needed.
      if (lane_ == 0 && !C.one_ring()) b_.release();
      b_.template advance<C.teams>();
    }
    ptx::wgmma_wait<0>();
    if (C.teams == 1) release_a<C>(current, lane_);  // Teams have no next tile, and may have had no step.
    for (auto& sums : acc.sums) ptx::pin(sums);
  }

 private:
  static constexpr int kPartsInStage = C.a_stage_k / 32;
  using Operands = uint4[2][C.row_tiles()];  // For the two k16 halves of a part.

  NIBBLAS_DEVICE void load_weights() {
    if (C.one_ring()) a_.wait();
    const auto& stage = C.one_ring() ? b_stages_[a_.index()] : b_.wait();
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
    for (int i = 0; i < 2; ++i) {
      const int at = part * 2 + i, offset = at / 4 * sizeof(Box<C.tile_m>) + at % 4 * 32;
#pragma unroll
      for (int r = 0; r < C.row_tiles(); ++r) {
        ptx::wgmma<kType>(acc.sums[r], operands[i][r], stage + offset / 16, keep || i > 0);
      }
    }
    ptx::wgmma_commit();
  }

  using Row = WeightRow<C.feed, kType>;
  const typename Shared<C>::StageOfB* b_stages_;
  uint64_t a_stages_;  // As wgmma describes them.
  int team_;
  typename Shared<C>::RingOfA::Cursor a_;
  typename Shared<C>::RingOfB::Cursor b_;
  typename Row::Place place_;
  uint32_t lane_;
  Row weights_[C.row_tiles()][2];
};

}  // namespace nibblas::gpu::sm90
