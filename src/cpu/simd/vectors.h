// The compiler's own vectors, and what can be written once for every width.
//
// The kernels are templates over a type `Simd` that extends Vectors with:
//   kFloatPatch          the rows, and vectors of columns, of D that stay in registers
//   fma(a, b, c)         a * b + c
//   transpose(at, step)  reads kLanes words from each of kLanes rows; vector i holds every row's word i
//   decode(word)         the values of each lane's eight codes
// and, for integer_math.h, with:
//   kIntegerPatch
//   look_up(table, i)    each byte of i, from 0 to 15, replaced by that entry
//   dot(sum, u, s)       sum plus, in each lane, the products of the unsigned bytes of u and signed bytes of
//   s
#pragma once

#include <array>
#include <cstring>
#include <utility>

#include "format/host_device.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define NIBBLAS_UNROLL _Pragma("GCC unroll 16")

namespace nibblas::cpu {

inline constexpr int kLineBytes = 64;

struct Patch {
  int rows, vectors;
};

using ByteTable = std::array<uint8_t, 16>;

template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

inline void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

template <class T, int Bytes>
struct VectorOf {
  using Type [[gnu::vector_size(Bytes)]] = T;
};

template <int Lanes>
struct Vectors {
  static constexpr int kLanes = Lanes;
  using Floats = typename VectorOf<float, 4 * Lanes>::Type;
  using Ints = typename VectorOf<std::int32_t, 4 * Lanes>::Type;
  using Words = typename VectorOf<uint32_t, 4 * Lanes>::Type;
  using Bytes = typename VectorOf<uint8_t, 4 * Lanes>::Type;

  static Floats splat(float value) { return value - Floats{}; }
  static Words splat(uint32_t value) { return value - Words{}; }

  // Words 0, 4, 8 and so on. The last load starts three words early, so as not to pass the last of them.
  static Words every_fourth_word(const uint8_t* from) {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
      const auto at = [&](int word) { return load<Words>(from + 4 * word); };
      const Words low = __builtin_shufflevector(at(0), at(Lanes), (4 * Lane % (2 * Lanes))...);
      const Words high = __builtin_shufflevector(at(2 * Lanes), at(3 * Lanes - 3),
                                                 (4 * Lane % (2 * Lanes) + Lane / (Lanes / 4) % 2 * 3)...);
      return __builtin_shufflevector(low, high, (Lane < Lanes / 2 ? Lane : Lanes + Lane)...);
    }
    (std::make_integer_sequence<int, Lanes>{});
  }

  // `as_normal` is a small float read as if it were normal. For a subnormal, that added a leading one and
  // halved the exponent's step; undoing both gives less than `as_normal` for subnormals alone.
  static Floats mend_subnormals(Floats as_normal, float smallest_normal) {
    const Floats as_subnormal = as_normal + as_normal - smallest_normal;
    return as_normal < as_subnormal ? as_normal : as_subnormal;
  }

  // decode_scale of each lane's low byte.
  static Floats decode_scales(Words bytes) {
    const Words magnitude = bytes & 0x7F;
    const Floats value = mend_subnormals(Floats((magnitude << 20) + (120U << 23)), 0x1p-6F);
    return Floats(Words(value) | Words(magnitude == 0x7F));
  }

  // Interleaving the first half of the rows with the second, log2(Lanes) times, transposes them.
  static std::array<Words, Lanes> transpose(const uint8_t* from, int64_t stride) {
    std::array<Words, Lanes> rows;
    NIBBLAS_UNROLL
    for (int i = 0; i < Lanes; ++i) rows[i] = load<Words>(from + i * stride);
    NIBBLAS_UNROLL
    for (int round = 0; round < __builtin_ctz(Lanes); ++round) {
      std::array<Words, Lanes> mixed;
      NIBBLAS_UNROLL
      for (int i = 0; i < Lanes / 2; ++i) {
        mixed[2 * i] = interleave<0>(rows[i], rows[i + Lanes / 2]);
        mixed[2 * i + 1] = interleave<Lanes / 2>(rows[i], rows[i + Lanes / 2]);
      }
      rows = mixed;
    }
    return rows;
  }

 private:
  template <int First>
  static Words interleave(Words a, Words b) {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
      return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * Lanes)...);
    }
    (std::make_integer_sequence<int, Lanes>{});
  }
};

}  // namespace nibblas::cpu
