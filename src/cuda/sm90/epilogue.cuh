// From a consumer's transposed sums to D.
#pragma once

#include "cuda/sm90/multiply.cuh"

namespace nibblas::gpu::sm90 {

inline constexpr int kRingsIdle = 7;  // A named barrier. Those from 1 are the consumers' own.

// The quick way, for a 16-bit D that TMA can address and no row scales: boxes are transposed into shared
// memory and stored while the next tile is multiplied.
template <Config C>
class BoxWriter {
 public:
  NIBBLAS_DEVICE BoxWriter(const Params& p, Shared<C>& shared, int warp)
      : p_(p), boxes_(shared.d[warp / 4]), warp_(warp) {}

  NIBBLAS_DEVICE void write(const Accumulator<C>& acc, float common, Work work) {
    ColumnTerms cols[C.row_tiles()][2];
#pragma unroll
    for (int i = 0; i < 2 * C.row_tiles(); ++i) {
      const int col = work.tile_n * C.tile_n + first_row_of_b<C>(warp_) + i / 2 * 64 + i % 2 * 8;
      cols[i / 2][i % 2] = column_terms(p_.problem, min(col, static_cast<int>(p_.problem.n) - 1));
      cols[i / 2][i % 2].scale *= common;
    }
    p_.problem.d.dtype == DType::bf16 ? write_as<DType::bf16>(acc, cols, work)
                                      : write_as<DType::f16>(acc, cols, work);
  }

  // Shared memory must outlive the stores that read it.
  NIBBLAS_DEVICE void drain() { ptx::wait_for_store_reads<0>(); }

 private:
  template <DType kType>
  NIBBLAS_DEVICE void write_as(const Accumulator<C>& acc, const ColumnTerms (&cols)[C.row_tiles()][2],
                               Work work) {
    constexpr int kBoxes = C.tile_m / C.box_rows();
    const int lane = ptx::lane(), consumer = warp_ / 4;
#pragma unroll
    for (int i = 0; i < C.row_tiles() * kBoxes; ++i, buffer_ ^= 1) {
      const int r = i / kBoxes, first_row = i % kBoxes * C.box_rows();
      auto& box = boxes_[buffer_];
#pragma unroll
      for (int row = 0; row < C.box_rows(); row += 16) {
        const auto packed = [&](int at) {
          const float* sums = acc.sums[r] + (first_row + row) / 2 + 2 * at;
          return pack<kType>(finish(sums[0], 1, cols[r][at % 2]), finish(sums[1], 1, cols[r][at % 2]));
        };
        ptx::store_matrices_transposed(
            box.bytes + row * 128 +
                swizzled_chunk<128>(lane / 16 * 8 + lane % 8, warp_ % 4 * 2 + lane / 8 % 2),
            {packed(0), packed(1), packed(2), packed(3)});
      }
      ptx::fence_proxy();
      ptx::wait_for_store_reads<0>();  // So the one barrier also says that the other buffer is free.
      ptx::barrier_sync(1 + consumer, 128);
      if (threadIdx.x % 128 == 0) {
        ptx::store_box(p_.d, work.tile_n * C.tile_n + (consumer * C.row_tiles() + r) * 64,
                       work.tile_m * C.tile_m + first_row, &box);
      }
    }
  }

  const Params& p_;
  Box<C.box_rows()>* boxes_;
  int warp_;
  int buffer_ = 0;
};

// The general way, for a block's only tile. The producers keep its barriers too, in attend_general_write().
template <Config C>
NIBBLAS_DEVICE void write_general(const Params& p, const Accumulator<C>& acc, float common, int warp,
                                  Work work) {
  auto& tile = ptx::dynamic_shared<Shared<C>>().sums();
  const int team = warp / C.team_warps();
  ptx::barrier_sync(kRingsIdle, C.threads());
#pragma unroll
  for (int r = 0; r < C.row_tiles(); ++r) {
    float* first = &tile.sums[team][ptx::lane() % 4 * 2][first_row_of_b<C>(warp) + 64 * r];
#pragma unroll
    for (int i = 0; i < C.tile_m / 2; ++i)
      first[(i / 4 * 8 + i % 2) * tile.kPitch + i / 2 % 2 * 8] =
          team < work.steps || C.teams == 1 ? acc.sums[r][i] : 0;
  }
  tile.template write<128 * C.consumers>(p.problem, common, slices_of(p), work.tile_m * C.tile_m,
                                         p.in_cluster ? 0 : work.slice * p.problem.m,
                                         [&](int col) { return work.tile_n * C.tile_n + col; });
}

template <Config C>
NIBBLAS_DEVICE void attend_general_write(const Params& p) {
  ptx::barrier_arrive(kRingsIdle, C.threads());
  if (slices_of(p).size > 1) ptx::cluster_sync();
  slices_of(p).leave();
}

}  // namespace nibblas::gpu::sm90
