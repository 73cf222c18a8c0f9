// Padding, NaN, the ends of the number range, and offsets past 2^31.
#include <array>

#include "backend_test.h"
#include "format/scale_layout.h"

namespace nibblas::verify {
namespace {

void move(void* to, const void* from, std::size_t bytes, int device) {
  device == kHost ? static_cast<void>(std::memcpy(to, from, bytes)) : gpu::copy(to, from, bytes);
}

class Numbers : public BackendTest {
 protected:
  // One row of A by one row of B, each a single byte of codes and of scales repeated. A float A is all ones.
  float product(const Variant& variant, TypeOfA a, int64_t k, uint8_t a_codes, uint8_t a_scale,
                float a_global, uint8_t b_codes, uint8_t b_scale, float b_global, DType d) const {
    const auto filled = [&](int64_t bytes, uint8_t value) {
      return Buffer(device_, std::vector<uint8_t>(bytes, value).data(), bytes);
    };
    const DType dtype = a == TypeOfA::f32 ? DType::f32 : a == TypeOfA::f16 ? DType::f16 : DType::bf16;
    std::vector<float> ones(k);
    for (int64_t i = 0; i < k; ++i) store_float(ones.data(), dtype, i, 1);
    const Buffer floats(device_, ones.data(), 4 * k);
    const std::array<Buffer, 5> buffers{filled(k / 2, a_codes), filled(swizzled_scales_size(1, k), a_scale),
                                        filled(k / 2, b_codes), filled(swizzled_scales_size(1, k), b_scale),
                                        filled(4, 0xFF)};
    const Operand left = a == TypeOfA::fp4
                             ? Operand(Fp4View{buffers[0].data(), buffers[1].data(), 1, k, {a_global}})
                             : Operand(MatrixView{floats.data(), dtype, 1, k});
    run(variant, left, {buffers[2].data(), buffers[3].data(), 1, k, {b_global}},
        {buffers[4].data(), d, 1, 1});
    float result = 0;
    buffers[4].download(&result);
    return load_float(&result, d, 0);
  }

  void run(const Variant& variant, const Operand& a, const Fp4View& b, const MutableMatrixView& d) const {
    Options options = variant.options();
    const Buffer workspace(device_, nibblas::workspace_size(a, b, d, options));
    options.workspace = workspace.data();
    options.workspace_bytes = workspace.size();
    nibblas::gemm(a, b, d, {}, options);
  }
};
INSTANTIATE_TEST_SUITE_P(On, Numbers, kAllBackends, backend_label);

TEST_P(Numbers, PaddingOfScalesMayHoldAnything) {
  for (const uint8_t padding : {0x00, 0x7E, 0x7F, 0xFF}) {
    for (const int k : {80, 160}) expect_right({.m = 5, .n = 40, .k = k, .scale_padding = padding});
  }
}

TEST_P(Numbers, NanInARowOfAReachesThatRowAlone) {
  for (const TypeOfA a : types()) {
    const Trial trial{.m = 8, .n = 136, .k = 416, .a = a};
    Rig rig(trial, device_);
    const Problem& p = rig.host();
    if (a == TypeOfA::fp4) {
      rig.poke(p.a_fp4.scales + swizzled_offset(5, 9, p.k), kNanScale);
    } else {
      const auto* halves = static_cast<const uint16_t*>(p.a_float.data);
      rig.poke(halves + (5 * p.k + 150) * size_of(p.a_float.dtype) / 2 + 1, uint16_t{0x7FFF});
    }
    expect_right(rig, trial);
    for (int64_t i = 0; i < p.m * p.n; ++i)
      ASSERT_EQ(std::isnan(load_float(p.d.data, p.d.dtype, i)), i / p.n == 5);
  }
}

TEST_P(Numbers, InvalidScaleOfBHarmsItsColumnAlone) {
  for (const TypeOfA a : types()) {
    Rig clean({.m = 9, .n = 136, .k = 256, .a = a}, device_);
    Rig harmed({.m = 9, .n = 136, .k = 256, .a = a}, device_);
    harmed.poke(harmed.host().b.scales + swizzled_offset(37, 3, 256), uint8_t{0xFF});
    for (const Variant& variant : variants(a)) {
      ASSERT_EQ(run_variant(clean, variant), "");
      run_variant(harmed, variant);  // What that column holds is not promised.
      for (int64_t i = 0; i < 9 * 136; ++i) {
        if (i % 136 == 37) continue;
        ASSERT_EQ(load_float(harmed.host().d.data, DType::bf16, i),
                  load_float(clean.host().d.data, DType::bf16, i))
            << variant.label();
      }
    }
  }
}

TEST_P(Numbers, SumsBeyondFp16ComeBackIntoRange) {
  for (const TypeOfA a : types()) {
    for (const Variant& variant : variants(a)) {
      EXPECT_EQ(product(variant, a, 256, 0x77, 0x7E, 0x1p-12F, 0x77, 0x7E, 0x1p-12F, DType::f16),
                a == TypeOfA::fp4 ? 110.25F : 168.0F)
          << variant.label();
    }
  }
}

TEST_P(Numbers, SubnormalScalesCount) {
  for (const TypeOfA a : types()) {
    for (const Variant& variant : variants(a)) {
      for (const uint8_t scale : {0, 1, 3, 7}) {
        EXPECT_EQ(product(variant, a, 16, 0x22, 0x38, 1, 0x22, scale, 1, DType::f32), scale / 32.0F)
            << variant.label();
      }
    }
  }
}

// Three rows each of A, B and D, 2^30 elements or bytes apart. Only those rows are ever touched.
TEST_P(Numbers, OffsetsPast31Bits) {
  constexpr int64_t kFar = (int64_t{1} << 30) + 64;
  const auto spread = [&](const void* rows, int64_t row_bytes, int64_t stride_bytes) {
    Buffer far(device_, 2 * stride_bytes + row_bytes);
    for (int row = 0; row < 3 && rows != nullptr; ++row)
      move(far.data() + row * stride_bytes, static_cast<const uint8_t*>(rows) + row * row_bytes, row_bytes,
           device_);
    return far;
  };
  for (const TypeOfA a : {TypeOfA::fp4, TypeOfA::bf16}) {
    for (const int n : {3, 8}) {
      Rig rig({.m = 3, .n = n, .k = 256, .a = a}, device_);
      Problem p = rig.placed();
      const Buffer far_a =
          p.a_is_fp4 ? spread(p.a_fp4.codes, 128, kFar) : spread(p.a_float.data, 512, 2 * kFar);
      const Buffer far_b = spread(p.b.codes, 128, kFar);
      const Buffer far_d = spread(nullptr, 2 * n, 2 * kFar);
      p.a_fp4.codes = far_a.data(), p.a_float.data = far_a.data(), p.d.data = far_d.data();
      p.a_fp4.stride = p.a_float.stride = p.d.stride = kFar;
      if (n == 3) p.b.codes = far_b.data(), p.b.stride = kFar;
      for (const Variant& variant : variants(a)) {
        ASSERT_EQ(run_variant(rig, variant), "");
        std::vector<uint16_t> row(n, 0xFFFF);
        for (int i = 0; i < 3; ++i) move(far_d.data() + 2 * i * kFar, row.data(), 2 * n, device_);
        const Buffer workspace(device_, workspace_size(p, variant.options()));
        gemm(p, {variant.backend, variant.config, nullptr, workspace.data(), workspace.size()});
        for (int i = 0; i < 3; ++i) {
          move(row.data(), far_d.data() + 2 * i * kFar, 2 * n, device_);
          EXPECT_EQ(std::memcmp(row.data(), static_cast<const uint16_t*>(rig.host().d.data) + i * n, 2 * n),
                    0)
              << variant.label();
        }
      }
    }
  }
}

TEST_P(Numbers, ALongNarrowProductRepeatsItsBits) {
  const Trial trial{.m = 4, .n = 256, .k = 14336, .data = Data::wide};
  Rig rig(trial, device_);
  ASSERT_EQ(rig.run({.backend = GetParam()}), "");
  const std::vector<uint8_t> first = rig.output();
  for (int i = 0; i < 100; ++i) {
    rig.run({.backend = GetParam()});
    ASSERT_EQ(rig.output(), first);
  }
}

}  // namespace
}  // namespace nibblas::verify
