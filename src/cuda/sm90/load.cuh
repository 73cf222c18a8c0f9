// The producers. Each operand has its own, so that B can run further ahead where it has a ring of its own.
// Where an operand has two, they take turns at the steps. They wait for the prior kernel as late as they can.
#pragma once

#include "cuda/sm90/shared.cuh"

namespace nibblas::gpu::sm90 {

// A last step may have one atom of scales. What the stage held before stands in for the other, and meets
// zeros.
NIBBLAS_DEVICE int scale_bytes_in(const OperandRows& x, int step) {
  return step * kStepK + kAtomCols < x.cols ? kPanelStepBytes : kAtomBytes;
}

// Calls `load(stage)` for each of this producer's stages of K, once the cursor's stage is free.
template <Config C, class Cursor, class Load>
NIBBLAS_DEVICE void for_each_stage(Cursor& ring, int first, int end, Load load) {
#pragma unroll 1
  for (int stage = first; stage < end; stage += C.producers(), ring.template advance<C.producers()>()) {
    ring.acquire();
    if (stage == first) ptx::wait_for_prior_grid();
    load(stage);
  }
}

template <int kRows, class Cursor>
NIBBLAS_DEVICE void load_fp4(OperandStage<kRows>& stage, const Cursor& ring, const CUtensorMap& map,
                             const OperandRows& x, int rows, int step) {
  const int scale_bytes = scale_bytes_in(x, step);
  ring.commit(rows * kRowBytes + panels_of(kRows) * scale_bytes);
  ptx::load_box(stage.codes, map, step * kRowBytes, x.first, ring.arrival());
  stage.load_scales(x, step, scale_bytes, ring.arrival());
}

template <Config C, Input kInput>
NIBBLAS_DEVICE void load_a(const Params& p, Shared<C>& shared, const Tiles<C>& tiles, int turn) {
  constexpr int kStagesInStep = kStepK / C.a_stage_k, kBoxes = C.a_stage_k / C.box_k();
  typename Shared<C>::RingOfA::Cursor ring(shared.a, turn);
  tiles.for_each([&](const Tile& tile) {
    const int first = tile.first_step * kStagesInStep + turn,
              end = (tile.first_step + tile.steps) * kStagesInStep;
    for_each_stage<C>(ring, first, end, [&](int at) {
      auto& stage = shared.a.stages[ring.index()];
      if (kInput == Input::fp4)
        return load_fp4(stage.fp4, ring, p.a, tile_of_a(p.problem.a_fp4, tile.rows), p.rows_in_stage, at);
      ring.commit(p.rows_in_stage * kBoxes * 128);
#pragma unroll
      for (int i = 0; i < kBoxes; ++i) {
        uint8_t* const box = stage.boxes + i * C.box_pitch();
        const int col = at * C.a_stage_k + i * C.box_k();
        if constexpr (C.paired) {
          const int half = blockIdx.x % 2 * C.tile_m / 2;
          ptx::load_box_for_pair(box + half * 128, p.a, col, tile.rows.first + half, ring.arrival());
        } else {
          ptx::load_box(box, p.a, col, tile.rows.first, ring.arrival());
        }
      }
    });
  });
  // The other block's consumers still signal this ring, so it must outlive their last release.
  for (int i = 0; C.paired && i < C.a_stages; ++i, ring.advance()) ring.acquire();
}

template <Config C>
NIBBLAS_DEVICE void load_b(const Params& p, Shared<C>& shared, const Tiles<C>& tiles, int turn) {
  auto ring = shared.cursor_of_b(turn);
  tiles.for_each([&](const Tile& tile) {
    const OperandRows b = tile_of_b(p.problem.b, tile.rows.group, tile.tile_n * C.tile_n);
    for_each_stage<C>(ring, tile.first_step + turn, tile.first_step + tile.steps, [&](int step) {
      auto& stage = shared.b.stages[ring.index()];
      if constexpr (C.feed == Feed::fp8) {
        ring.commit(sizeof stage);
        ptx::load_box(stage.bytes, p.b, step * kStepK, b.first, ring.arrival());
      } else {
        load_fp4(stage, ring, p.b, b, C.tile_n, step);
      }
    });
  });
}

// Starts B on its way from DRAM while the prior kernel finishes: a step for each of a few warps. A grouped
// GEMM cannot know its B until then.
template <Config C>
NIBBLAS_DEVICE void prefetch_b(const Params& p, const Work& work, int turn) {
  constexpr int kSteps = 3;  // More would queue ahead of the loads that the consumers are waiting for.
  if (C.feed == Feed::fp8 || p.grid.list != nullptr || turn >= min(work.steps, kSteps) || !ptx::elect())
    return;
  const OperandRows b = tile_of_b(p.problem.b, 0, work.tile_n * C.tile_n);
  const int step = work.first_step + turn;
  ptx::prefetch_box_to_l2(p.b, step * kRowBytes, b.first);
  for (int panel = 0; panel < panels_of(C.tile_n); ++panel)
    ptx::prefetch_to_l2(b.scales_at(panel, step), scale_bytes_in(b, step));
}

}  // namespace nibblas::gpu::sm90
