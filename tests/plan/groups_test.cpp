#include <random>

#include "tests/checkpoint/scratch.h"
#include "tests/plan/cards.h"

namespace nibblas::gpu {
namespace {

TEST(Groups, TheListHasRoomForAnyRoutingAndThePanelsDoNotOverlap) {
  std::mt19937 random(5);
  for (int round = 0; round < 300; ++round) {
    std::vector<int64_t> rows(1 + random() % 40);
    int64_t m = 0;
    for (int64_t group = 0; int64_t & count : rows) {
      // One row past a whole tile is what wastes most.
      count = static_cast<int64_t>(round % 2 == 0 ? random() % 3 * 64 + 1 : random() % 3 * (random() % 300));
      ASSERT_LE(first_panel_of(group, m) + ceil_div(count, kPanelRows), first_panel_of(group + 1, m + count));
      m += count, ++group;
    }
    const Task task{m, 128, 128, Mode::w4a4, false, std::ssize(rows)};
    for (const Plan& plan : plans_for(task, kH100, Backend::automatic)) {
      int64_t tiles = 0;
      for (const int64_t count : rows) tiles += ceil_div(count, plan.entry->tile_m);
      ASSERT_LE(tiles, grid_of(plan, m, task.n, task.k, task.groups).tiles_m) << plan;
    }
  }
}

TEST(Groups, TheTileFollowsTheMeanSizeOfAGroup) {
  const auto tile_for = [](int64_t tokens) {
    return pick({8 * tokens, 4096, 7168, Mode::w4a16, false, 256}, kH100).entry->tile_m;
  };
  EXPECT_LE(tile_for(1), 16);
  EXPECT_LE(tile_for(64), 16);
  EXPECT_EQ(tile_for(1024), 64);
  EXPECT_EQ(tile_for(4096), 160);
}

TEST(Groups, ShortOnesDoNotPayForATallerTile) {
  for (const Mode mode : {Mode::w4a16, Mode::w4a8})
    EXPECT_EQ(pick({2048, 2048, 768, mode, false, 128}, kH100).entry->tile_m, 32);
}

TEST(Groups, GetAnExactKernelThatDoesNotSplitK) {
  for (const Card& card : {kH100, kPro6000, kA100}) {
    for (const int64_t m : {0, 1, 100, 100000}) {
      const Task task{m, 256, 14336, Mode::w4a4, true, 8};
      const Plan plan = pick(task, card);
      EXPECT_TRUE(plan.split == Split{} && !plan.entry->is_rung && !plan.entry->in_fp8)
          << task << ": " << plan;
    }
  }
  const Task task{100, 256, 14336, Mode::w4a4, false, 8};
  EXPECT_EQ(pick(task, kPro6000).entry->backend, Backend::sm120);
  EXPECT_TRUE(
      checkpoint::fails_with("cannot run a grouped GEMM", [&] { pick(task, kPro6000, "launch-control"); }));
}

}  // namespace
}  // namespace nibblas::gpu
