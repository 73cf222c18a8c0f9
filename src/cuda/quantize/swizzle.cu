// Between the two layouts of scales. It runs once, when a weight is loaded.
#include "cuda/common/launch.h"
#include "cuda/quantize/quantize.h"

namespace nibblas::gpu {
namespace {

constexpr int kThreads = 256;

struct Params {
  const uint8_t* from;
  uint8_t* to;
  int64_t rows, cols;
  bool to_swizzled;
};

// A thread takes one row of one atom, padding included.
__global__ void reorder(const __grid_constant__ Params p) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x, atoms = ceil_div(p.cols, kAtomCols);
  const int64_t row = index / atoms, first = index % atoms * 4, blocks = p.cols / kBlock;
  if (row >= round_up(p.rows, kPanelRows)) return;
  for (int64_t block = first; block < first + 4; ++block) {
    const bool real = row < p.rows && block < blocks;
    const int64_t plain = row * blocks + block, swizzled = swizzled_offset(row, block, p.cols);
    if (p.to_swizzled) {
      p.to[swizzled] = real ? p.from[plain] : 0;
    } else if (real) {
      p.to[plain] = p.from[swizzled];
    }
  }
}

void run(const Params& p, Queue queue) {
  const DeviceScope scope(queue.device);
  const int64_t blocks = ceil_div(swizzled_scales_size(p.rows, p.cols) / 4, kThreads);
  launch<reorder>(p, {.blocks = blocks, .threads = kThreads, .dependent = false}, queue);
}

}  // namespace

void swizzle_scales(const uint8_t* row_major, int64_t rows, int64_t cols, uint8_t* swizzled, Queue queue) {
  run({row_major, swizzled, rows, cols, true}, queue);
}

void unswizzle_scales(const uint8_t* swizzled, int64_t rows, int64_t cols, uint8_t* row_major, Queue queue) {
  run({swizzled, row_major, rows, cols, false}, queue);
}

}  // namespace nibblas::gpu
