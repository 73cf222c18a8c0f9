#include "format/numbers.h"

#include <gtest/gtest.h>

#include "oracle.h"

namespace nibblas {
namespace {

using oracle::Format;

// Each code up to `last` encodes to itself, and the values around each tie go where they should.
template <class Encode>
void expect_rounding(Format format, uint32_t last, uint32_t negative_bit, Encode encode) {
  for (uint32_t code = 0; code < last; ++code) {
    const auto value = static_cast<float>(format.finite_value(code));
    const auto tie = static_cast<float>((format.finite_value(code) + format.finite_value(code + 1)) / 2);
    for (const float sign : {1.0F, -1.0F}) {
      const uint32_t bit = sign < 0 ? negative_bit : 0;
      if (code > 0) {
        ASSERT_EQ(encode(sign * value), code | bit) << sign * value;
      }
      ASSERT_EQ(encode(sign * std::nextafter(tie, 0.0F)), code | bit) << "below " << sign * tie;
      ASSERT_EQ(encode(sign * tie), (code + code % 2) | bit) << "at " << sign * tie;
      ASSERT_EQ(encode(sign * std::nextafter(tie, INFINITY)), (code + 1) | bit) << "above " << sign * tie;
    }
  }
}

bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

TEST(E2m1, DecodesEveryCode) {
  const std::array<double, 8> listed{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (uint32_t code = 0; code < 16; ++code) {
    EXPECT_PRED2(same, decode_e2m1(code), code < 8 ? listed[code] : -listed[code - 8]);
    EXPECT_PRED2(same, decode_e2m1(code), oracle::kE2m1.finite_value(code));
  }
}

TEST(E2m1, RoundsTiesToEvenAndSaturates) {
  expect_rounding(oracle::kE2m1, 7, 8, encode_e2m1);
  for (const float large : {6.0F, 7.0F, 1e30F, INFINITY}) {
    EXPECT_EQ(encode_e2m1(large), 7U);
    EXPECT_EQ(encode_e2m1(-large), 15U);
  }
  for (const float zero : {0.0F, -0.0F, NAN}) EXPECT_EQ(encode_e2m1(zero), 0U);
}

TEST(E4m3, DecodesEveryByteAndIgnoresTheSign) {
  for (int byte = 0; byte < 256; ++byte) EXPECT_PRED2(same, decode_scale(byte), oracle::scale_value(byte));
  EXPECT_EQ(decode_scale(0x38), 1);
  EXPECT_EQ(decode_scale(0x7E), 448);
}

TEST(E4m3, RoundsTiesToEvenAndSaturates) {
  expect_rounding(oracle::kE4m3, 0x7E, 0, encode_scale);
  for (const float large : {448.0F, 464.0F, 480.0F, INFINITY}) EXPECT_EQ(encode_scale(large), 0x7E);
  EXPECT_EQ(encode_scale(0), 0);
  EXPECT_EQ(encode_scale(NAN), 0x7F);
}

template <class Decode, class Encode>
void expect_ieee(Format format, uint32_t infinity, Decode decode, Encode encode) {
  for (uint32_t code = 0; code < 0x10000; ++code) {
    ASSERT_PRED2(same, decode(code), format.ieee_value(code));
    if (!std::isnan(decode(code))) {
      ASSERT_EQ(encode(decode(code)), code);
    }
  }
  expect_rounding(format, infinity, 0x8000, encode);
  EXPECT_EQ(encode(std::numeric_limits<float>::max()), infinity);
  for (const uint32_t nan : {0x7F800001U, 0x7FC00000U, 0xFFFFFFFFU}) {
    EXPECT_TRUE(std::isnan(decode(encode(from_bits(nan)))));
  }
}

TEST(Bf16, ConvertsEveryCodeAndTie) { expect_ieee(oracle::kBf16, 0x7F80, decode_bf16, encode_bf16); }
TEST(F16, ConvertsEveryCodeAndTie) { expect_ieee(oracle::kF16, 0x7C00, decode_f16, encode_f16); }

}  // namespace
}  // namespace nibblas
