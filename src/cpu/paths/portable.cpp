// The vector layer for any processor: the compiler turns it into SSE2, NEON or scalar code.
#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "cpu/simd/kernels.h"

namespace nibblas::cpu {
namespace {

struct Portable : Vectors<4> {
#ifdef __aarch64__
  static constexpr Patch kFloatPatch{.rows = 5, .vectors = 4};
  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
#else
  static constexpr Patch kFloatPatch{.rows = 2, .vectors = 4};
  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
#endif

  static std::array<Floats, 8> decode(Words codes) {
    std::array<Floats, 8> values;
    NIBBLAS_UNROLL
    for (int i = 0; i < 8; ++i, codes >>= 4) {
      const Floats magnitude = mend_subnormals(Floats(((codes & 7) << 22) + (126U << 23)), 1);
      values[i] = Floats(Words(magnitude) | (codes & 8) << 28);
    }
    return values;
  }
};

}  // namespace

constinit const Path kPortablePath{kKernels<FloatMath<Portable>>, kKernels<FloatMath<Portable>>};

}  // namespace nibblas::cpu
