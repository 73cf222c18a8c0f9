#include "dispatch/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cuda/sm120/config.h"
#include "cuda/sm80/config.h"
#include "cuda/sm90/config.h"

namespace nibblas::gpu {
namespace {

constexpr double kFp4Bytes = 9.0 / 16;

double a_element_bytes(const Entry& entry, const Task& task) {
  return task.a_is_fp4 && entry.backend != Backend::sm90 ? kFp4Bytes : 2;
}

}  // namespace

int best_swizzle(const Entry& entry, const Task& task, const Card& card) {
  if (entry.swizzle != 0) return entry.swizzle;
  const double a_bytes = entry.tile_m * a_element_bytes(entry, task);
  const double b_bytes = entry.tile_n * kFp4Bytes;
  // A wave reads least when it is as wide as it is tall, in bytes. A wider strip is better still, so long as
  // its part of B stays in L2 from wave to wave.
  const double square = std::sqrt(card.device->sms * a_bytes / b_bytes);
  const double resident =
      0.3 * static_cast<double>(card.device->l2_bytes) / (b_bytes * static_cast<double>(task.k + 1));
  return static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::clamp(std::max(1.3 * square, resident), 1.0, 64.0))));
}

double estimated_us(const Plan& plan, const Task& task, const Card& card) {
  const Entry& e = *plan.entry;
  const TileGrid grid = grid_of(plan, task.m, task.n, task.k);
  double step = e.tile_m * e.tile_n / 16.0;
  int sms = card.device->sms;
  if (e.backend == Backend::sm90) {
    const auto& c = sm90::kCompiled[e.kernel];
    step = std::max(e.tile_m * 8.0, e.prepares_a ? 260.0 : 380.0) * c.tile_n / 128;
    step *= 2 * (1.02 + 8.0 / e.tile_m) / 2 * 1.0;
    if (c.paired) sms /= 2;
  }
  if (e.backend == Backend::sm80) step = (350 + e.tile_m * 8.0) * e.tile_n / 128;
  const double compute = ceil_div(grid.size(), sms) * (ceil_div(grid.steps, grid.splits) * step + 600) / 1700;
  const double memory = static_cast<double>(task.n * task.k) * kFp4Bytes / card.device->bytes_per_us;
  return 2 + std::max(compute, memory) + (plan.splits > 1 ? 1 + 0.05 * plan.splits : 0) +
         (e.prepares_a ? 1.5 + task.m * task.k * 1e-6 : 0);
}

}  // namespace nibblas::gpu
