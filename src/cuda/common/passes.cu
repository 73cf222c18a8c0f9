#include "cuda/common/launch.h"
#include "cuda/common/passes.h"
#include "cuda/ptx/basic.cuh"

namespace nibblas::gpu {
namespace {

constexpr int kThreads = 256;

NIBBLAS_DEVICE int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

struct CopyParams {
  Rows from;
  uint64_t* to;
  int64_t words_in_row;
};

__global__ void copy_words(const __grid_constant__ CopyParams p) {
  const int64_t index = thread_index(), row = index / p.words_in_row, offset = index % p.words_in_row * 8;
  ptx::release_next_grid();
  ptx::wait_for_prior_grid();
  if (row >= p.from.count) return;
  uint64_t word = 0;
  if (offset < p.from.bytes) {
    const uint8_t* from = static_cast<const uint8_t*>(p.from.data) + row * p.from.stride + offset;
    if (reinterpret_cast<size_t>(from) % 8 == 0) {
      word = *reinterpret_cast<const uint64_t*>(from);
    } else {
      for (int i = 0; i < 8; ++i) word |= uint64_t{from[i]} << 8 * i;
    }
  }
  p.to[index] = word;
}

struct SumParams {
  Problem problem;
  const float* sums;
  int slices;
};

__global__ void sum_and_finish(const __grid_constant__ SumParams params) {
  const Problem& p = params.problem;
  const int64_t index = thread_index(), row = index / p.n, col = index % p.n;
  ptx::release_next_grid();
  ptx::wait_for_prior_grid();
  if (row >= p.m) return;
  const float factor = row_factor(p, common_factor(p), row);
  const ColumnTerms terms = column_terms(p, col);
  float sum = 0;
#pragma unroll 4
  for (int slice = 0; slice < params.slices; ++slice) sum += params.sums[slice * p.m * p.n + index];
  store_float(p.d.data, p.d.dtype, row * p.d.stride + col, finish(sum, factor, terms));
}

}  // namespace

void copy_aligned(const Rows& from, void* to, Queue queue) {
  const CopyParams p{from, static_cast<uint64_t*>(to), round_up(from.bytes, 16) / 8};
  launch<copy_words>(p, {.blocks = ceil_div(from.count * p.words_in_row, kThreads), .threads = kThreads},
                     queue);
}

void sum_slices(const Problem& problem, const float* sums, int slices, Queue queue) {
  launch<sum_and_finish>(SumParams{problem, sums, slices},
                         {.blocks = ceil_div(problem.m * problem.n, kThreads), .threads = kThreads}, queue);
}

// Every portable kernel is built for the same architectures, so any one of them can answer.
int code_version(int device) {
  static std::vector<std::atomic<int>> known(devices().size());
  if (const int version = known.at(device).load()) return version;
  if (devices()[device].capability < 80) return 0;
  const DeviceScope scope(device);
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, copy_words);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();
    return 0;
  }
  check(status, "load its kernels");
  return known[device] = attributes.ptxVersion;
}

}  // namespace nibblas::gpu
