// The vector layer for AVX2 with FMA: Haswell, Zen and later.
#include <immintrin.h>

#include "cpu/simd/kernels.h"

namespace nibblas::cpu {
namespace {

struct Avx2 : Vectors<8> {
  static constexpr Patch kFloatPatch{.rows = 6, .vectors = 2};
  static constexpr Patch kIntegerPatch{.rows = 6, .vectors = 1};

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  // Shuffles across the halves of a register are slow, so the loads put rows i and i + 4 side by side.
  static std::array<Words, 8> transpose(const uint8_t* from, int64_t stride) {
    std::array<Words, 8> words;
    NIBBLAS_UNROLL
    for (int word = 0; word < 8; word += 4) {
      __m256i rows[4];
      NIBBLAS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint8_t* row = from + i * stride + 4 * word;
        rows[i] = _mm256_set_m128i(load<__m128i>(row + 4 * stride), load<__m128i>(row));
      }
      const __m256i low01 = _mm256_unpacklo_epi32(rows[0], rows[1]);
      const __m256i low23 = _mm256_unpacklo_epi32(rows[2], rows[3]);
      const __m256i high01 = _mm256_unpackhi_epi32(rows[0], rows[1]);
      const __m256i high23 = _mm256_unpackhi_epi32(rows[2], rows[3]);
      words[word] = Words(_mm256_unpacklo_epi64(low01, low23));
      words[word + 1] = Words(_mm256_unpackhi_epi64(low01, low23));
      words[word + 2] = Words(_mm256_unpacklo_epi64(high01, high23));
      words[word + 3] = Words(_mm256_unpackhi_epi64(high01, high23));
    }
    return words;
  }

  // Also without such shuffles: loads three words apart put each wanted word in its lane.
  static Words every_fourth_word(const uint8_t* from) {
    const auto four = [](const uint8_t* first) {
      const auto at = [&](int64_t lane) { return load<__m128>(first + 12 * lane); };
      return _mm_blend_ps(_mm_blend_ps(at(0), at(1), 0b0010), _mm_blend_ps(at(2), at(3), 0b1000), 0b1100);
    };
    return Words(_mm256_set_m128(four(from + 64), four(from)));
  }

  // Looks up the two bytes of each code's bf16, and widens that.
  static std::array<Floats, 8> decode(Words codes) {
    static constexpr ByteTable kHigh{0, 0x3F, 0x3F, 0x3F, 0x40, 0x40, 0x40, 0x40,
                                     0, 0xBF, 0xBF, 0xBF, 0xC0, 0xC0, 0xC0, 0xC0};
    static constexpr ByteTable kLow{0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0,
                                    0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0};
    // The order of bytes from which unpacking returns each to the lane it came from.
    static constexpr ByteTable kOrder{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    const auto ordered = Words(_mm256_shuffle_epi8(__m256i(codes), in_both_halves(kOrder)));
    std::array<Floats, 8> values;
    NIBBLAS_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      const Words nibbles = ordered >> 4 * odd & 0x0F0F0F0F;
      const auto low = __m256i(look_up(kLow, nibbles));
      const auto high = __m256i(look_up(kHigh, nibbles));
      const auto first = Words(_mm256_unpacklo_epi8(low, high));
      const auto second = Words(_mm256_unpackhi_epi8(low, high));
      values[odd] = Floats(first << 16);
      values[odd + 2] = Floats(first & 0xFFFF0000);
      values[odd + 4] = Floats(second << 16);
      values[odd + 6] = Floats(second & 0xFFFF0000);
    }
    return values;
  }

  static Words look_up(const ByteTable& table, Words indices) {
    return Words(_mm256_shuffle_epi8(in_both_halves(table), __m256i(indices)));
  }

  // Eight products of at most 24 * 12 fit 16 bits, so they are widened only once.
  template <std::size_t Count>
  static Ints dot(Ints sum, const std::array<Words, Count>& u, const std::array<Words, Count>& s) {
    VectorOf<std::int16_t, 32>::Type pairs{};
    NIBBLAS_UNROLL
    for (std::size_t i = 0; i < Count; ++i)
      pairs += decltype(pairs)(_mm256_maddubs_epi16(__m256i(u[i]), __m256i(s[i])));
    return sum + Ints(_mm256_madd_epi16(__m256i(pairs), _mm256_set1_epi16(1)));
  }

  static __m256i in_both_halves(const ByteTable& table) {
    return _mm256_broadcastsi128_si256(load<__m128i>(table.data()));
  }
};

}  // namespace

constinit const Path kAvx2Path{kKernels<IntegerMath<Avx2>>, kKernels<FloatMath<Avx2>>};

}  // namespace nibblas::cpu
