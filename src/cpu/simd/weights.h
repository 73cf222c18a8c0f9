// Reads B so that each lane of a vector holds one of its rows, which is one column of D.
#pragma once

#include <algorithm>

#include "cpu/simd/vectors.h"
#include "format/scale_layout.h"
#include "nibblas/views.h"

namespace nibblas::cpu {

inline constexpr int kBlockBytes = kBlock / 2;
inline constexpr int kAtomBlocks = kAtomCols / kBlock;
inline constexpr int kLineBlocks = kLineBytes / kBlockBytes;
inline constexpr int kScaleRowBytes = offset_in_atom(1);

// One block of each of kLanes rows.
template <class Simd>
struct RawBlock {
  std::array<typename Simd::Words, 2> codes;  // Eight to a word.
  typename Simd::Floats scale;
};

// Calls visit(i, raw block) for the blocks first + i, i < count <= kLineBlocks, of the kLanes rows from
// `row`. Lanes past B's last row hold junk.
template <class Simd, class Visit>
void read_line(const Fp4View& b, int64_t row, int64_t first, int count, const Visit& visit) {
  using Words = typename Simd::Words;
  constexpr int kLanes = Simd::kLanes;
  const uint8_t* codes = b.codes + row * b.stride + first * kBlockBytes;
  int64_t stride = b.stride;
  std::array<uint8_t, kLanes * kLineBytes> edge;
  if (count < kLineBlocks || row + kLanes > b.rows) [[unlikely]] {
    edge = {};
    for (int i = 0; i < kLanes && row + i < b.rows; ++i) {
      std::memcpy(&edge[i * kLineBytes], codes + i * stride, count * kBlockBytes);
    }
    codes = edge.data();
    stride = kLineBytes;
  }

  std::array<Words, 2 * kLineBlocks> words;
  for (int word = 0; word < 2 * kLineBlocks; word += kLanes) {
    const auto transposed = Simd::transpose(codes + 4 * word, stride);
    NIBBLAS_UNROLL
    for (int i = 0; i < kLanes; ++i) words[word + i] = transposed[i];
  }

  const uint8_t* atom = b.scales + swizzled_offset(row, first, b.cols);
  Words scales{};
  for (int i = 0; i < count; ++i, scales >>= 8) {
    if (i % kAtomBlocks == 0) scales = Simd::every_fourth_word(atom + i / kAtomBlocks * kAtomBytes);
    visit(i, RawBlock<Simd>{{words[2 * i], words[2 * i + 1]}, Simd::decode_scales(scales)});
  }
}

// Fetches the scales that read_line will need.
template <class Simd>
void prefetch_scales(const Fp4View& b, int64_t row, int64_t first, int count) {
  const uint8_t* atom = b.scales + swizzled_offset(row, first, b.cols);
  for (int i = 0; i < count; i += kAtomBlocks, atom += kAtomBytes) {
    for (int byte = 0; byte < Simd::kLanes * kScaleRowBytes; byte += kLineBytes) prefetch_to_l2(atom + byte);
  }
}

}  // namespace nibblas::cpu
