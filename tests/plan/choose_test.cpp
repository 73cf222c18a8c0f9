#include "plan/choose.h"

#include <sstream>

#include "plan/configs/sm120.h"
#include "tests/checkpoint/scratch.h"
#include "tests/plan/cards.h"

namespace nibblas::gpu {
namespace {

using checkpoint::fails_with;

std::vector<Task> assorted_tasks() {
  std::vector<Task> tasks;
  for (const Mode mode : {Mode::w4a16, Mode::w4a4}) {
    for (const int64_t m : {0, 1, 17, 128, 1000, 8192}) {
      for (const auto& [n, k] : {std::pair{0, 0}, {1, 16}, {136, 2080}, {4096, 4096}, {57344, 8192}})
        tasks.push_back({m, n, k, mode});
    }
  }
  return tasks;
}

// The tasks of one kind that some SM120 card does not give to `backend`, or gives to a rung of the ladder.
std::string sm120_strays(Backend backend, bool (*is_of_kind)(const Task&)) {
  std::ostringstream strays;
  for (const Task& task : assorted_tasks()) {
    for (const Card& card : kSm120Cards) {
      const Plan plan = pick(task, card);
      if (!is_of_kind(task) || (plan.entry->backend == backend && !plan.entry->is_rung)) continue;
      strays << card.device->name << ' ' << task << ": " << plan << '\n';
      break;
    }
  }
  return strays.str();
}

bool is_large(const Task& task) { return task.m >= 128 && task.n >= 4096; }

TEST(Choose, Sm120CardsRunW4a16Portably) {
  EXPECT_EQ(sm120_strays(Backend::sm80, [](const Task& t) { return t.mode == Mode::w4a16; }), "");
}

TEST(Choose, Sm120CardsRunLargeW4a4Natively) {
  EXPECT_EQ(sm120_strays(Backend::sm120, [](const Task& t) { return t.mode == Mode::w4a4 && is_large(t); }),
            "");
}

TEST(Choose, Sm120CardsRunSmallW4a4Natively) {
  EXPECT_EQ(sm120_strays(Backend::sm120, [](const Task& t) { return t.mode == Mode::w4a4 && !is_large(t); }),
            "");
}

TEST(Choose, Sm120CardsDecodeALayerInOneLaunch) {
  for (const Card& card : kSm120Cards) {
    for (const char* mode : {"w4a4-linear", "w4a8"}) {
      for (const auto& [m, n, k] :
           {std::array{1, 4096, 4096}, {32, 5120, 5120}, {17, 4096, 14336}, {8, 57344, 8192}}) {
        Task task = task_in_mode(mode, m, n, k);
        task.reworks = true, task.a_is_aligned = false, task.measures = task.quantizes;
        const Plan plan = pick(task, card);
        EXPECT_TRUE(plan.entry->quantizes_a && plan.workspace.bytes == 0) << task << ": " << plan;
        EXPECT_GT(grid_of(plan, task).size(), card.device->sms / 2) << task << ": " << plan;
        EXPECT_EQ(plan.is_exact, task.quantizes);
      }
      EXPECT_FALSE(pick(task_in_mode(mode, 33, 4096, 4096), card).entry->quantizes_a);
    }
  }
}

TEST(Choose, Sm120CardsRunW4a8AsTwoTermsOnTwiceTheSteps) {
  const Task task{1000, 4096, 4096, Mode::w4a8};
  const Plan plan = pick(task, k5090);
  EXPECT_TRUE(plan.form == Form::terms && !plan.is_exact) << plan;
  EXPECT_EQ(grid_of(plan, task).steps, 64);
  EXPECT_TRUE(pick({1000, 4096, 65552, Mode::w4a8}, k5090).is_exact);
}

TEST(Choose, PingPongWinsWhereEpiloguesAreMany) {
  EXPECT_EQ(pick({8192, 8192, 1024, Mode::w4a4}, k5090).entry->name, "128x128-ping-pong");
}

TEST(Choose, CardsOnPortableCodeGetOnlyThePortableKernel) {
  for (const Card& card :
       {kA100, Card{&kB200Device, 100}, Card{&kH100Device, 80}, Card{&kPro6000Device, 80}}) {
    const Device* device = card.device;
    for (const Task& task : assorted_tasks()) {
      EXPECT_EQ(pick(task, card).entry->backend, Backend::sm80) << device->name << ' ' << task;
      for (const Plan& plan : plans_for(task, card, Backend::automatic))
        ASSERT_EQ(plan.entry->backend, Backend::sm80) << device->name << ' ' << plan;
    }
  }
}

TEST(Choose, HopperNeverPicksTheModel) {
  for (const Task& task : assorted_tasks())
    EXPECT_NE(pick(task, kH100).entry->backend, Backend::sm120) << task;
}

TEST(Choose, HopperDecodesFloatsInOneLaunchOnNearlyEverySm) {
  for (const auto& [n, k] : {std::pair{4096, 4096}, {6144, 4096}, {28672, 4096}, {8192, 8192}}) {
    const Task task{16, n, k, Mode::w4a16};
    const Plan plan = pick(task, kH100);
    EXPECT_FALSE(plan.entry->prepares_a) << task << ": " << plan;
    EXPECT_EQ(grid_of(plan, task).size(), 128) << task << ": " << plan;
  }
}

// Users name them in Options::config, and tuning files hold them.
TEST(Choose, HoppersReleasedConfigsStillResolve) {
  std::istringstream names(
      "16x64 32x64 64x64 16x128 16x256 32x128 32x256 64x128 64x256 96x128 128x128 160x128 192x128 "
      "256x128 256x128-paired 64x128-direct 128x128-direct 160x128-direct 192x128-direct 256x128-direct "
      "256x128-direct-paired 8x32-k2 8x32-k4 8x32-k8 8x32-k8-deep 8x32-k16 16x64-k8 32x128-k2 "
      "64x256-k1-deep 8x64-direct 8x96-direct 8x128-direct 8x224-direct 16x64-direct 16x96-direct "
      "16x128-direct 16x224-direct 8x32-direct-k8 8x48-direct-k8 8x64-direct-k8 16x32-direct-k8 "
      "16x48-direct-k8 16x64-direct-k8 16x96 16x224 1x32-k4 1x32-k8 1x32-k8-deep 1x32-k16 "
      "144x128");
  for (std::string name; names >> name;)
    EXPECT_EQ(pick({64, 4096, 4096, Mode::w4a16}, kH100, name).entry->name, name);
}

TEST(Choose, HopperPreparesASmallAThatManyTilesRead) {
  for (const int64_t m : {128, 256}) EXPECT_EQ(pick({m, 6144, 4096}, kH100).entry->name, "128x128") << m;
}

TEST(Choose, DoesNotStreamAnAThatOutgrowsL2) {
  EXPECT_TRUE(pick({777, 8192, 7168, Mode::w4a16}, kH100, "160x128").split.streams);
  EXPECT_FALSE(pick({777, 8192, 28672, Mode::w4a16}, kH100).split.streams);
}

TEST(Choose, OnlyModeW4a8RoundsFloatsAndOnlyWhereThatPays) {
  for (const Task& task : assorted_tasks()) {
    for (const Plan& plan : plans_for(task, kH100, Backend::automatic)) ASSERT_TRUE(plan.is_exact) << task;
  }
  EXPECT_TRUE(pick({1024, 4096, 4096, Mode::w4a8}, kH100).entry->in_fp8);
  for (const Task& task : {Task{1, 4096, 4096, Mode::w4a8}, Task{1024, 4096, 65552, Mode::w4a8}})
    EXPECT_TRUE(pick(task, kH100).is_exact) << task;
  EXPECT_TRUE(pick({1024, 4096, 4096, Mode::w4a8}, kA100).is_exact);
  EXPECT_TRUE(fails_with("needs mode w4a8", [] { pick({64, 64, 64}, kH100, "64x128-w4a8"); }));
}

TEST(Choose, AWaveAndABitIsStreamed) {
  const Plan plan = pick({1024, 5120, 8192}, kH100, "256x128-paired");
  EXPECT_TRUE(plan.split.streams) << plan;
  EXPECT_TRUE(fails_with("cannot stream", [] { pick(cube(4096), kPro6000, "128x64,split=stream"); }));
}

TEST(Choose, The192RowTileWinsOnlyWhereItMakesOneWave) {
  EXPECT_EQ(pick(cube(2048), kPro6000).entry->name, "192x128");
  EXPECT_NE(pick(cube(2048), k5090).entry->name, "192x128");
}

TEST(Choose, LargeProblemsTakeTheLargestTileUnsplit) {
  for (const Card& card : kSm120Cards) {
    for (const int side : {8192, 16384, 32768}) {
      const Plan plan = pick(cube(side), card);
      EXPECT_TRUE(plan.entry->name == "256x128" && plan.split == Split{})
          << card.device->name << ' ' << side << ": " << plan;
    }
  }
}

TEST(Choose, AShortProblemOccupiesMostOfTheCard) {
  const Task task{128, 4096, 4096, Mode::w4a4};
  const Plan plan = pick(task, kPro6000);
  EXPECT_GT(grid_of(plan, task).size(), 188 / 2) << plan;
  EXPECT_LE(plan.entry->tile_m, task.m) << plan;
}

TEST(Choose, OperandsThatOutgrowL2AreSwizzled) {
  for (const Card& card : kSm120Cards) {
    for (const int64_t side : {8192, 16384, 32768}) {
      if (2 * side * side * 9 / 16 <= card.device->l2_bytes) continue;
      EXPECT_GT(pick(cube(side), card).swizzle, 1) << card.device->name << ' ' << side;
    }
  }
}

TEST(Choose, EveryPlanIsSpelledByItsString) {
  for (const Card& card : {kPro6000, kH100, kA100}) {
    for (const Task& task : {Task{300, 4096, 4096, Mode::w4a16}, Task{300, 4096, 4096, Mode::w4a8},
                             Task{300, 4096, 4096, Mode::w4a4}}) {
      for (const Plan& plan : plans_for(task, card, Backend::automatic)) {
        EXPECT_EQ(parse_plan(to_string(plan), task, card, plan.entry->backend), plan) << card.device->name;
        EXPECT_EQ(pick(task, card, to_string(plan)), plan) << card.device->name;
      }
    }
  }
}

TEST(Choose, SettingsOverrideTheModel) {
  for (const char* config : {"128x64,split=3,swizzle=5", "128x64,swizzle=5,split=3"}) {
    const Plan plan = pick(cube(4096), kPro6000, config);
    EXPECT_TRUE(plan.entry->name == "128x64" && plan.split.slices == 3 && plan.swizzle == 5) << plan;
  }
  EXPECT_EQ(pick({64, 64, 144, Mode::w4a4}, kPro6000, "128x64,split=16").split.slices, 2)
      << "no slice may be empty";
}

TEST(Choose, BadConfigsFailWithTheCause) {
  for (const auto& bad : {std::pair{"nonesuch", "is not a config"},
                          {",split=2", "is not a config"},
                          {"128x64,", "is not of the form"},
                          {"128x64,stages=2", "is not of the form"},
                          {"128x64,split=2x", "is not of the form"},
                          {"128x64,split=", "from 1 to 16"},
                          {"128x64,split=0", "from 1 to 16"},
                          {"128x64,split=17", "from 1 to 16"},
                          {"baseline,split=2", "from 1 to 1 "},
                          {"128x64,swizzle=-1", "from 1 to 1024"},
                          {"128x64,swizzle=99999999999", "from 1 to 1024"}}) {
    EXPECT_TRUE(fails_with(bad.second, [&] { pick(cube(4096), kPro6000, bad.first); })) << bad.first;
  }
  const Task floats{64, 64, 64, Mode::w4a16};
  EXPECT_TRUE(fails_with("needs a to be NVFP4", [&] { pick(floats, kPro6000, "baseline"); }));
  EXPECT_TRUE(fails_with("W4A4 only", [&] { choose_plan(floats, kPro6000, Backend::sm120, {}, {}); }));
  EXPECT_TRUE(fails_with("is not a config", [&] { pick(cube(64), kA100, "baseline"); }));
  EXPECT_TRUE(fails_with("no kernels", [&] { pick(cube(64), {&kA100Device, 0}); }));
}

TEST(Choose, NoPlanHasMoreBlocksThanAnIntCounts) {
  const Task tall{1 << 30, 1, 16, Mode::w4a16};
  for (const Plan& plan : plans_for(tall, kH100, Backend::automatic))
    EXPECT_GE(grid_of(plan, tall).size(), tall.m / plan.entry->tile_m) << plan;
  EXPECT_TRUE(fails_with("too small a tile", [&] { pick(tall, kH100, "1x32-k4"); }));
  EXPECT_TRUE(fails_with("up to 2^40", [&] { pick({1 << 23, 1 << 23, 16, Mode::w4a16}, kH100); }));
}

TEST(Choose, TheLaddersNamesAreStableAndResolve) {
  const std::vector<std::string_view> promised{
      "baseline", "swizzle",        "pipelined-store", "store-warp", "conflict-free",    "tile-192",
      "tuned",    "launch-control", "tile-256",        "split-k",    "dependent-launch", "ping-pong"};
  EXPECT_EQ(ladder(), promised);
  for (const Card& card : kSm120Cards) {
    for (const std::string_view rung : ladder()) {
      const Entry& entry = *choose_plan(cube(4096), card, Backend::sm120, rung, {}).entry;
      EXPECT_EQ(entry.name, rung == kTuned ? pick(cube(4096), card).entry->name : rung);
      EXPECT_EQ(sm120::kCompiled.at(entry.kernel).tile_m, entry.tile_m);
    }
  }
}

}  // namespace
}  // namespace nibblas::gpu
