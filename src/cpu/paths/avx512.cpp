// The vector layer for AVX-512 with VNNI: Cascade Lake, Zen 4 and later. The AMX path builds on it.
#include <immintrin.h>

#include "cpu/simd/amx_math.h"

namespace nibblas::cpu {
namespace {

struct Avx512 : Vectors<16> {
  static constexpr Patch kFloatPatch{.rows = 12, .vectors = 2};
  static constexpr Patch kIntegerPatch{.rows = 6, .vectors = 2};

  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  static std::array<Floats, 8> decode(Words codes) {
    const Floats table{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};
    std::array<Floats, 8> values;
    NIBBLAS_UNROLL  // The permutation reads only the low four bits of an index.
        for (int i = 0; i < 8; ++i) values[i] =
            _mm512_maskz_permutexvar_ps(kAll, __m512i(codes >> 4 * i), table);
    return values;
  }

  static Words look_up(const ByteTable& table, Words indices) {
    const __m512i tables = _mm512_maskz_broadcast_i32x4(kAll, load<__m128i>(table.data()));
    return Words(_mm512_shuffle_epi8(tables, __m512i(indices)));
  }

  template <std::size_t Count>
  static Ints dot(Ints sum, const std::array<Words, Count>& u, const std::array<Words, Count>& s) {
    NIBBLAS_UNROLL
    for (std::size_t i = 0; i < Count; ++i)
      sum = Ints(_mm512_dpbusd_epi32(__m512i(sum), __m512i(u[i]), __m512i(s[i])));
    return sum;
  }

  // GCC 12 warns of an uninitialised value inside the unmasked intrinsics. A full mask gives the same code.
  static constexpr __mmask16 kAll = 0xFFFF;
};

}  // namespace

constinit const Path kAvx512Path{kKernels<IntegerMath<Avx512>>, kKernels<FloatMath<Avx512>>};
constinit const Path kAmxPath{kKernels<IntegerMath<Avx512>>, kKernels<FloatMath<Avx512>>,
                              &kAmxKernels<Avx512>};

}  // namespace nibblas::cpu
