#include "wide_path.h"

#include "cpu/simd/kernels.h"

namespace nibblas::cpu {
namespace {

// Nothing is inlined, which keeps this file quick to compile.
struct Wide : Vectors<16> {
  static constexpr Patch kFloatPatch{.rows = 12, .vectors = 2};
  static constexpr Patch kIntegerPatch{.rows = 6, .vectors = 2};

  [[gnu::noinline]] static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

  [[gnu::noinline]] static std::array<Words, kLanes> transpose(const uint8_t* from, int64_t stride) {
    return Vectors::transpose(from, stride);
  }

  [[gnu::noinline]] static Floats decode_scales(Words bytes) { return Vectors::decode_scales(bytes); }

  [[gnu::noinline]] static std::array<Floats, 8> decode(Words codes) {
    std::array<Floats, 8> values{};
    for (int i = 0; i < 8 * kLanes; ++i) values[i % 8][i / 8] = decode_e2m1(codes[i / 8] >> i % 8 * 4 & 15);
    return values;
  }

  [[gnu::noinline]] static Words look_up(const ByteTable& table, Words indices) {
    auto bytes = Bytes(indices);
    for (int i = 0; i < 4 * kLanes; ++i) bytes[i] = table.at(bytes[i]);
    return Words(bytes);
  }

  template <std::size_t Count>
  [[gnu::noinline]] static Ints dot(Ints sum, const std::array<Words, Count>& u,
                                    const std::array<Words, Count>& s) {
    const auto unsigned_bytes = load<std::array<uint8_t, sizeof u>>(&u);
    const auto signed_bytes = load<std::array<std::int8_t, sizeof s>>(&s);
    for (std::size_t i = 0; i < sizeof u; ++i) sum[i / 4 % kLanes] += unsigned_bytes[i] * signed_bytes[i];
    return sum;
  }
};

}  // namespace

constinit const Path kWidePath{kKernels<IntegerMath<Wide>>, kKernels<FloatMath<Wide>>};

}  // namespace nibblas::cpu
