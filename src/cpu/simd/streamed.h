// The kernel for a few rows of A. It reads B once, and multiplies each block as soon as it is decoded.
#pragma once

#include "cpu/simd/epilogue.h"
#include "cpu/simd/weights.h"

namespace nibblas::cpu {

template <class Math>
class Streamed {
 public:
  static std::size_t packed_a_bytes(int64_t k) { return sizeof(AChunk) * ceil_div(k / kBlock, kChunkBlocks); }

  [[gnu::flatten]] static void pack_a(const Problem& p, void* packed_a) {
    auto* chunks = static_cast<AChunk*>(packed_a);
    for (int64_t first = 0; first < p.k / kBlock; first += kChunkBlocks) {
      const int count = static_cast<int>(std::min<int64_t>(kChunkBlocks, p.k / kBlock - first));
      for (int row = 0; row < p.m; ++row)
        Math::pack_a(p, row, first, count, chunks[first / kChunkBlocks][row]);
    }
  }

  [[gnu::flatten]] static void multiply(const Problem& p, const void* packed_a, Tile tile) {
    static constexpr std::array<decltype(&multiply_rows<1>), kStreamedRows> kByRows{
        multiply_rows<1>, multiply_rows<2>, multiply_rows<3>, multiply_rows<4>};
    std::array<float, kStreamedRows * kStripCols> sums;
    for (int col = 0; col < tile.cols; col += kLanes) {
      kByRows[tile.rows - 1](static_cast<const AChunk*>(packed_a), p.b, tile.col + col, &sums[col]);
    }
    store_tile(p, tile, sums.data(), kStripCols);
  }

 private:
  using Simd = typename Math::Simd;
  static constexpr int kLanes = Simd::kLanes;
  static constexpr int kChunkBlocks = Math::kChunkBlocks;
  using AChunk = typename Math::ARow[kStreamedRows];

  template <int Rows>
  [[gnu::flatten]] static void multiply_rows(const AChunk* a, const Fp4View& b, int64_t col, float* out) {
    const int64_t blocks = b.cols / kBlock;
    typename Simd::Floats sums[Rows][1] = {};
    // Memory is slow to serve kLanes rows at once, so the next rows are fetched meanwhile, in address order.
    int64_t next_row = col + kLanes;
    int64_t next_byte = 0;
    for (int64_t first = 0; first < blocks; first += kLineBlocks) {
      const int count = static_cast<int>(std::min<int64_t>(kLineBlocks, blocks - first));
      for (int i = 0; i < kLanes && next_row < b.rows; ++i) {
        prefetch_to_l2(b.codes + next_row * b.stride + next_byte);
        next_byte += kLineBytes;
        if (next_byte >= blocks * kBlockBytes) {
          next_byte = 0;
          ++next_row;
        }
      }
      if (col + kLanes < b.rows) prefetch_scales<Simd>(b, col + kLanes, first, count);
      read_line<Simd>(b, col, first, count, [&](int i, const RawBlock<Simd>& raw) {
        Math::multiply_raw(a[first / kChunkBlocks], static_cast<int>(first % kChunkBlocks) + i, raw, sums);
      });
    }
    NIBBLAS_UNROLL
    for (int i = 0; i < Rows; ++i) store(out + i * kStripCols, sums[i][0]);
  }
};

}  // namespace nibblas::cpu
