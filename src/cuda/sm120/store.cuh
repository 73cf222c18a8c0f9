// How boxes of D travel from shared memory to global memory: the four kinds of Store.
#pragma once

#include "cuda/sm120/shared.cuh"

namespace nibblas::gpu::sm120 {

// The store warp and the MMA warps meet at two named barriers, once for each box.
inline constexpr int kBoxFree = 1, kBoxReady = 2;
template <Config C>
inline constexpr int kStoreThreads = 32 * (C.mma_warps() + 1);

// A warp's 64 columns make one box across if D has 16 bits, and two if it has 32.
struct BoxAt {
  int row, col, slice;
  int end_row;
};

template <Config C>
NIBBLAS_DEVICE BoxAt locate_box(const Tile& tile, int warp, int down, int across) {
  return {tile.rows.first + first_row_of_box(rows_of_a(C, warp), down),
          tile.tile_n * C.tile_n + rows_of_b(C, warp).first + 32 * across, tile.slice, tile.rows.end};
}

// Handles every D: ragged edges, any alignment, and the slices of a split K.
template <class Element>
NIBBLAS_DEVICE void copy_by_lanes(const Params& p, const MutableMatrixView& d, const Box& box, BoxAt at) {
  constexpr int kCols = 128 / sizeof(Element), kPerChunk = 16 / sizeof(Element);
  const int64_t stride = d.stride;
  Element* to = static_cast<Element*>(d.data) + (int64_t{at.slice} * p.grid.rows + at.row) * stride + at.col;
  const int rows = at.end_row - at.row, cols = static_cast<int>(d.cols) - at.col;
  if (p.d_is_aligned && cols >= kCols) {
    const int row = ptx::lane() / 8, chunk = ptx::lane() % 8;
    uint4 chunks[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      chunks[i] = *reinterpret_cast<const uint4*>(box.bytes + chunk_offset<128>(row + 4 * i, chunk));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (row + 4 * i < rows)
        *reinterpret_cast<uint4*>(to + (row + 4 * i) * stride + chunk * kPerChunk) = chunks[i];
    }
    return;
  }
#pragma unroll 1
  for (int i = ptx::lane(); i < min(rows, 16) * kCols; i += 32) {
    const int row = i / kCols, col = i % kCols;
    const auto* chunk = reinterpret_cast<const Element*>(box.bytes + chunk_offset<128>(row, col / kPerChunk));
    if (col < cols) to[row * stride + col] = chunk[col % kPerChunk];
  }
}

// An MMA warp's side. The buffer index runs on from tile to tile, as the count of pending stores does.
template <Config C>
class BoxWriter {
 public:
  NIBBLAS_DEVICE BoxWriter(const Params& p, const MutableMatrixView& d, Shared<C>& shared, int warp)
      : p_(p), d_(d), shared_(shared), warp_(warp) {}

  // Blocks until the next buffer is free.
  NIBBLAS_DEVICE Box& acquire() {
    if (uses(Store::by_warp)) ptx::barrier_sync(kBoxFree, kStoreThreads<C>);
    if (uses(Store::pipelined)) ptx::wait_for_store_reads<C.store_buffers - 1>();
    __syncwarp();
    return shared_.boxes[buffer_][warp_];
  }

  // Sends off the box that the warp has just filled.
  template <class Element>
  NIBBLAS_DEVICE void send(const Box& box, BoxAt at) {
    buffer_ = (buffer_ + 1) % C.store_buffers;
    if (!uses_tma()) {
      __syncwarp();
      return copy_by_lanes<Element>(p_, d_, box, at);
    }
    ptx::fence_proxy();
    if (uses(Store::by_warp)) return ptx::barrier_arrive(kBoxReady, kStoreThreads<C>);
    __syncwarp();
    if (ptx::lane() == 0) ptx::store_box(p_.d, at.col, at.row, &box), ptx::commit_stores();
    if (uses(Store::serial)) ptx::wait_for_store_reads<0>();
  }

  NIBBLAS_DEVICE void end_tile() {
    if (uses(Store::serial)) ptx::wait_for_stores();
  }
  NIBBLAS_DEVICE void end_kernel() {
    if (uses(Store::pipelined)) ptx::wait_for_stores();
  }

 private:
  NIBBLAS_DEVICE bool uses_tma() const { return C.store != Store::by_lanes && p_.store_by_tma; }
  NIBBLAS_DEVICE bool uses(Store store) const { return C.store == store && uses_tma(); }

  const Params& p_;
  const MutableMatrixView& d_;
  Shared<C>& shared_;
  int warp_;
  uint32_t buffer_ = 0;
};

// The store warp. Lane w sends the boxes of MMA warp w.
template <Config C>
NIBBLAS_DEVICE void store_tiles(const Params& p, const MutableMatrixView& d, Shared<C>& shared) {
  const int boxes_across = size_of(d.dtype) / 2;
  const int boxes = p.store_by_tma ? C.warp_m / 16 * boxes_across : 0;
  uint32_t buffer = 0;
  for_each_tile(p, shared, [&](const Tile& tile) {
#pragma unroll 1
    for (int box = 0; box < boxes; ++box, buffer = (buffer + 1) % C.store_buffers) {
      ptx::wait_for_store_reads<C.store_buffers - 1>();
      __syncwarp();
      ptx::barrier_arrive(kBoxFree, kStoreThreads<C>);
      ptx::barrier_sync(kBoxReady, kStoreThreads<C>);
      if (const int warp = ptx::lane(); warp < C.mma_warps()) {
        const BoxAt at = locate_box<C>(tile, warp, box / boxes_across, box % boxes_across);
        ptx::store_box(p.d, at.col, at.row, &shared.boxes[buffer][warp]);
        ptx::commit_stores();
      }
    }
  });
  ptx::wait_for_stores();
}

}  // namespace nibblas::gpu::sm120
