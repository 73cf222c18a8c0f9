// A fixture that runs a test on each back end, and on each of its configs.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "dispatch/backends.h"
#include "nibblas/nibblas.h"
#include "verify/variants.h"

namespace nibblas::verify {

class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    try {
      device_ = device_for(GetParam());
    } catch (const Error& error) {
      // A run that is meant to cover a back end must not pass by skipping it.
      const char* required = std::getenv("NIBBLAS_REQUIRE");
      const std::string list = " " + std::string(required == nullptr ? "" : required) + " ";
      ASSERT_EQ(list.find(" " + std::string(name(GetParam())) + " "), std::string::npos) << error.what();
      GTEST_SKIP() << error.what();
    }
  }

  [[nodiscard]] std::vector<Variant> variants(TypeOfA a) const {
    std::vector<Variant> all = variants_on(device_);
    std::erase_if(all, [&](const Variant& v) { return v.backend != GetParam() || !v.takes(a); });
    return all;
  }

  [[nodiscard]] std::vector<TypeOfA> types() const {
    std::vector<TypeOfA> all{TypeOfA::fp4, TypeOfA::bf16, TypeOfA::f16, TypeOfA::f32};
    std::erase_if(all, [&](TypeOfA a) { return variants(a).empty(); });
    EXPECT_FALSE(all.empty());
    return all;
  }

  // Runs every variant that takes the trial's A.
  void expect_right(Rig& rig, const Trial& trial) const {
    for (const Variant& variant : variants(trial.a))
      EXPECT_EQ(run_variant(rig, variant), "") << variant.label() << " at " << describe(trial);
  }

  // The same, for each type of A.
  void expect_right(Trial trial) const {
    for (const TypeOfA a : types()) {
      trial.a = a;
      Rig rig(trial, device_);
      expect_right(rig, trial);
    }
  }

  int device_ = kHost;
};

inline std::string backend_label(const testing::TestParamInfo<Backend>& info) {
  std::string label(name(info.param));
  std::ranges::replace(label, '-', '_');
  return label;
}

inline const auto kGpuBackends =
    testing::Values(Backend::sm80, Backend::sm90, Backend::sm120, Backend::sm120_model);
inline const auto kAllBackends =
    testing::Values(Backend::cpu, Backend::sm80, Backend::sm90, Backend::sm120, Backend::sm120_model);

}  // namespace nibblas::verify
