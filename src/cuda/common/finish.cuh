// The general epilogue: add up the slices of K in a fixed order, and write D of any type and alignment.
#pragma once

#include "core/problem.h"
#include "cuda/common/expand.cuh"

namespace nibblas::gpu {

NIBBLAS_DEVICE void add_to(float4& sum, float4 term) {
  sum.x += term.x, sum.y += term.y, sum.z += term.z, sum.w += term.w;
}

// Four neighbouring columns of D, from a multiple of four, and the epilogue's terms for them.
class FourColumns {
 public:
  NIBBLAS_DEVICE FourColumns(const Problem& p, int col) : col_(col), count_(static_cast<int>(p.n) - col) {
    if (p.epilogue.col_scale.data == nullptr && p.epilogue.bias.data == nullptr) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) terms_[i] = column_terms(p, min(col + i, static_cast<int>(p.n) - 1));
  }

  NIBBLAS_DEVICE void write(const MutableMatrixView& d, int64_t row, float factor, float4 sums) const {
    float4 v{finish(sums.x, factor, terms_[0]), finish(sums.y, factor, terms_[1]),
             finish(sums.z, factor, terms_[2]), finish(sums.w, factor, terms_[3])};
    const size_t bytes = size_of(d.dtype);
    void* to = static_cast<uint8_t*>(d.data) + (row * d.stride + col_) * bytes;
    if (count_ < 4 || (reinterpret_cast<size_t>(to) & (4 * bytes - 1)) != 0) {
#pragma unroll 1
      for (int i = 0; i < min(count_, 4); ++i, v = {v.y, v.z, v.w, 0}) store_float(to, d.dtype, i, v.x);
    } else if (d.dtype == DType::f32) {
      *static_cast<float4*>(to) = v;
    } else if (d.dtype == DType::bf16) {
      *static_cast<uint2*>(to) = {pack<DType::bf16>(v.x, v.y), pack<DType::bf16>(v.z, v.w)};
    } else {
      *static_cast<uint2*>(to) = {pack<DType::f16>(v.x, v.y), pack<DType::f16>(v.z, v.w)};
    }
  }

 private:
  int col_, count_;
  ColumnTerms terms_[4] = {{1, 0}, {1, 0}, {1, 0}, {1, 0}};
};

// The blocks of a cluster that split K. Code for sm_80 has only clusters of one.
struct Cluster {
  int size, rank;

#if __CUDA_ARCH__ >= 900
  template <class T>
  NIBBLAS_DEVICE const T* in_block(const T* shared, int block) const {
    return static_cast<const T*>(__cluster_map_shared_rank(shared, block));
  }
  NIBBLAS_DEVICE void sync() const { size > 1 ? ptx::cluster_sync() : __syncthreads(); }
  // A block must outlive its peers' reads of its shared memory. Nothing is published, so nothing is fenced.
  NIBBLAS_DEVICE void leave() const {
    if (size > 1) __cluster_barrier_arrive_relaxed(), __cluster_barrier_wait();
  }
#else
  template <class T>
  NIBBLAS_DEVICE const T* in_block(const T* shared, int) const {
    return shared;
  }
  NIBBLAS_DEVICE void sync() const { __syncthreads(); }
  NIBBLAS_DEVICE void leave() const {}
#endif
};

// The fp32 sums of a tile, in shared memory: one copy for each slice of K that the block's warps took.
template <int kSlices, int kRows, int kCols>
struct alignas(16) TileSums {
  static constexpr int kPitch = kCols + 4;  // The padding spreads a fragment's stores over the banks.
  float sums[kSlices][kRows][kPitch];

  // Called by the first kThreads of each block once they have stored their sums. Every other thread must call
  // the cluster's sync() and leave(). `column_of` maps the tile's columns to D's, in fours.
  template <int kThreads, class ColumnOf>
  NIBBLAS_DEVICE void write(const Problem& p, float common, Cluster cluster, int first_row,
                            int64_t d_row_offset, ColumnOf column_of) const {
    const int col = threadIdx.x % (kCols / 4) * 4, rows = min(kRows, static_cast<int>(p.m) - first_row);
    const FourColumns columns(p, column_of(col));
    cluster.sync();
#pragma unroll 1
    for (int row = threadIdx.x / (kCols / 4) * cluster.size + cluster.rank; row < rows;
         row += kThreads / (kCols / 4) * cluster.size) {
      const float4 sum = cluster.size == 1 ? block_sum(row, col) : cluster_sum(cluster, row, col);
      columns.write(p.d, d_row_offset + first_row + row, row_factor(p, common, first_row + row), sum);
    }
    cluster.leave();
  }

 private:
  NIBBLAS_DEVICE float4 cluster_sum(Cluster cluster, int row, int col) const {
    constexpr int kAtOnce =
        kSlices < 4 ? 4 / kSlices : 1;  // Remote loads are slow, so several are in flight.
    float4 sum{};
#pragma unroll 1
    for (int first = 0; first < cluster.size; first += kAtOnce) {
      float4 terms[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < cluster.size) terms[i] = cluster.in_block(this, first + i)->block_sum(row, col);
      }
#pragma unroll
      for (const float4& term : terms) add_to(sum, term);
    }
    return sum;
  }

  NIBBLAS_DEVICE float4 block_sum(int row, int col) const {
    float4 sum = *reinterpret_cast<const float4*>(&sums[0][row][col]);
#pragma unroll
    for (int slice = 1; slice < kSlices; ++slice) {
      add_to(sum, *reinterpret_cast<const float4*>(&sums[slice][row][col]));
    }
    return sum;
  }
};

}  // namespace nibblas::gpu
