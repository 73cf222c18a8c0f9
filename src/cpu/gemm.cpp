#include "cpu/cpu.h"
#include "cpu/rows.h"

namespace nibblas::cpu {

const std::vector<std::string_view>& configs() {
  static const std::vector<std::string_view> names{"portable"};
  return names;
}

void gemm(const Problem& p, std::string_view /*config*/, int threads) {
  const float common = common_factor(p);
#pragma omp parallel for num_threads(team_size(threads, p.n))
  for (int64_t col = 0; col < p.n; ++col) {
    for (int64_t row = 0; row < p.m; ++row) {
      float sum = 0;
      for (int64_t block = 0; block < p.k / kBlock; ++block) {
        std::array<float, kBlock> a{};
        std::array<float, kBlock> b{};
        read_block_of_a(p, row, block, a.data());
        read_block(p.b, col, block, b.data());
        for (int i = 0; i < kBlock; ++i) sum += a[i] * b[i];
      }
      store_float(p.d.data, p.d.dtype, row * p.d.stride + col,
                  finish(sum, row_factor(p, common, row), column_terms(p, col)));
    }
  }
}

}  // namespace nibblas::cpu
