// The general epilogue: add up the slices of K in a fixed order, and write D of any type and alignment.
#pragma once

#include "core/problem.h"
#include "cuda/common/expand.cuh"
#include "cuda/common/tiles.h"

namespace nibblas::gpu {

NIBBLAS_DEVICE void add_to(float4& sum, float4 term) {
  sum.x += term.x, sum.y += term.y, sum.z += term.z, sum.w += term.w;
}

// Four neighbouring columns of D, from a multiple of four, and the epilogue's terms for them.
class FourColumns {
 public:
  NIBBLAS_DEVICE FourColumns(const Problem& p, int col, int group)
      : first_(static_cast<uint8_t*>(p.d.data) + int64_t{col} * size_of(p.d.dtype)),
        stride_(p.d.stride * size_of(p.d.dtype)),
        dtype_(p.d.dtype),
        count_(static_cast<int>(p.n) - col) {
    if (p.epilogue.col_scale.data == nullptr && p.epilogue.bias.data == nullptr) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) terms_[i] = column_terms(p, min(col + i, static_cast<int>(p.n) - 1), group);
  }

  // Whether one store can write all four.
  [[nodiscard]] NIBBLAS_DEVICE bool are_whole() const {
    return count_ >= 4 && ((reinterpret_cast<size_t>(first_) | stride_) & (4 * size_of(dtype_) - 1)) == 0;
  }

  NIBBLAS_DEVICE void write_whole(int64_t row, float factor, float4 sums) const {
    const float4 v = finished(sums, factor);
    void* to = first_ + row * stride_;
    if (dtype_ == DType::f32) {
      *static_cast<float4*>(to) = v;
    } else {
      *static_cast<uint2*>(to) = dtype_ == DType::bf16
                                     ? uint2{pack<DType::bf16>(v.x, v.y), pack<DType::bf16>(v.z, v.w)}
                                     : uint2{pack<DType::f16>(v.x, v.y), pack<DType::f16>(v.z, v.w)};
    }
  }

  NIBBLAS_DEVICE void write(int64_t row, float factor, float4 sums) const {
    if (are_whole()) return write_whole(row, factor, sums);
    float4 v = finished(sums, factor);
#pragma unroll 1
    for (int i = 0; i < min(count_, 4); ++i, v = {v.y, v.z, v.w, 0})
      store_float(first_ + row * stride_, dtype_, i, v.x);
  }

 private:
  NIBBLAS_DEVICE float4 finished(float4 sums, float factor) const {
    return {finish(sums.x, factor, terms_[0]), finish(sums.y, factor, terms_[1]),
            finish(sums.z, factor, terms_[2]), finish(sums.w, factor, terms_[3])};
  }

  uint8_t* first_;
  int64_t stride_;
  DType dtype_;
  int count_;
  ColumnTerms terms_[4] = {{1, 0}, {1, 0}, {1, 0}, {1, 0}};
};

// The blocks of a cluster that split K. Code for sm_80 has only clusters of one.
struct Cluster {
  int size, rank;

#if __CUDA_ARCH__ >= 900
  NIBBLAS_DEVICE float4 load_from(int block, uint32_t address) const {
    return ptx::load_from_block(block, address);
  }
  // Alone, a block waits for `threads` threads; a cluster waits for all.
  NIBBLAS_DEVICE void sync(int threads) const {
    size > 1 ? ptx::cluster_sync() : ptx::barrier_sync(0, threads);
  }
  // A block must outlive its peers' reads of its shared memory. Nothing is published, so nothing is fenced.
  NIBBLAS_DEVICE void leave() const {
    if (size > 1) __cluster_barrier_arrive_relaxed(), __cluster_barrier_wait();
  }
#else
  NIBBLAS_DEVICE float4 load_from(int, uint32_t) const { return {}; }
  NIBBLAS_DEVICE void sync(int) const { __syncthreads(); }
  NIBBLAS_DEVICE void leave() const {}
#endif
};

// The fp32 sums of a tile, in shared memory: one copy for each slice of K that the block's warps took.
template <int kSlices, int kRows, int kCols>
struct alignas(16) TileSums {
  static constexpr int kPitch = kCols + 4;  // The padding spreads a fragment's stores over the banks.
  float sums[kSlices][kRows][kPitch];

  // Called by the first kThreads of each block once they have stored their sums. In a cluster of several,
  // every other thread must call its sync() and leave(). `column_of` maps the tile's columns to D's, in
  // fours. `restore` is a factor that the sums lack.
  template <int kThreads, class ColumnOf>
  NIBBLAS_DEVICE void write(const Problem& p, float restore, Cluster cluster, RowTile tile,
                            int64_t d_row_offset, ColumnOf column_of) {
    // Loads from other blocks are slow, so a thread has several rows in flight.
    constexpr int kRowsAtOnce = kThreads / (kCols / 4), kBatch = kRows > 2 * kRowsAtOnce ? 4 : 1;
    const int col = threadIdx.x % (kCols / 4) * 4, rows = min(kRows, tile.end - tile.first);
    const int stride = kRowsAtOnce * cluster.size;
    if (kSlices > 1 && cluster.size > 1) fold_slices<kThreads>(rows);
    if (kSlices > 1 &&
        ptx::warp() * 32 / (kCols / 4) * cluster.size + cluster.rank >= rows) {  // Most warps, at a small M.
      cluster.sync(kThreads);
      return cluster.leave();
    }
    const float common = common_factor(p, tile.group) * restore;
    const FourColumns columns(p, column_of(col), tile.group);
    const bool quick = kBatch > 1 && columns.are_whole() && p.epilogue.row_scale.data == nullptr;
    d_row_offset += tile.first;
    cluster.sync(kThreads);
#pragma unroll 1
    for (int first = threadIdx.x / (kCols / 4) * cluster.size + cluster.rank; first < rows;
         first += kBatch * stride) {
      float4 totals[kBatch] = {};
      add_up(totals, cluster, &sums[0][first][col], stride, rows - first);
      if (quick) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (first + i * stride < rows)
            columns.write_whole(d_row_offset + first + i * stride, common, totals[i]);
        }
        continue;
      }
#pragma unroll 1
      for (int row = first; row < min(rows, first + kBatch * stride); row += stride) {
        columns.write(d_row_offset + row, row_factor(p, common, tile.first + row), totals[0]);
#pragma unroll
        for (int i = 1; i < kBatch; ++i) totals[i - 1] = totals[i];
      }
    }
    cluster.leave();
  }

 private:
  // Blocks read each other far more slowly than themselves, so each adds up its own first.
  template <int kThreads>
  NIBBLAS_DEVICE void fold_slices(int rows) {
    ptx::barrier_sync(0, kThreads);
#pragma unroll 1
    for (int row = threadIdx.x / (kCols / 4); row < rows; row += kThreads / (kCols / 4)) {
      float* mine = &sums[0][row][threadIdx.x % (kCols / 4) * 4];
      float4 total[1] = {};
      add_up(total, Cluster{1, 0}, mine, 0, 1);
      *reinterpret_cast<float4*>(mine) = total[0];
    }
  }

  template <int kBatch>
  static NIBBLAS_DEVICE void add_up(float4 (&totals)[kBatch], Cluster cluster, const float* mine, int stride,
                                    int rows) {
    const auto row_of = [&](int i) { return i % kBatch * stride; };
    const auto term = [&](int i) {
      return reinterpret_cast<const float4*>(mine + (i / kBatch * kRows + row_of(i)) * kPitch);
    };
    if (cluster.size == 1) {
#pragma unroll
      for (int i = 0; i < kSlices * kBatch; ++i) {
        if (row_of(i) < rows) add_to(totals[i % kBatch], *term(i));
      }
      return;
    }
    constexpr int kBlocksAtOnce = kBatch == 1 ? 4 : 2;
#pragma unroll 1
    for (int first = 0; first < cluster.size; first += kBlocksAtOnce) {
      float4 terms[kBlocksAtOnce * kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBlocksAtOnce * kBatch; ++i) {
        const int block = first + i / kBatch;
        if (block >= cluster.size || row_of(i) >= rows) continue;
        const float4* from = term(i % kBatch);
        terms[i] = block == cluster.rank ? *from : cluster.load_from(block, ptx::shared_address(from));
      }
#pragma unroll
      for (int i = 0; i < kBlocksAtOnce * kBatch; ++i) add_to(totals[i % kBatch], terms[i]);
    }
  }
};

}  // namespace nibblas::gpu
