// The producers: one thread for each operand, so that B can run further ahead where it has a ring of its own.
#pragma once

#include "cuda/sm90/shared.cuh"

namespace nibblas::gpu::sm90 {

template <Config C>
NIBBLAS_DEVICE void load_a(const Params& p, Shared<C>& shared, int tiles) {
  typename Shared<C>::RingOfA::Cursor ring(shared.a);
  for_each_tile<C>(p, tiles, [&](const Tile& tile) {
    const int m = tile.rows.first, end = (tile.first_step + tile.steps) * kStepK;
#pragma unroll 1
    for (int k = tile.first_step * kStepK; k < end; k += C.a_stage_k, ring.advance()) {
      auto& stage = ring.acquire();
      ring.commit(p.rows_in_stage * (sizeof stage / C.tile_m));
#pragma unroll
      for (int i = 0; i < C.a_stage_k / C.box_k(); ++i) {
        const int col = k + i * C.box_k();
        if constexpr (C.paired) {
          const int half = blockIdx.x % 2 * C.tile_m / 2;
          ptx::load_box_for_pair(stage.boxes[i].bytes + half * 128, p.a, col, m + half, ring.arrival());
        } else {
          ptx::load_box(stage.boxes[i].bytes, p.a, col, m, ring.arrival());
        }
      }
    }
  });
  // The other block's consumers still signal this ring, so it must outlive their last release.
  for (int i = 0; C.paired && i < C.a_stages; ++i, ring.advance()) ring.acquire();
}

// A last step may have one atom of scales. What the stage held before stands in for the other, and meets
// zeros.
NIBBLAS_DEVICE int scale_bytes_in(const OperandRows& b, int step) {
  return step * kStepK + kAtomCols < b.cols ? kPanelStepBytes : kAtomBytes;
}

// Starts B on its way from DRAM while the prior kernel finishes. A grouped GEMM cannot know its B until then.
template <Config C>
NIBBLAS_DEVICE void prefetch_b(const Params& p) {
  constexpr int kSteps = 3;  // More would queue ahead of the loads that the consumers are waiting for.
  if (p.grid.list != nullptr) return;
  const Work work = tile_at<C>(p, first_tile<C>());
  const OperandRows b = tile_of_b(p.problem.b, 0, work.tile_n * C.tile_n);
  const int end = work.first_step + min(work.steps, kSteps);
#pragma unroll 1
  for (int step = work.first_step; step < end; ++step) {
    ptx::prefetch_box_to_l2(p.b, step * kRowBytes, b.first);
    for (int panel = 0; panel < panels_of(C.tile_n); ++panel) {
      ptx::prefetch_to_l2(b.scales_at(panel, step), scale_bytes_in(b, step));
    }
  }
}

template <Config C>
NIBBLAS_DEVICE void load_b(const Params& p, Shared<C>& shared, int tiles) {
  auto ring = shared.cursor_of_b();
  for_each_tile<C>(p, tiles, [&](const Tile& tile) {
    const OperandRows b = tile_of_b(p.problem.b, tile.rows.group, tile.tile_n * C.tile_n);
#pragma unroll 1
    for (int step = tile.first_step; step < tile.first_step + tile.steps; ++step, ring.advance()) {
      ring.acquire();
      auto& stage = shared.b.stages[ring.index()];
      if constexpr (C.feed == Feed::fp8) {
        ring.commit(sizeof stage);
        ptx::load_box(stage.bytes, p.b, step * kStepK, b.first, ring.arrival());
      } else {
        const int scale_bytes = scale_bytes_in(b, step);
        ring.commit(sizeof stage.codes + panels_of(C.tile_n) * scale_bytes);
        ptx::load_box(stage.codes, p.b, step * kRowBytes, b.first, ring.arrival());
        stage.load_scales(b, step, scale_bytes, ring.arrival());
      }
    }
  });
}

}  // namespace nibblas::gpu::sm90
