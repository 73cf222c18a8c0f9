#include "plan/configs/sm80.h"
#include "plan/moe_plan.h"
#include "tests/plan/cards.h"

namespace nibblas::gpu {
namespace {

struct Mixture {
  int64_t experts;
  int top_k;
  int64_t hidden, inner;
};

constexpr Mixture kQwen{128, 8, 2048, 768}, kDeepSeek{256, 8, 7168, 2048}, kMixtral{8, 2, 4096, 14336};

MoeTask layer_task(const Mixture& mixture, int64_t tokens, Mode mode = Mode::w4a16,
                   DType dtype = DType::bf16) {
  const bool w4a4 = mode == Mode::w4a4;
  const auto gemm = [&](int64_t n, int64_t k) {
    return Task{0, n, k, mode, false, mixture.experts, w4a4, w4a4, true};
  };
  return {tokens,
          mixture.top_k,
          dtype,
          mixture.experts,
          gemm(2 * mixture.inner, mixture.hidden),
          gemm(mixture.hidden, mixture.inner)};
}

MoePlan planned(const MoeTask& task, const Card& card = kH100) {
  return choose_plan(task, card, Backend::automatic, {});
}

TEST(MoePlans, SortNothingForOneTokenAndSortMany) {
  for (const Mixture& mixture : {kQwen, kDeepSeek, kMixtral}) {
    EXPECT_TRUE(planned(layer_task(mixture, 1)).by_choice) << mixture.experts;
    EXPECT_FALSE(planned(layer_task(mixture, 64)).by_choice) << mixture.experts;
  }
}

// A second wave of a few long blocks would leave the memory idle.
TEST(MoePlans, GiveOneTokenOfALargeModelOneWave) {
  const Entry& up = *planned(layer_task(kDeepSeek, 1)).up.entry;
  EXPECT_LE(kDeepSeek.top_k * 2 * kDeepSeek.inner / up.tile_n,
            kH100Device.sms * sm80::kCompiled.at(up.kernel).blocks_per_sm);
}

TEST(MoePlans, TakeAPrefillOf4096TokensInOneSlab) {
  for (const Mixture& mixture : {kQwen, kDeepSeek, kMixtral})
    EXPECT_EQ(planned(layer_task(mixture, 4096)).slab_tokens, 4096) << mixture.experts;
}

TEST(MoePlans, KeepTheWorkspaceUnderItsBound) {
  for (const Card& card : {kPro6000, kH100, kA100}) {
    for (const Mixture& mixture : {kQwen, kDeepSeek, kMixtral, Mixture{512, 10, 2048, 512}}) {
      for (const int64_t tokens : {1, 4097, 32768, 1 << 22}) {
        for (const Mode mode : {Mode::w4a16, Mode::w4a4}) {
          for (const DType dtype : {DType::bf16, DType::f32})
            EXPECT_LT(planned(layer_task(mixture, tokens, mode, dtype), card).bytes, 1.1e9) << tokens;
        }
      }
    }
  }
}

TEST(MoePlans, ExpectFewerRowsWhereMostExpertsLiveElsewhere) {
  MoeTask task = layer_task({16, 8, 2048, 768}, 256);
  const int alone = planned(task).up.entry->tile_m;
  task.model_experts = 256;
  EXPECT_LT(planned(task).up.entry->tile_m, alone);
}

}  // namespace
}  // namespace nibblas::gpu
