// The pass that puts A in the order in which the Hopper kernel's lanes find B's codes, expanding it if it is
// NVFP4. Permuting the activations buys what other libraries get from repacking the weights.
#include "cuda/common/launch.h"
#include "cuda/sm90/config.h"
#include "cuda/sm90/spans.cuh"

namespace nibblas::gpu::sm90 {
namespace {

template <Input kInput>
__global__ __launch_bounds__(kSpanThreads) void prepare_rows(const __grid_constant__ SpanParams p) {
  convert_span<kInput, 4>(p, [](const Group<kInput>& group) { return group.pairs(); });
}

}  // namespace

Problem prepare(Problem problem, void* workspace, Queue queue) {
  const SpanParams p(problem, workspace);
  const Input input = input_of(problem);
  with_index<3>(static_cast<size_t>(input), [&]<size_t kInput>() {
    gpu::launch<prepare_rows<static_cast<Input>(kInput)>>(p, {.blocks = p.blocks(), .threads = kSpanThreads},
                                                          queue);
  });
  problem.a_float = {workspace, mma_type(input), problem.m, p.padded_k, p.padded_k};
  return problem;
}

}  // namespace nibblas::gpu::sm90
