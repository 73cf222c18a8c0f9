// Adds up what a GEMM allocates, by replacing operator new.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

#include "cpu/cpu.h"
#include "oracle.h"

namespace {

std::atomic<std::size_t> allocated_bytes;

}  // namespace

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  allocated_bytes += bytes;
  void* data = nullptr;
  if (posix_memalign(&data, static_cast<std::size_t>(alignment), bytes) != 0) throw std::bad_alloc();
  return data;
}
void* operator new(std::size_t bytes) {
  return operator new (bytes, std::align_val_t{alignof(std::max_align_t)});
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return operator new(bytes); }
// Once inlined, these look to GCC like a mismatch with operator new.
[[gnu::noinline]] void operator delete(void* data) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, std::size_t /*bytes*/) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, std::align_val_t /*alignment*/) noexcept {
  std::free(data);
}

namespace nibblas {
namespace {

// In the first four shapes an fp32 copy of A, B or D would pass the limit. The last has a tile for every
// thread.
TEST(CpuMemory, StaysUnder64MegabytesAtAnySizeOnAnyThreads) {
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{5, 8192, 2304},
                                {8192, 1, 2304},
                                {4, 1, 1 << 22},
                                {4096, 4352, 16},
                                {100, 65536, 16}}) {
    oracle::Fp4Matrix a(m, k), b(n, k);
    for (oracle::Fp4Matrix* x : {&a, &b}) {
      std::fill(x->codes.begin(), x->codes.end(), 0x22);
      std::fill(x->scales.begin(), x->scales.end(), 0x38);
    }
    const std::vector<uint16_t> ones(m * k, encode_bf16(1));
    for (const std::string_view config : cpu::configs()) {
      for (const Operand& operand :
           {Operand(a.view()), Operand(MatrixView{ones.data(), DType::bf16, m, k})}) {
        for (const int threads : {1, 4096}) {
          std::vector<uint16_t> d(m * n);
          allocated_bytes = 0;
          gemm(operand, b.view(), {d.data(), DType::bf16, m, n}, {}, {.config = config, .threads = threads});
          const std::size_t bytes = allocated_bytes;
          SCOPED_TRACE(testing::Message()
                       << config << ", " << m << " x " << n << " x " << k << ", " << threads << " threads");
          EXPECT_GT(bytes, 0U);
          EXPECT_LT(bytes, 56'000'000U);  // The rest is for the threads' stacks.
          EXPECT_EQ(std::count(d.begin(), d.end(), encode_bf16(static_cast<float>(k))), m * n);
        }
      }
    }
  }
}

}  // namespace
}  // namespace nibblas
