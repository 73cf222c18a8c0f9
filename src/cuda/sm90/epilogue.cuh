// From a consumer's transposed sums to D.
#pragma once

#include "cuda/sm90/multiply.cuh"

namespace nibblas::gpu::sm90 {

inline constexpr int kRingsIdle = 7;  // A named barrier. Those from 1 are the consumers' own.

// The quick way, for a 16-bit D that TMA can address: boxes are transposed into shared
// memory and stored while the next tile is multiplied.
template <Config C, class Policy>
class BoxWriter {
 public:
  NIBBLAS_DEVICE BoxWriter(const Params& p, const Policy& epilogue, Shared<C>& shared, int warp)
      : p_(p), epilogue_(epilogue), buffers_(shared.out[warp / 4]), warp_(warp) {}

  NIBBLAS_DEVICE void write(Accumulator<C>& acc, const Tile& tile) {
    float common = epilogue_.common_factor(tile.rows.group) * p_.restore;
    if (epilogue_.has_row_terms()) {
      RowFactors<C> factors;
      factors.load(tile.rows, [&](int row) { return epilogue_.row_factor(common, row); });
      factors.apply(acc);
      common = 1;
    }
    Column cols[C.row_tiles()][2];
#pragma unroll
    for (int i = 0; i < 2 * C.row_tiles() && epilogue_.has_column_terms(); ++i) {
      const int col = tile.tile_n * C.tile_n + first_row_of_b<C>(warp_) + i / 2 * 64 + i % 2 * 8;
      cols[i / 2][i % 2] = epilogue_.column(min(col, p_.b_scales.rows - 1), tile.rows.group);
    }
#pragma unroll
    for (int i = 0; i < 2 * C.row_tiles(); ++i)
      cols[i / 2][i % 2] = Policy::with_factor(cols[i / 2][i % 2], common * acc.column_factor(i / 2, i % 2));
    epilogue_.d.dtype == DType::bf16 ? write_as<DType::bf16>(acc, cols, tile)
                                     : write_as<DType::f16>(acc, cols, tile);
  }

  // Shared memory must outlive the stores that read it.
  NIBBLAS_DEVICE void drain() { ptx::wait_for_store_reads<0>(); }

 private:
  using Column = typename Policy::Column;
  using Buffer = Box<C.buffer_rows()>;

  template <DType kType>
  NIBBLAS_DEVICE void write_as(const Accumulator<C>& acc, const Column (&cols)[C.row_tiles()][2],
                               const Tile& tile) {
    constexpr int kParts = ceil_div(C.tile_m, C.buffer_rows());
    const int lane = ptx::lane(), consumer = warp_ / 4;
#pragma unroll
    for (int i = 0; i < C.row_tiles() * kParts; ++i) {
      const int r = i / kParts, first_row = i % kParts * C.buffer_rows();
      const int rows = min(C.buffer_rows(), C.tile_m - first_row);
      if (tile.rows.first + first_row >= tile.rows.end) continue;
      Buffer& buffer = buffers_[turn_ ^= C.buffers() - 1];
      ptx::wait_for_store_reads<C.buffers() - 1>();  // Another buffer's stores may go on.
      ptx::barrier_sync(1 + consumer, 128);
#pragma unroll
      for (int row = 0; row < rows; row += 16) {
        const auto packed = [&](int at) {
          const float* sums = acc.sums[r] + (first_row + row) / 2 + 2 * at;
          return pack<kType>(Policy::finish(sums[0], 1, cols[r][at % 2]),
                             Policy::finish(sums[1], 1, cols[r][at % 2]));
        };
        ptx::store_matrices_transposed(
            buffer.bytes + row * 128 +
                chunk_offset<128>(lane / 16 * 8 + lane % 8, warp_ % 4 * 2 + lane / 8 % 2),
            {packed(0), packed(1), packed(2), packed(3)});
      }
      ptx::fence_proxy();
      ptx::barrier_sync(1 + consumer, 128);
      send(buffer, tile.rows.first + first_row, min(rows, tile.rows.end - tile.rows.first - first_row),
           tile.tile_n * C.tile_n + (consumer * C.row_tiles() + r) * 64);
    }
  }

  // Warps take turns at the stores. TMA would not stop at the end of a group, so lanes write the last rows.
  NIBBLAS_DEVICE void send(const Buffer& buffer, int first_row, int rows, int first_col) const {
    constexpr int kStoreRows = C.store_rows();
    static_assert(C.buffer_rows() % kStoreRows == 0);
    const int whole = rows / kStoreRows * kStoreRows;
    const int warp = ptx::warp() % 4;  // Not from `warp_`, with which the tallest W4A8 tile spills.
    if (ptx::elect()) {
#pragma unroll
      for (int i = 0; i < ceil_div(C.buffer_rows(), 4 * kStoreRows); ++i) {
        const int row = (4 * i + warp) * kStoreRows;
        if (row < whole) ptx::store_box(p_.d, first_col, first_row + row, buffer.bytes + row * 128);
      }
      ptx::commit_stores();
    }
    const MutableMatrixView& d = epilogue_.d;
    const int thread = threadIdx.x % 128, col = first_col + thread % 8 * 8;
#pragma unroll 1
    for (int row = whole + thread / 8; row < rows && col < d.cols; row += 16) {
      *reinterpret_cast<uint4*>(static_cast<uint16_t*>(d.data) + (first_row + row) * d.stride + col) =
          read<uint4>(buffer.bytes, chunk_offset<128>(row, thread % 8));
    }
  }

  const Params& p_;
  const Policy& epilogue_;
  Buffer* buffers_;
  int warp_;
  int turn_ = 0;
};

// The general way, for a block's only tile. The producers keep its barriers too, in attend_general_write().
template <Config C, class Policy>
class GeneralWriter {
 public:
  NIBBLAS_DEVICE GeneralWriter(const Params& p, const Policy& epilogue, int warp, const Tile& tile)
      : writer_(epilogue, sums(), inbox(), cluster_of(p.grid, tile), warp, tile.rows, p.restore,
                [&](int col) { return tile.tile_n * C.tile_n + col; }),
        first_(ptx::kept(ptx::shared_address(
            &sums().sums[warp / C.team_warps()][ptx::lane() % 4 * 2][first_row_of_b<C>(warp)]))),
        has_sums_(C.teams == 1 || C.mma == Mma::warp || warp / C.team_warps() < tile.steps) {}

  NIBBLAS_DEVICE void write(const Accumulator<C>& acc) {
    ptx::barrier_sync(kRingsIdle, C.threads());
#pragma unroll
    for (int r = 0; r < C.row_tiles(); ++r) {
#pragma unroll
      for (int i = 0; i < C.tile_m / 2; ++i)
        ptx::store_shared(
            first_ + 4 * ((i / 4 * 8 + i % 2) * Sums::kPitch + i / 2 % 2 * 8 + C.row_tile_pitch() * r),
            has_sums_ ? acc.sums[r][i] * acc.column_factor(r, i / 2 % 2) : 0);
    }
    writer_.write();
  }

 private:
  using Sums = typename Shared<C>::Sums;
  static NIBBLAS_DEVICE Sums& sums() { return ptx::dynamic_shared<Shared<C>>().sums(); }
  static NIBBLAS_DEVICE typename Sums::Inbox* inbox() {
    if constexpr (Sums::kIsSent)
      return &ptx::dynamic_shared<Shared<C>>().out;
    else
      return nullptr;
  }

  typename Sums::template Writer<Policy> writer_;
  uint32_t first_;
  bool has_sums_;
};

template <Config C>
NIBBLAS_DEVICE void attend_general_write(const Params& p, const Work& work) {
  ptx::barrier_arrive(kRingsIdle, C.threads());
  Shared<C>::Sums::attend(cluster_of(p.grid, work));
}

}  // namespace nibblas::gpu::sm90
